"""From a mesh file to a `Mesh`."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import meshio
import numpy as np

from pdectrl.errors import MeshError
from pdectrl.spaces.connect import Group
from pdectrl.spaces.elements import Cell, Element, element, monomials
from pdectrl.spaces.geometry import ROUNDING
from pdectrl.spaces.mesh import Mesh, build_mesh
from pdectrl.spaces.readers.abaqus import read_abaqus
from pdectrl.spaces.readers.contents import Block, Contents
from pdectrl.spaces.readers.gmsh import read_gmsh
from pdectrl.spaces.readers.others import read_meshio
from pdectrl.spaces.readers.parts import fused, parts_of, require_apart, require_unnamed
from pdectrl.spaces.topology import number_sets

# For each family of cell types: the numbers of nodes that are read, and where meshio's nodes lie
# in the reference cell. Each digit is a coordinate, in halves.
_FAMILIES = {
    "line|curve": (Cell.LINE, (2, 3), "0 2 1"),
    "triangle": (Cell.TRIANGLE, (3, 6), "00 20 02 10 11 01"),
    "quad": (Cell.QUADRILATERAL, (4, 8, 9), "00 20 22 02 10 21 12 01 11"),
    "pixel": (Cell.QUADRILATERAL, (4,), "00 20 02 22"),
    "tetra": (Cell.TETRAHEDRON, (4, 10), "000 200 020 002 100 110 010 001 101 011"),
    "hexahedron": (
        Cell.HEXAHEDRON,
        (8, 20, 27),
        "000 200 220 020 002 202 222 022 100 210 120 010 102 212 122 012 001 201 221 021 "
        "011 211 101 121 110 112 111",
    ),
}


def read_mesh(path: str | os.PathLike[str], *, join: bool | None = None) -> Mesh:
    """The mesh in any file that meshio reads, with its groups by name and by number.

    `join` says whether parts that touch are one body. By default they are, unless the file names
    both sides of the seam.
    """
    if not isinstance(path, str | os.PathLike):
        raise MeshError(f"read_mesh takes the path of a file, not a {type(path).__name__}.")
    contents = _parse(Path(os.path.expanduser(path)))
    try:
        return _to_mesh(contents, join)
    except MeshError as error:
        raise MeshError(f"Cannot use {path}. {error}") from None


def _parse(path: Path) -> Contents:
    try:
        with path.open("rb") as file:
            start = file.read(256).lstrip(b"\xef\xbb\xbf \t\r\n")
    except (OSError, ValueError) as error:
        raise MeshError(f"Cannot open the mesh file: {error}. Check the path.") from None
    if not start:
        raise MeshError(f"The mesh file {path} is empty. Export or download it again.")
    if start.startswith(b"version https://git-lfs"):
        raise MeshError(f"{path} is a Git LFS pointer, not a mesh. Run `git lfs pull`.")
    suffixes = {end: names for end, names in meshio.extension_to_filetypes.items() if end != ".svg"}
    formats = [names[0] for end, names in suffixes.items() if path.name.lower().endswith(end)]
    if start.startswith((b"$MeshFormat", b"$Comments", b"$NOD")):
        formats = ["gmsh"]  # .msh is the suffix of Ansys files too
    if not formats:
        raise MeshError(
            f"The suffix of {path} names no mesh format. Use one of {', '.join(sorted(suffixes))}."
        )
    try:
        if formats[0] == "gmsh":
            return read_gmsh(path.read_bytes())
        return read_abaqus(path) if formats[0] == "abaqus" else read_meshio(path, formats[0])
    except ImportError as error:
        raise MeshError(f"Reading {path} needs another package: pip install {error.name}") from None
    except (Exception, SystemExit) as error:  # a damaged file makes parsers raise anything at all
        cause = (
            f"the entry {error} is unknown or missing" if type(error) is KeyError else str(error)
        )
        raise MeshError(
            f"Cannot read {path} as {formats[0]}: {cause or 'its content does not fit'}. It may "
            "be truncated, damaged, not in UTF-8 or in another format. Export it again, best as "
            "Gmsh 4.1."
        ) from error


def _to_mesh(contents: Contents, join: bool | None) -> Mesh:
    blocks = [block for block in contents.blocks if len(block.nodes)]
    dim = max((block.dim for block in blocks), default=0)
    if dim == 0:
        raise MeshError("It holds no cells: it is damaged, or was saved before it was meshed.")
    if dim < contents.dim:
        raise MeshError(
            f"It holds only {dim}D cells of a {contents.dim}D geometry. Gmsh saves only what is "
            f"in a physical group: add one for the domain, and mesh it in {contents.dim}D."
        )
    for block in blocks:
        if block.dim >= dim - 1:
            block.nodes = _checked_nodes(block, contents.points)
    domain = [block for block in blocks if block.dim == dim]
    cell, layout = _layout(domain)
    nodes = np.vstack([block.nodes for block in domain])
    points = _flattened(contents.points.T, nodes, dim)
    labels = parts_of(nodes, len(contents.points))
    parts = labels[nodes[:, 0]]
    if several := bool(np.ptp(parts)) and (join is None or join):
        leaders = fused(points.T, nodes, labels)
        nodes, sides = leaders[nodes], [block for block in blocks if block.dim == dim - 1]
        named = [_facet_vertices(b.nodes[rows], cell) for b in sides for _, rows in b.groups]
        if join is None and named:
            require_unnamed(np.hstack(named), leaders)
        for block in sides:
            block.nodes = leaders[block.nodes]

    # A cell in two groups may be stored twice. The first copy stands for all.
    copies = number_sets(nodes[:, : cell.corners].T)
    kept, place = np.unique(np.unique(copies, return_index=True)[1][copies], return_inverse=True)
    subdomains, facets = defaultdict(list), defaultdict(list)
    start = 0
    for block in domain:
        for key, rows in block.groups:
            subdomains[key].append(place[start + rows])
        start += len(block.nodes)
    unread: dict[Group, None] = {}
    for block in blocks:
        for key, rows in block.groups:
            if block.dim == dim - 1:
                facets[key].append(_facet_vertices(block.nodes[rows], cell))
            elif block.dim < dim - 1:
                unread[key] = None

    mesh = build_mesh(
        *_in_element_order(cell, layout, points, nodes[kept].T),
        {key: np.concatenate(parts) for key, parts in subdomains.items()},
        {key: np.hstack(parts) for key, parts in facets.items()},
    )
    if several:
        require_apart(mesh, parts[kept])
    small = f"Groups of points or edges are not read: {list(unread)[:20]}." if unread else ""
    return replace(mesh, hint=" ".join(filter(None, [contents.hint, mesh.hint, small])))


def _checked_nodes(block: Block, points: np.ndarray) -> np.ndarray:
    if block.kind.startswith("polyhedron"):
        raise MeshError("It has polyhedra. Mesh it with tetrahedra or hexahedra.")
    nodes = np.asarray(block.nodes, dtype=np.int64)
    tables = points.ndim == nodes.ndim == 2 and nodes.size
    if not tables or nodes.min() < 0 or nodes.max() >= len(points):
        raise MeshError("Its cells refer to nodes that it lacks: it is damaged. Export it again.")
    if block.kind == "line3":  # formats differ in where the middle node goes
        opposite = points[nodes[:, [1, 2, 0]]] - points[nodes[:, [2, 0, 1]]]
        middle = np.linalg.norm(opposite, axis=2).argmax(axis=1, keepdims=True)
        nodes = np.take_along_axis(nodes, (middle + [1, 2, 3]) % 3, axis=1)
    return nodes


def _layout(domain: list[Block]) -> tuple[Cell, np.ndarray]:
    """The kind of cell, and where the file's nodes lie in it: [dim, nodes per cell]."""
    kinds = {(block.kind, block.nodes.shape[1]) for block in domain}
    if len(kinds) > 1:
        raise MeshError(
            f"It mixes cell types ({', '.join(sorted(kind for kind, _ in kinds))}). Mesh it with "
            "one type; in Gmsh, recombine all of it or none."
        )
    ((kind, width),) = kinds
    family = {3: "triangle", 4: "quad"}.get(width, kind) if kind.startswith("polygon") else kind
    for pattern, (cell, widths, digits) in _FAMILIES.items():
        if re.search(pattern, family, re.I) and width in widths:
            return cell, np.array([list(word) for word in digits.split()[:width]], float).T / 2
    raise MeshError(
        f"Its cells are of type {kind}. Mesh it with lines, triangles, quadrilaterals, "
        "tetrahedra or hexahedra of order 1 or 2."
    )


