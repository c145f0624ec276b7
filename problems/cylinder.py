"""Steady flow past a cylinder (Schäfer and Turek, 2D-1), which may spin to cancel its lift.

With no control, the drag coefficient is 5.57953523384 and the pressure drop 0.11752016697.
"""

from importlib.resources import files

import pdectrl as pc
from pdectrl import at, div, dot, ds, dx, grad, inner

VISCOSITY, HEIGHT, DIAMETER, MEAN_SPEED = 1e-3, 0.41, 0.1, 0.2


def problem(refinements: int = 0) -> pc.Problem:
    mesh = pc.read_mesh(str(files("pdectrl.meshes") / "cylinder.msh")).refined(refinements)
    V, Q = pc.Lagrange(mesh, 2, shape=(2,)), pc.Lagrange(mesh)
    x, y = V.x
    spin = pc.Control("spin", lower=-2, upper=2)
    walls = {
        "inflow": (6 * MEAN_SPEED * y * (HEIGHT - y) / HEIGHT**2, 0),
        "walls": 0,
        "cylinder": (-spin * (y - 0.2), spin * (x - 0.2)),
    }
    u, p = pc.State("u", V, dirichlet=walls), pc.State("p", Q)
    v, q = u.test, p.test

    momentum = dot(grad(u) * u, v) + VISCOSITY * inner(grad(u), grad(v)) - p * div(v)
    traction = p * V.n - 2 * VISCOSITY * pc.sym(grad(u)) * V.n
    drag, lift = traction * ds("cylinder") * 2 / (MEAN_SPEED**2 * DIAMETER)
    return pc.Problem(
        form=(momentum - q * div(u)) * dx,
        running_cost=lift**2 + 1e-2 * spin**2,
        sensors={"drag": drag, "lift": lift, "drop": at(p, (0.15, 0.2)) - at(p, (0.25, 0.2))},
    )
