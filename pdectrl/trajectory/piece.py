"""A trajectory within one window of steps, and its linearization there."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from pdectrl.assembly.function import Function
from pdectrl.kernels.recurrence import Recurrence
from pdectrl.kernels.sparse import Matrices
from pdectrl.trajectory.horizon import EVERY, Horizon, Output


class Piece:
    """`before` has the unknowns at its start. That is the checkpoint: the rest follows from it."""

    def __init__(self, horizon: Horizon, window: slice, x: np.ndarray, before: np.ndarray) -> None:
        self.horizon, self.window, self._x, self.before = horizon, window, x, before
        k = horizon.model.problem.substeps
        self.columns = slice(window.start * k, window.stop * k)
        self._jacobians: dict[tuple, Matrices] = {}
        self._recurrences: dict[bool, Recurrence] = {}

    def release(self) -> None:
        """Drop what the horizon has no room to keep."""
        if not self.horizon.keeps_vectors:
            self.__dict__.pop("z", None)
            self._jacobians.clear()
            self._recurrences.pop(True, None)
        if not self.horizon.keeps_factors:
            self._recurrences.clear()
        if not self.horizon.keeps_states:
            self.forget_states()

    def forget_states(self) -> None:
        self.__dict__.pop("unknowns", None)

    @property
    def controls(self) -> np.ndarray:
        return self.horizon.controls(self._x, window=self.window)

    @cached_property
    def unknowns(self) -> np.ndarray:
        return self.horizon.simulate(self.before, self.controls, self.window.start)

    @cached_property
    def z(self) -> np.ndarray:
        return self.horizon.vectors(self.unknowns, self.controls, self.window.start)

    def outputs(self) -> Iterator[tuple[int, Output, slice]]:
        """Those that count here, by number, with the columns that they have among all theirs."""
        for k, output in enumerate(self.horizon.outputs):
            if output.when == EVERY or self.window.stop == self.horizon.steps:
                yield k, output, self.columns if output.when == EVERY else EVERY

    def zeros(self, rows: slice) -> np.ndarray:
        return np.zeros((rows.stop, self.columns.stop - self.columns.start))

    def jacobian(self, function: Function, span: slice, when: slice = EVERY) -> Matrices:
        key, horizon = (function, span.start, span.stop), self.horizon
        if key not in self._jacobians:
            constant = function.jacobian(span).is_constant
            z = horizon.start if constant else np.ascontiguousarray(self.z[:, when])
            self._jacobians[key] = horizon.jacobian(function, span, z)
        return self._jacobians[key]

    def slopes(self, output: Output) -> Matrices:
        return self.jacobian(output.function, self.horizon.span, output.when)

    def _recurrence(self, often: bool) -> Recurrence:
        """Factors for every substep are worth their time only if they are used `often`."""
        horizon, dynamics = self.horizon, self.horizon.model.dynamics
        if horizon.is_linear:
            return horizon.constant_recurrence
        wanted = not dynamics.reuses_factors or (often and horizon.keeps_factors)
        drifting = not (wanted or False in self._recurrences)
        if drifting not in self._recurrences:
            self._recurrences[drifting] = horizon.recurrence(self.z, self.window.start, drifting)
        return self._recurrences[drifting]

    def _inputs(self) -> Iterator[tuple[slice, Matrices]]:
        """The slopes of the equations by the controls."""
        model = self.horizon.model
        for span in (model.controls, model.old_controls)[: 1 + self.horizon.remembers]:
            yield span, self.jacobian(model.dynamics.function, span)

    def forward(self, right: np.ndarray, first: np.ndarray, error: float = 0.0) -> np.ndarray:
        """Minus the change in the unknowns, for one in the residuals and one at the start."""
        recurrence = self._recurrence(often=True)
        if first.any():
            right[:, :1] += recurrence.linked(0, first)
        return recurrence.solve(right, error=error)

    def tangent(
        self,
        direction: np.ndarray,
        first: np.ndarray,
        known: np.ndarray | None = None,
        error: float = 0.0,
    ) -> np.ndarray:
        """The change in each substep's variables, when x and the unknowns at the start move.

        `known` has the change in the unknowns, if that was kept.
        """
        horizon, model = self.horizon, self.horizon.model
        change = np.empty((horizon.span.stop, self.columns.stop - self.columns.start))
        horizon.spread(None, horizon.controls(direction, 0.0, self.window), change)
        if known is None:
            right = self.zeros(model.unknowns)
            for span, matrix in self._inputs():
                matrix.times(change[span], out=right)
            np.negative(self.forward(right, first, error), out=change[model.unknowns])
        else:
            change[model.unknowns] = known
        if len(old := change[model.dynamics.old]):
            old[:, :1], old[:, 1:] = first, change[model.unknowns, :-1]
        return change

    def pull_back(self, slopes: np.ndarray, later: np.ndarray, error: float = 0.0) -> np.ndarray:
        """The transpose of `tangent`. Gives the slope by the unknowns at the start.

        `later` is that of the next window. `slopes` ends with the multipliers in place of the
        unknowns' rows, and the whole slopes by the controls in theirs.
        """
        model, recurrence = self.horizon.model, self._recurrence(often=False)
        source, old = slopes[model.unknowns], slopes[model.dynamics.old]
        source[:, -1:] += later
        if len(old):
            source[:, :-1] += old[:, 1:]
        np.negative(recurrence.solve(source, True, error), out=source)
        for span, matrix in self._inputs():
            matrix.times(source, transpose=True, out=slopes[span])
        earlier = recurrence.linked(0, source[:, :1].copy(), transpose=True)
        return earlier + old[:, :1] if len(old) else earlier
