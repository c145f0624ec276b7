"""Bring a vortex in a cavity to rest by sliding its lid and its floor."""

from scipy.stats import uniform

import pdectrl as pc
from pdectrl import Dt, curl, div, dot, dx, grad, inner, pi, sin


def problem(cells: int = 8, steps: int = 20, viscosity: float = 0.01) -> pc.Problem:
    mesh = pc.rectangle(cells, cells)
    V, Q = pc.Lagrange(mesh, 2, shape=(2,)), pc.Lagrange(mesh)
    x, y = V.x
    swirl = pc.Parameter("swirl", [0.3, 0.1], prior=uniform([-0.4, -0.2], [0.8, 0.4]))
    lid, floor = pc.Control("lid", lower=-2, upper=2), pc.Control("floor", lower=-2, upper=2)
    stream = (swirl[0] + swirl[1] * (2 * y - 1)) * sin(pi * x) ** 2 * sin(pi * y) ** 2
    slide = 4 * x * (1 - x)
    walls = {"left": 0, "right": 0, "top": (lid * slide, 0), "bottom": (floor * slide, 0)}
    u = pc.State("u", V, initial=curl(stream), dirichlet=walls)
    p = pc.State("p", Q)
    gauge = pc.State("gauge")  # holds the mean pressure at zero
    v = u.test

    momentum = dot(Dt(u) + grad(u) * u, v) + viscosity * inner(grad(u), grad(v)) - p * div(v)
    return pc.Problem(
        form=(momentum - (div(u) + gauge) * p.test - p * gauge.test) * dx,
        running_cost=dot(u, u) * dx + 1e-3 * (lid**2 + floor**2),
        final_cost=dot(u, u) * dx,
        horizon=2.0,
        steps=steps,
    )
