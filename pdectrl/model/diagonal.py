"""Equations that are diagonal in the wavelets' product eigenbasis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pdectrl.assembly.layout import Layout
from pdectrl.assembly.separable import NotSeparable
from pdectrl.assembly.tensor import TensorFunction
from pdectrl.assembly.terms import Term
from pdectrl.kernels.kronecker import Diagonalized, Kronecker
from pdectrl.kernels.linear import SingularError
from pdectrl.spaces import splines
from pdectrl.spaces.cube import Cube


def diagonalized(
    terms: list[Term], rows: Layout, layout: Layout, mesh: Any, old: slice, fixed: int
) -> DiagonalEquations | None:
    """For one wavelet field in 2D or 3D, if its equation has constant coefficients."""
    if not isinstance(mesh, Cube) or mesh.dim == 1 or rows.size != mesh.ncells:
        return None
    try:
        function = TensorFunction(terms, layout, rows, mesh, fixed)
    except NotSeparable:
        return None
    equations = DiagonalEquations(function, mesh, old)
    fits = equations.own and all(m.orders is not None and m.is_steady for m in equations.own)
    return equations if fits and function.jacobian(old).is_constant else None


class DiagonalEquations:
    """Stands where `Equations` does."""

    def __init__(self, function: TensorFunction, mesh: Cube, old: slice) -> None:
        self.function, self.mesh, self.old = function, mesh, old
        self.unknowns = slice(0, function.size)
        self.derivative = function.jacobian(self.unknowns)
        self.own = [m for m in function.monomials if m.columns == self.unknowns]

    def inverse(self, jacobian: Kronecker) -> Diagonalized:
        level, terms = self.mesh.level, zip(self.own, jacobian.pieces, strict=True)
        parts = [m.eigenvalues(level)[..., None] * piece.factor for m, piece in terms]
        diagonal, size = sum(parts), sum(abs(part) for part in parts)
        if np.any(lost := ~(np.abs(diagonal) > 1e-13 * size)):
            reason = "the system is singular. A coefficient may be zero, or may match an eigenvalue"
            raise SingularError(int(np.argwhere(lost)[0, -1]), 0, reason)
        diagonal = np.broadcast_to(diagonal, (*self.mesh.shape, np.shape(diagonal)[-1]))
        basis = [splines.eigenbasis(level)[1]] * self.mesh.dim
        return Diagonalized(basis, diagonal.reshape(self.function.size, -1))

    def bound(self, given: np.ndarray) -> Callable[..., dict[int, str]]:
        inverses: list[Diagonalized] = []

        def solve(z: np.ndarray, hasty: bool = False) -> dict[int, str]:
            try:
                if not inverses:
                    inverses.append(self.inverse(self.derivative.at(given, None)))
            except SingularError as error:
                return {error.member: error.reason}
            with np.errstate(all="ignore"):
                z[self.unknowns] -= inverses[0].solve(self.function(z))
            failed = np.flatnonzero(~np.isfinite(z[self.unknowns]).all(axis=0)).tolist()
            return dict.fromkeys(failed, "the solution is NaN or infinite. It may have blown up")

        return solve
