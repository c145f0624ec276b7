"""Sums of Kronecker products, which are applied one axis at a time and never formed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np


def along_axes(matrices: Sequence[np.ndarray], x: np.ndarray) -> np.ndarray:
    """The Kronecker product of the matrices, times the columns of x."""
    (first, *others), width = matrices, x.shape[1]
    layers = first @ x.reshape(first.shape[1], -1)
    if len(others) == 2 and layers.size > 2**20 and all(len(m) == len(m.T) for m in others):
        # In place, a layer at a time: fresh memory of this size costs as much as the products.
        for layer in layers:
            layer[:] = along_axes(others, layer.reshape(-1, width)).ravel()
        return layers.reshape(-1, width)
    for axis, matrix in enumerate(others):
        after = prod(m.shape[1] for m in others[axis + 1 :]) * width
        stacked = layers.reshape(-1, matrix.shape[1], after)
        layers = stacked[:, :, 0] @ matrix.T if after == 1 else matrix @ stacked
    return layers.reshape(-1, width)


@dataclass(frozen=True, eq=False)
class Piece:
    """A Kronecker product in a block of a matrix, times a factor for each member of the batch."""

    rows: slice
    columns: slice
    matrices: tuple[np.ndarray, ...]
    factor: np.ndarray

    def times(self, x: np.ndarray) -> np.ndarray:
        product = along_axes(self.matrices, x[self.columns])
        return np.multiply(product, self.factor, out=product)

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
