"""Sums of Kronecker products, which are applied one axis at a time and never formed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np


def along_axes(matrices: Sequence[np.ndarray], x: np.ndarray) -> np.ndarray:
    """The Kronecker product of the matrices, times the columns of x."""
    sizes, width = [matrix.shape[1] for matrix in matrices], x.shape[1]
    for axis, matrix in enumerate(matrices):
        after = prod(sizes[axis + 1 :]) * width
        x = (
            x.reshape(-1, sizes[axis]) @ matrix.T
            if after == 1
            else matrix @ x.reshape(-1, sizes[axis], after)
        )
    return x.reshape(-1, width)


@dataclass(frozen=True, eq=False)
class Piece:
    """A Kronecker product in a block of a matrix, times a factor for each member of the batch."""

    rows: slice
    columns: slice
    matrices: tuple[np.ndarray, ...]
    factor: np.ndarray

    def times(self, x: np.ndarray) -> np.ndarray:
        return self.factor * along_axes(self.matrices, x[self.columns])

    @property
    def T(self) -> Piece:
        return Piece(self.columns, self.rows, tuple(m.T for m in self.matrices), self.factor)

    def within(self, span: slice) -> Piece:
        return replace(self, columns=shifted(self.columns, span))


def shifted(part: slice, span: slice) -> slice:
    return slice(part.start - span.start, part.stop - span.start)


@dataclass(frozen=True, eq=False)
class Kronecker:
    """Stands where `Matrices` does, for products."""

    shape: tuple[int, int]
    pieces: list[Piece]

    def times(
        self, x: np.ndarray, transpose: bool = False, out: np.ndarray | None = None
    ) -> np.ndarray:
        if out is None:
            out = np.zeros((self.shape[transpose], x.shape[1]))
        for piece in (piece.T for piece in self.pieces) if transpose else self.pieces:
            out[piece.rows] += piece.times(x)
        return out

    def member(self, index: int) -> Kronecker:
        pieces = [replace(p, factor=p.factor[[index % len(p.factor)]]) for p in self.pieces]
        return Kronecker(self.shape, pieces)


@dataclass(frozen=True, eq=False)
class Diagonalized:
    """The inverse of a symmetric matrix that is diagonal in a product basis V: V D⁻¹ V'."""

    basis: list[np.ndarray]
    diagonal: np.ndarray

    def solve(self, right: np.ndarray, transpose: bool = False) -> np.ndarray:
        return along_axes(self.basis, along_axes([v.T for v in self.basis], right) / self.diagonal)
