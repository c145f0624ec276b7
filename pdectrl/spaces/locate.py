"""Finds the cell that holds a point, and the point's place in the reference cell."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from pdectrl.errors import MeshError
from pdectrl.spaces.elements import Cell
from pdectrl.spaces.geometry import ROUNDING, determinant, inverse, spell
from pdectrl.spaces.mesh import Mesh

_CHUNK = 2048  # points searched at once, which bounds the memory for their candidate cells
_NEWTON_STEPS = 20

# Brings reference points back into the cell, given the Jacobians there.
Projection = Callable[[Cell, np.ndarray, np.ndarray], np.ndarray]


def locate(mesh: Mesh, points: ArrayLike, tolerance: float = 1e-6) -> tuple[np.ndarray, np.ndarray]:
    """The cells [n] and reference coordinates [dim, n] of points [n, dim].

    A point outside the mesh by up to `tolerance` cell diameters moves to the nearest point inside.
    """
    x = _checked(mesh, points)
    cells, reference = search(mesh, x, tolerance)
    if (outside := np.flatnonzero(cells < 0)).size:
        lower, upper = spell(mesh.points.min(axis=1)), spell(mesh.points.max(axis=1))
        raise MeshError(
            f"The point {spell(x[:, outside[0]])} is outside the mesh, which extends from "
            f"{lower} to {upper}. Check its units, and that it is not in a hole."
        )
    return cells, reference


def search(mesh: Mesh, x: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """The same for points [dim, n], with the cell -1 for one that is outside."""
    cells, reference = np.full(x.shape[1], -1), np.zeros(x.shape)
    lower, upper = mesh.points.min(axis=1), mesh.points.max(axis=1)
    rounding = ROUNDING * np.abs([lower, upper]).max()
    # Many files hold single precision, so their boundaries are off by that much.
    slack = rounding + 1e-7 * (upper - lower).min()
    for project, relative, absolute in (_clip, 1e-12, rounding), (_nearest, tolerance, slack):
        missing = np.flatnonzero(cells < 0)
        for start in range(0, len(missing), _CHUNK):
            chunk = missing[start : start + _CHUNK]
            rows, near = mesh.boxes.candidates(x[:, chunk], relative, absolute)
            place, gap = _pull_back(mesh, near, x[:, chunk[rows]], project)
            close = np.flatnonzero(gap <= relative * mesh.boxes.diameters[near] + absolute)
            close = close[np.argsort(gap[close], kind="stable")]
            best = close[np.unique(rows[close], return_index=True)[1]]
            cells[chunk[rows[best]]] = near[best]
            reference[:, chunk[rows[best]]] = place[:, best]
    return cells, reference


def _checked(mesh: Mesh, points: ArrayLike) -> np.ndarray:
    try:
        x = np.asarray(points, dtype=float)
    except (TypeError, ValueError) as error:
        raise MeshError(f"Points must be numbers, {mesh.dim} for each.") from error
    if x.ndim < 2:
        x = x.reshape(-1, 1) if mesh.dim == 1 else x.reshape(1, -1)
    if x.shape[1:] != (mesh.dim,):
        raise MeshError(f"Points on this mesh have shape (n, {mesh.dim}), not {x.shape}.")
    return x.T


def _pull_back(
    mesh: Mesh, cells: np.ndarray, x: np.ndarray, project: Projection
) -> tuple[np.ndarray, np.ndarray]:
    """The reference point of each cell that comes closest to its `x`, and the distance left."""
    shape, nodes = mesh.element, mesh.points[:, mesh.cell_nodes[:, cells]]
    x, nodes = x - nodes[:, 0], nodes - nodes[:, :1]

    def miss(place: np.ndarray, which: np.ndarray) -> np.ndarray:
        return x[:, which] - np.einsum("iln,ln->in", nodes[:, :, which], shape.tabulate(place))

    place, everyone = np.repeat(mesh.cell.centre, len(cells), axis=1), np.arange(len(cells))
    moving = everyone
    # Newton's method, kept inside the cell because the map may fold outside it.
    for _ in range(1 if mesh.affine else _NEWTON_STEPS):
        old = place[:, moving]
        slope = np.einsum("iln,jln->ijn", nodes[:, :, moving], shape.gradients(old))
        step = np.einsum("jin,in->jn", inverse(slope), miss(old, moving))
        place[:, moving] = project(mesh.cell, old + step, slope)
        moving = moving[np.abs(place[:, moving] - old).max(axis=0) > 1e-10]
        if not moving.size:
            break
    return place, np.linalg.norm(miss(place, everyone), axis=0)


def _clip(cell: Cell, place: np.ndarray, slope: np.ndarray) -> np.ndarray:
    return cell.clip(place)


def _nearest(cell: Cell, place: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """The nearest point in physical distance. Clipping alone would slide along a thin cell."""
    options = [cell.clip(place)]
    for origin, axes in map(cell.frame, [*cell.edges, *(cell.facets if cell.dim == 3 else [])]):
        tangents = np.einsum("ijn,jk->ikn", slope, axes)
        gram = np.einsum("ikn,iln->kln", tangents, tangents)
        gram[..., determinant(gram) <= 0] = np.eye(len(gram))[..., None]  # a needle, to rounding
        pull = np.einsum("ikn,ijn,jn->kn", tangents, slope, place - origin)
        along = np.clip(np.einsum("kln,ln->kn", inverse(gram), pull), 0, 1)
        options.append(cell.clip(origin + axes @ along))
    places = np.array(options)
    gaps = np.linalg.norm(np.einsum("ijn,ojn->oin", slope, places - place), axis=1)
    return places[gaps.argmin(axis=0), :, np.arange(place.shape[1])].T
