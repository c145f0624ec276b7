"""Krylov solves under algebraic multigrid, for matrices whose factors would be too large."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lstsq
from scipy.sparse.linalg import LinearOperator, cg, gmres

from pdectrl.kernels.sparse import Matrices

# The scaled residual at which to stop, relative to each field's part of the solution.
TOLERANCE = 1e-13
_ROUNDS, _ITERATIONS, _RECYCLED = 6, 60, 64
_QUICK: dict[str, Any] = {"check_finite": False, "lapack_driver": "gelsy"}


class Multigrid:
    """Solves with one matrix. If the iteration stalls, the solver from `fallback()` takes over.

    `order` lists the unknowns that are not given, with neighbours close together. Each of the
    `kinds`, a component of a field, is coarsened alone and must meet the tolerance alone.
    """

    def __init__(
        self, matrix: Matrices, order: np.ndarray, kinds: np.ndarray, fallback: Callable[[], Any]
    ) -> None:
        whole, self._given = matrix.scipy(), np.flatnonzero(matrix.pattern.given)
        self._order, self._fallback, self._kinds = order, fallback, kinds[order]
        self._pivots, self._coupling = whole.diagonal()[self._given], whole[order][:, self._given]
        self._matrix = whole[order][:, order].sorted_indices()
        self._diagonal = self._matrix.diagonal()
        self._signs, self._one_kind = np.sign(self._diagonal), np.ptp(kinds) == 0
        definite = abs(self._signs.sum()) == len(order)
        self._symmetric = definite and matrix.pattern.is_symmetric(matrix.data[:, 0])
        self._levels: dict[bool, Any] = {}
        self._direct: Any = None

    def solve(self, right: np.ndarray, transpose: bool = False) -> np.ndarray:
        return Series(self, 0).solve(right, transpose)

    @cached_property
    def _transposed(self) -> sp.csr_array:
        return self._matrix.T.tocsr()

    def _operator(self, transpose: bool) -> sp.csr_array:
        return self._transposed if transpose and not self._symmetric else self._matrix

    def _cycle(self, residual: np.ndarray, transpose: bool) -> np.ndarray:
        transpose = transpose and not self._symmetric
        if transpose not in self._levels:
            self._levels[transpose] = _hierarchy(self._operator(transpose), self._kinds)
        return _v_cycle(self._levels[transpose], residual * self._signs)

    def _sizes(self, vector: np.ndarray) -> np.ndarray:
        return np.sqrt([vector @ vector] if self._one_kind else np.bincount(self._kinds, vector**2))

    def _refine(self, right: np.ndarray, x: np.ndarray, transpose: bool, tolerance: float) -> bool:
        """Improve x in place. Gives whether it now solves the system."""
        matrix = self._operator(transpose)
        for done in range(_ROUNDS):
            residual = right - matrix @ x
            errors, sizes = self._sizes(residual / self._diagonal), self._sizes(x)
            if done > 1:  # A field that is zero by cancellation has only its neighbours' digits.
                sizes += 0.1 * self._sizes(abs(matrix) @ abs(x) / self._diagonal)
            if not np.isfinite(errors).all():
                return not np.isfinite(right).all()
            if (errors <= tolerance * sizes).all():
                return True
            sizes = np.maximum(sizes, errors) + np.finfo(float).tiny
            rtol = max(tolerance / (errors / sizes).max() / 2, 1e-14)
            change, stalled = self._krylov(residual, sizes, rtol, transpose)
            if stalled and done:
                break
            x += change
        return False

    def _krylov(
        self, residual: np.ndarray, sizes: np.ndarray, rtol: float, transpose: bool
    ) -> tuple[np.ndarray, int]:
        matrix = self._operator(transpose)
        cycle = LinearOperator(matrix.shape, lambda r: self._cycle(r, transpose), dtype=float)
        if self._symmetric:
            return cg(matrix, residual, rtol=rtol, maxiter=2 * _ITERATIONS, M=cycle)
        # GMRES minimizes a norm of the residual, in which each field must count the same.
        units = self._diagonal * np.where(sizes > 1e-300, sizes, sizes.max())[self._kinds]
        scaled = LinearOperator(
            matrix.shape, lambda r: matrix @ cycle(r * units) / units, dtype=float
        )
        found, stalled = gmres(scaled, residual / units, rtol=rtol, restart=_ITERATIONS, maxiter=2)
        return cycle(found * units), stalled


class Series:
    """Solves one system after another, each from the best blend of the solutions before it.

    In time stepping that start often has most of the digits (Fischer, 1998).
    """

    def __init__(self, multigrid: Multigrid, length: int = _RECYCLED) -> None:
        self._multigrid = multigrid
        self._basis, self._count = np.empty((length, len(multigrid._order))), 0
        self._projected = np.empty((length, length))

    def solve(
        self, right: np.ndarray, transpose: bool = False, error: float = TOLERANCE
    ) -> np.ndarray:
        grid, solution = self._multigrid, np.empty(right.shape)
        free, given = grid._order, grid._given
        for column, x in zip(right.T, solution.T, strict=True):
            if grid._direct is None:
                known = 0.0 if transpose else grid._coupling @ (column[given] / grid._pivots)
                x[free] = self._solve(column[free] - known, transpose, error)
                known = grid._coupling.T @ x[free] if transpose else 0.0
                x[given] = (column[given] - known) / grid._pivots
        return solution if grid._direct is None else grid._direct.solve(right, transpose)

    def _solve(self, right: np.ndarray, transpose: bool, error: float) -> np.ndarray:
        grid, count = self._multigrid, self._count
        basis, projected = self._basis[:count], self._projected[:count, :count]
        weights = lstsq(projected.T if transpose else projected, basis @ right, 1e-13, **_QUICK)[0]
        start = weights @ basis
        with np.errstate(all="ignore"):
            if not grid._refine(right, x := start.copy(), transpose, error):
                grid._direct = grid._fallback()
            elif not np.isfinite(right).all():
                x[:] = np.nan
            elif len(self._basis) and (x != start).any():
                self._count %= len(self._basis)
                self._add(x - start if self._count else x)
        return x

    def _add(self, vector: np.ndarray) -> None:
        grid, last = self._multigrid, self._count
        self._basis[last] = vector / abs(vector).max()
        basis, self._count = self._basis[: last + 1], last + 1
        column = self._projected[: last + 1, last] = basis @ (grid._matrix @ basis[last])
        row = column if grid._symmetric else basis @ (basis[last] @ grid._matrix)
        self._projected[last, : last + 1] = row


def _hierarchy(matrix: sp.csr_array, kinds: np.ndarray) -> Any:
    """For the couplings within each kind, with the rows' signs made positive."""
    import pyamg

    rows = np.repeat(np.arange(len(kinds)), np.diff(matrix.indptr))
    data = matrix.data * np.sign(matrix.diagonal())[rows] * (kinds[rows] == kinds[matrix.indices])
    within = sp.csr_array((data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)))
    within.eliminate_zeros()
    levels = pyamg.smoothed_aggregation_solver(
        within,
        strength=("symmetric", {"theta": 0.04}),
        # The default weight comes from a random vector, so that runs would not repeat.
        smooth=("jacobi", {"weighting": "local"}),
        presmoother=("gauss_seidel", {"sweep": "forward"}),
        postsmoother=("gauss_seidel", {"sweep": "backward"}),
        improve_candidates=None,
        max_coarse=300,
        coarse_solver="splu",
    )
    for level in levels.levels[:-1]:  # Its kernels for blocks of size one are slow.
        level.A, level.P, level.R = level.A.tocsr(), level.P.tocsr(), level.R.tocsr()
    return levels


def _v_cycle(hierarchy: Any, right: np.ndarray, depth: int = 0) -> np.ndarray:
    """PyAMG's own also measures two residuals, which takes two fifths of its time."""
    level = hierarchy.levels[depth]
    if depth == len(hierarchy.levels) - 1:
        return hierarchy.coarse_solver(level.A, right)
    x = np.zeros(len(right))
    level.presmoother(level.A, x, right)
    x += level.P @ _v_cycle(hierarchy, level.R @ (right - level.A @ x), depth + 1)
    level.postsmoother(level.A, x, right)
    return x
