"""Quench a FitzHugh-Nagumo excitation with a current through two patches."""

from scipy.stats import uniform

import pdectrl as pc
from pdectrl import Dt, dot, dx, exp, grad


def problem(cells: int = 16, steps: int = 30) -> pc.Problem:
    V = pc.Lagrange(pc.rectangle(cells, cells))

    def bump(x0: object, x1: object, width: float) -> object:
        return exp(-((V.x[0] - x0) ** 2 + (V.x[1] - x1) ** 2) / width**2)

    centre = pc.Parameter("centre", [0.4, 0.55], prior=uniform(0.35, 0.3))
    y = pc.State("y", V, initial=bump(centre[0], centre[1], 0.25))
    r = pc.State("r", V)
    a, b = pc.Control("a", lower=-3, upper=3), pc.Control("b", lower=-3, upper=3)

    current = a * bump(0.3, 0.5, 0.3) + b * bump(0.7, 0.5, 0.3)
    reaction = 8 * y * (1 - y) * (y - 0.15) - r
    excitation = (Dt(y) - reaction - current) * y.test + 0.01 * dot(grad(y), grad(y.test))
    recovery = (Dt(r) - 0.2 * (y - r)) * r.test
    return pc.Problem(
        form=(excitation + recovery) * dx,
        running_cost=y**2 * dx + 0.01 * (a**2 + b**2),
        horizon=3.0,
        steps=steps,
        scheme="imex",
    )
