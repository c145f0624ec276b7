"""Steer Burgers' equation from two random bumps to where a random force would take them.

This is the family of Terrisse (2023). The agent sees the state and the target, but not the force.
"""

import numpy as np

import pdectrl as pc
from pdectrl import Dt, dx

VISCOSITY, DT = 0.003, 0.03
# (height, centre, width) of the left bump, the right bump and the force.
LOW = np.array([[0, 0.2, 0.05], [-3, 0.6, 0.05], [-1.6, 0.4, 0.1]])
HIGH = np.array([[3, 0.4, 0.15], [0, 0.8, 0.15], [1.6, 0.6, 0.4]])
EXAMPLE = np.array([[[2, 0.3, 0.1], [-1.5, 0.7, 0.08], [1, 0.5, 0.2]]])


def fields(problem: pc.Problem, bumps: np.ndarray) -> tuple[np.ndarray, object]:
    """The initial states, and the policy that applies each instance's generating force."""
    height, centre, width = bumps.transpose(2, 1, 0)[..., None]
    x = problem["y"].space.points[:, 0]
    left, right, forces = height * np.exp(-((x - centre) ** 2) / (2 * width**2))

    def constant(obs: dict) -> dict:
        return {"a": forces}

    constant.batched = True
    return left + right, constant


def generate(plant: pc.Problem, bumps: np.ndarray) -> list[dict]:
    starts, force = fields(plant, bumps)
    ends = pc.simulate(plant, force, [{"y": y} for y in starts], keep=[plant.horizon])
    return [{"y": y, "target": end["y"][0]} for y, end in zip(starts, ends, strict=True)]


def family(V: pc.Lagrange, declare: object, steps: int, effort: float, weight: float) -> pc.Problem:
    """`declare(y, a)` gives the form."""
    a, settings = pc.Control("a", V, lower=-8, upper=8), {"horizon": steps * DT, "steps": steps}
    walls = 0 if V.degree else None
    plant = pc.Problem(form=declare(pc.State("y", V, dirichlet=walls), a), **settings)
    (example,) = generate(plant, EXAMPLE)
    y, target = pc.State("y", V, example["y"], walls), pc.Parameter("target", example["target"], V)
    return pc.Problem(
        form=declare(y, a),
        running_cost=effort * a**2 * dx,
        final_cost=weight * (y - target) ** 2 * dx,
        prior=lambda rng, n: generate(plant, rng.uniform(LOW, HIGH, (n, 3, 3))),
        **settings,
    )


def problem(cells: int = 32, steps: int = 32) -> pc.Problem:
    def form(y: object, a: object) -> object:
        return ((Dt(y) + y * y.dx(0) - a) * y.test + VISCOSITY * y.dx(0) * y.test.dx(0)) * dx

    return family(pc.Lagrange(pc.interval(cells)), form, steps, effort=1, weight=100)
