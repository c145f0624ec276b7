"""Stationary Poisson control: the source that best gives a wanted shape.

With no bounds, the continuous optimal source is 2π² d / (1 + 4π⁴ α).
"""

import math

import pdectrl as pc
from pdectrl import dot, dx, grad, pi, sin


def problem(cells: int = 32, alpha: float = 1e-4, limit: float = math.inf) -> pc.Problem:
    V = pc.Lagrange(pc.rectangle(cells, cells))
    y = pc.State("y", V, dirichlet=0)
    f = pc.Control("f", V, lower=-limit, upper=limit, scale=25)
    d = sin(pi * V.x[0]) * sin(pi * V.x[1])
    return pc.Problem(
        form=(dot(grad(y), grad(y.test)) - f * y.test) * dx,
        running_cost=((y - d) ** 2 + alpha * f**2) / 2 * dx,
    )
