"""Finds the point of the mesh that each pixel shows.

A field then becomes an image by one sparse product. That is exact at every degree, and costs the
same on any number of cells.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from pdectrl.errors import InputError
from pdectrl.forms.measures import Measure
from pdectrl.spaces.cube import Cube
from pdectrl.spaces.elements import from_nodes
from pdectrl.spaces.geometry import determinant, inverse
from pdectrl.spaces.mesh import Mesh
from pdectrl.spaces.topology import number_sets, side_vertices
from pdectrl.spaces.wavelets import Wavelets

_EDGE = 1e-7  # how far outside a simplex still counts as inside


@dataclass(frozen=True)
class View:
    """How to look at a 3D mesh: at the plane where `axis` is `level`, or else from outside."""

    axis: int | None = None
    level: float = 0.0
    angles: tuple[float, float] = (25.0, -60.0)

    @staticmethod
    def of(mesh: Any, cut: Any, angles: Any) -> View:
        """From the options `slice` and `view`."""
        if cut is None and angles is None:
            return View()
        if mesh is None or mesh.dim != 3 or not (cut is None or angles is None):
            raise InputError("Give either `slice` or `view`, and only for a 3D mesh.")
        try:
            if cut is None:
                elevation, azimuth = np.asarray_chkfinite(angles, float)
                return View(angles=(float(elevation), float(azimuth)))
            name, level = (cut, None) if isinstance(cut, str) else cut
            along = drawn(mesh).points[axis := ["x", "y", "z"].index(name)]
            low, high = along.min(), along.max()
            level = (low + high) / 2 if level is None else float(level)
        except (TypeError, ValueError):
            raise InputError(
                f"Cannot look at {angles if cut is None else cut!r}. Give slice='z', "
                "slice=('z', 0.5), or view=(elevation, azimuth) in degrees."
            ) from None
        if not low <= level <= high:
            raise InputError(f"The slice misses the mesh. Give {name} from {low:g} to {high:g}.")
        return View(axis, level)

    def frame(self, dim: int) -> np.ndarray:
        """The directions right, up and towards the eye, as rows."""
        if dim < 3:
            return np.eye(dim)
        if self.axis is not None:
            return np.eye(3)[[*(k for k in range(3) if k != self.axis), self.axis]]
        up, around = np.radians(self.angles)
        eye = np.array([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])
        right = np.array([-np.sin(around), np.cos(around), 0])
        return np.array([right, np.cross(eye, right), eye])


def drawn(mesh: Any) -> Mesh:
    """One cell has the shape of any mesh of wavelets."""
    return Cube(0, mesh.dim).built if isinstance(mesh, Cube) else mesh


def simplices(mesh: Mesh, owners: np.ndarray, sides: bool) -> tuple[np.ndarray, ...]:
    """Straight pieces of some cells or sides: [owners, pieces, corners, dim], twice.

    The first is their position, and the second their place in the reference cell.
    """
    cell, dim = mesh.cell, mesh.dim - sides
    cuts = 1 if len(owners) > 20_000 or mesh.affine else 2 if dim == 3 else 4
    cuts *= 2 if cuts > 1 and len(owners) < 500 else 1
    # Kuhn's simplices fill a cube, and those with ordered coordinates fill a simplex.
    paths = [np.tri(dim + 1, dim, -1)[:, order] for order in permutations(range(dim))]
    grid = np.indices((cuts,) * dim).reshape(dim, -1).T
    pieces = (grid[:, None, None] + paths).reshape(-1, dim + 1, dim) / cuts
    if cell.simplex:
        pieces = -np.diff(pieces, append=0)
        pieces = pieces[(pieces >= 0).all(axis=(1, 2))]
    frames = map(cell.frame, cell.facets)
    kinds = np.array([origin.T + pieces @ axes.T for origin, axes in frames] if sides else [pieces])
    cells, kind = np.divmod(owners, len(kinds))
    corners = np.empty((len(owners), *kinds.shape[1:]))
    for k, places in enumerate(kinds):
        basis = mesh.element.tabulate(places.reshape(-1, mesh.dim).T)
        chosen: Any = kind == k if sides else slice(None)
        nodes = mesh.cell_nodes[:, cells[chosen]].T
        for axis, coordinate in enumerate(mesh.points):
            corners[chosen, ..., axis] = (coordinate[nodes] @ basis).reshape(-1, *places.shape[:2])
    return corners, kinds[kind] if sides else np.broadcast_to(kinds, corners.shape)


class Raster:
    """A mesh, or its group `on`, as about `size` pixels a side.

    For each of `pixels`, the flat indices that show something, `owners` has the cell or side.
    """

    def __init__(self, mesh: Any, view: View, on: Measure | None = None, size: int = 400) -> None:
        self.mesh = mesh = drawn(mesh)
        self.view, self.frame = view, view.frame(mesh.dim)
        self.on_sides, owners = self._visible(on)
        self.solid = mesh.dim == 3 and self.on_sides
        if self.solid:
            self.frame = View(angles=view.angles).frame(3)
        corners, places = simplices(mesh, owners, self.on_sides)
        corners = (corners.reshape(-1, mesh.dim) @ self.frame.T).reshape(corners.shape)
        seen = (self.frame @ mesh.points)[:2]
        low, high = seen.min(axis=1), seen.max(axis=1)
        if self.on_sides and mesh.dim == 2:
            width = 0.02 * np.sqrt(np.prod(high - low))
            corners, places = _ribbons(corners, places, width)
            low, high = low - width, high + width
        counts = size * (high - low) / np.prod(high - low) ** (1 / len(low))
        counts = counts.clip(size // 4, 4 * size).astype(int) + 1
        self.axes = [np.linspace(*each) for each in zip(low, high, counts, strict=True)]
        self.shape, step = tuple(counts[::-1]), (high - low) / (counts - 1)
        self.extent = tuple(np.transpose([low - step / 2, high + step / 2]).ravel())
        flat = corners.reshape(-1, *corners.shape[2:])
        flat -= np.r_[low, view.level][: mesh.dim]
        flat /= np.r_[step, step.mean()][: mesh.dim]
        self.pixels, hits, weights, self.depth = _scan(flat, counts)
        which, piece = np.divmod(hits, corners.shape[1])
        self.owners = owners[which]
        self.cells = self.owners // len(mesh.cell.facets) if self.on_sides else self.owners
        self.places = np.einsum("cn,ncd->dn", weights, places[which, piece])
        if self.solid:
            normals = np.cross(flat[:, 1] - flat[:, 0], flat[:, 2] - flat[:, 0])[hits]
            self.normals = normals.T * np.sign(normals[:, 2]) / np.linalg.norm(normals, axis=1)
        self._matrices: dict[Any, csr_array] = {}

    def _visible(self, on: Measure | None) -> tuple[bool, np.ndarray]:
        """Whether sides or cells are to be seen, and which."""
        mesh, view = self.mesh, self.view
        if on and on.kind == "ds":
            return True, mesh.sides_in(on.group)
        cells = mesh.cells_in(on.group if on else None)
        if mesh.dim < 3:
            return False, cells
        if view.axis is not None:
            heights = (mesh.points[view.axis] - view.level)[mesh.cell_nodes[:, cells]]
            cut = cells[(heights.min(axis=0) <= 0) & (heights.max(axis=0) >= 0)]
            if len(cut) or not on:  # A group that the plane misses is shown whole.
                return False, cut
        if not on:
            return True, mesh.outer
        faces = number_sets(side_vertices(mesh.cell, mesh.cell_nodes[:, cells]))
        sides = np.add.outer(cells * len(mesh.cell.facets), range(len(mesh.cell.facets)))
        return True, sides.ravel()[np.bincount(faces)[faces] == 1]

    def image(self, shown: np.ndarray) -> np.ndarray:
        """From a row for each of `pixels`, with NaN elsewhere. The lowest row comes first."""
        image = np.full((np.prod(self.shape), *shown.shape[1:]), np.nan)
        image[self.pixels] = shown
        return image.reshape(*self.shape, *shown.shape[1:])

    def sample(self, space: Any, row: np.ndarray) -> np.ndarray:
        """A field's image, with its components along a last axis."""
        if space not in self._matrices:
            self._matrices[space] = self._matrix(space)
        return self.image(self._matrices[space] @ row.reshape(space.nodes, -1))

    def _matrix(self, space: Any) -> csr_array:
        if isinstance(space, Wavelets):
            return space.interpolation(self.places.T.clip(0, 1))
        basis = space.element.tabulate(self.places)
        return from_nodes(basis, space.cell_nodes[:, self.cells], space.nodes)


