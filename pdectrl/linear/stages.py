"""A problem's steps as dense linear maps with quadratic costs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from pdectrl.assembly.projection import solve_mass
from pdectrl.errors import SizeError
from pdectrl.forms.constraint import Constraint
from pdectrl.forms.measures import dx
from pdectrl.forms.operators import inner
from pdectrl.forms.symbols import Coarse, Data
from pdectrl.memory import require_memory
from pdectrl.model.episode import Episode, assembled_model
from pdectrl.model.instances import Instance
from pdectrl.model.model import Model
from pdectrl.problem import Problem
from pdectrl.shaped import Shaped
from pdectrl.trajectory.horizon import Horizon
from pdectrl.trajectory.trajectory import Trajectory

_LARGEST = 6000


@dataclass(frozen=True, eq=False)
class Stage:
    """s' = A s + B u + c, at the cost s'Qs + 2 s'Nu + u'Ru + 2 q's + 2 r'u plus a constant.

    The matrices are arrays, or all `Diagonal`.
    """

    A: Any
    B: Any
    c: np.ndarray
    Q: Any
    N: Any
    R: Any
    q: np.ndarray
    r: np.ndarray

    def arrays(self) -> list[np.ndarray]:
        return [getattr(part, "values", part) for part in vars(self).values()]


def check_size(problem: Problem, stages: int = 1) -> None:
    """Before anything is assembled."""
    states, controls = (sum(v.size for v in group) for group in (problem.states, problem.controls))
    numbers = (20 + 4 * problem.substeps) * (states + controls) ** 2 + stages * states * controls
    what = f"Forming dense matrices for {states:,} states and {controls:,} controls"
    remedy = "Use a coarser mesh, or solve with method='adjoint', which forms none"
    if states + controls > _LARGEST:
        raise SizeError(
            f"{what} needs about {8e-9 * numbers:,.1f} GB, and the limit is {_LARGEST:,} "
            f"unknowns. {remedy}."
        )
    require_memory(numbers, what, remedy)


def differentiable(sensor: Any) -> Any:
    """A sensor that is a coarse part becomes integrals, which the model can differentiate."""
    part = getattr(sensor, "variable", None)
    if not isinstance(part, Coarse) or part.symbol() != sensor:
        return sensor
    fine: Any = part.of.space
    weights = solve_mass(fine, part.truncated(np.eye(fine.size)).T.copy())
    return Shaped([inner(part.of.symbol(), Data(column, fine)) * dx for column in weights.T])


def with_sensors_as_rows(problem: Problem) -> Problem:
    """The model differentiates constraints, so let each sensor stand as one."""
    rows = [
        Constraint(name, differentiable(sensor), upper=0)
        for name, sensor in (problem.sensors or {}).items()
    ]
    return problem.replace(constraints=rows) if rows or problem.constraints else problem


class Stages:
    """Expands each step about a trajectory. For a linear problem, any trajectory gives the same.

    A step is a map of the column (s, u, noise, 1), where s has the rows `memory` of the unknowns
    and controls at its start: those that it reads.
    """

    def __init__(self, trajectory: Trajectory) -> None:
        self.horizon, self._z = trajectory.horizon, trajectory.pieces[0].z
        self.first_column = self._z[:, :1].copy()
        self.model = model = self.horizon.model
        functions = [model.dynamics.function, *(o.function for o in self.horizon.outputs)]
        self.memory = np.flatnonzero(np.any([f.reads[model.earlier] for f in functions], axis=0))
        ends = np.cumsum([len(self.memory), len(model.lower), model.noise.stop - model.noise.start])
        self.s, self.u, self.w = map(slice, (0, *ends[:-1]), ends)
        span = self.horizon.variables
        self._constant = not model.dynamics.function.jacobian(span).varies
        self._constant &= not model.running_cost.hessian(span).varies
        self._kept: tuple[list[np.ndarray], np.ndarray] | None = None

    @staticmethod
    def of_linear(problem: Problem, instance: Instance) -> Stages:
        horizon = Horizon(assembled_model(problem), instance, whole=True)
        zero = np.zeros((horizon.model.unknowns.stop, horizon.count + 1))
        return Stages(Trajectory(horizon, np.zeros(horizon.size), zero))

    @staticmethod
    def about(problem: Problem, instance: Instance) -> Stages:
        """The first step from an instance, under the controls that it names."""
        horizon = Horizon(assembled_model(problem.derived(_one_step)), instance, whole=True)
        return Stages(Trajectory(horizon, horizon.flatten(horizon.start[horizon.model.controls])))

    def _columns(self, step: int) -> list[np.ndarray]:
        k = self.model.problem.substeps
        return [self._z[:, [j]].copy() for j in range(step * k, step * k + k)]

    def _slopes(self, function: Any, z: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A function's change, for changes in the variables with those in the noise under them."""
        horizon, split = self.horizon, self.horizon.variables.stop
        change = horizon.jacobian(function, horizon.variables, z).times(rows[:split])
        if len(rows) > split:
            horizon.jacobian(function, self.model.noise, z).times(rows[split:], out=change)
        return change

    def _offset(self, function: Any, z: np.ndarray) -> np.ndarray:
        """Where a function's tangent is when the variables are zero."""
        variables = z[self.horizon.variables]
        return self.horizon.value(function, z) - self._slopes(function, z, variables)

    def _maps(self, step: int, affine: bool) -> list[np.ndarray]:
        """Each substep's variables and noise: their slopes by (s, u, noise), or their offsets."""
        model, dynamics = self.model, self.model.dynamics
        inputs = np.zeros((self.w.stop, 1)) if affine else np.eye(self.w.stop)
        rows = np.zeros((model.earlier.stop + len(inputs[self.w]), inputs.shape[1]))
        rows[model.earlier.start + self.memory] = inputs[self.s]
        rows[model.controls], rows[model.earlier.stop :] = inputs[self.u], inputs[self.w]
        maps = []
        for z in self._columns(step):
            residual = self._slopes(dynamics.function, z, rows)
            residual += self._offset(dynamics.function, z) if affine else 0.0
            inverse = dynamics.inverse(self.horizon.jacobian(dynamics.function, model.unknowns, z))
            rows[model.unknowns] = -inverse.solve(residual)
            maps.append(rows.copy())
            rows[dynamics.old], rows[model.unknowns] = rows[model.unknowns], 0.0
        return maps

    def _curvature(self, cost: Any, z: np.ndarray) -> Any:
        return cost.hessian(self.horizon.variables).weighted(z, np.ones((1, 1)))

    def _quadratic(self, cost: Any, z: np.ndarray, rows: np.ndarray) -> np.ndarray:
        rows = rows[self.horizon.variables]
        return rows.T @ self._curvature(cost, z).times(rows) / 2

    def _linear(self, cost: Any, z: np.ndarray, rows: np.ndarray, offset: np.ndarray) -> np.ndarray:
        span = self.horizon.variables
        slope = self.horizon.jacobian(cost, span, z).times(np.ones((1, 1)), transpose=True)
        slope += self._curvature(cost, z).times(offset[span] - z[span])
        return rows[span].T @ slope[:, 0] / 2

    def _matrices(self, step: int) -> tuple[list[np.ndarray], np.ndarray]:
        if self._kept is None or not self._constant:
            maps, cost = self._maps(step, affine=False), self.model.running_cost
            weights = (
                self._quadratic(cost, z, m) for z, m in zip(self._columns(step), maps, strict=True)
            )
            self._kept = maps, sum(weights, np.zeros((self.w.stop,) * 2))
        return self._kept

    def stage(self, step: int, final: bool = False) -> Stage:
        """With `final`, the final cost is part of the step's."""
        model, (maps, weights), s, u = self.model, self._matrices(step), self.s, self.u
        parts = list(zip(self._columns(step), maps, self._maps(step, affine=True), strict=True))
        slope = sum(
            (self._linear(model.running_cost, *part) for part in parts), np.zeros(self.w.stop)
        )
        if final:
            weights = weights + self._quadratic(model.final_cost, *parts[-1][:2])
            slope += self._linear(model.final_cost, *parts[-1])
        moves, shift = maps[-1][self.memory], parts[-1][2][self.memory, 0]
        costs = weights[s, s], weights[s, u], weights[u, u], slope[s], slope[u]
        return Stage(moves[:, s], moves[:, u], shift, *costs)

    def ends(self, step: int) -> np.ndarray:
        """The unknowns and controls after a step, and under them the model's constraint rows."""
        model, z = self.model, self._columns(step)[-1]
        rows = np.hstack([self._matrices(step)[0][-1], self._maps(step, affine=True)[-1]])
        sensed = self._slopes(model.path, z, rows)
        sensed[:, -1:] += self._offset(model.path, z)
        return np.vstack([rows[model.current], sensed])


def _one_step(problem: Problem) -> Problem:
    return problem.replace(horizon=problem.dt, steps=1)


def start_of(model: Model, instance: Instance) -> np.ndarray:
    """The unknowns and controls that an instance starts with."""
    return Episode(model, [instance]).first[model.current, 0]
