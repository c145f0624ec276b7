"""Keep a rod above a moving floor, from its two ends alone (Betts, example 10.57).

The published optimum, exact in time on 20 cells, is 0.468159793.
"""

import math

import pdectrl as pc
from pdectrl import Dt, dot, dx, grad, pi, sin, t


def problem(cells: int = 20, steps: int = 100) -> pc.Problem:
    V = pc.Lagrange(pc.interval(cells, 0, math.pi))
    (x,) = V.x
    left, right = pc.Control("left", scale=1), pc.Control("right", scale=1)
    y = pc.State("y", V, dirichlet={"left": left, "right": right})
    v = y.test

    lumped = dx(scheme="nodal")
    return pc.Problem(
        form=(Dt(y) * v + dot(grad(y), grad(v))) * lumped,
        running_cost=y**2 * lumped + 1e-3 * (left**2 + right**2),
        constraints=[pc.Constraint("floor", y, lower=sin(x) * sin(pi * t / 5) - 0.7)],
        horizon=5.0,
        steps=steps,
        scheme="crank_nicolson",
    )
