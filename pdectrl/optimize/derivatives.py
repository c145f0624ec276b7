"""The exact discrete adjoint: derivatives of a trajectory's outputs by its controls."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from pdectrl.errors import StepError
from pdectrl.kernels.linear import Inverse, Recurrence, SingularError
from pdectrl.kernels.sparse import Matrices
from pdectrl.model.result import Result
from pdectrl.optimize.horizon import EVERY, Horizon


class Trajectory:
    """Where some controls lead. `values` has the rows of each of the horizon's outputs."""

    def __init__(
        self,
        horizon: Horizon,
        x: np.ndarray,
        unknowns: np.ndarray | None = None,
        check: bool = True,
    ) -> None:
        self.horizon, self.x, self.controls = horizon, x, horizon.controls(x)
        self.unknowns = horizon.simulate(self.controls) if unknowns is None else unknowns
        self.z = horizon.vectors(self.unknowns, self.controls)
        self.values = [horizon.value(o.function, o.select(self.z)) for o in horizon.outputs]
        if check and not all(np.isfinite(rows).all() for rows in self.values):
            raise StepError(
                "The cost or a constraint is NaN or infinite. The solution may have blown up, or a "
                "root, logarithm or division has left its domain; check `initial` and the `guess`."
            )
        self.cost = float(self.values[0].sum() + self.values[1].sum())

    def result(self, **report: Any) -> Result:
        horizon, model, problem = self.horizon, self.horizon.model, self.horizon.model.problem
        violations = {
            name: float(excess.max())
            for output, rows in zip(horizon.outputs, self.values, strict=True)
            for name, excess in (output.limits.violations(rows[None]) if output.limits else {}).items()
        }
        first, ends = self.start[model.current], self.z[:, problem.substeps - 1 :: problem.substeps]
        rows = np.hstack([first, first, ends[model.current]])
        earlier = rows[:, :-1] if problem.substeps == 1 else np.hstack([first, ends[model.earlier]])
        plain = (control for control in problem.controls if control.space is None)
        return Result(
            problem,
            self.cost,
            violations,
            frozenset(horizon.episode.instances[0]),
            horizon.episode.given,
            np.arange(horizon.steps + 1),
            rows[:, 1:],
            earlier,
            {c.name: self.controls[model.control_rows(c).start, 1:] for c in plain},
            **report,
        )

    @cached_property
    def jacobians(self) -> list[Matrices]:
        horizon = self.horizon
        return [
            horizon.jacobian(o.function, horizon.variables, o.select(self.z))
            for o in horizon.outputs
        ]

    @cached_property
    def _recurrence(self) -> Recurrence:
        return self.horizon.recurrence(self.z)

    @cached_property
    def _inputs(self) -> tuple[slice, Matrices]:
        """The derivative of the dynamics by what a substep is given."""
        model = self.horizon.model
        remembers = self.horizon.start_varies or model.remembered.intersection(
            model.problem.controls
        )
        span = slice(model.controls.start, model.earlier.stop) if remembers else model.controls
        return span, self.horizon.jacobian(model.dynamics.function, span, self.z)

    @cached_property
    def start(self) -> np.ndarray:
        return self.horizon.start_vector(self.unknowns, self.controls)

    @cached_property
    def _start_derivatives(self) -> tuple[Inverse, Matrices]:
        horizon, start = self.horizon, self.horizon.model.start
        assert start is not None
        try:
            inverse = start.inverse(horizon.jacobian(start.function, start.unknowns, self.start))
        except SingularError as error:
            raise StepError(f"At the start, {start.singular(error)}.") from None
        return inverse, horizon.jacobian(start.function, horizon.model.controls, self.start)

    @cached_property
    def amplification(self) -> float:
        """How much a disturbance of the first substep grows, at most."""
        right = np.zeros(self.unknowns[:, 1:].shape)
        right[:, 0] = np.random.default_rng(0).uniform(0.5, 1, len(right))
        moved = abs(self._recurrence.solve(right))
        # State by state, and past the first substeps, so that units play no part.
        spans = [self.horizon.model.layout.span(s) for s in self.horizon.model.problem.states]
        sizes = np.array([moved[span].max(axis=0) for span in spans])
        early = sizes[:, : len(spans) + 1].max(axis=1)
        return float(
            np.nan_to_num(sizes.max(axis=1)[early > 0] / early[early > 0], nan=np.inf).max()
        )

    def is_within_rounding(self, direction: np.ndarray) -> bool:
        """Whether a move in x changes nothing but the last digits of the states, or of x itself."""
        change, layout = abs(self.tangent(direction)), self.horizon.model.layout
        spans = [layout.span(state) for state in self.horizon.model.problem.states]
        moves = np.array([change[span].max() for span in spans])
        if not moves.any():
            return bool(abs(direction).max() <= 1e-11 * abs(self.x).max())
        return bool((moves <= 1e-11 * np.array([abs(self.unknowns[s]).max() for s in spans])).all())

    def tangent(self, direction: np.ndarray) -> np.ndarray:
        """The change in each substep's variables when x moves along a direction."""
        horizon, model = self.horizon, self.horizon.model
        old, controls = model.dynamics.old, horizon.controls(direction, before=0.0)
        change = np.empty((horizon.variables.stop, horizon.count))
        horizon.spread(None, controls, change)
        change[old] = 0.0
        if horizon.start_varies:
            inverse, by_controls = self._start_derivatives
            change[old, :1] = -inverse.solve(by_controls.times(controls[:, :1].copy()))
        span, by_inputs = self._inputs
        np.negative(
            self._recurrence.solve(by_inputs.times(change[span])), out=change[model.unknowns]
        )
        change[old, 1:] = change[model.unknowns, :-1]
        return change

    def pull_back(
        self, slopes: np.ndarray, at_start: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The transpose of `tangent`, with the multipliers of the substeps and of the start.

        `slopes` is overwritten. `at_start` is a further slope by the start's variables.
        """
        horizon, model = self.horizon, self.horizon.model
        source, old = slopes[model.unknowns], model.dynamics.old
        source[:, :-1] += slopes[old, 1:]
        multipliers = np.negative(self._recurrence.solve(source, transpose=True), out=source)
        span, by_inputs = self._inputs
        by_inputs.times(multipliers, transpose=True, out=slopes[span])
        first = slopes[old, :1].copy()
        if horizon.start_varies:
            inverse, by_controls = self._start_derivatives
            extra = np.zeros((model.current.stop, 1)) if at_start is None else at_start
            first = -inverse.solve(first + extra[model.unknowns], transpose=True)
            through = by_controls.times(first, transpose=True) + extra[model.controls]
            slopes[model.controls, :1] += through * horizon.static[:, None]
        return horizon.collect(slopes), multipliers, first


def first_trajectory(horizon: Horizon, x: np.ndarray) -> Trajectory:
    """From x or, if the problem has no slope there (sqrt(u) at a bound of 0), from just inside."""
    room = np.where(np.isfinite(horizon.upper - horizon.lower), horizon.upper - horizon.lower, 1.0)
    inside = np.clip(x, horizon.lower + room / 100, horizon.upper - room / 100)
    if not np.array_equal(inside, x) and not horizon.is_quadratic:
        try:
            trajectory = Trajectory(horizon, x)
            if np.isfinite(Derivatives(trajectory).gradient).all():
                return trajectory
        except StepError:
            pass
        x = inside
    return Trajectory(horizon, x)


class Derivatives:
    """Of a sum of functions of the outputs' rows, whose first and second derivatives are given.

    By default the sum is the cost. A second derivative of None is zero.
    """

    def __init__(
        self,
        trajectory: Trajectory,
        weights: list[np.ndarray] | None = None,
        curvatures: list[np.ndarray | None] | None = None,
    ) -> None:
        self.trajectory, horizon = trajectory, trajectory.horizon
        if weights is None:
            weights = [np.full(v.shape, float(k < 2)) for k, v in enumerate(trajectory.values)]
        self._weights, self._curvatures = weights, curvatures or [None] * len(weights)
        slopes = np.zeros((horizon.variables.stop, horizon.count))
        for output, jacobian, weight in zip(
            horizon.outputs, trajectory.jacobians, weights, strict=True
        ):
            _add(slopes, output.when, jacobian, weight, transpose=True)
        self.gradient, multipliers, self.start_multipliers = trajectory.pull_back(slopes)
        self.multipliers = multipliers.copy()

    @cached_property
    def _hessians(self) -> list[tuple[slice, Matrices]]:
        horizon, z = self.trajectory.horizon, self.trajectory.z
        parts = [
            (o.function, o.when, w) for o, w in zip(horizon.outputs, self._weights, strict=True)
        ]
        parts.append((horizon.model.dynamics.function, EVERY, self.multipliers))
        return [
            (when, hessian.weighted(np.ascontiguousarray(z[:, when]), weights))
            for function, when, weights in parts
            if not (hessian := function.hessian(horizon.variables)).is_zero
        ]

    @cached_property
    def _start_hessian(self) -> Matrices:
        model = self.trajectory.horizon.model
        assert model.start is not None
        hessian = model.start.function.hessian(model.current)
        return hessian.weighted(self.trajectory.start, self.start_multipliers)

    def hessp(self, direction: np.ndarray) -> np.ndarray:
        trajectory, horizon = self.trajectory, self.trajectory.horizon
        change = trajectory.tangent(direction)
        slopes = np.zeros(change.shape)
        for when, hessian in self._hessians:
            _add(slopes, when, hessian, np.ascontiguousarray(change[:, when]))
        for output, jacobian, curvature in zip(
            horizon.outputs, trajectory.jacobians, self._curvatures, strict=True
        ):
            if curvature is not None:
                rows = curvature * jacobian.times(output.select(change))
                _add(slopes, output.when, jacobian, rows, transpose=True)
        at_start = None
        if horizon.start_varies:
            at_start = self._start_hessian.times(change[horizon.model.earlier, :1].copy())
        return trajectory.pull_back(slopes, at_start)[0]


def _add(
    out: np.ndarray, when: slice, matrix: Matrices, x: np.ndarray, transpose: bool = False
) -> None:
    if when == EVERY:
        matrix.times(x, transpose, out)
    else:
        out[:, when] += matrix.times(x, transpose)
