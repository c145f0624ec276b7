"""Sparse LDU factors with diagonal pivots, for one matrix or a batch.

No library factorizes many small matrices in step, or refactorizes without a new analysis.
"""

from functools import cached_property

import numpy as np
from numba import uint64

from pdectrl.kernels.jit import jit
from pdectrl.kernels.ordering import Ordering, analyse
from pdectrl.kernels.triangular import STRIP, Factors, Structure, pack

# The fill from which dense panels are faster than single entries.
PANELS_PAY = 7
_PANEL = 48


class Elimination:
    """One order of pivots for a pattern. A small pivot gives poor factors, which go unnoticed."""

    def __init__(self, ordering: Ordering) -> None:
        self._pattern = pattern = ordering.pattern
        order, filled, given, depth = analyse(ordering)
        self._panels = np.append(np.flatnonzero(depth % _PANEL == 0), len(order)).astype(np.uint64)
        self._depth, self._order, self._given = depth, order.astype(np.uint32), given
        # Where L's columns and U's rows start, and their indices.
        starts = np.array([filled.starts, np.maximum(filled.starts, filled.starts[given])])
        self.shape = starts, filled.columns
        rank = np.argsort(order).astype(np.int32)
        rows, columns = (rank[index] for index in pattern.entries)
        places = filled.find(np.minimum(rows, columns), np.maximum(rows, columns)).astype(np.intp)
        places += filled.size * (columns > rows)
        self.places = np.where(rows == columns, np.intp(2 * filled.size) + rows, places)
        self.size = 2 * filled.size + len(order)
        # The operations of a factorization, over those of a solve.
        self.fill = float(np.sum(np.diff(starts[1]).astype(float) ** 2)) / self.size

    @cached_property
    def by_columns(self) -> Structure:
        (starts, _), columns = self.shape
        strips = np.column_stack([np.arange(len(starts), dtype=np.uint64), starts, starts])
        return strips, columns, self._order, self._given

    @cached_property
    def _by_strips(self) -> Structure:
        starts, columns = self.shape[0][0].astype(np.intp), self.shape[1]
        tops = np.append(np.flatnonzero(self._depth % STRIP == 0), len(self._order))
        lengths = starts[tops[1:]] - starts[tops[1:] - 1]
        heads = np.append(0, np.cumsum(lengths))
        rows = columns[np.repeat(starts[tops[1:]] - heads[1:], lengths) + np.arange(heads[-1])]
        strips = np.column_stack([tops, starts[tops], heads]).astype(np.uint64)
        return strips, rows, self._order, self._given

    @cached_property
    def _symmetric_places(self) -> np.ndarray:
        count = len(self.shape[1])
        return self.places - count * (self.places >= count)

    def factorize(self, data: np.ndarray) -> Factors:
        """The whole batch in step, which is the faster where rows are short."""
        factors = self.placed(data)
        factorize_batch(*self.shape, factors)
        return Factors(self.by_columns, factors)

    def placed(self, data: np.ndarray) -> np.ndarray:
        """The matrices, laid out as their factors will be."""
        spread = np.zeros((self.size, data.shape[1]))
        spread[self.places] = data
        return spread

    def factorize_alone(self, column: np.ndarray) -> Factors:
        """One matrix, with most of the work in dense products where that pays."""
        if self.fill < PANELS_PAY:
            return self.factorize(column.reshape(-1, 1))
        starts, columns = self.shape
        count = len(columns)
        upper = 0 if self._pattern.is_symmetric(column) else count
        factors = np.zeros(self.size - count + upper)
        factors[self.places if upper else self._symmetric_places] = column
        parts = factors[:count], factors[upper : upper + count], factors[upper + count :]
        _factorize_panels(starts, columns, self._panels, *parts, not upper)
        for values in parts[: 1 + bool(upper)]:
            pack(self._by_strips[0], values)
        return Factors(self._by_strips, factors.reshape(-1, 1))


