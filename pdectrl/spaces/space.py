"""What every function space offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy
from scipy.sparse import csr_array

from pdectrl.errors import DeclarationError
from pdectrl.shaped import Shaped
from pdectrl.spaces import coordinates

if TYPE_CHECKING:
    from pdectrl.spaces.patches import Patch


class Space(ABC):
    """To assembly, a space is tables: the functions on each cell, and their values at points."""

    mesh: Any
    degree: int
    shape: tuple[int, ...]

    @property
    def x(self) -> Shaped:
        """The position."""
        return Shaped(coordinates.X[self.mesh.dim])

    @property
    def n(self) -> Shaped:
        """The outward unit normal."""
        return Shaped(coordinates.N[self.mesh.dim])

    @property
    def h(self) -> sympy.Symbol:
        """The diameter of a cell."""
        return coordinates.H

    @property
    def components(self) -> int:
        return self.shape[0] if self.shape else 1

    @property
    def size(self) -> int:
        return self.nodes * self.components

    @property
    @abstractmethod
    def nodes(self) -> int: ...

    @property
    @abstractmethod
    def points(self) -> np.ndarray:
        """Where each degree of freedom lies: [size, dim]."""

    @abstractmethod
    def with_shape(self, shape: tuple[int, ...]) -> Space: ...

    @abstractmethod
    def table(self, patch: Patch, along: tuple[int, ...]) -> np.ndarray:
        """A cell's functions at the patch's points, differentiated along reference axes."""

    @abstractmethod
    def local_nodes(self, patch: Patch, used: np.ndarray) -> np.ndarray:
        """The nodes [used, cells] of some of each cell's functions."""

    def kinds(self, patch: Patch) -> np.ndarray | None:
        """A label for each cell, unless all have the same table."""
        return None

    @abstractmethod
    def nodes_on(self, group: Any = None) -> np.ndarray:
        """The nodes on a boundary group, by default on the whole boundary."""

    @abstractmethod
    def interpolation(self, points: np.ndarray) -> csr_array:
        """The matrix [n, nodes] from a field's numbers to its values at points [n, dim]."""

    def from_values(self, values: np.ndarray) -> np.ndarray:
        """The fields, along the last axis, that have these values at `points`."""
        return values


def checked_shape(shape: Any) -> tuple[int, ...]:
    lengths = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if len(lengths) > 1 or not all(isinstance(k, Integral) and int(k) > 0 for k in lengths):
        raise DeclarationError(f"The shape is () or (k,) with k at least 1, not {shape!r}.")
    return tuple(map(int, lengths))
