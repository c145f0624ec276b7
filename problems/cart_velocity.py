"""Bring a cart near the origin by choosing its velocity (Terrisse, 2023)."""

from scipy.stats import uniform

import pdectrl as pc
from pdectrl import Dt


def problem(steps: int = 20) -> pc.Problem:
    x = pc.State("x", initial=pc.Parameter("start", -1.0, prior=uniform(-1, 1)))
    u = pc.Control("u", lower=-4, upper=4)
    return pc.Problem(
        form=(Dt(x) - u) * x.test,
        # With this weight, the trapezoid rule gives the exact integral of 10 x² + u² over a step.
        running_cost=10 * x**2 + (1 - 10 / (6 * steps**2)) * u**2,
        horizon=1.0,
        steps=steps,
        scheme="crank_nicolson",
    )
