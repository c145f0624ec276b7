"""Sparse LDU factors of a batch of matrices, and solves with them.

The factors are stored by rows: those of L, then those of U, both with unit diagonals left out,
then the inverse of D.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numba import uint64
from scipy.sparse.linalg import spilu, splu

from pdectrl.kernels.jit import jit
from pdectrl.kernels.sparse import Matrices, Pattern, accumulate

# (starts of L's and U's rows, their columns, the order of the rows, that of the columns)
Structure = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class Factors:
    structure: Structure
    data: np.ndarray

    def solve(self, right: np.ndarray, transpose: bool = False) -> np.ndarray:
        return solve(*self.structure, self.data, right, transpose)


class Elimination:
    """One order of diagonal pivots for a pattern, so that a whole batch factorizes in step."""

    def __init__(self, pattern: Pattern) -> None:
        size = pattern.shape[0]
        order = _order(pattern)
        rank = np.argsort(order).astype(np.int32)
        rows, columns = (rank[index] for index in pattern.entries)
        below = np.maximum(rows, columns), np.minimum(rows, columns)
        graph = Pattern(pattern.shape, [below])
        starts, filled = _fill(graph.starts, graph.columns)
        lower = sp.csr_array((np.ones(len(filled), bool), filled, starts), pattern.shape)
        upper = lower.T.tocsr()
        lower = upper.T.tocsr()  # Transposing twice sorts the rows.
        self.structure = _structure(lower, upper, order, order)
        stacked = Pattern((2 * size, size), [])
        stacked.starts, stacked.columns = self.structure[:2]
        off_diagonal = stacked.find(rows + size * (columns > rows), columns)
        self._places = np.where(rows == columns, 2 * lower.nnz + rows, off_diagonal).astype("u8")
        self.size = 2 * lower.nnz + size
        self.operations = float(np.sum(np.diff(upper.indptr).astype(float) ** 2)) + size

    def factorize(self, data: np.ndarray) -> Factors:
        """A pivot that is too small gives poor factors, which the caller must notice."""
        factors = np.zeros((self.size, data.shape[1]))
        _factorize(*self.structure[:2], self._places, data, factors)
        return Factors(self.structure, factors)


def pivoted(matrix: Matrices, threshold: float) -> Factors:
    """SuperLU's factors of one matrix. Raises RuntimeError if it is exactly singular."""
    if threshold < 1:
        options = {"SymmetricMode": True}
        lu = splu(matrix.scipy().tocsc(), "MMD_AT_PLUS_A", threshold, options=options)
    else:
        lu = splu(matrix.scipy().tocsc())
    inverse = 1 / lu.U.diagonal()
    lower = sp.tril(lu.L, -1, "csr")
    upper = sp.triu(lu.U, 1, "csr")
    scaled = upper.data * np.repeat(inverse, np.diff(upper.indptr))
    structure = _structure(lower, upper, np.argsort(lu.perm_r), np.argsort(lu.perm_c))
    return Factors(structure, np.concatenate([lower.data, scaled, inverse]).reshape(-1, 1))


def _structure(
    lower: sp.csr_array, upper: sp.csr_array, rows: np.ndarray, columns: np.ndarray
) -> Structure:
    starts = np.concatenate([lower.indptr, upper.indptr[1:].astype(np.int64) + lower.nnz])
    indices = np.concatenate([lower.indices, upper.indices])
    return starts.astype("u8"), indices.astype("u4"), rows.astype("u4"), columns.astype("u4")


def _order(pattern: Pattern) -> np.ndarray:
    """Minimum degree, with each unknown that has no diagonal entry after its neighbours."""
    size = pattern.shape[0]
    rows, columns = pattern.entries
    degree = np.bincount(rows, minlength=size) + np.bincount(columns, minlength=size)
    # Minimum degree takes quadratic time on a dense row, such as an integral's. Those go last.
    dense = degree > 200 + 10 * np.sqrt(size)
    kept = ~dense[rows] & ~dense[columns]
    graph = sp.csc_array((np.ones(kept.sum()), (rows[kept], columns[kept])), pattern.shape)
    dominant = graph + sp.diags_array(degree + 1.0, format="csc")
    # SciPy offers the ordering only with a factorization, so ask for one that drops everything.
    options = {"SymmetricMode": True}
    empty = spilu(dominant, 1e9, 1, "basic", "MMD_AT_PLUS_A", 0.0, options=options)
    rank = empty.perm_c + size * dense.astype(float)
    has_pivot = np.zeros(size, bool)
    has_pivot[rows[rows == columns]] = True
    waits = ~has_pivot[rows] & has_pivot[columns]
    np.maximum.at(rank, rows[waits], rank[columns[waits]] + 0.5)
    return np.argsort(rank, kind="stable")


