"""Steer Burgers' equation from a sine wave to a bump with a distributed force."""

import pdectrl as pc
from pdectrl import Dt, dot, dx, grad, pi, sin


def problem(cells: int = 128, steps: int = 64) -> pc.Problem:
    V = pc.Lagrange(pc.interval(cells))
    (x,) = V.x
    y = pc.State("y", V, initial=sin(2 * pi * x), dirichlet=0)
    a = pc.Control("a", V, scale=3)
    d = pc.Parameter("d", sin(pi * x) / 2, V)
    v = y.test
    return pc.Problem(
        form=(Dt(y) * v + y * grad(y)[0] * v + 0.01 * dot(grad(y), grad(v)) - a * v) * dx,
        running_cost=a**2 * dx,
        final_cost=100 * (y - d) ** 2 * dx,
        horizon=1.0,
        steps=steps,
    )
