"""Quieten a plucked string by pulling at its free end."""

from scipy.stats import uniform

import pdectrl as pc
from pdectrl import Dt, dot, ds, dx, grad, pi, sin


def problem(cells: int = 32, steps: int = 60) -> pc.Problem:
    V = pc.Lagrange(pc.interval(cells), 2)
    (x,) = V.x
    pluck = pc.Parameter("pluck", [0.5, 0.1], prior=uniform([-0.5, -0.1], [1.0, 0.2]))
    shape = pluck[0] * sin(pi * x / 2) + pluck[1] * sin(3 * pi * x / 2)
    y = pc.State("y", V, initial=shape, dirichlet={"left": 0})
    w = pc.State("w", V, dirichlet={"left": 0})
    force = pc.Control("force", lower=-1, upper=1)

    motion = (Dt(y) - w) * y.test + Dt(w) * w.test + dot(grad(y), grad(w.test))
    energy = (w**2 + dot(grad(y), grad(y))) / 2 * dx
    return pc.Problem(
        form=motion * dx - force * w.test * ds("right"),
        running_cost=energy + 0.5 * force**2,
        final_cost=10 * energy,
        horizon=3.0,
        steps=steps,
        scheme="crank_nicolson",
    )
