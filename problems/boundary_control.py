"""Heat a rod through a nonlinear radiating end (Mittelmann's parabolic example 5.1).

The continuous optimum is y = exp(-t) cos x, at a cost of 2.71979880.
"""

import math

import pdectrl as pc
from pdectrl import Dt, cos, dot, ds, dx, exp, grad, max_value, min_value, t


def problem(cells: int = 10, steps: int = 60) -> pc.Problem:
    V = pc.Lagrange(pc.interval(cells, 0, math.pi / 4), 2)
    (x,) = V.x
    y = pc.State("y", V, initial=cos(x))
    u = pc.Control("u", lower=0, upper=1)
    v = y.test

    low, high = math.exp(1 / 3), math.exp(2 / 3)
    best = min_value(max_value((exp(t) - low) / (high - low), 0), 1)
    flux = u + exp(-4 * t) / 4 - best - y - y * abs(y) ** 3
    price = math.sqrt(2) * ((high - low) / 4 * u**2 + low / 2 * u)
    return pc.Problem(
        form=(Dt(y) * v + dot(grad(y), grad(v))) * dx - flux * v * ds("right"),
        running_cost=price - exp(-2 * t) * y * ds("right"),
        final_cost=(y - (math.e + 1 / math.e) * cos(x)) ** 2 / 2 * dx,
        horizon=1.0,
        steps=steps,
        scheme="crank_nicolson",
    )
