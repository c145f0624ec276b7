"""Track a pulsing temperature on the unit square with a distributed source."""

import math

import pdectrl as pc
from pdectrl import Dt, dot, dx, grad, pi, sin, t


def problem(cells: int = 32, limit: float = math.inf, steps: int = 50) -> pc.Problem:
    V = pc.Lagrange(pc.rectangle(cells, cells))
    x0, x1 = V.x
    y = pc.State("y", V, dirichlet=0)
    f = pc.Control("f", V, lower=-limit, upper=limit, scale=5)
    d = pc.Parameter("d", 16 * x0 * (1 - x0) * x1 * (1 - x1), V)
    v = y.test
    return pc.Problem(
        form=(Dt(y) * v + 0.1 * dot(grad(y), grad(v)) - f * v) * dx,
        running_cost=((y - d * sin(pi * t)) ** 2 + 1e-3 * f**2) * dx,
        horizon=1.0,
        steps=steps,
    )
