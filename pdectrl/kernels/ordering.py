"""An order of elimination for a sparse pattern, and the pattern of the factors that it gives."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import depth_first_order
from scipy.sparse.linalg import spilu

from pdectrl.kernels.jit import jit
from pdectrl.kernels.sparse import Pattern

_PANEL = 48


def analyse(pattern: Pattern) -> tuple[np.ndarray, Pattern, np.ndarray]:
    """The order, the pattern of U above its diagonal, and where each panel starts.

    A panel is a run of rows in which each has the pattern of the one before, less its first entry.
    """
    size, order = pattern.shape[0], _minimum_degree(pattern)
    parent = _walk(pattern, order)[0]
    # Finish each subtree before the next, so that panels are long and solves stay in the cache.
    links = np.where(parent < 0, size, parent), np.arange(size)
    tree = sp.csr_array((np.ones(size), links), (size + 1, size + 1))
    order = order[depth_first_order(tree, size, return_predecessors=False)[:0:-1]]
    parent, starts, columns = _walk(pattern, order, listing=True)
    filled = Pattern(pattern.shape, [])
    filled.starts, filled.columns, filled.size = starts.astype(np.uint64), columns, len(columns)
    index, lengths = np.arange(size), np.diff(starts)
    joins = np.append(False, (parent[:-1] == index[1:]) & (lengths[:-1] == lengths[1:] + 1))
    depth = index - np.maximum.accumulate(np.where(joins, 0, index))
    return order, filled, np.append(index[depth % _PANEL == 0], size).astype(np.uint64)


def _minimum_degree(pattern: Pattern) -> np.ndarray:
    """An unknown with no diagonal entry, such as a pressure, waits for its neighbours."""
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


def _walk(pattern: Pattern, order: np.ndarray, listing: bool = False) -> tuple[np.ndarray, ...]:
    rank = np.argsort(order).astype(np.int32)
    rows, columns = (rank[index] for index in pattern.entries)
    below = Pattern(pattern.shape, [(np.maximum(rows, columns), np.minimum(rows, columns))])
    ends, filled = np.zeros(len(order), np.int64), np.empty(0, np.uint32)
    parent = _fill(below.starts, below.columns, ends, filled)
    starts = np.append(0, np.cumsum(ends))
    if listing:
        filled = np.empty(starts[-1], np.uint32)
        _fill(below.starts, below.columns, starts.copy(), filled)
    return parent, starts, filled


@jit
def _fill(
    starts: np.ndarray, columns: np.ndarray, ends: np.ndarray, filled: np.ndarray
) -> np.ndarray:
    """Climb the elimination tree from each entry. Counts each row of U, and lists it given room."""
    size = len(starts) - 1
    parent, visited = np.empty(size, np.int64), np.empty(size, np.int64)
    for i in range(size):
        parent[i], visited[i] = -1, i
        for p in range(starts[i], starts[i + 1]):
            j = np.int64(columns[p])
            while visited[j] != i:
                if len(filled):
                    filled[ends[j]] = i
                if parent[j] < 0:
                    parent[j] = i
                ends[j] += 1
                visited[j], j = i, parent[j]
    return parent
