"""Where some controls lead, window by window."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from pdectrl.errors import StepError
from pdectrl.kernels.linear import Inverse, SingularError
from pdectrl.kernels.sparse import Matrices
from pdectrl.memory import SMALL, room
from pdectrl.model.result import Record, Result
from pdectrl.trajectory.horizon import Horizon
from pdectrl.trajectory.piece import Piece


class Trajectory:
    """`values` has the rows of each of the horizon's outputs."""

    def __init__(
        self,
        horizon: Horizon,
        x: np.ndarray,
        unknowns: np.ndarray | None = None,
        check: bool = True,
    ) -> None:
        """`unknowns`, if they are given, need not solve the equations."""
        self.horizon, self.x, self.pieces = horizon, x, []
        controls = horizon.controls(x, window=slice(0, 0))
        if unknowns is None and horizon.start_varies:
            horizon.episode.restart(controls)
        before = (horizon.episode.first if unknowns is None else unknowns)[horizon.model.unknowns]
        self.start = horizon.start_vector(before, controls)
        parts: list[list[np.ndarray]] = [[] for _ in horizon.outputs]
        for window in horizon.windows:
            self.pieces.append(piece := Piece(horizon, window, x, before[:, :1].copy()))
            if unknowns is not None:
                piece.unknowns = unknowns[:, piece.columns.start : piece.columns.stop + 1]
            for k, output, _ in piece.outputs():
                parts[k].append(horizon.value(output.function, output.select(piece.z)))
            before = piece.unknowns[:, -1:]
            piece.release()
        self.values = [np.hstack(rows) for rows in parts]
        if check and not all(np.isfinite(rows).all() for rows in self.values):
            raise StepError(
                "The cost or a constraint is NaN or infinite. The solution may have blown up, or a "
                "root, logarithm or division has left its domain; check `initial` and the `guess`."
            )
        self.cost = float(self.values[0].sum() + self.values[1].sum())

    def walk(self, backward: bool = False) -> Iterator[Piece]:
        for piece in self.pieces[:: -1 if backward else 1]:
            yield piece
            piece.release()

    @property
    def unknowns(self) -> np.ndarray:
        return np.hstack([self.pieces[0].before, *(p.unknowns[:, 1:] for p in self.walk())])

    @property
    def controls(self) -> np.ndarray:
        return self.horizon.controls(self.x)

    def vector(self, substep: int) -> np.ndarray:
        """One substep's z."""
        piece = next(piece for piece in self.pieces if substep < piece.columns.stop)
        z = piece.z[:, [substep - piece.columns.start]].copy()
        piece.release()
        return z

    def along(self, function: Any) -> np.ndarray:
        """A function's rows at every substep."""
        return np.hstack([self.horizon.value(function, piece.z) for piece in self.walk()])

    def result(self, **report: Any) -> Result:
        """If every step's states would not fit in memory, it has those of evenly spaced steps."""
        horizon, model, problem = self.horizon, self.horizon.model, self.horizon.model.problem
        violations = {
            name: float(excess.max())
            for output, rows in zip(horizon.outputs, self.values, strict=True)
            if output.limits
            for name, excess in output.limits.violations(rows[None]).items()
        }
        k, numbers = problem.substeps, 2 * model.current.stop * horizon.steps
        stride = 1 if numbers < SMALL else math.ceil(2 * numbers / room())
        kept = np.union1d(np.arange(0, horizon.steps, stride), [horizon.steps])
        dense = k == stride == 1
        rows = np.empty((len(kept) * (2 - dense), model.current.stop))
        earlier, current = rows[: len(kept)], rows[-len(kept) :]
        earlier[0] = current[0] = self.start[model.current, 0]
        for piece in self.walk():
            slots = slice(*np.searchsorted(kept, [piece.window.start, piece.window.stop], "right"))
            steps, controls = kept[slots] - piece.window.start, piece.controls
            for table, back in ((current, 0), (earlier, 1))[: 2 - dense]:
                table[slots, model.unknowns] = piece.unknowns[:, steps * k - back].T
                table[slots, model.controls] = controls[:, steps - back].T
        whole = [c for c in problem.controls if c.space is None or stride > 1]
        tables = {c.name: self.controls[model.control_rows(c), 1:].T.copy() for c in whole}
        record = Record.of(horizon.episode, 0, kept, current, None if dense else earlier, tables)
        return Result(problem, self.cost, violations, record, **report)

    @cached_property
    def _start_derivatives(self) -> tuple[Inverse, Matrices]:
        horizon, start = self.horizon, self.horizon.model.start
        assert start is not None
        try:
            inverse = start.inverse(horizon.jacobian(start.function, start.unknowns, self.start))
        except SingularError as error:
            raise StepError(f"At the start, {error.reason}.") from None
        return inverse, horizon.jacobian(start.function, horizon.model.controls, self.start)

    def tangents(
        self, direction: np.ndarray, error: float = 0.0
    ) -> Iterator[tuple[Piece, np.ndarray, np.ndarray]]:
        """As x moves along a direction: each piece, its start's change, and its variables'."""
        horizon, first = self.horizon, np.zeros((self.horizon.model.unknowns.stop, 1))
        if horizon.start_varies:
            inverse, by_controls = self._start_derivatives
            first = -inverse.solve(by_controls.times(horizon.controls(direction, 0.0, slice(0, 0))))
        for piece in self.walk():
            yield piece, first, (change := piece.tangent(direction, first, error=error))
            first = change[horizon.model.unknowns, -1:].copy()

    def moved(self, direction: np.ndarray, number: int) -> np.ndarray:
        """The change in one output's rows."""
        parts = (
            piece.slopes(output).times(output.select(change))
            for piece, _, change in self.tangents(direction)
            for k, output, _ in piece.outputs()
            if k == number
        )
        return np.hstack(list(parts))

    def reach(self, direction: np.ndarray) -> np.ndarray:
        """The most that each of the unknowns and controls moves."""
        rows = self.horizon.model.current
        return np.max([abs(c[rows]).max(axis=1) for *_, c in self.tangents(direction)], axis=0)

    def pull_back(
        self,
        slopes_in: Callable[[Piece, np.ndarray], np.ndarray],
        at_start: np.ndarray | None = None,
        error: float = 0.0,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The transpose of `tangents`: the slope by x, and the multipliers of the start.

        `slopes_in` gives the slopes by a piece's variables, and is told what the later ones pass
        back. `at_start` is a further slope by the start's variables.
        """
        horizon, model = self.horizon, self.horizon.model
        gradient, later = np.zeros(horizon.size), np.zeros((model.unknowns.stop, 1))
        for piece in self.walk(backward=True):
            later = piece.pull_back(slopes := slopes_in(piece, later), later, error)
            horizon.collect(slopes, piece.window, gradient)
        if horizon.start_varies:
            inverse, by_controls = self._start_derivatives
            extra = np.zeros((model.current.stop, 1)) if at_start is None else at_start
            later = -inverse.solve(later + extra[model.unknowns], transpose=True)
            through = by_controls.times(later, transpose=True) + extra[model.controls]
            horizon.parts(gradient)[1][:] += through[horizon.static, 0]
        return gradient, later

    def _by_state(self, rows: np.ndarray) -> np.ndarray:
        model = self.horizon.model
        return np.array([abs(rows[model.layout.span(s)]).max(axis=0) for s in model.problem.states])

    @cached_property
    def amplification(self) -> float:
        """How much a disturbance of the first substep grows, at most."""
        unknowns = self.horizon.model.unknowns
        parts: list[np.ndarray] = []
        first = np.zeros((unknowns.stop, 1))
        for piece in self.walk():
            right = piece.zeros(unknowns)
            right[:, 0] = 0.0 if parts else np.random.default_rng(0).uniform(0.5, 1, len(right))
            moved = piece.forward(right, first)
            parts, first = [*parts, self._by_state(moved)], -moved[:, -1:].copy()
        # State by state, and past the first substeps, so that units play no part.
        sizes = np.hstack(parts)
        early = sizes[:, : len(sizes) + 1].max(axis=1)
        return float(
            np.nan_to_num(sizes.max(axis=1)[early > 0] / early[early > 0], nan=np.inf).max()
        )

    def is_within_rounding(self, direction: np.ndarray) -> bool:
        """Whether a move in x changes nothing but the last digits of the states, or of x itself."""
        if not (moves := self._by_state(self.reach(direction))).any():
            return bool(abs(direction).max() <= 1e-11 * abs(self.x).max())
        sizes = np.hstack([self._by_state(piece.unknowns) for piece in self.walk()])
        return bool((moves <= 1e-11 * sizes.max(axis=1)).all())
