"""Meshes from a few numbers or from scikit-fem, and periodic ones."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import skfem
from scipy.spatial import KDTree

from pdectrl.errors import MeshError
from pdectrl.spaces import topology
from pdectrl.spaces.connect import Group
from pdectrl.spaces.elements import Cell, element
from pdectrl.spaces.mesh import GRIDS, SIDE_NAMES, Mesh, build_mesh, require_room


def as_mesh(mesh: Mesh | skfem.Mesh) -> Mesh:
    """A `Mesh` as it is, or a scikit-fem mesh converted with its tags."""
    if isinstance(mesh, Mesh):
        return mesh
    if not isinstance(mesh, skfem.Mesh):
        raise MeshError(
            f"Expected a mesh, not {mesh!r:.80}. Make one with interval, rectangle, "
            "box or read_mesh(path), or pass a skfem.Mesh."
        )
    shapes = [element(*key) for key, grid in GRIDS.items() if grid.elem is mesh.elem]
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
    require_room(math.prod(map(float, counts)) * math.factorial(cell.dim), cell.corners)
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
    grid = GRIDS[cell, 1].init_tensor(*axes)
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
