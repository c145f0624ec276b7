"""Quadratic B-splines on [0, 1] that are zero at both ends, and their (3, 3) wavelets.

Level j has 2**j functions on as many cells. Function k is centred on cell k.
"""

from functools import cache

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import SuperLU, splu

COARSEST = 3
# (first row, entries) of the columns at the left end. Those at the right end mirror them.
_SCALING_EDGE = [(0, np.array([2, 3, 1]) / 4)]
_WAVELET_EDGE = [(0, [30, -45, 33, -6, -2]), (0, [60, 15, -195, 150, 26, -27, -9])]
_SCALING, _WAVELET = np.array([1, 3, 3, 1]) / 4, [3, 9, -7, -45, 45, 7, -9, -3]


def pieces(position: np.ndarray, first: np.ndarray, last: np.ndarray, order: int = 0) -> np.ndarray:
    """The three functions on a unit cell, or a derivative: [3, points].

    In the `first` and `last` cells, the function that is not zero at the end is left out.
    """
    from scipy.interpolate import BSpline

    # A spline on three cells has a cell of each kind. Each piece is read off its own cell.
    kind = np.broadcast_to(1 - np.asarray(first, int) + last, np.shape(position))
    spline = BSpline(np.array([0.0, 0, 0, 1, 2, 3, 3, 3]), np.diag([0.0, 1, 1, 1, 0]), 2)
    values = spline(np.minimum(kind + position, np.nextafter(kind + 1.0, 0)), order)
    return np.take_along_axis(values, kind[:, None] + np.arange(3), axis=1).T


def collocation(level: int, x: np.ndarray, order: int = 0) -> sp.csr_array:
    """Every function, or a derivative, at points: [points, functions]."""
    size = 2**level
    cell = np.clip(np.floor(x * size), 0, size - 1).astype(int)
    values = (
        pieces(np.clip(x * size - cell, 0, 1), cell == 0, cell == size - 1, order) * size**order
    )
    columns = np.clip(cell + np.arange(-1, 2)[:, None], 0, size - 1)
    rows = np.broadcast_to(np.arange(len(x)), columns.shape)
    return sp.csr_array((values.ravel(), (rows.ravel(), columns.ravel())), (len(x), size))


def gauss(level: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights, `count` in each cell."""
    points, weights = np.polynomial.legendre.leggauss(count)
    cells = np.arange(2**level)[:, None]
    x = (cells + (points + 1) / 2) / 2**level
    return x.ravel(), np.tile(weights, 2**level) / 2 ** (level + 1)


@cache
def gram(level: int, order: int = 0) -> sp.csr_array:
    """The mass matrix, or with `order=1` the stiffness matrix."""
    x, weights = gauss(level, 3)
    values = collocation(level, x, order)
    return (values.T @ sp.diags_array(weights) @ values).tocsr()


@cache
def synthesis(level: int) -> sp.csc_array:
    """[P Q]: from the splines and the wavelets of a level to the splines of the next."""
    size = 2**level
    return sp.hstack(
        [_bank(size, _SCALING_EDGE, _SCALING), _bank(size, _WAVELET_EDGE, _WAVELET)]
    ).tocsc()


@cache
def analysis(level: int) -> SuperLU:
    return splu(synthesis(level))


def _bank(size: int, edge: list, stencil: list | np.ndarray) -> sp.coo_array:
    inner = np.arange(len(edge), size - len(edge))
    offsets = np.arange(len(stencil)) + 1 - len(stencil) // 2
    rows, columns = [(2 * inner[:, None] + offsets).ravel()], [inner.repeat(len(stencil))]
    values = [np.tile(stencil, len(inner))]
    for column, (first, entries) in enumerate(edge):
        span = first + np.arange(len(entries))
        rows += [span, 2 * size - 1 - span]
        columns += [np.full(len(span), column), np.full(len(span), size - 1 - column)]
        values += [entries, entries]
    where = np.concatenate(rows), np.concatenate(columns)
    return sp.coo_array((np.concatenate(values).astype(float), where), (2 * size, size))


def decompose(columns: np.ndarray, level: int) -> np.ndarray:
    """Wavelet coefficients from spline coefficients: the coarsest splines, then level by level."""
    out = np.array(columns, float)
    for j in range(level - 1, COARSEST - 1, -1):
        out[: 2 ** (j + 1)] = analysis(j).solve(out[: 2 ** (j + 1)])
    return out


def compose(columns: np.ndarray, level: int, transpose: bool = False) -> np.ndarray:
    out = np.array(columns, float)
    for j in range(COARSEST, level)[:: -1 if transpose else 1]:
        matrix = synthesis(j).T if transpose else synthesis(j)
        out[: 2 ** (j + 1)] = matrix @ out[: 2 ** (j + 1)]
    return out


def wavelet_diagonal(level: int, order: int) -> np.ndarray:
    """The diagonal of `gram` in the wavelet basis."""
    parts = [gram(COARSEST, order).diagonal()]
    for j in range(COARSEST, level):
        wavelets = synthesis(j)[:, 2**j :]
        parts.append((wavelets * (gram(j + 1, order) @ wavelets)).sum(axis=0))
    return np.concatenate(parts)


@cache
def eigenbasis(level: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The eigenvalues of stiffness over mass, the matrix V with V' M V = I, and its inverse."""
    from scipy.linalg import eigh

    mass = gram(level).toarray()
    values, vectors = eigh(gram(level, 1).toarray(), mass)
    return values, vectors, vectors.T @ mass
