"""Sparse LDU factors with diagonal pivots, for one matrix or a batch, and solves with them.

No library factorizes many small matrices in step, or refactorizes without a new analysis. The data
hold the columns of L, then the rows of U, which have the same pattern, then the inverse of D.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numba import uint64

from pdectrl.kernels.jit import jit, jit_in_any_order
from pdectrl.kernels.ordering import analyse
from pdectrl.kernels.sparse import Pattern, accumulate

# (where U's rows start, their columns, the order of the unknowns, where the panels start)
Structure = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
# The fill from which dense panels are faster than single entries.
PANELS_PAY = 5


@dataclass(frozen=True, eq=False)
class Factors:
    structure: Structure
    data: np.ndarray

    def solve(self, right: np.ndarray, transpose: bool = False) -> np.ndarray:
        if right.shape[1] > 1:
            return _solve_batch(*self.structure[:3], self.data, right, transpose)
        return _solve_one(*self.structure, self.data, right, transpose)


class Elimination:
    """One order of pivots for a pattern. A small pivot gives poor factors, which go unnoticed."""

    def __init__(self, pattern: Pattern) -> None:
        order, filled, panels = analyse(pattern)
        self.structure = filled.starts, filled.columns, order.astype(np.uint32), panels
        rank = np.argsort(order).astype(np.int32)
        rows, columns = (rank[index] for index in pattern.entries)
        places = filled.find(np.minimum(rows, columns), np.maximum(rows, columns)).astype(np.intp)
        places += filled.size * (columns > rows)
        self._places = np.where(rows == columns, np.intp(2 * filled.size) + rows, places)
        self.size = 2 * filled.size + len(order)
        # The operations of a factorization, over those of a solve.
        self.fill = float(np.sum(np.diff(filled.starts).astype(float) ** 2)) / self.size

    def factorize(self, data: np.ndarray) -> Factors:
        """The whole batch in step, which is the faster where rows are short."""
        factors = np.zeros((self.size, data.shape[1]))
        _factorize_batch(*self.structure[:2], self._places, data, factors)
        return Factors(self.structure, factors)

    def factorize_alone(self, column: np.ndarray) -> Factors:
        """One matrix, with most of the work in dense products where that pays."""
        if self.fill < PANELS_PAY:
            return self.factorize(column.reshape(-1, 1))
        factors = np.zeros(self.size)
        factors[self._places] = column
        starts, columns, _, panels = self.structure
        _factorize_panels(
            starts, columns, panels, *np.split(factors, len(columns) * np.array([1, 2]))
        )
        return Factors(self.structure, factors.reshape(-1, 1))


@jit
def _factorize_batch(
    starts: np.ndarray, columns: np.ndarray, places: np.ndarray, data: np.ndarray, lu: np.ndarray
) -> None:
    one, upper, width = uint64(1), uint64(len(columns)), uint64(lu.shape[1])
    for p in range(len(places)):
        for k in range(width):
            lu[uint64(places[p]), k] = data[p, k]
    for j in range(uint64(len(starts) - 1)):
        end, pivot = starts[j + one], upper + upper + j
        for k in range(width):
            lu[pivot, k] = 1.0 / lu[pivot, k]
        for p in range(starts[j], end):
            for k in range(width):
                lu[p, k] *= lu[pivot, k]
        for p in range(starts[j], end):
            target, diagonal = starts[columns[p]], upper + upper + columns[p]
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
    starts: np.ndarray,
    columns: np.ndarray,
    panels: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    diagonal: np.ndarray,
) -> None:
    one, block = uint64(1), uint64(64)
    home, back = np.empty(len(diagonal), np.int64), np.empty(len(diagonal), np.uint64)
    for s in range(len(panels) - 1):
        for j in range(panels[s], panels[s + 1]):
            home[j] = s
    for s in range(len(panels) - 1):
        first, stop = panels[s], panels[s + 1]
        tail, size = starts[stop - one], starts[stop] - starts[stop - one]
        left, right = np.empty((size, stop - first)), np.empty((size, stop - first))
        for j in range(first, stop):
            start, end, inverse = starts[j], starts[j + one], 1.0 / diagonal[j]
            for i in range(j + one, stop):
                p, target = start + (i - j - one), starts[i]
                across, down = lower[p] * inverse, upper[p] * inverse
                diagonal[i] -= across * upper[p]
                for q in range(end - p - one):
                    upper[target + q] -= across * upper[p + one + q]
                for q in range(end - p - one):
                    lower[target + q] -= down * lower[p + one + q]
            for q in range(size):
                left[q, j - first] = lower[end - size + q]
                right[q, j - first] = upper[end - size + q] * inverse
            for p in range(start, end):
                lower[p], upper[p] = lower[p] * inverse, upper[p] * inverse
            diagonal[j] = inverse
        for top in range(uint64(0), size, block):
            rows = left[top : top + block] @ right[top:].T
            mirrored = right[top : top + block] @ left[top:].T
            for a in range(top, min(top + block, size)):
                i = uint64(columns[tail + a])
                end = starts[i + one]
                if a == 0 or home[i] != home[columns[tail + a - one]]:
                    # Counted from the row's end, a column's place is the same all through a panel.
                    p = starts[i]
                    for b in range(a + one, size):
                        while columns[p] != columns[tail + b]:
                            p += one
                        back[b] = end - p
                diagonal[i] -= rows[a - top, a - top]
                for b in range(a + one, size):
                    upper[end - back[b]] -= rows[a - top, b - top]
                    lower[end - back[b]] -= mirrored[a - top, b - top]


@jit
def _solve_batch(
    starts: np.ndarray,
    columns: np.ndarray,
    order: np.ndarray,
    data: np.ndarray,
    right: np.ndarray,
    transpose: bool,
) -> np.ndarray:
    size, width, count = len(order), uint64(right.shape[1]), len(columns)
    first, second = (data[count:], data[:count]) if transpose else (data[:count], data[count:])
    x, solution = np.empty(right.shape), np.empty(right.shape)
    for i in range(size):
        for k in range(width):
            x[i, k] = right[order[i], k]
    # Written as comparisons because Numba compiles a callee again for each literal argument.
    yes, no, stride = size >= 0, size < 0, uint64(data.shape[1] > 1)
    accumulate(starts, columns, first, x, x, -1.0, yes, no)
    for i in range(size):
        for k in range(width):
            x[i, k] *= data[2 * count + i, k * stride]
    accumulate(starts, columns, second, x, x, -1.0, no, yes)
    for i in range(size):
        for k in range(width):
            solution[order[i], k] = x[i, k]
    return solution


@jit_in_any_order
def _solve_one(
    starts: np.ndarray,
    columns: np.ndarray,
    order: np.ndarray,
    panels: np.ndarray,
    data: np.ndarray,
    right: np.ndarray,
    transpose: bool,
) -> np.ndarray:
    """A panel gathers its unknowns once, and then its rows are dense."""
    one, size, count = uint64(1), len(order), uint64(len(columns))
    first, second = (count, uint64(0)) if transpose else (uint64(0), count)
    values, x, dense, solution = data.ravel(), np.empty(size), np.empty(size), np.empty((size, 1))
    for i in range(size):
        x[i] = right[order[i], 0]
    for s in range(len(panels) - 1):
        top, stop = panels[s], panels[s + 1]
        start, length, dense[0] = starts[top], starts[top + one] - starts[top], x[top]
        if stop == top + one:
            for p in range(start, start + length):
                x[columns[p]] -= values[first + p] * dense[0]
            continue
        for q in range(length):
            dense[q + one] = x[columns[start + q]]
        for j in range(stop - top):
            value, row = dense[j], first + starts[top + j]
            for q in range(length - j):
                dense[j + one + q] -= values[row + q] * value
        for q in range(length):
            x[columns[start + q]] = dense[q + one]
    for s in range(len(panels) - 2, -1, -1):
        top, stop = panels[s], panels[s + 1]
        start, length = starts[top], starts[top + one] - starts[top]
        for q in range(stop - top - one, length):
            dense[q + one] = x[columns[start + q]]
        for done in range(stop - top):
            j = stop - top - one - done
            total, row = x[top + j] * values[count + count + top + j], second + starts[top + j]
            for q in range(length - j):
                total -= values[row + q] * dense[j + one + q]
            dense[j] = x[top + j] = solution[order[top + j], 0] = total
    return solution


@jit
def sweep(
    starts: np.ndarray,
    columns: np.ndarray,
    order: np.ndarray,
    panels: np.ndarray,
    factors: np.ndarray,
    link_starts: np.ndarray,
    link_columns: np.ndarray,
    links: np.ndarray,
    x: np.ndarray,
    transpose: bool,
) -> None:
    """Solve A[n] x[n] + C[n] x[n - 1] = b[n] or its transpose in place. Time is the first axis."""
    steps = len(x)
    for count in range(steps):
        n = steps - 1 - count if transpose else count
        if count:
            known = n + 1 if transpose else n - 1
            link = links[max(n, known) % len(links)]
            accumulate(link_starts, link_columns, link, x[known], x[n], -1.0, transpose, steps < 0)
        data = factors[n % len(factors)]
        solution = _solve_one(starts, columns, order, panels, data, x[n], transpose)
        for i in range(len(solution)):
            x[n, i, 0] = solution[i, 0]
