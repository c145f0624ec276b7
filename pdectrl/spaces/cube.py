"""The unit cube in equal cells, whose arrays are made only if something needs them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pdectrl.errors import SizeError
from pdectrl.spaces.elements import Cell
from pdectrl.spaces.mesh import SIDE_NAMES, Mesh

_CELLS = {1: Cell.LINE, 2: Cell.QUADRILATERAL, 3: Cell.HEXAHEDRON}
_LIMIT = 2**21


@dataclass(frozen=True)
class Cube:
    """2**level cells along each axis, numbered with the last axis fastest. It acts as a Mesh."""

    level: int
    dim: int

    order, affine, seams = 1, True, ()

    @property
    def shape(self) -> tuple[int, ...]:
        return (2**self.level,) * self.dim

    @property
    def ncells(self) -> int:
        return 2 ** (self.level * self.dim)

    @cached_property
    def built(self) -> Mesh:
        if self.ncells > _LIMIT:
            raise SizeError(
                f"This needs all {self.ncells:,} cells of the wavelets' mesh, and the limit is "
                f"{_LIMIT:,}. Lower the level, or keep to linear equations with constant "
                "coefficients, quadratic costs, and data that are sums of products along the axes."
            )
        cell, size = _CELLS[self.dim], 2**self.level
        index = np.indices(self.shape).reshape(self.dim, 1, -1)
        corners = index + cell.vertices.astype(int)[:, :, None]
        cell_nodes = np.ravel_multi_index(tuple(corners), (size + 1,) * self.dim).astype(np.int32)
        sides: dict[Any, np.ndarray] = {}
        for facet, normal in enumerate(cell.normals):
            axis = int(np.argmax(abs(normal)))
            upper = int(normal[axis] > 0)
            cells = np.flatnonzero(index[axis, 0] == upper * (size - 1))
            sides[SIDE_NAMES[axis][upper]] = cells * len(cell.facets) + facet
        points = np.indices((size + 1,) * self.dim).reshape(self.dim, -1) / size
        return Mesh(
            cell, 1, points, cell_nodes, np.sort(np.concatenate(list(sides.values()))), {}, sides
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.built, name)

    def __reduce__(self) -> tuple:
        return Cube, (self.level, self.dim)


def holds(mesh: Mesh | Cube, other: Mesh | Cube) -> bool:
    """Whether a space on `other` can be integrated on the cells of `mesh`."""
    if isinstance(mesh, Cube) and isinstance(other, Cube):
        return mesh.dim == other.dim and mesh.level >= other.level
    if isinstance(mesh, Cube):
        return mesh.ncells == other.ncells and mesh.built == other
    return mesh == other
