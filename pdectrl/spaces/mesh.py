"""Meshes with named and numbered groups."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from numbers import Integral
from textwrap import shorten
from typing import Any

import numpy as np
import skfem
from scipy.spatial import KDTree

from pdectrl.errors import MeshError
from pdectrl.memory import require_memory
from pdectrl.spaces import geometry, refine, topology
from pdectrl.spaces.boxes import BoxTree
from pdectrl.spaces.connect import Group, connect
from pdectrl.spaces.elements import Cell, Element, element

GRIDS = {
    (Cell.LINE, 1): skfem.MeshLine1,
    (Cell.TRIANGLE, 1): skfem.MeshTri1,
    (Cell.TRIANGLE, 2): skfem.MeshTri2,
    (Cell.QUADRILATERAL, 1): skfem.MeshQuad1,
    (Cell.QUADRILATERAL, 2): skfem.MeshQuad2,
    (Cell.TETRAHEDRON, 1): skfem.MeshTet1,
    (Cell.TETRAHEDRON, 2): skfem.MeshTet2,
    (Cell.HEXAHEDRON, 1): skfem.MeshHex1,
    (Cell.HEXAHEDRON, 2): skfem.MeshHex2,
}
SIDE_NAMES = ("left", "right"), ("bottom", "top"), ("front", "back")
_STRAYS = (
    "The groups {} are unusable, since they hold facets of no cell. In Gmsh, embed them in the "
    "domain, and put every part of the domain in a physical group."
)


@dataclass(frozen=True, eq=False, repr=False)
class Mesh:
    """Cells of one kind, with groups of cells (subdomains) and of facets (boundaries)."""

    cell: Cell
    order: int  # of the geometry: 2 if cells may be curved
    points: np.ndarray  # [dim, nodes], vertices first
    cell_nodes: np.ndarray  # [nloc, ncells], vertices first
    outer: np.ndarray  # the sides (see topology.py) that have no neighbour
    subdomains: dict[Group, np.ndarray] = field(default_factory=dict)
    sides: dict[Group, np.ndarray] = field(default_factory=dict)  # of each boundary group
    seams: tuple[tuple[Group, Group], ...] = ()  # pairs of periodic boundary groups
    hint: str = ""  # why groups may be missing

    def __post_init__(self) -> None:
        for array in (self.points, self.outer, *self.subdomains.values(), *self.sides.values()):
            array.flags.writeable = False

    @property
    def dim(self) -> int:
        return self.cell.dim

    @property
    def simplex(self) -> bool:
        return self.cell.simplex

    @property
    def ncells(self) -> int:
        return self.cell_nodes.shape[1]

    @property
    def element(self) -> Element:
        """The basis that maps the reference cell onto each cell."""
        return element(self.cell, self.order)

    @cached_property
    def affine(self) -> bool:
        """Whether the Jacobian is constant on every cell."""
        if self.simplex and self.order == 1:
            return True
        return geometry.are_affine(self.element, self.points[:, self.cell_nodes])

    @cached_property
    def grid(self) -> skfem.Mesh:
        """The same cells and nodes as a scikit-fem mesh, without groups."""
        corners = self.cell_nodes[: self.cell.corners]
        return GRIDS[self.cell, self.order](self.points, corners, sort_t=False)

    @cached_property
    def boxes(self) -> BoxTree:
        return BoxTree(self.element, self.points[:, self.cell_nodes])

    @cached_property
    def tour(self) -> np.ndarray:
        """The cells in an order that keeps neighbours together."""
        return KDTree(self.points.T[self.cell_nodes[0]], 64, balanced_tree=False).indices

    def cells_in(self, group: Group | None = None) -> np.ndarray:
        """The cells of a subdomain, by default all."""
        return np.arange(self.ncells) if group is None else self._group(group, "subdomain")

    def sides_in(self, group: Group | None = None) -> np.ndarray:
        """The sides of a boundary group, by default all outer ones that are not periodic."""
        if group is not None:
            return self._group(group, "boundary")
        joined = [self.sides[key] for seam in self.seams for key in seam]
        return np.setdiff1d(self.outer, np.concatenate(joined)) if joined else self.outer

    def _group(self, key: Group, kind: str) -> np.ndarray:
        kinds = {"subdomain": self.subdomains, "boundary": self.sides}
        holders = [name for name in kinds if isinstance(key, str | Integral) and key in kinds[name]]
        if kind in holders and kinds[kind][key].size:
            return kinds[kind][key]
        if kind in holders:
            fault = f"The {kind} {key!r} is empty: check how it was selected."
        elif holders:
            fault = f"The group {key!r} is a {holders[0]}, not a {kind}."
        else:
            fault = f"The mesh has no {kind} {key!r}."
        raise MeshError(f"{fault} {self.describe_groups()}")

    def describe_groups(self) -> str:
        """The groups that exist, for a message."""
        subdomains, boundaries = (
            shorten(", ".join(map(repr, groups)), 1000) or "none"
            for groups in (self.subdomains, self.sides)
        )
        return f"Subdomains: {subdomains}. Boundaries: {boundaries}. {self.hint}".strip()

    def refined(self, times: int = 1) -> "Mesh":
        """The mesh with every edge halved `times` times. Groups, curves and periodicity stay."""
        if not isinstance(times, Integral) or times < 0:
            raise MeshError(f"Refine a whole number of times, at least 0, not {times!r}.")
        mesh, cell = self, self.cell
        require_room(self.ncells * 2.0 ** min(cell.dim * int(times), 999), len(self.cell_nodes))
        for _ in range(times):
            points, cell_nodes = refine.split_cells(mesh.element, mesh.points, mesh.cell_nodes)
            mesh = replace(
                mesh,
                points=points,
                cell_nodes=cell_nodes,
                outer=refine.child_sides(cell, mesh.outer),
                subdomains={k: refine.child_cells(cell, v) for k, v in mesh.subdomains.items()},
                sides={k: refine.child_sides(cell, v) for k, v in mesh.sides.items()},
            )
        return mesh

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Mesh)
            and (self.cell, self.seams) == (other.cell, other.seams)
            and np.array_equal(self.points, other.points)
            and np.array_equal(self.cell_nodes, other.cell_nodes)
            and _same_groups(self.subdomains, other.subdomains)
            and _same_groups(self.sides, other.sides)
        )

    def __hash__(self) -> int:
        return hash((self.points.shape, self.cell_nodes.shape))

    def __reduce__(self) -> tuple[Any, ...]:
        return Mesh, tuple(getattr(self, item.name) for item in fields(self))  # without caches

    def __repr__(self) -> str:
        return f"<Mesh of {self.ncells} {self.cell.name.lower()} cells. {self.describe_groups()}>"


def require_room(cells: float, nodes_each: int) -> None:
    require_memory(4 * cells * nodes_each, f"A mesh of {cells:.3g} cells", "Use fewer cells")


def _same_groups(a: dict[Group, np.ndarray], b: dict[Group, np.ndarray]) -> bool:
    return a.keys() == b.keys() and all(np.array_equal(a[key], b[key]) for key in a)


def build_mesh(
    shape: Element,
    points: np.ndarray,
    cell_nodes: np.ndarray,
    subdomains: Mapping[Group, np.ndarray],
    facets: Mapping[Group, np.ndarray],
) -> Mesh:
    """Check cells, drop unused nodes and find the boundary `facets`, given as vertices [k, n]."""
    if cell_nodes.size == 0 or cell_nodes.min() < 0 or cell_nodes.max() >= points.shape[1]:
        raise MeshError("The mesh has no cells, or they name missing nodes. Make it again.")
    if not np.isfinite(points).all(axis=0)[cell_nodes].all():
        raise MeshError("The mesh has coordinates that are not finite. Make it again.")
    subdomains = {key: np.unique(cells).astype(int) for key, cells in subdomains.items()}
    outer, sides = connect(shape, points, cell_nodes, subdomains, facets)
    corners = cell_nodes[: shape.cell.corners]
    kept = np.cumsum(np.bincount(corners.ravel()) > 0) - 1
    new_nodes = topology.number_nodes(shape, kept[corners])
    source = np.empty(new_nodes.max() + 1, dtype=int)
    source[new_nodes] = cell_nodes
    points = np.ascontiguousarray(points[:, source], dtype=float)
    strays = [key for key in facets if key not in sides]
    hint = _STRAYS.format(strays) if strays else ""
    return Mesh(shape.cell, shape.degree, points, new_nodes, outer, subdomains, sides, hint=hint)