@jit
def _fill(starts: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of L, by walking the elimination tree: once to count them and once to list them."""
    size = len(starts) - 1
    parent, visited = np.empty(size, np.int64), np.empty(size, np.int64)
    ends, filled = np.empty(size + 1, np.int64), np.empty(0, np.int32)
    for listing in range(2):
        count = ends[0] = 0
        for i in range(size):
            parent[i], visited[i] = -1, i
            for p in range(starts[i], starts[i + 1]):
                j = np.int64(columns[p])
                while visited[j] != i:
                    if listing:
                        filled[count] = j
                    if parent[j] < 0:
                        parent[j] = i
                    visited[j], count, j = i, count + 1, parent[j]
            ends[i + 1] = count
        if not listing:
            filled = np.empty(count, np.int32)
    return ends, filled


@jit
def _factorize(
    starts: np.ndarray, columns: np.ndarray, places: np.ndarray, data: np.ndarray, lu: np.ndarray
) -> None:
    one, size, width = uint64(1), uint64(len(starts) // 2), uint64(lu.shape[1])
    for p in range(len(places)):
        for k in range(width):
            lu[places[p], k] = data[p, k]
    diagonal, values = uint64(len(columns)), lu.ravel()
    place = np.empty(size, np.uint64)
    for i in range(size):
        left = range(starts[i], starts[i + one])
        right = range(starts[size + i], starts[size + i + one])
        for p in left:
            place[columns[p]] = p
        for p in right:
            place[columns[p]] = p
        place[i] = diagonal + i
        for p in left:
            j = uint64(columns[p])
            above = range(starts[size + j], starts[size + j + one])
            if width == 1:
                factor = values[p]
                for q in above:
                    values[place[columns[q]]] -= factor * values[q]
            else:
                for q in above:
                    target = place[columns[q]]
                    for k in range(width):
                        lu[target, k] -= lu[p, k] * lu[q, k]
            for k in range(width):
                lu[p, k] *= lu[diagonal + j, k]
        for k in range(width):
            lu[diagonal + i, k] = 1.0 / lu[diagonal + i, k]
        for p in right:
            for k in range(width):
                lu[p, k] *= lu[diagonal + i, k]


@jit
def solve(
    starts: np.ndarray,
    columns: np.ndarray,
    row_order: np.ndarray,
    column_order: np.ndarray,
    data: np.ndarray,
    right: np.ndarray,
    transpose: bool,
) -> np.ndarray:
    size, width = right.shape
    first, second = starts[: size + 1], starts[size:]
    if transpose:
        first, second, row_order, column_order = second, first, column_order, row_order
    x, solution = np.empty((size, width)), np.empty((size, width))
    for i in range(size):
        for k in range(width):
            x[i, k] = right[row_order[i], k]
    # Written as comparisons because Numba compiles a callee again for each literal argument.
    forward, backward, minus = size < 0, size >= 0, -1.0
    accumulate(first, columns, data, x, x, minus, transpose, forward)
    inverse, stride = data[len(columns) :], uint64(data.shape[1] > 1)
    for i in range(size):
        for k in range(uint64(width)):
            x[i, k] *= inverse[i, k * stride]
    accumulate(second, columns, data, x, x, minus, transpose, backward)
    for i in range(size):
        for k in range(width):
            solution[column_order[i], k] = x[i, k]
    return solution


@jit
def sweep(
    starts: np.ndarray,
    columns: np.ndarray,
    row_order: np.ndarray,
    column_order: np.ndarray,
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
        solution = solve(starts, columns, row_order, column_order, data, x[n], transpose)
        for i in range(len(solution)):
            x[n, i, 0] = solution[i, 0]
