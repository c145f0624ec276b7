"""Parts that touch, but were meshed or saved without sharing their nodes."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from pdectrl.errors import MeshError
from pdectrl.spaces.geometry import spell
from pdectrl.spaces.locate import search
from pdectrl.spaces.mesh import Mesh
from pdectrl.spaces.topology import number_sets


def parts_of(nodes: np.ndarray, count: int) -> np.ndarray:
    """A label for each of `count` nodes, which those in a row of `nodes` share."""
    links = np.repeat(nodes[:, 0], nodes.shape[1]), nodes.ravel()
    graph = coo_array((np.ones(nodes.size, bool), links), (count, count))
    return connected_components(graph, directed=False)[1]


def fused(points: np.ndarray, nodes: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """The node that stands for each. A slit within one part, or a touch at a corner, stays open."""
    used = np.unique(nodes)
    shortest = np.linalg.norm(points[nodes[:, 1:]] - points[nodes[:, :1]], axis=2).min()
    reach = min(1e-3 * shortest, 1e-6 * np.ptp(points[used], axis=0).max())
    pairs = used[KDTree(points[used]).query_pairs(reach, output_type="ndarray")]
    seams = number_sets(parts[pairs].T)
    is_seam = np.bincount(seams)[seams] >= points.shape[1]
    classes = parts_of(pairs[is_seam & (parts[pairs[:, 0]] != parts[pairs[:, 1]])], len(points))
    return np.unique(classes, return_index=True)[1][classes]


def require_unnamed(facets: np.ndarray, leaders: np.ndarray) -> None:
    """A seam whose two sides are both among the grouped `facets` may be a crack or a contact."""
    if number_sets(leaders[facets]).max() < number_sets(facets).max():
        raise MeshError(
            "Its parts touch without sharing nodes, and both sides of the seam are in boundary "
            "groups. Say `join=True` if they are one body, or `join=False` if it is a crack."
        )


def require_apart(mesh: Mesh, parts: np.ndarray) -> None:
    """Just outside a cell's free side there must be no cell of another of the `parts`."""
    cell = mesh.cell
    cells, facets = np.divmod(mesh.outer, len(cell.facets))
    middles = cell.vertices[:, cell.facets].mean(axis=2)
    basis = mesh.element.tabulate(middles + 1e-4 * (middles - cell.centre))[:, facets]
    beyond = np.einsum("iln,ln->in", mesh.points[:, mesh.cell_nodes[:, cells]], basis)
    found = search(mesh, beyond, 0.0)[0]
    if len(touching := np.flatnonzero((found >= 0) & (parts[found] != parts[cells]))):
        raise MeshError(
            f"Its parts touch or overlap near {spell(beyond[:, touching[0]])}, but their cells do "
            "not match there, so nothing would pass between them. In Gmsh, join them with "
            "`fragment` before meshing. If they are meant to be apart, say `join=False`."
        )
