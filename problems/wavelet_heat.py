"""Steer the heat equation from one state to another on wavelets (Kadri Harouna's example).

With `exact`, the target is a constraint and the cost is the control's energy, as HUM needs.
Without, the cost is the distance to the target, as for a feedback.
"""

import math

import pdectrl as pc
from pdectrl import Dt, dot, dx, grad, pi, sin


def problem(dim: int = 1, level: int = 7, steps: int = 100, exact: bool = False) -> pc.Problem:
    V = pc.Wavelets(level, dim)

    def shape(ripple: float) -> object:
        return math.prod(ripple * sin(2 * pi * x) ** 3 + 8 * x * (1 - x) ** 2 for x in V.x)

    y = pc.State("y", V, initial=shape(math.e))
    v = pc.Control("v", V, scale=20)
    target = pc.Parameter("target", shape(1.0), V)
    w = y.test
    return pc.Problem(
        form=(Dt(y) * w + dot(grad(y), grad(w)) / (4 * pi**2) - v * w) * dx,
        running_cost=(v**2 if exact else (y - target) ** 2 + 0.01 * v**2) * dx,
        constraints=[pc.Constraint("reach", y - target, 0, 0, final=True)] if exact else [],
        horizon=1.0,
        steps=steps,
    )
