"""Bring a cart of unknown mass to rest at the origin (Terrisse, 2023)."""

from scipy.stats import uniform

import pdectrl as pc
from pdectrl import Dt


def problem(steps: int = 50) -> pc.Problem:
    start = pc.Parameter("start", -0.9, prior=uniform(-1, 1))
    mass = pc.Parameter("mass", 1.0, hidden=True)
    x = pc.State("x", initial=start)
    v = pc.State("v")
    u = pc.Control("u", lower=-6, upper=6)
    return pc.Problem(
        form=(Dt(x) - v) * x.test + (mass * Dt(v) - u) * v.test,
        running_cost=u**2,
        final_cost=100 * x**2 + 50 * v**2,
        horizon=1.0,
        steps=steps,
        scheme="crank_nicolson",
    )