@jit
def factorize_batch(starts: np.ndarray, columns: np.ndarray, lu: np.ndarray) -> None:
    one, upper, width = uint64(1), uint64(len(columns)), uint64(lu.shape[1])
    for j in range(uint64(starts.shape[1] - 1)):
        end, pivot = starts[0, j + one], upper + upper + j
        for k in range(width):
            lu[pivot, k] = 1.0 / lu[pivot, k]
        for p in range(starts[0, j], end):
            for k in range(width):
                lu[p, k] *= lu[pivot, k]
        for p in range(starts[1, j], end):
            target, diagonal = starts[0, columns[p]], upper + upper + columns[p]
            for k in range(width):
                lu[diagonal, k] -= lu[p, k] * lu[upper + p, k]
            for q in range(p + one, end):
                while columns[target] != columns[q]:
                    target += one
                for k in range(width):
                    lu[target, k] -= lu[q, k] * lu[upper + p, k]
                for k in range(width):
                    lu[upper + target, k] -= lu[p, k] * lu[upper + q, k]
            for k in range(width):
                lu[upper + p, k] *= lu[pivot, k]


@jit
def _factorize_panels(
    both: np.ndarray,
    columns: np.ndarray,
    panels: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    diagonal: np.ndarray,
    symmetric: bool,
) -> None:
    """If the matrix is `symmetric`, `upper` is `lower` itself."""
    one, block, starts = uint64(1), uint64(64), both[1]
    home, back = np.empty(len(diagonal), np.int64), np.empty(len(diagonal), np.uint64)
    longest = uint64(0)
    for s in range(len(panels) - 1):
        longest = max(longest, starts[panels[s] + one] - starts[panels[s]])
        for j in range(panels[s], panels[s + 1]):
            home[j] = s
    space = np.empty((4, (longest + one) * block))
    for s in range(len(panels) - 1):
        first, stop = panels[s], panels[s + 1]
        tail, size, width = starts[stop - one], starts[stop] - starts[stop - one], stop - first
        for j in range(first, stop):
            start, end, inverse = starts[j], starts[j + one], 1.0 / diagonal[j]
            for i in range(j + one, stop):
                p, target = start + (i - j - one), starts[i]
                across, down = lower[p] * inverse, upper[p] * inverse
                diagonal[i] -= across * upper[p]
                for q in range(end - p - one):
                    upper[target + q] -= across * upper[p + one + q]
                for q in range(uint64(0) if symmetric else end - p - one):
                    lower[target + q] -= down * lower[p + one + q]
            for q in range(size):
                space[0, q * width + j - first] = lower[end - size + q]
                space[1, q * width + j - first] = upper[end - size + q] * inverse
            for p in range(both[0, j], both[0, j + one]):
                lower[p], upper[p] = lower[p] * inverse, upper[p] * inverse
            diagonal[j] = inverse
        for a in range(size):
            top, i = a - a % block, uint64(columns[tail + a])
            if a == top:
                for side in range(1 if symmetric else 2):
                    _products(space, side, top, min(top + block, size), size, width)
            end, row = starts[i + one], (a - top) * (size - top) - top
            if a == 0 or home[i] != home[columns[tail + a - one]]:
                # Counted from the row's end, a column's place is the same all through a panel.
                p = starts[i]
                for b in range(a + one, size):
                    while p + uint64(8) < end and columns[p + uint64(8)] <= columns[tail + b]:
                        p += uint64(8)
                    while columns[p] != columns[tail + b]:
                        p += one
                    back[b] = end - p
            diagonal[i] -= space[2, row + a]
            for b in range(a + one, size):
                upper[end - back[b]] -= space[2, row + b]
            for b in range(size if symmetric else a + one, size):
                lower[end - back[b]] -= space[3, row + b]


@jit
def _products(space: np.ndarray, side: int, top: int, stop: int, size: int, width: int) -> None:
    """Rows `top` to `stop` of one side's block, times those from `top` on of the other's."""
    other, out, length = uint64(1 - side), uint64(2 + side), size - top
    if width * length > 48:
        left = space[side, top * width : stop * width].reshape(stop - top, width)
        right = space[other, top * width : size * width].reshape(length, width)
        np.dot(left, right.T, space[out, : (stop - top) * length].reshape(stop - top, length))
        return
    for a in range(top, stop):  # A call to BLAS would cost more than this.
        for b in range(a, size):
            total = 0.0
            for j in range(width):
                total += space[uint64(side), a * width + j] * space[other, b * width + j]
            space[out, (a - top) * length + b - top] = total
