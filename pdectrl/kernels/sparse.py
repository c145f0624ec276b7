"""Batches of sparse matrices that share one pattern."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numba import uint64

from pdectrl.kernels.jit import jit

Entries = tuple[np.ndarray, np.ndarray]


class Pattern:
    """Where the entries (rows, columns) lie in CSR order. Any with an index of -1 is left out."""

    def __init__(self, shape: tuple[int, int], entries: Sequence[Entries]) -> None:
        matrix = sp.csr_array(shape, dtype=bool)
        for rows, columns in entries:
            kept = (rows >= 0) & (columns >= 0)
            where = tuple(np.broadcast_to(index, kept.shape)[kept] for index in (rows, columns))
            matrix = matrix + sp.csr_array((np.ones(len(where[0]), bool), where), shape)
        matrix.sort_indices()
        self.shape, self.size = shape, matrix.nnz
        self.starts = matrix.indptr.astype(np.uint64)
        self.columns = matrix.indices.astype(np.uint32)

    @cached_property
    def rows(self) -> np.ndarray:
        counts = np.diff(self.starts).astype(np.intp)
        return np.repeat(np.arange(self.shape[0], dtype=np.int32), counts)

    @property
    def entries(self) -> Entries:
        return self.rows, self.columns.view(np.int32)

    @cached_property
    def pivots(self) -> np.ndarray:
        """The places of the diagonal's entries, or -1."""
        return self.find(*[np.arange(self.shape[0])] * 2)

    @cached_property
    def given(self) -> np.ndarray:
        """Which unknowns have an equation to themselves, as a Dirichlet value has."""
        return (np.diff(self.starts) == 1) & (self.pivots >= 0)

    @cached_property
    def _mirrors(self) -> np.ndarray:
        """Each entry's mirror image or -1, and its own place if its column is given."""
        rows, columns = self.entries
        return self.find(*np.where(self.given[columns], (rows, columns), (columns, rows)))

    def is_symmetric(self, data: np.ndarray) -> bool:
        """To rounding, apart from the given unknowns."""
        (rows, columns), mirrors, pivots = self.entries, self._mirrors, self.pivots
        roots = np.sqrt(abs(data[pivots])) * (pivots >= 0)

        def agree(part: slice) -> bool:
            sizes = abs(data[part]) + roots[rows[part]] * roots[columns[part]]
            return bool((abs(data[part] - data[mirrors[part]]) <= 2e-15 * sizes).all())

        return agree(slice(0, None, 61)) and mirrors.min(initial=0) >= 0 and agree(slice(None))

    def find(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The position of each entry, or -1."""
        rows, columns = np.broadcast_arrays(rows, columns)
        flat = (np.array(index, np.int32).ravel() for index in (rows, columns))
        return _find(self.starts, self.columns, *flat).reshape(rows.shape)


@dataclass(frozen=True, eq=False)
class Matrices:
    """`data` has one column for each matrix, or one that the whole batch shares."""

    pattern: Pattern
    data: np.ndarray

    def times(
        self, x: np.ndarray, transpose: bool = False, out: np.ndarray | None = None
    ) -> np.ndarray:
        """The products with the columns of `x`, added to `out` if there is one."""
        pattern = self.pattern
        if out is None:
            out = np.zeros((pattern.shape[transpose], x.shape[1]))
        accumulate(pattern.starts, pattern.columns, self.data, x, out, 1.0, transpose)
        return out

    def __abs__(self) -> Matrices:
        return Matrices(self.pattern, abs(self.data))

    def member(self, index: int) -> Matrices:
        shared = self.data.shape[1] == 1
        return self if shared else Matrices(self.pattern, self.data[:, [index]].copy())

    def scipy(self) -> sp.csr_array:
        """The first matrix."""
        pattern = self.pattern
        structure = pattern.columns.astype(np.int32), pattern.starts.astype(np.int32)
        return sp.csr_array((self.data[:, 0].copy(), *structure), pattern.shape)


def shared(columns: np.ndarray) -> np.ndarray:
    """One column if they are all the same, else all of them."""
    same = columns.shape[1] > 1 and (columns == columns[:, :1]).all()
    return columns[:, :1].copy() if same else columns


@jit
def accumulate(
    starts: np.ndarray,
    columns: np.ndarray,
    data: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
    sign: float,
    transpose: bool,
) -> None:
    """out += sign A x, row by row of A."""
    one, size, width = uint64(1), uint64(len(starts) - 1), uint64(x.shape[1])
    values, source, target = data.ravel(), x.ravel(), out.ravel()
    for i in range(size):
        entries = range(starts[i], starts[i + one])
        if width == 1 and transpose:
            factor = sign * source[i]
            for p in entries:
                target[columns[p]] += values[p] * factor
        elif width == 1:
            total = 0.0
            for p in entries:
                total += values[p] * source[columns[p]]
            target[i] += sign * total
        else:
            first, end, to = starts[i], starts[i + one], i * width
            # Three entries at a pass save most of the stores.
            while first + one + one < end and data.shape[1] == 1 and not transpose:
                p, q, r = first, first + one, first + one + one
                a, b, c = columns[p] * width, columns[q] * width, columns[r] * width
                x_a, x_b, x_c = sign * values[p], sign * values[q], sign * values[r]
                for k in range(width):
                    target[to + k] += (
                        x_a * source[a + k] + x_b * source[b + k] + x_c * source[c + k]
                    )
                first = r + one
            for p in range(first, end):
                j = uint64(columns[p])
                to, at = (j * width, i * width) if transpose else (i * width, j * width)
                if data.shape[1] == 1:
                    factor = sign * values[p]
                    for k in range(width):
                        target[to + k] += factor * source[at + k]
                else:
                    for k in range(width):
                        target[to + k] += sign * values[p * width + k] * source[at + k]


@jit
def _find(
    starts: np.ndarray, stored: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    found = np.empty(len(rows), np.int32)
    for k in range(len(rows)):
        found[k] = -1
        if rows[k] >= 0 and columns[k] >= 0:
            low, high = np.int64(starts[rows[k]]), np.int64(starts[rows[k] + 1])
            end = high
            while low < high:
                middle = (low + high) // 2
                if stored[middle] < columns[k]:
                    low = middle + 1
                else:
                    high = middle
            if low < end and stored[low] == columns[k]:
                found[k] = low
    return found
