"""Spline wavelets on the unit cube."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, splu

from pdectrl.errors import DeclarationError, InputError
from pdectrl.spaces import splines
from pdectrl.spaces.cube import Cube
from pdectrl.spaces.patches import Patch
from pdectrl.spaces.space import Space, checked_shape

_LARGEST = 2**24


@dataclass(frozen=True, init=False)
class Wavelets(Space):
    """The biorthogonal (3, 3) spline wavelets up to a level, zero on the boundary.

    Numbers in this space are B-spline coefficients, in the order of `.points`; `.transform` gives
    wavelet coefficients. Spaces of different levels may share a problem.
    """

    level: int
    dim: int
    shape: tuple[int, ...]

    degree = 2

    def __init__(self, level: int, dim: int = 1, shape: int | tuple[int, ...] = ()) -> None:
        if dim not in (1, 2, 3) or not isinstance(dim, Integral):
            raise DeclarationError(f"Wavelets have the dimension 1, 2 or 3, not {dim!r}.")
        highest = (_LARGEST.bit_length() - 1) // dim
        if not isinstance(level, Integral) or not splines.COARSEST <= level <= highest:
            raise DeclarationError(
                f"In {dim}D the level is a whole number from {splines.COARSEST} to {highest}, not "
                f"{level!r}. Level j has 2**j functions along each axis."
            )
        self.__dict__.update(level=int(level), dim=int(dim), shape=checked_shape(shape))

    def __reduce__(self) -> tuple:
        return Wavelets, (self.level, self.dim, self.shape)

    def with_shape(self, shape: tuple[int, ...]) -> Wavelets:
        return Wavelets(self.level, self.dim, shape)

    @cached_property
    def mesh(self) -> Any:
        return Cube(self.level, self.dim)

    @property
    def nodes(self) -> int:
        return self.mesh.ncells

    @cached_property
    def points(self) -> np.ndarray:
        """The Greville points, which are the centres of the cells: [size, dim]."""
        centres = (np.indices(self.mesh.shape).reshape(self.dim, -1).T + 0.5) / 2**self.level
        points = np.repeat(centres, self.components, axis=0)
        points.flags.writeable = False
        return points

    def transform(self, coefficients: Any) -> np.ndarray:
        """Wavelet coefficients, for fields along the last axis. Coarse levels come first."""
        return self.by_axis(lambda columns: splines.decompose(columns, self.level), coefficients)

    def inverse_transform(self, wavelet_coefficients: Any) -> np.ndarray:
        return self.by_axis(lambda c: splines.compose(c, self.level), wavelet_coefficients)

    def evaluate(self, coefficients: Any, points: Any) -> np.ndarray:
        """The values of fields at points [n, dim], with the components of a point together."""
        matrix = sp.kron(self.interpolation(points), sp.eye_array(self.components), "csr")
        return (matrix @ self._fields(coefficients).T).T

    def primal(self, index: int, x: Any) -> np.ndarray:
        """One function of the wavelet basis along an axis. The basis holds their products."""
        coefficients = splines.compose(self._unit(index), self.level)
        return splines.collocation(self.level, np.ravel(x)) @ coefficients

    def dual(self, index: int, x: Any, depth: int = 6) -> np.ndarray:
        """The dual of `primal(index)`. It has no formula, so it is refined `depth` more levels."""
        weights, finest = np.zeros(2 ** (self.level + depth)), self.level + depth
        weights[: 2**self.level] = self._unit(index)
        for j in range(splines.COARSEST, finest):
            weights[: 2 ** (j + 1)] = splines.analysis(j).solve(weights[: 2 ** (j + 1)], "T")
        return weights[np.clip((np.ravel(x) * 2**finest).astype(int), 0, 2**finest - 1)] * 2**finest

    def matrix(self, mass: float = 0.0, stiffness: float = 1.0) -> sp.csr_array:
        """mass M + stiffness K, on the B-spline coefficients of a scalar."""
        grams = [splines.gram(self.level, order) for order in (0, 1)]
        return self._combined(grams, sp.kron, mass, stiffness).tocsr()

    def preconditioner(self, mass: float = 0.0, stiffness: float = 1.0) -> LinearOperator:
        """For `matrix(mass, stiffness)`: the inverse of its diagonal in the wavelet basis."""
        diagonals = [splines.wavelet_diagonal(self.level, order) for order in (0, 1)]
        diagonal, scalar = self._combined(diagonals, np.kron, mass, stiffness), self.with_shape(())

        def apply(residual: np.ndarray) -> np.ndarray:
            tested = scalar.by_axis(
                lambda c: splines.compose(c, self.level, True), residual.ravel()
            )
            return scalar.inverse_transform(tested / diagonal)

        return LinearOperator((self.nodes, self.nodes), apply, apply, dtype=float)

    def _combined(self, pair: list, product: Callable, mass: float, stiffness: float) -> Any:
        def term(axis: int) -> Any:
            return reduce(product, [pair[k == axis] for k in range(self.dim)])

        return sum((stiffness * term(axis) for axis in range(self.dim)), mass * term(-1))

    def _unit(self, index: int) -> np.ndarray:
        if not isinstance(index, Integral) or not 0 <= index < 2**self.level:
            raise InputError(f"An axis has the functions 0 to {2**self.level - 1}, not {index!r}.")
        return np.eye(1, 2**self.level, int(index))[0]

    def _fields(self, coefficients: Any) -> np.ndarray:
        fields = np.asarray(coefficients, float)
        if fields.shape[-1:] != (self.size,):
            raise InputError(f"Expected {self.size} coefficients in each row, not {fields.shape}.")
        return fields

    def by_axis(self, operation: Callable[[np.ndarray], np.ndarray], fields: Any) -> np.ndarray:
        """Apply an operation on columns along each axis, of fields along the last axis."""
        fields = self._fields(fields)
        grid = fields.reshape(-1, *self.mesh.shape, self.components)
        for axis in range(1, self.dim + 1):
            moved = np.moveaxis(grid, axis, 0)
            done = operation(moved.reshape(len(moved), -1))
            grid = np.moveaxis(done.reshape(-1, *moved.shape[1:]), 0, axis)
        return grid.reshape(*fields.shape[:-1], -1)

    def interpolation(self, points: Any) -> sp.csr_array:
        """The matrix [n, nodes] from coefficients to values at points [n, dim]."""
        points = np.asarray(points, float)
        if (points.ndim > 1 or self.dim > 1) and points.shape[-1:] != (self.dim,):
            raise InputError(f"Expected points with {self.dim} coordinate(s), not {points.shape}.")
        points, size = points.reshape(-1, self.dim), 2**self.level
        if not (abs(points - 0.5) <= 0.5 + 1e-9).all():
            raise InputError("Wavelets live on the unit cube. Give coordinates from 0 to 1.")
        cells = np.clip(points * size, 0, size - 1).astype(int)
        values, columns = np.ones((1, len(points))), np.zeros((1, len(points)), int)
        for x, cell in zip(points.T, cells.T, strict=True):
            local = splines.pieces(np.clip(x * size - cell, 0, 1), cell == 0, cell == size - 1)
            near = np.clip(cell + np.arange(-1, 2)[:, None], 0, size - 1)
            values = (values[:, None] * local).reshape(-1, len(points))
            columns = (columns[:, None] * size + near).reshape(-1, len(points))
        rows = np.broadcast_to(np.arange(len(points)), columns.shape)
        return sp.csr_array(
            (values.ravel(), (rows.ravel(), columns.ravel())), (len(points), self.nodes)
        )

    def from_values(self, values: np.ndarray) -> np.ndarray:
        centres = (np.arange(2**self.level) + 0.5) / 2**self.level
        return self.by_axis(splu(splines.collocation(self.level, centres).tocsc()).solve, values)

    def _placed(self, patch: Patch) -> tuple[np.ndarray, np.ndarray, int]:
        """For each axis, this level's cell and the finer cell's place in it; and their ratio."""
        ratio = 2 ** (patch.mesh.level - self.level)
        return *np.divmod(np.array(np.unravel_index(patch.cells, patch.mesh.shape)), ratio), ratio

    def kinds(self, patch: Patch) -> np.ndarray:
        cell, place, ratio = self._placed(patch)
        kind = 3 * place + (cell > 0) + (cell == 2**self.level - 1)
        return np.ravel_multi_index(tuple(kind), (3 * ratio,) * self.dim)

    def table(self, patch: Patch, along: tuple[int, ...]) -> np.ndarray:
        cell, place, ratio = self._placed(
            Patch(patch.mesh, patch.cells[:1], patch.points, patch.weights)
        )
        table = np.ones((1, patch.points.shape[1]))
        positions = (place + patch.points) / ratio
        if patch.rows is not None and not along and (positions == 0.5).all():
            # At its own node a field stands for its coefficient, which bounds the spline near it.
            return np.eye(3**self.dim)[:, [3**self.dim // 2]]
        for axis, (position, (k,)) in enumerate(zip(positions, cell, strict=True)):
            order = along.count(axis)
            local = splines.pieces(position, k == 0, k == 2**self.level - 1, order) / ratio**order
            table = (table[:, None] * local).reshape(-1, len(position))
        return table

    def local_nodes(self, patch: Patch, used: np.ndarray) -> np.ndarray:
        offsets = np.array(np.unravel_index(used, (3,) * self.dim))[:, :, None] - 1
        return np.ravel_multi_index(
            tuple(self._placed(patch)[0][:, None] + offsets), self.mesh.shape
        )

    def node_patch(self, mesh: Cube, nodes: np.ndarray) -> Patch:
        """The nodes, seen from the cells of a mesh that is at least as fine."""
        ratio = 2 ** (mesh.level - self.level)
        index = np.array(np.unravel_index(nodes, self.mesh.shape)) * ratio + ratio // 2
        point = np.full((self.dim, 1), 0.5 if ratio == 1 else 0.0)
        cells = np.ravel_multi_index(tuple(index), mesh.shape)
        return Patch(mesh, cells, point, np.ones(1), rows=np.arange(len(nodes)), pointwise=True)

    def nodes_on(self, group: Any = None) -> np.ndarray:
        raise DeclarationError(
            "Wavelets are zero on the boundary and have no nodes there. For other values or for "
            "boundary controls, use Lagrange elements."
        )
