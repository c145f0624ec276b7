"""The whole horizon as one sparse nonlinear program, with states and controls as unknowns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from pdectrl.assembly.function import Function
from pdectrl.kernels.sparse import Entries, Matrices, Pattern
from pdectrl.model.equations import PIN
from pdectrl.trajectory.horizon import EVERY, Horizon
from pdectrl.trajectory.metric import used_controls


@dataclass(frozen=True, eq=False)
class _Part:
    """A function at some substeps, or with `when` None at the start."""

    function: Function
    when: slice | None
    columns: np.ndarray  # [row of z, substep]: the unknown of the program, or -1
    rows: np.ndarray | None  # [row, substep]: the constraint, or -1. None for a cost.

    @property
    def span(self) -> slice:
        return slice(0, len(self.columns))


class Sum:
    """A sparse matrix in compressed columns that is the sum of blocks, each over some substeps."""

    def __init__(self, shape: tuple[int, int], blocks: list[Entries]) -> None:
        self.shape = shape
        self.transposed = Pattern(shape[::-1], [(columns, rows) for rows, columns in blocks])
        self._places = [self.transposed.find(columns, rows) + 1 for rows, columns in blocks]
        self.columns, self.rows = self.transposed.entries

    def data(self, blocks: Iterable[Matrices]) -> np.ndarray:
        total = np.zeros(self.transposed.size + 1)
        for places, block in zip(self._places, blocks, strict=True):
            values = np.broadcast_to(block.data, places.shape).ravel()
            total += np.bincount(places.ravel(), values, len(total))
        return total[1:]

    def scipy(self, data: np.ndarray) -> sp.csr_array:
        return sp.csr_array((data, (self.rows, self.columns)), self.shape)


class Transcription:
    """Its unknowns are the states in time order and then x, less those whose values are known.

    `unknowns` and `x` give those values, and the point to start from.
    """

    def __init__(self, horizon: Horizon, unknowns: np.ndarray, x: np.ndarray) -> None:
        self.horizon, model = horizon, horizon.model
        known = _known_rows(horizon)
        self._unknowns, self._x = unknowns.copy(), x.copy()
        z = horizon.vectors(unknowns, horizon.controls(x))
        self._unknowns[known, 1:] -= horizon.value(model.dynamics.function, z)[known]
        self.free = np.repeat(~known[None], horizon.count + 1, axis=0)
        self.free[0] = horizon.start_varies
        self.chosen = horizon.flatten(used_controls(horizon)[:, None]) & (
            horizon.lower < horizon.upper
        )
        self.states = int(self.free.sum())
        self.size = self.states + int(self.chosen.sum())
        self.start = self.pack(self._unknowns, self._x)
        unbounded = np.full(unknowns.shape, np.inf)
        self.lower = self.pack(-unbounded, horizon.lower)
        self.upper = self.pack(unbounded, horizon.upper)
        self._number()
        self._limited = [part for part in self._parts if part.rows is not None]
        self._costs = [part for part in self._parts if part.rows is None]
        self._curved = [p for p in self._parts if not p.function.hessian(p.span).is_zero]
        self.jacobian_sum = Sum((len(self.low), self.size), [_first(p) for p in self._limited])
        self._gradient_sum = Sum((1, self.size), [_first(part) for part in self._costs])
        self.hessian_sum = Sum((self.size, self.size), [_second(part) for part in self._curved])
        self.is_linear = all(part.function.degree(part.span) <= 1 for part in self._limited)
        self._last: tuple[np.ndarray, Callable[[_Part], np.ndarray]] | None = None

    def _number(self) -> None:
        horizon, model = self.horizon, self.horizon.model
        states = _numbered(self.free, 0).T
        controls = horizon.controls(_numbered(self.chosen, self.states), before=-1)
        columns = np.empty((horizon.variables.stop, horizon.count), np.int32)
        horizon.spread(states, controls, columns)
        self._parts = [_Part(model.dynamics.function, EVERY, columns, states[:, 1:])]
        if horizon.start_varies and model.start:
            first = np.vstack([states[:, :1], controls[:, :1]])
            self._parts.append(_Part(model.start.function, None, first, states[:, :1]))
        # Each constraint's bounds, after those of the equations; and its rows, by name.
        self.low, self.high = np.zeros(self.states), np.zeros(self.states)
        self.limit_rows: dict[str, np.ndarray] = {}
        for output in horizon.outputs:
            read, rows = columns[:, output.when], None
            if limits := output.limits:
                # A row that no unknown moves, such as one at a fixed boundary, would be singular.
                pattern = output.function.jacobian(horizon.variables).pattern
                moves = Matrices(pattern, np.ones((pattern.size, 1))).times((read >= 0) * 1.0)
                kept = ((moves > 0) & (np.isfinite(limits.lower) | np.isfinite(limits.upper))).T
                rows = _numbered(kept, len(self.low)).T
                self.low = np.append(self.low, np.broadcast_to(limits.lower.T, kept.shape)[kept])
                self.high = np.append(self.high, np.broadcast_to(limits.upper.T, kept.shape)[kept])
                self.limit_rows |= {k: rows[s][rows[s] >= 0] for k, s in limits.spans.items()}
            self._parts.append(_Part(output.function, output.when, read, rows))

    def pack(self, unknowns: np.ndarray, x: np.ndarray) -> np.ndarray:
        return np.concatenate([unknowns.T[self.free], x[self.chosen]])

    def unpack(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        unknowns, x = self._unknowns.copy(), self._x.copy()
        unknowns.T[self.free], x[self.chosen] = point[: self.states], point[self.states :]
        return unknowns, x

    def _vectors(self, point: np.ndarray) -> Callable[[_Part], np.ndarray]:
        if self._last is None or not np.array_equal(self._last[0], point):
            unknowns, x = self.unpack(point)
            controls = self.horizon.controls(x)
            z = self.horizon.vectors(unknowns, controls)
            first = self.horizon.start_vector(unknowns, controls)
            self._last = (
                point.copy(),
                lambda p: np.asarray(z[:, p.when], order="C") if p.when else first,
            )
        return self._last[1]

    def cost(self, point: np.ndarray) -> float:
        z = self._vectors(point)
        return sum(float(self.horizon.value(part.function, z(part)).sum()) for part in self._costs)

    def constraints(self, point: np.ndarray) -> np.ndarray:
        z, out = self._vectors(point), np.empty(len(self.low) + 1)
        for part in self._limited:
            out[part.rows] = self.horizon.value(part.function, z(part))
        return out[:-1]

    def gradient(self, point: np.ndarray) -> np.ndarray:
        out = np.zeros(self.size)
        out[self._gradient_sum.columns] = self._gradient_sum.data(self._slopes(self._costs, point))
        return out

    def jacobian(self, point: np.ndarray) -> np.ndarray:
        return self.jacobian_sum.data(self._slopes(self._limited, point))

    def _slopes(self, parts: list[_Part], point: np.ndarray) -> Iterable[Matrices]:
        z = self._vectors(point)
        return (self.horizon.jacobian(part.function, part.span, z(part)) for part in parts)

    def hessian(self, point: np.ndarray, weight: float, multipliers: np.ndarray) -> np.ndarray:
        """The upper triangle of that of the Lagrangian."""
        z, padded = self._vectors(point), np.append(multipliers, 0.0)

        def block(part: _Part) -> Matrices:
            shape = (1, part.columns.shape[1])
            weights = np.full(shape, weight) if part.rows is None else padded[part.rows]
            return part.function.hessian(part.span).weighted(z(part), np.ascontiguousarray(weights))

        return self.hessian_sum.data(map(block, self._curved))


def _numbered(mask: np.ndarray, first: int) -> np.ndarray:
    return np.where(mask, np.cumsum(mask).reshape(mask.shape) + (first - 1), -1).astype(np.int32)


def _first(part: _Part) -> Entries:
    rows, columns = part.function.jacobian(part.span).pattern.entries
    rows = np.zeros((1, 1), np.int32) if part.rows is None else part.rows[rows]
    return rows, part.columns[columns]


def _second(part: _Part) -> Entries:
    rows, columns = (part.columns[k] for k in part.function.hessian(part.span).pattern.entries)
    return np.where(rows <= columns, rows, -1), columns


def _known_rows(horizon: Horizon) -> np.ndarray:
    """The unknowns with a Dirichlet value that depends on no control or state."""
    dynamics = horizon.model.dynamics.function
    pinned = np.zeros(dynamics.size + 1, bool)
    for (_, role), rows in dynamics.outputs.rows.items():
        pinned[rows] |= role == PIN
    return pinned[:-1] & (np.diff(dynamics.jacobian(horizon.variables).pattern.starts) == 1)