def _ribbons(ends: np.ndarray, places: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
    """Two triangles for each segment, so that a boundary covers pixels."""
    along = np.diff(ends, axis=2)
    across = width * along[..., ::-1] * [1, -1] / np.linalg.norm(along, axis=3, keepdims=True)
    end, side = [0, 0, 1, 1, 1, 0], np.array([[-1, 1, 1, 1, -1, -1]]).T
    shape = len(ends), -1, 3, 2
    return (ends[:, :, end] + side * across).reshape(shape), places[:, :, end].reshape(shape)


def _scan(corners: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
    """The pixels within simplices [n, corners, dim], whose unit of length is the pixel.

    With them come the nearest simplex, the barycentric weights in it, and its depth. Tetrahedra
    are met where the third coordinate is zero.
    """
    dim, seen = corners.shape[1] - 1, corners[..., : len(counts)].transpose(1, 0, 2)
    first = np.ceil(np.minimum.reduce(list(seen)) - _EDGE).clip(0).astype(int)
    last = np.minimum(np.maximum.reduce(list(seen)) + _EDGE, counts - 1).astype(int)
    spans = (last - first + 1).clip(0)
    kept = np.flatnonzero(spans[:, 0] * spans[:, -1])  # On a fine mesh, most hold no pixel.
    edges = (corners[kept, 1:, :dim] - corners[kept, :1, :dim]).T
    wide = abs(determinant(edges)) > 1e-10 * abs(edges).max(axis=0, initial=0).prod(axis=0)
    kept, back = kept[wide], inverse(edges[..., wide])
    areas = spans[kept].prod(axis=1)
    each = np.repeat(np.arange(len(kept)), areas)
    hits = kept[each]
    up, right = np.divmod(np.arange(len(each)) - (areas.cumsum() - areas)[each], spans[hits, 0])
    right, up = right + first[hits, 0], up + (first[hits, 1] if len(counts) > 1 else 0)
    offsets = np.array([right, up, 0 * up][:dim]) - corners[hits, 0, :dim].T
    weights = np.array([(row[:, each] * offsets).sum(axis=0) for row in back])
    weights = np.vstack([1 - weights.sum(axis=0), weights])
    inside = np.flatnonzero(weights.min(axis=0) >= -_EDGE)
    pixels, hits, weights = (up * counts[0] + right)[inside], hits[inside], weights[:, inside]
    depth = np.einsum("cn,nc->n", weights, corners[hits, :, -1])
    order = np.argsort(-depth) if dim < corners.shape[2] else np.arange(len(hits))
    nearest = np.full(counts.prod(), -1)
    nearest[pixels[order[::-1]]] = order[::-1]  # The last to be written stays.
    nearest = nearest[nearest >= 0]
    return pixels[nearest], hits[nearest], weights[:, nearest], depth[nearest]