def _facet_vertices(nodes: np.ndarray, cell: Cell) -> np.ndarray:
    # A triangle among hexahedra repeats a vertex, and so matches no facet.
    return nodes.take(np.arange(cell.facets.shape[1]), axis=1, mode="clip").T


def _flattened(points: np.ndarray, nodes: np.ndarray, dim: int) -> np.ndarray:
    """The points without the coordinates that are constant."""
    used = points[:, np.bincount(nodes.ravel(), minlength=points.shape[1]) > 0]
    if not np.isfinite(used).all() or len(points) < dim:
        raise MeshError("Some coordinates are missing or not finite. Export it again.")
    extent = np.ptp(used, axis=1)
    axes = np.argsort(-extent, kind="stable")
    noise = 1e-6 * extent[axes[dim - 1]] + ROUNDING * np.abs(used).max()
    if np.any(extent[axes[dim:]] > noise):
        raise MeshError(
            f"Its {dim}D cells are curved or tilted in space, and equations on manifolds are not "
            "supported. Rotate a flat mesh onto the coordinate axes. If this is the boundary of "
            "the domain, mesh the inside too; in Gmsh, put it in a physical group."
        )
    return points[np.sort(axes[:dim])]


def _in_element_order(
    cell: Cell, layout: np.ndarray, points: np.ndarray, nodes: np.ndarray
) -> tuple[Element, np.ndarray, np.ndarray]:
    """The element of the geometry, the points, and the cells' nodes in that element's order."""
    shape = element(cell, 1 if len(nodes) == cell.corners or cell.dim == 1 else 2)
    same = (shape.nodes[:, :, None] == layout[:, None]).all(axis=0)
    cell_nodes, missing = nodes[same.argmax(axis=1)], ~same.any(axis=1)
    if missing.any():  # serendipity cells: put the face and centre nodes where their map does
        powers = cell.powers(2)[(cell.powers(2) == 2).sum(axis=1) <= 1]
        basis = np.linalg.solve(monomials(powers, layout), monomials(powers, shape.nodes))
        added = (basis.T[missing] @ points[:, nodes]).reshape(cell.dim, -1)
        numbers = points.shape[1] + np.arange(added.shape[1])
        cell_nodes[missing] = numbers.reshape(-1, nodes.shape[1])
        points = np.hstack([points, added])
    return shape, points, cell_nodes
