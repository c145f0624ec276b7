"""Parts that touch, but were meshed or saved without sharing their nodes."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from pdectrl.errors import MeshError
from pdectrl.spaces.geometry import spell
from pdectrl.spaces.locate import search
from pdectrl.spaces.mesh import Mesh


def parts_of(nodes: np.ndarray, count: int) -> np.ndarray:
    """A label for each of `count` nodes, which those in a row of `nodes` share."""
    links = np.repeat(nodes[:, 0], nodes.shape[1]), nodes.ravel()
    graph = coo_array((np.ones(nodes.size, bool), links), (count, count))
    return connected_components(graph, directed=False)[1]


def fused(points: np.ndarray, nodes: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """The node that stands for each. A slit within one part stays open."""
    used = np.unique(nodes)
    shortest = np.linalg.norm(points[nodes[:, 1:]] - points[nodes[:, :1]], axis=2).min()
    pairs = used[KDTree(points[used]).query_pairs(1e-3 * shortest, output_type="ndarray")]
    classes = parts_of(pairs[parts[pairs[:, 0]] != parts[pairs[:, 1]]], len(points))
    return np.unique(classes, return_index=True)[1][classes]


def require_apart(mesh: Mesh, parts: np.ndarray) -> None:
    """Just outside a cell's free side there must be no cell of another of the `parts`."""
    cell = mesh.cell
    cells, facets = np.divmod(mesh.outer, len(cell.facets))
    middles = cell.vertices[:, cell.facets].mean(axis=2)
    basis = mesh.element.tabulate(middles + 1e-3 * (middles - cell.centre))[:, facets]
    beyond = np.einsum("iln,ln->in", mesh.points[:, mesh.cell_nodes[:, cells]], basis)
    found = search(mesh, beyond, 0.0)[0]
    if len(touching := np.flatnonzero((found >= 0) & (parts[found] != parts[cells]))):
        raise MeshError(
            f"Its parts touch or overlap near {spell(beyond[:, touching[0]])}, but their cells do "
            "not match there, so nothing would pass between them. In Gmsh, join them with "
            "`fragment` before meshing."
        )
