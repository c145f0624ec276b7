"""Meshes with named and numbered groups, and the ways to make one."""

import math
from collections.abc import Mapping, Sequence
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

_GRIDS = {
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
        return _GRIDS[self.cell, self.order](self.points, corners, sort_t=False)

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
        _require_room(self.ncells * 2.0 ** min(cell.dim * int(times), 999), len(self.cell_nodes))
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


def _require_room(cells: float, nodes_each: int) -> None:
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


def as_mesh(mesh: Mesh | skfem.Mesh) -> Mesh:
    """A `Mesh` as it is, or a scikit-fem mesh converted with its tags."""
    if isinstance(mesh, Mesh):
        return mesh
    if not isinstance(mesh, skfem.Mesh):
        raise MeshError(
            f"Expected a mesh, not {mesh!r:.80}. Make one with interval, rectangle, "
            "box or read_mesh(path), or pass a skfem.Mesh."
        )
    shapes = [element(*key) for key, grid in _GRIDS.items() if grid.elem is mesh.elem]
    if not shapes or len(mesh.p) != shapes[0].cell.dim:
        raise MeshError(
            f"A {type(mesh).__name__} in {len(mesh.p)}D is not supported. Use a plain mesh of "
            "lines, triangles, quadrilaterals, tetrahedra or hexahedra that fills its space, "
            "and periodic(mesh, a, b) to identify sides."
        )
    shape = shapes[0]
    cell_nodes = mesh.t if shape.degree == 1 else mesh.dofs.element_dofs
    subdomains = _tags(mesh.subdomains, mesh.nelements)
    boundaries = _tags(mesh.boundaries, mesh.nfacets) if mesh.boundaries else {}
    facets = {key: mesh.facets[:, numbers] for key, numbers in boundaries.items()}
    result = build_mesh(shape, mesh.p, cell_nodes, subdomains, facets)
    sides = dict(result.sides)
    for key, numbers in boundaries.items():
        rows = getattr(mesh.boundaries[key], "ori", None)  # an OrientedBoundary picks its cells
        if rows is not None and len(rows) == len(numbers):
            cells = mesh.f2t[np.where(mesh.f2t[1, numbers] < 0, 0, rows), numbers].astype(int)
            local = (mesh.t2f[:, cells] == numbers).argmax(axis=0)
            sides[key] = np.unique(cells * len(shape.cell.facets) + local)
    return replace(result, sides=sides)


def _tags(tags: Mapping[Group, Any] | None, count: int) -> dict[Group, np.ndarray]:
    result, everything = {}, np.arange(count)
    for key, members in (tags or {}).items():
        if not str(key).startswith("gmsh:"):  # bookkeeping that skfem.Mesh.load takes for a group
            try:
                result[key] = everything[members if len(members) else []].ravel()
            except (IndexError, TypeError) as error:
                raise MeshError(f"The tag {key!r} does not fit the mesh. Tag it again.") from error
    return result


def interval(n: int, lower: float = 0, upper: float = 1) -> Mesh:
    """`n` equal cells, with boundaries "left" and "right"."""
    return _tensor_mesh(Cell.LINE, [n], [lower], [upper])


def rectangle(
    nx: int, ny: int, lower: Sequence[float] = (0, 0), upper: Sequence[float] = (1, 1)
) -> Mesh:
    """Two triangles per grid cell, with boundaries "left", "right", "bottom" and "top"."""
    return _tensor_mesh(Cell.TRIANGLE, [nx, ny], lower, upper)


def box(
    nx: int,
    ny: int,
    nz: int,
    lower: Sequence[float] = (0, 0, 0),
    upper: Sequence[float] = (1, 1, 1),
) -> Mesh:
    """Six tetrahedra per grid cell. The boundaries are a rectangle's, and "front" and "back"."""
    return _tensor_mesh(Cell.TETRAHEDRON, [nx, ny, nz], lower, upper)


def _tensor_mesh(cell: Cell, counts: list[int], lower: Any, upper: Any) -> Mesh:
    for n in counts:
        if not isinstance(n, Integral) or isinstance(n, bool) or n < 1:
            raise MeshError(f"The number of cells must be a whole number, at least 1, not {n!r}.")
    _require_room(math.prod(map(float, counts)) * math.factorial(cell.dim), cell.corners)
    try:
        bounds = np.array([lower, upper], dtype=float).reshape(2, cell.dim)
    except (TypeError, ValueError):
        bounds = np.full((2, cell.dim), np.nan)
    if not (np.isfinite(bounds).all() and np.all(bounds[0] < bounds[1])):
        raise MeshError(
            f"`lower` and `upper` must each hold {cell.dim} finite number(s), with lower < upper; "
            f"got {lower!r} and {upper!r}."
        )
    axes = [np.linspace(a, b, n + 1) for a, b, n in zip(*bounds, counts, strict=True)]
    if any(np.diff(axis).min() <= 0 for axis in axes):
        raise MeshError("The cells are smaller than rounding. Move the mesh nearer to the origin.")
    grid = _GRIDS[cell, 1].init_tensor(*axes)
    sides: dict[Group, np.ndarray] = {}
    for coordinate, names, ends in zip(grid.p, SIDE_NAMES, bounds.T, strict=False):
        for name, end in zip(names, ends, strict=True):
            touching = (coordinate == end)[grid.t]  # linspace hits both ends exactly
            sides[name] = np.flatnonzero(touching[cell.facets].all(axis=1).T)
    outer = np.sort(np.concatenate(list(sides.values())))
    return Mesh(cell, 1, grid.p, grid.t, outer, sides=sides)


def periodic(mesh: Mesh | skfem.Mesh, a: Group, b: Group) -> Mesh:
    """The mesh with the boundary `b`, a translated copy of `a`, identified with it."""
    mesh = as_mesh(mesh)
    both = np.concatenate([mesh.sides_in(a), mesh.sides_in(b)])
    if np.intersect1d(both, mesh.sides_in(None)).size < both.size:
        raise MeshError(
            f"Cannot identify {a!r} with {b!r}: choose two separate groups on the outer "
            "boundary that are not periodic already."
        )
    nodes = [topology.nodes_of_sides(mesh.element, mesh.cell_nodes, mesh.sides[k]) for k in (a, b)]
    match_seam(mesh, (a, b), *(mesh.points[:, np.unique(side)] for side in nodes))
    # The same nodes may still be joined into different triangles.
    match_seam(mesh, (a, b), *(mesh.points[:, side].mean(axis=1) for side in nodes))
    return replace(mesh, seams=(*mesh.seams, (a, b)))


def match_seam(mesh: Mesh, seam: tuple[Group, Group], *points: np.ndarray) -> np.ndarray:
    """For each point [dim, n] on the second side of a seam, its twin among those on the first."""
    extent = np.ptp(mesh.points, axis=1)
    first, second = ((side.T - side.min(axis=1)) / extent for side in points)
    gaps, twins = KDTree(first).query(second)
    if not len(first) == len(second) == len(np.unique(twins)) or gaps.max() > 1e-6:
        raise MeshError(
            f"The boundaries {seam[0]!r} and {seam[1]!r} do not match: one must be a translated "
            "copy of the other, node for node. In Gmsh, mesh them with setPeriodic."
        )
    return twins
