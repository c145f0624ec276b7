"""Where integrands are evaluated: sets of cells that share their reference points."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pdectrl.errors import MeshError
from pdectrl.spaces import geometry
from pdectrl.spaces.connect import Group
from pdectrl.spaces.lagrange import Lagrange
from pdectrl.spaces.locate import locate
from pdectrl.spaces.mesh import Mesh
from pdectrl.spaces.quadrature import cell_rule, facet_rule
from pdectrl.spaces.space import Space

# Beyond this many cells, visiting neighbours together saves cache misses.
_CACHED = 100_000


@dataclass(frozen=True, eq=False)
class Patch:
    """Cells with a quadrature rule. The integral of f is `sum(weights[:, None] * measure * f)`.

    Geometry is computed when asked for. Its last two axes are [nq, ncells], or [1, ncells] for
    what is constant on each cell.
    """

    mesh: Any  # a Mesh, or a Cube that acts as one
    cells: np.ndarray
    points: np.ndarray  # [dim, nq] in the reference cell
    weights: np.ndarray
    facet: int | None = None  # the local facet that holds the points
    rows: np.ndarray | None = None  # of a node patch: which of the nodes asked for each cell has
    pointwise: bool = False  # values, not integrals: the measure is one

    @property
    def _nodes(self) -> np.ndarray:
        return self.mesh.points.take(self.mesh.cell_nodes.take(self.cells, axis=1), axis=1)

    @cached_property
    def _jacobian(self) -> np.ndarray:
        points = self.mesh.cell.centre if self.mesh.affine else self.points
        return geometry.jacobian(self.mesh.element, self._nodes, points)

    @cached_property
    def _conormal(self) -> np.ndarray:
        if self.facet is None:
            raise MeshError("The normal exists only on facets: integrate it with ds.")
        return np.tensordot(self.mesh.cell.normals[self.facet], self.inverse, axes=1)

    @cached_property
    def x(self) -> np.ndarray:
        return self.mesh.element.tabulate(self.points).T @ self._nodes

    @cached_property
    def inverse(self) -> np.ndarray:
        """inverse[j, i] = d xi_j / d x_i."""
        return geometry.inverse(self._jacobian)

    @cached_property
    def measure(self) -> np.ndarray:
        if self.pointwise or (self.facet is not None and self.mesh.dim == 1):
            return np.ones((1, len(self.cells)))
        volume = np.abs(geometry.determinant(self._jacobian))
        return volume if self.facet is None else volume * np.linalg.norm(self._conormal, axis=0)

    @cached_property
    def normal(self) -> np.ndarray:
        """The unit normal out of the cells."""
        return self._conormal / np.linalg.norm(self._conormal, axis=0)

    @cached_property
    def diameter(self) -> np.ndarray:
        return geometry.diameters(self.mesh.element, self._nodes)[None]

    @cached_property
    def curvature(self) -> np.ndarray:
        """curvature[j, i, k] = d2 xi_j / d x_i d x_k."""
        shape, axes, nodes = self.mesh.element, range(self.mesh.dim), self._nodes
        basis = np.array([[shape.tabulate(self.points, (a, b)).T for b in axes] for a in axes])
        bend = basis @ (nodes - nodes[:, :1])[:, None, None]
        bend = np.einsum("jm...,mab...->jab...", self.inverse, bend)
        bend = np.einsum("jab...,ai...->jib...", bend, self.inverse)
        return -np.einsum("jib...,bk...->jik...", bend, self.inverse)


def cell_patches(mesh: Mesh, group: Group | None, rule: int | Lagrange) -> list[Patch]:
    """A subdomain, with a rule that is exact for a degree or that uses the nodes of a space."""
    cells = mesh.cells_in(group)
    if len(cells) > _CACHED:
        cells = mesh.tour[np.isin(mesh.tour, cells)]
    return [Patch(mesh, cells, *cell_rule(mesh.cell, *_degree(rule)))]


def facet_patches(mesh: Mesh, group: Group | None, rule: int | Lagrange) -> list[Patch]:
    """A boundary group, with each facet once."""
    cells, facets = np.divmod(mesh.sides_in(group), len(mesh.cell.facets))
    return [
        Patch(mesh, cells[facets == facet], *facet_rule(mesh.cell, facet, *_degree(rule)), facet)
        for facet in np.unique(facets).tolist()
    ]


def _degree(rule: int | Lagrange) -> tuple[int, bool]:
    return (rule.degree, True) if isinstance(rule, Lagrange) else (int(rule), False)


def node_patches(space: Lagrange, nodes: ArrayLike, cells: np.ndarray | None = None) -> list[Patch]:
    """Each of `nodes` once, in a cell that has it: one of `cells`, if they are given."""
    cells = space.mesh.cells_in(None) if cells is None else np.asarray(cells)
    table = space.cell_nodes[:, cells].ravel()
    entry = np.full(space.nodes, -1)
    entry[table] = np.arange(table.size)
    if space.mesh.seams:  # prefer the cells that have the node at its place in `space.points`
        home = np.flatnonzero(space.open_cell_nodes[:, cells].ravel() == space.originals[table])
        entry[table[home]] = home
    entry = entry[np.asarray(nodes, dtype=int)]
    if np.any(entry < 0):
        raise MeshError("Some nodes lie in none of the given cells. Use a group that holds them.")
    local, column = np.divmod(entry, len(cells))
    patches = []
    for node in np.unique(local):
        rows = np.flatnonzero(local == node)
        rule = space.element.nodes[:, [node]], np.ones(1)
        patches.append(Patch(space.mesh, cells[column[rows]], *rule, rows=rows, pointwise=True))
    return patches


def by_kind(patch: Patch, spaces: list[Space]) -> list[Patch]:
    """The parts of a patch on which each of the spaces has one table."""
    labels = [kinds for space in spaces if (kinds := space.kinds(patch)) is not None]
    if not labels:
        return [patch]
    order = np.lexsort(labels)
    cuts = np.flatnonzero(np.diff(np.array(labels)[:, order]).any(axis=0)) + 1
    rows = patch.rows
    return [
        replace(patch, cells=patch.cells[part], rows=rows if rows is None else rows[part])
        for part in np.split(order, cuts)
    ]


def point_patch(mesh: Mesh, point: ArrayLike) -> Patch:
    cells, reference = locate(mesh, [np.ravel(point)])
    return Patch(mesh, cells, reference, np.ones(1), pointwise=True)


def coordinate_field(mesh: Mesh) -> tuple[Lagrange, np.ndarray]:
    """The position as a field: a scalar space without periodicity, and values [dim, nodes]."""
    return Lagrange(replace(mesh, seams=()) if mesh.seams else mesh, mesh.order), mesh.points
