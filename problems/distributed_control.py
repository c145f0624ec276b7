"""Distributed heating of a square with a known optimum (OPTPDE, mpdist2).

The continuous optimal cost is 36.42579814.
"""

import math

import pdectrl as pc
from pdectrl import Dt, cos, dot, dx, exp, grad, pi, t

BETA, EIGENVALUE = 0.05, math.pi**2 / 2


def problem(cells: int = 8, steps: int = 20, degree: int = 2) -> pc.Problem:
    V = pc.Lagrange(pc.rectangle(cells, cells, (-1, -1), (1, 1)), degree)
    mode = cos(pi * V.x[0] / 2) * cos(pi * V.x[1] / 2)
    best = mode * (math.e / EIGENVALUE - exp(t) / (1 + EIGENVALUE)) / BETA
    y = pc.State("y", V, initial=best, dirichlet=0)
    u = pc.Control("u", V, scale=40)
    v = y.test

    target = best + mode * (EIGENVALUE * (math.e - exp(t)) + exp(t))
    return pc.Problem(
        form=(Dt(y) * v + dot(grad(y), grad(v)) - u * v) * dx,
        running_cost=((y - target) ** 2 + BETA * u**2) / 2 * dx,
        horizon=1.0,
        steps=steps,
        scheme="crank_nicolson",
    )
