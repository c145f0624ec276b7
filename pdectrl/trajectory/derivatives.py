"""The exact discrete adjoint: derivatives of a trajectory's outputs by its controls."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pdectrl.errors import StepError
from pdectrl.kernels.sparse import Matrices
from pdectrl.trajectory.horizon import EVERY, Horizon
from pdectrl.trajectory.piece import Piece
from pdectrl.trajectory.trajectory import Trajectory


def first_trajectory(horizon: Horizon, x: np.ndarray) -> Trajectory:
    """From x or, if the problem has no slope there (sqrt(u) at a bound of 0), from just inside."""
    if horizon.is_quadratic or not horizon.model.is_bounded:
        return Trajectory(horizon, x)
    room = np.where(np.isfinite(horizon.upper - horizon.lower), horizon.upper - horizon.lower, 1.0)
    inside = np.clip(x, horizon.lower + room / 100, horizon.upper - room / 100)
    if not np.array_equal(inside, x):
        try:
            trajectory = Trajectory(horizon, x)
            if np.isfinite(Derivatives(trajectory).gradient).all():
                return trajectory
        except StepError:
            pass
    return Trajectory(horizon, inside)


class Derivatives:
    """Of the costs, plus functions of the constraints' rows with given slopes and curvatures.

    `costs` says whether the running and the final cost count. None stands for zeros.
    """

    def __init__(
        self,
        trajectory: Trajectory,
        slopes: Sequence[np.ndarray | None] = (None, None),
        curvatures: Sequence[np.ndarray | None] = (None, None),
        costs: tuple[bool, bool] = (True, True),
    ) -> None:
        self.trajectory, horizon = trajectory, trajectory.horizon
        ones = zip(trajectory.values, costs, strict=False)
        self._weights = [*(np.ones(v.shape) if counts else None for v, counts in ones), *slopes]
        self._curvatures = [None, None, *curvatures]
        # For each piece, what the later ones passed back, and if there is room its multipliers.
        self._later: dict[Piece, np.ndarray] = {}
        self._multipliers: dict[Piece, np.ndarray] = {}
        self._kept_hessians: dict[Piece, list[tuple[slice, Matrices]]] = {}

        def slopes_in(piece: Piece, later: np.ndarray) -> np.ndarray:
            found, self._later[piece] = self._slopes(piece), later
            if horizon.keeps_vectors:
                self._multipliers[piece] = found[horizon.model.unknowns]  # They are filled in.
            return found

        self.gradient, self.start_multipliers = trajectory.pull_back(slopes_in)

    def _slopes(self, piece: Piece) -> np.ndarray:
        slopes = piece.zeros(piece.horizon.span)
        for k, output, columns in piece.outputs():
            if (weights := self._weights[k]) is not None:
                _add(slopes, output.when, piece.slopes(output), weights[:, columns], transpose=True)
        return slopes

    def multipliers(self, piece: Piece) -> np.ndarray:
        if piece in self._multipliers:
            return self._multipliers[piece]
        piece.pull_back(slopes := self._slopes(piece), self._later[piece])
        found = slopes[piece.horizon.model.unknowns].copy()
        return self._multipliers.setdefault(piece, found) if piece.horizon.keeps_states else found

    def _hessians(self, piece: Piece) -> list[tuple[slice, Matrices]]:
        if piece in self._kept_hessians:
            return self._kept_hessians[piece]
        horizon, found = piece.horizon, []
        for k, o, columns in piece.outputs():
            if (w := self._weights[k]) is None or o.function.hessian(horizon.span).is_zero:
                continue
            if o.limits:
                hessian = o.function.hessian(horizon.span)
                found.append((o.when, hessian.weighted(o.select(piece.z), w[:, columns].copy())))
            else:
                found.append((o.when, horizon.cost_hessian(o, lambda o=o: o.select(piece.z))))
        if not (hessian := horizon.model.dynamics.function.hessian(horizon.span)).is_zero:
            found.append((EVERY, hessian.weighted(piece.z, self.multipliers(piece))))
        keeps = horizon.keeps_states and horizon.keeps_factors
        return self._kept_hessians.setdefault(piece, found) if keeps else found

    @cached_property
    def _start_hessian(self) -> Matrices:
        model = self.trajectory.horizon.model
        assert model.start is not None
        hessian = model.start.function.hessian(model.current)
        return hessian.weighted(self.trajectory.start, self.start_multipliers)

    def hessp(self, direction: np.ndarray, error: float = 0.0) -> np.ndarray:
        """`error` is the relative one at which an iterative linear solver may stop."""
        trajectory, horizon = self.trajectory, self.trajectory.horizon
        firsts, changes, at_start = {}, {}, None
        for piece, first, change in trajectory.tangents(direction, error):
            firsts[piece] = first
            if horizon.keeps_vectors or piece is trajectory.pieces[-1]:
                changes[piece] = change
            elif horizon.keeps_states:
                changes[piece] = change[horizon.model.unknowns].copy()
            if horizon.start_varies and at_start is None:
                at_start = self._start_hessian.times(change[horizon.model.earlier, :1].copy())

        def slopes_in(piece: Piece, _: np.ndarray) -> np.ndarray:
            change, slopes = changes.pop(piece, None), piece.zeros(horizon.span)
            if change is None or len(change) < len(slopes):
                change = piece.tangent(direction, firsts[piece], change, error)
            for when, hessian in self._hessians(piece):
                _add(slopes, when, hessian, change[:, when])
            for k, output, columns in piece.outputs():
                if (curvature := self._curvatures[k]) is not None:
                    rows = curvature[:, columns] * piece.slopes(output).times(output.select(change))
                    _add(slopes, output.when, piece.slopes(output), rows, transpose=True)
            return slopes

        return trajectory.pull_back(slopes_in, at_start, error)[0]


def _add(
    out: np.ndarray, when: slice, matrix: Matrices, x: np.ndarray, transpose: bool = False
) -> None:
    if when == EVERY:
        matrix.times(np.ascontiguousarray(x), transpose, out)
    else:
        out[:, when] += matrix.times(np.ascontiguousarray(x), transpose)
