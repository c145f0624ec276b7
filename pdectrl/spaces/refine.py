"""Uniform refinement. Child k of cell c is cell `c * 2**dim + k`."""

import numpy as np

from pdectrl.spaces.elements import Cell, Element, element
from pdectrl.spaces.topology import number_nodes

# The children that touch no vertex, by the edge midpoints of the parent that span them. Bey's
# order for tetrahedra keeps their shapes from degrading under repeated refinement.
_MIDDLE_CHILDREN = {
    Cell.TRIANGLE: [[3, 4, 5]],
    Cell.TETRAHEDRON: [[4, 6, 7, 8], [4, 6, 5, 8], [6, 7, 8, 9], [6, 5, 8, 9]],
}


def children(cell: Cell) -> np.ndarray:
    """The vertices [2**dim, corners] of the children, as quadratic nodes of the parent."""
    nodes = element(cell, 2).nodes
    halfway = (cell.vertices[:, :, None] + cell.vertices[:, None]) / 2
    at_vertices = (halfway[..., None] == nodes[:, None, None]).all(axis=0).argmax(axis=2)
    return np.vstack([at_vertices, *_MIDDLE_CHILDREN.get(cell, [])])


def split_cells(
    shape: Element, points: np.ndarray, cell_nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The points and cell nodes of the refined mesh, which has the very same geometry."""
    cell = shape.cell
    quadratic, parts = element(cell, 2), children(cell)
    corners = number_nodes(quadratic, cell_nodes[: cell.corners])[parts.T]
    fine_nodes = number_nodes(shape, corners.transpose(0, 2, 1).reshape(cell.corners, -1))
    fine_points = np.empty((cell.dim, fine_nodes.max() + 1))
    parents = points[:, cell_nodes]
    for k, child in enumerate(parts):
        reference = quadratic.nodes[:, child] @ element(cell, 1).tabulate(shape.nodes)
        fine_points[:, fine_nodes[:, k :: len(parts)]] = shape.tabulate(reference).T @ parents
    return fine_points, fine_nodes


def child_cells(cell: Cell, cells: np.ndarray) -> np.ndarray:
    return (cells[:, None] * 2**cell.dim + np.arange(2**cell.dim)).ravel()


def child_sides(cell: Cell, sides: np.ndarray) -> np.ndarray:
    nfacets = len(cell.facets)
    candidates = children(cell)[:, cell.facets].reshape(2**cell.dim * nfacets, -1)
    within = [np.isin(candidates, nodes).all(axis=1) for nodes in element(cell, 2).facet_nodes]
    local = np.nonzero(within)[1].reshape(nfacets, -1)
    cells, facets = np.divmod(sides, nfacets)
    return np.sort(cells[:, None] * len(candidates) + local[facets], axis=None)
