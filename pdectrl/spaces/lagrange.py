"""Piecewise polynomials that are given by their values at nodes."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import skfem
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from pdectrl.errors import DeclarationError
from pdectrl.memory import require_memory
from pdectrl.spaces.connect import Group
from pdectrl.spaces.cube import Cube
from pdectrl.spaces.elements import Cell, Element, element, from_nodes
from pdectrl.spaces.locate import locate
from pdectrl.spaces.make import as_mesh, match_seam
from pdectrl.spaces.mesh import Mesh
from pdectrl.spaces.space import Space, checked_shape
from pdectrl.spaces.topology import nodes_of_sides, number_nodes


@dataclass(frozen=True, init=False)
class Lagrange(Space):
    """Continuous elements of degree 1 to 3, or piecewise constants at degree 0.

    With `shape=(k,)` each node holds k values, stored next to each other.
    """

    mesh: Mesh
    degree: int
    shape: tuple[int, ...]

    def __init__(
        self, mesh: Mesh | skfem.Mesh, degree: int = 1, shape: int | tuple[int, ...] = ()
    ) -> None:
        mesh = mesh.built if isinstance(mesh, Cube) else as_mesh(mesh)
        highest = 2 if mesh.cell is Cell.HEXAHEDRON else 3
        if not isinstance(degree, Integral) or not 0 <= degree <= highest:
            raise DeclarationError(
                f"The degree on {mesh.cell.name.lower()} cells is a whole number from 0 to "
                f"{highest}, not {degree!r}."
            )
        numbers = 6 * mesh.ncells * len(mesh.cell.powers(int(degree))) * (degree > mesh.order)
        require_memory(numbers, f"A space of degree {degree} on {mesh.ncells:,} cells")
        object.__setattr__(self, "mesh", mesh)
        object.__setattr__(self, "degree", int(degree))
        object.__setattr__(self, "shape", checked_shape(shape))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.mesh, self.degree, self.shape)  # without caches

    def with_shape(self, shape: tuple[int, ...]) -> "Lagrange":
        return type(self)(self.mesh, self.degree, shape)

    @cached_property
    def nodes(self) -> int:
        return int(self.cell_nodes.max()) + 1

    @cached_property
    def points(self) -> np.ndarray:
        """Where each degree of freedom lies: [size, dim]."""
        points = np.repeat(self._positions.T[self.originals], self.components, axis=0)
        points.flags.writeable = False
        return points

    @property
    def element(self) -> Element:
        return element(self.mesh.cell, self.degree)

    def table(self, patch: Any, along: tuple[int, ...]) -> np.ndarray:
        return self.element.tabulate(patch.points, along)

    def local_nodes(self, patch: Any, used: np.ndarray) -> np.ndarray:
        return self.cell_nodes[used].take(patch.cells, axis=1)

    @cached_property
    def cell_nodes(self) -> np.ndarray:
        """The nodes [nloc, ncells] of each cell."""
        return self._joined[0][self.open_cell_nodes] if self.mesh.seams else self.open_cell_nodes

    @cached_property
    def open_cell_nodes(self) -> np.ndarray:
        """The nodes of each cell before periodic sides are identified."""
        mesh = self.mesh
        if self.degree == mesh.order:
            return mesh.cell_nodes
        return number_nodes(self.element, mesh.cell_nodes[: mesh.cell.corners])

    @property
    def originals(self) -> np.ndarray:
        """For each node, the one of `open_cell_nodes` whose position it keeps."""
        return self._joined[1] if self.mesh.seams else np.arange(self.nodes)

    @cached_property
    def _positions(self) -> np.ndarray:
        mesh, count = self.mesh, self.open_cell_nodes.max() + 1
        if 1 <= self.degree <= mesh.order and self.element is element(mesh.cell, self.degree):
            return mesh.points[:, :count]
        positions = np.empty((mesh.dim, count))
        basis = mesh.element.tabulate(self.element.nodes).T
        for position, coordinate in zip(positions, mesh.points, strict=True):
            position[self.open_cell_nodes] = basis @ coordinate[mesh.cell_nodes]
        return positions

    @cached_property
    def _joined(self) -> tuple[np.ndarray, np.ndarray]:
        """The node that each open node becomes, and the open node that stands for each node."""
        mesh, positions = self.mesh, self._positions
        count = positions.shape[1]
        links = np.empty((2, 0), dtype=int)
        for seam in mesh.seams if self.degree else ():
            a, b = (
                np.unique(nodes_of_sides(self.element, self.open_cell_nodes, mesh.sides[key]))
                for key in seam
            )
            twins = a[match_seam(mesh, seam, positions[:, a], positions[:, b])]
            links = np.hstack([links, [twins, b]])
        graph = coo_array((np.ones(links.shape[1]), tuple(links)), shape=(count, count))
        classes = connected_components(graph, directed=False)[1]
        # A corner has several twins. The one on no second side stands for them all.
        order = np.argsort(np.bincount(links[1], minlength=count), kind="stable")
        leaders = order[np.unique(classes[order], return_index=True)[1]]
        originals = np.sort(leaders)
        return np.searchsorted(originals, leaders)[classes].astype(np.int32), originals

    def nodes_of_cells(self, cells: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.bincount(self.cell_nodes[:, cells].ravel()))

    def nodes_on(self, group: Group | None = None) -> np.ndarray:
        """The nodes on a boundary group, by default on the whole boundary."""
        sides = self.mesh.sides_in(group)
        if self.degree == 0:
            raise DeclarationError(
                "Piecewise constants have no nodes on a boundary. Use a space of degree 1 or more."
            )
        return np.unique(nodes_of_sides(self.element, self.cell_nodes, sides)).astype(int)

    def interpolation(self, points: np.ndarray) -> csr_array:
        """The matrix [n, nodes] from nodal values to values at points [n, dim].

        Two meshes of a curved domain differ at its boundary, so a point up to half a cell outside
        takes the value at the nearest point of the mesh.
        """
        cells, reference = locate(self.mesh, points, tolerance=0.5)
        matrix = from_nodes(self.element.tabulate(reference), self.cell_nodes[:, cells], self.nodes)
        matrix.sum_duplicates()  # A periodic cell may have one node twice.
        return matrix
