"""The map from a reference cell to mesh cells, whose nodes are given as [dim, nloc, ncells]."""

from itertools import combinations

import numpy as np

from pdectrl.errors import MeshError
from pdectrl.spaces.elements import Element, element

ROUNDING = 16 * np.finfo(float).eps


def jacobian(shape: Element, nodes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """J[i, j, nq, ncells] = d x_i / d xi_j."""
    # Measuring from a vertex keeps the digits of a small cell that is far from the origin.
    return shape.gradients(points).transpose(0, 2, 1) @ (nodes - nodes[:, :1])[:, None]


def determinant(matrix: np.ndarray) -> np.ndarray:
    """The determinants of matrices [dim, dim, ...]. LAPACK is far slower on ones this small."""
    return np.asarray(sum(entry * _cofactor(matrix, 0, j) for j, entry in enumerate(matrix[0])))


def inverse(matrix: np.ndarray) -> np.ndarray:
    """The inverses of matrices [dim, dim, ...]."""
    axes = range(len(matrix))
    return np.array([[_cofactor(matrix, i, j) for i in axes] for j in axes]) / determinant(matrix)


def _cofactor(matrix: np.ndarray, i: int, j: int) -> np.ndarray:
    if len(matrix) == 1:
        return np.ones_like(matrix[0, 0])
    if len(matrix) == 2:
        return (-1) ** (i + j) * matrix[1 - i, 1 - j]
    a, b, c, d = (i + 1) % 3, (i + 2) % 3, (j + 1) % 3, (j + 2) % 3
    return matrix[a, c] * matrix[b, d] - matrix[a, d] * matrix[b, c]


def diameters(shape: Element, nodes: np.ndarray) -> np.ndarray:
    """The longest distance between two vertices of each cell."""
    longest = np.zeros(nodes.shape[2])
    for a, b in combinations(range(shape.cell.corners), 2):
        longest = np.maximum(longest, ((nodes[:, a] - nodes[:, b]) ** 2).sum(axis=0))
    return np.sqrt(longest)


def are_affine(shape: Element, nodes: np.ndarray) -> bool:
    """Whether every node is where the Jacobian at its cell's centre would put it."""
    slope = jacobian(shape, nodes, shape.cell.centre)[:, :, 0]
    offsets = (shape.nodes - shape.nodes[:, :1]).T @ slope
    error = np.abs(nodes - nodes[:, :1] - offsets).max(axis=1)
    return bool(np.all(error <= 1e-12 * np.ptp(nodes, axis=1) + ROUNDING * abs(nodes).max(axis=1)))


def orientations(shape: Element, nodes: np.ndarray) -> np.ndarray:
    """The sign of each cell's Jacobian. It must be the same, and not zero, all over the cell."""
    cell = shape.cell
    linear = cell.simplex and shape.degree == 1
    samples = cell.centre if linear else element(cell, 2 if cell.dim == 3 else 3).nodes
    total = np.zeros(nodes.shape[2], dtype=int)
    for sample in samples.T:
        slope = jacobian(shape, nodes, sample[:, None])[:, :, 0]
        volume = determinant(slope)
        flat = np.abs(volume) <= 1e-13 * np.abs(slope).max(axis=1).prod(axis=0)
        total += np.where(flat, 0, np.sign(volume)).astype(int)
    bad = np.flatnonzero(np.abs(total) < samples.shape[1])
    if bad.size:
        raise MeshError(
            f"The mesh has {bad.size} degenerate or inverted cell(s), the first near "
            f"{spell(nodes[:, :, bad[0]].mean(axis=1))}. Mesh the domain again, with smaller "
            "cells where it is strongly curved."
        )
    return np.sign(total)


def spell(point: np.ndarray) -> str:
    """A point, for a message."""
    return "(" + ", ".join(f"{value:.10g}" for value in point) + ")"
