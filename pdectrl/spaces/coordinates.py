"""The symbols of position, outward normal and cell diameter, shared by meshes of a dimension."""

from __future__ import annotations

from typing import Any

import sympy

from pdectrl.habits import Scalar


class Axis(Scalar, sympy.Symbol):
    """A component of the position (`kind` "x") or of the normal ("n")."""

    __slots__ = ("axis", "dim", "kind")
    axis: int
    dim: int
    kind: str

    def __new__(cls, kind: str, axis: int, dim: int) -> Axis:
        self = sympy.Symbol.__xnew__(cls, f"{kind}_{axis}", real=True)
        self.kind, self.axis, self.dim = kind, axis, dim
        return self

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return Axis, (self.kind, self.axis, self.dim)

    def _hashable_content(self) -> tuple:
        return self.name, self.dim


X = {dim: tuple(Axis("x", axis, dim) for axis in range(dim)) for dim in (1, 2, 3)}
N = {dim: tuple(Axis("n", axis, dim) for axis in range(dim)) for dim in (1, 2, 3)}
H = sympy.Symbol("h_K", positive=True)
