"""An order of elimination for a sparse pattern, and the pattern of the factors that it gives."""

from typing import NamedTuple

import numpy as np
import pymetis
import scipy.sparse as sp
from scipy.sparse.csgraph import depth_first_order
from scipy.sparse.linalg import spilu

from pdectrl.kernels.jit import jit
from pdectrl.kernels.sparse import Pattern

# From this size on, nested dissection beats minimum degree in 2D and 3D.
_DISSECT = 2000
_NEARBY = 4096


class Analysis(NamedTuple):
    order: np.ndarray
    filled: Pattern  # its row j lists L's column j, below the diagonal
    given: int  # how many unknowns at the start of the order have an equation to themselves
    depth: np.ndarray  # how many columns before each have its pattern, apart from their own rows


class Ordering:
    """A given unknown, such as a Dirichlet value, goes first and fills nothing in."""

    def __init__(self, pattern: Pattern, dim: int) -> None:
        self.pattern, self.order = pattern, _sparse_order(pattern, dim)
        self.parent, self.heights, self.starts, _ = _walk(pattern, self.order)

    @property
    def entries(self) -> int:
        """How many L will have."""
        return int(self.starts[-1])


def analyse(ordering: Ordering) -> Analysis:
    pattern, order, parent = ordering.pattern, ordering.order, ordering.parent
    size, given, heights, starts = len(order), pattern.given, ordering.heights, ordering.starts
    # Finish each subtree before the next, so that panels are long and solves stay in the cache.
    links = np.where(parent < 0, size, parent), np.arange(size)
    tree = sp.csr_array((np.ones(size), links), (size + 1, size + 1))
    after = depth_first_order(tree, size, return_predecessors=False)[:0:-1]
    lengths, follows = np.diff(starts)[after], parent[after[:-1]] == after[1:]
    firsts = np.flatnonzero(_depths(follows, lengths) == 0)
    widths = np.diff(firsts, append=size)
    last = np.repeat(firsts + widths - 1, widths)
    # Nearby, panels of one shape go together. Otherwise mispredicted branches take half a solve.
    shapes = lengths[last], np.repeat(widths, widths), heights[after][last]
    order = order[after][np.lexsort((*shapes, last // _NEARBY, ~given[order[after]]))]
    parent, _, starts, columns = _walk(pattern, order, listing=True)
    filled = Pattern(pattern.shape, [])
    filled.starts, filled.columns, filled.size = starts.astype(np.uint64), columns, len(columns)
    return Analysis(
        order, filled, int(given.sum()), _depths(parent[:-1] == np.arange(1, size), np.diff(starts))
    )


def _depths(follows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    index, joins = np.arange(len(lengths)), follows & (lengths[:-1] == lengths[1:] + 1)
    return index - np.maximum.accumulate(np.where(np.append(False, joins), 0, index))


def _sparse_order(pattern: Pattern, dim: int) -> np.ndarray:
    """An unknown with no diagonal entry, such as a pressure, waits for its neighbours."""
    size, given = pattern.shape[0], pattern.given
    rows, columns = pattern.entries
    degree = np.bincount(rows, minlength=size) + np.bincount(columns, minlength=size)
    # A dense row, such as an integral's, would take quadratic time to order. Those go last.
    dense = degree > 200 + 10 * np.sqrt(size)
    kept = ~(dense | given)[rows] & ~(dense | given)[columns] & (rows != columns)
    graph = sp.csc_array((np.ones(kept.sum()), (rows[kept], columns[kept])), pattern.shape)
    if dim > 1 and size >= _DISSECT and graph.nnz:
        graph = graph + graph.T
        places = pymetis.nested_dissection(pymetis.CSRAdjacency(graph.indptr, graph.indices))[1]
    else:
        # SciPy offers minimum degree only with a factorization, so ask for one that drops all.
        dominant = graph + sp.diags_array(degree + 1.0, format="csc")
        options = {"SymmetricMode": True}
        places = spilu(dominant, 1e9, 1, "basic", "MMD_AT_PLUS_A", 0.0, options=options).perm_c
    rank = np.where(given, -1.0, np.asarray(places) + size * dense)
    waits = (pattern.pivots[rows] < 0) & (pattern.pivots[columns] >= 0)
    np.maximum.at(rank, rows[waits], rank[columns[waits]] + 0.5)
    return np.argsort(rank, kind="stable")


def _walk(pattern: Pattern, order: np.ndarray, listing: bool = False) -> tuple[np.ndarray, ...]:
    given = int(pattern.given.sum())
    rank = np.argsort(order).astype(np.int32)
    rows, columns = (rank[index] for index in pattern.entries)
    below = Pattern(pattern.shape, [(np.maximum(rows, columns), np.minimum(rows, columns))])
    ends, filled = np.zeros(len(order), np.int64), np.empty(0, np.uint32)
    parent, heights = _fill(below.starts, below.columns, given, ends, filled)
    starts = np.append(0, np.cumsum(ends))
    if listing:
        filled = np.empty(starts[-1], np.uint32)
        _fill(below.starts, below.columns, given, starts.copy(), filled)
    return parent, heights, starts, filled


@jit
def _fill(
    starts: np.ndarray, columns: np.ndarray, given: int, ends: np.ndarray, filled: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Climb the elimination tree from each entry. Counts each column, and lists it given room."""
    size = len(starts) - 1
    parent, visited = np.empty(size, np.int64), np.empty(size, np.int64)
    heights = np.empty(size, np.int64)
    for i in range(size):
        parent[i], visited[i], heights[i] = -1, i, 0
        for p in range(starts[i], starts[i + 1]):
            j = np.int64(columns[p])
            while visited[j] != i:
                if len(filled):
                    filled[ends[j]] = i
                ends[j] += 1
                if j < given:
                    break
                if parent[j] < 0:
                    parent[j], heights[i] = i, max(heights[i], heights[j] + 1)
                visited[j], j = i, parent[j]
    return parent, heights
