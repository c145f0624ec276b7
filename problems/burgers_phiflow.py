"""The `burgers` family with Terrisse's own scheme, run by PhiFlow: pip install ".[phiflow]"

Its cost is in plain sums over the cells and the steps.
"""

import warnings
from functools import lru_cache

import torch
from pdectrl.problems.burgers import DT, VISCOSITY, family
from phi.field import CenteredGrid
from phi.geom import Box
from phi.physics import advect, diffuse
from phiml import math
from phiml.backend.torch import TORCH

import pdectrl as pc


def advance(y: torch.Tensor, a: torch.Tensor, dt: float) -> torch.Tensor:
    # In torch, PhiFlow advects only in 2D and up, so the grid is one cell deep.
    sides = math.extrapolation.combine_sides(
        x=math.extrapolation.ZERO, y=math.extrapolation.BOUNDARY
    )
    with TORCH, math.precision(64):
        values = math.wrap(y[:, :, None], math.batch("instance"), math.spatial("x,y"))
        speed = diffuse.explicit(CenteredGrid(values, sides, Box(x=1, y=1)), VISCOSITY, dt)
        velocity = speed.with_values(speed.values * math.vec(x=1.0, y=0.0))
        moved = advect.semi_lagrangian(speed, velocity, dt)
        return moved.values.native("instance,x,y")[:, :, 0] + dt * a


@lru_cache(maxsize=16)
def traced(shape: tuple[int, ...], dt: float) -> object:
    """PhiFlow's own bookkeeping takes most of a step. A trace keeps only its torch operations."""
    example = torch.zeros(shape, dtype=torch.float64)
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.trace(
            lambda y, a: advance(y, a, dt), (example, example.clone()), check_trace=False
        )


def step(values: dict, dt: float) -> dict:
    return {"y": traced(tuple(values["y"].shape), dt)(values["y"], values["a"])}


def problem(cells: int = 32, steps: int = 32) -> pc.Problem:
    def form(y: object, a: object) -> object:
        return pc.Simulator(step, [y, a], differentiable=True)

    V = pc.Lagrange(pc.interval(cells), 0)
    return family(V, form, steps, effort=cells / DT, weight=cells * steps / DT**2)
