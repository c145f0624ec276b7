"""Fields as values on straight cells, which is what plotting programs take."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from pdectrl.spaces.cube import Cube
from pdectrl.spaces.elements import element, from_nodes
from pdectrl.spaces.lagrange import Lagrange
from pdectrl.spaces.refine import children
from pdectrl.spaces.space import Space
from pdectrl.spaces.topology import number_nodes


class Sampling:
    """A mesh's own cells, or for fields of a higher `degree` and curved cells, their children."""

    def __init__(self, mesh: Any, degree: int) -> None:
        self._halved = not isinstance(mesh, Cube) and max(degree, mesh.order) > 1
        self.mesh = mesh = mesh.built if isinstance(mesh, Cube) else mesh
        self._element, self.cells = element(mesh.cell, 1 + self._halved), mesh.cell_nodes
        nodes = number_nodes(self._element, mesh.cell_nodes[: mesh.cell.corners])
        # One cell that has each point, and which of its nodes that is.
        place = np.empty(nodes.max() + 1, int)
        place[nodes.ravel()] = np.arange(nodes.size)
        self._local, self._owners = np.divmod(place, mesh.ncells)
        if self._halved:
            self.cells = (
                nodes[children(mesh.cell).T].transpose(0, 2, 1).reshape(mesh.cell.corners, -1)
            )
        self.points = self._matrix(mesh.element, mesh.cell_nodes) @ mesh.points.T

    def _matrix(self, basis: Any, cell_nodes: np.ndarray) -> csr_array:
        weights = basis.tabulate(self._element.nodes)[:, self._local]
        matrix = from_nodes(weights, cell_nodes[:, self._owners], cell_nodes.max() + 1)
        matrix.eliminate_zeros()
        return matrix

    def matrix(self, space: Space) -> csr_array:
        """From a field's nodes to its values at `points`, or at degree 0 on `cells`."""
        if not isinstance(space, Lagrange):
            return space.interpolation(self.points)
        if space.degree:
            return self._matrix(space.element, space.cell_nodes)
        count = self.cells.shape[1]
        parents = np.arange(count) // (count // self.mesh.ncells)
        return csr_array((np.ones(count), parents, np.arange(count + 1)))
