"""How cells connect: numbers for the nodes and facets that they share.

A *side* is a facet as seen from one cell, numbered `cell * facets_per_cell + local_facet`. It
fixes the direction of the normal, and needs no table of all the mesh's facets.
"""

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from pdectrl.spaces.elements import Cell, Element
from pdectrl.spaces.geometry import determinant


def number_sets(vertices: np.ndarray) -> np.ndarray:
    """Number the distinct sets among `vertices` [k, ...], in lexicographic order."""
    rows = np.sort(vertices.reshape(len(vertices), -1), axis=0)
    base = int(rows.max(initial=0)) + 1
    # One integer per set sorts many times faster than np.unique(axis=...).
    keys = np.zeros(rows.shape[1], dtype=np.int64)
    for row in rows:
        if (int(keys.max(initial=0)) + 1) * base >= 2**63:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * base + row
    return np.unique(keys, return_inverse=True)[1].reshape(vertices.shape[1:])


def number_nodes(basis: Element, corners: np.ndarray) -> np.ndarray:
    """The nodes [nloc, ncells] of a basis on cells with vertices `corners`, as in scikit-fem."""
    cell, degree, ncells = basis.cell, basis.degree, corners.shape[1]
    blocks = [corners] if degree else []

    def count() -> int:
        return int(blocks[-1].max()) + 1 if blocks else 0

    if cell.dim > 1 and degree > 1:
        ends = corners[cell.edges.T]
        first = count() + (degree - 1) * number_sets(ends)
        # Neighbours may run along an edge in opposite directions: count from its lower vertex.
        steps = np.arange(degree - 1)[:, None]
        along = np.where((ends[0] < ends[1])[:, None], steps, steps[::-1])
        blocks.append((first[:, None] + along).reshape(-1, ncells))
    if cell.dim == 3 and degree == (3 if cell.simplex else 2):
        blocks.append(count() + number_sets(corners[cell.facets.T]))
    inside = basis.nodes.shape[1] - sum(map(len, blocks))
    blocks.append(count() + np.arange(inside * ncells).reshape(ncells, inside).T)
    return np.ascontiguousarray(np.vstack(blocks, dtype=np.int32))


def nodes_of_sides(basis: Element, cell_nodes: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """The nodes [nodes per facet, nsides] on each side."""
    cells, facets = np.divmod(sides, len(basis.cell.facets))
    return cell_nodes[basis.facet_nodes[facets].T, cells]


def side_vertices(cell: Cell, corners: np.ndarray) -> np.ndarray:
    """The vertices [k, nsides] of all sides, in order around each."""
    return corners[cell.facets.T].transpose(0, 2, 1).reshape(cell.facets.shape[1], -1)


def side_senses(cell: Cell, signs: np.ndarray) -> np.ndarray:
    """+1 or -1 for each side: whether its vertices turn positively about the outward normal."""
    frames = zip(cell.normals, map(cell.frame, cell.facets), strict=True)
    local = [np.linalg.det(np.column_stack([normal, axes])) for normal, (_, axes) in frames]
    return np.outer(signs.astype(np.int8), np.sign(local).astype(np.int8)).ravel()


def turns(vertices: np.ndarray) -> np.ndarray:
    """+1 or -1 for each facet [k, n], which changes when its vertices run the other way round."""
    if len(vertices) <= 2:
        return np.where(vertices[0] <= vertices[-1], 1, -1)
    lowest, each = vertices.argmin(axis=0), np.arange(vertices.shape[1])
    after, before = vertices[(lowest + 1) % len(vertices), each], vertices[lowest - 1, each]
    return np.where(after < before, 1, -1)


def membership(subdomains: list[np.ndarray], ncells: int) -> csr_array:
    """The matrix [ncells, subdomains] with a one where a cell is in a subdomain."""
    cells = np.concatenate([np.empty(0, dtype=int), *subdomains])
    columns = np.repeat(np.arange(len(subdomains)), [len(members) for members in subdomains])
    return csr_array((np.ones(len(cells)), (cells, columns)), shape=(ncells, len(subdomains)))


def sides_by_subdomain(cells: np.ndarray, membership: csr_array) -> np.ndarray:
    """Choose row 0 or 1 of the `cells` [2, n] at interior facets, or -1 where no subdomain ends.

    The normal leaves the subdomain that borders most of the facets; of equals, the first.
    """
    jumps = (membership[cells[1]] - membership[cells[0]]).tocoo()
    order = np.lexsort((jumps.col, -np.bincount(jumps.col)[jumps.col]))
    facets, first = np.unique(jumps.row[order], return_index=True)
    choice = np.full(cells.shape[1], -1)
    choice[facets] = jumps.data[order[first]] > 0
    return choice


def sides_by_continuity(points: np.ndarray, vertices: np.ndarray, senses: np.ndarray) -> np.ndarray:
    """Choose between two sides of each facet so that the normal never flips between neighbours.

    `vertices` [k, n] and `senses` [n] describe the first sides, and the result is 0 for those and
    1 for the others. The normal leaves a closed surface, and else points away from the mesh's
    lowest corner.
    """
    dim, n = len(points), len(senses)
    if dim == 1:
        return (senses < 0).astype(int)
    if dim == 2:
        rims, directions = vertices.ravel(), np.outer([-1, 1], senses).ravel()
    else:
        ends = np.array([vertices, np.roll(vertices, -1, axis=0)])
        rims, directions = number_sets(ends).ravel(), (np.sign(ends[1] - ends[0]) * senses).ravel()
    # Two facets agree if they cross their common rim in opposite directions. Forks join nothing.
    order = np.argsort(rims, kind="stable")
    a, b = order[np.bincount(rims)[rims[order]] == 2].reshape(-1, 2).T
    flip = n * (directions[a] == directions[b])
    links = np.r_[a % n, a % n + n], np.r_[b % n + flip, b % n + n - flip]
    graph = coo_array((np.ones(2 * len(a)), links), shape=(2 * n, 2 * n))
    sheets = connected_components(graph, directed=False)[1]
    flux = senses * determinant(points[:, vertices[:dim]] - points.min(axis=1)[:, None, None])
    rank = np.argsort(np.argsort(np.bincount(sheets, np.r_[flux, -flux])))
    return (rank[sheets[n:]] > rank[sheets[:n]]).astype(int)
