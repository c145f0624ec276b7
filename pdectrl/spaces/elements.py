"""Reference cells and the nodal polynomial bases on them, numbered as in scikit-fem."""

from enum import Enum
from functools import cache
from itertools import product

import numpy as np
from scipy.sparse import csr_array
from skfem import refdom


class Cell(Enum):
    """A reference cell."""

    LINE = refdom.RefLine
    TRIANGLE = refdom.RefTri
    QUADRILATERAL = refdom.RefQuad
    TETRAHEDRON = refdom.RefTet
    HEXAHEDRON = refdom.RefHex

    def __init__(self, domain: refdom.Refdom) -> None:
        self.vertices: np.ndarray = domain.p
        self.dim: int = len(domain.p)
        self.corners: int = domain.nnodes
        self.simplex = self.corners == self.dim + 1
        self.centre = self.vertices.mean(axis=1, keepdims=True)
        # The vertices of each facet, in order around it.
        self.facets = np.array(domain.facets)
        self.edges = np.array({1: [[0, 1]], 2: domain.facets, 3: domain.edges}[self.dim])
        # Outward, and as long as the facet is large compared with its own reference cell.
        self.normals: np.ndarray = domain.normals

    def frame(self, part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The origin and axes that map the reference cell of an edge or facet onto it."""
        origin = self.vertices[:, part[:1]]
        neighbours = part[[1, 3]] if len(part) == 4 else part[1:]
        return origin, self.vertices[:, neighbours] - origin

    def clip(self, points: np.ndarray) -> np.ndarray:
        """Move points [dim, n] that are outside the cell onto its boundary."""
        points = np.clip(points, 0, 1)
        return points / np.maximum(points.sum(axis=0), 1) if self.simplex else points

    def powers(self, degree: int) -> np.ndarray:
        """The exponents [n, dim] of the monomials: in total on simplices, otherwise per axis."""
        powers = np.array(list(product(range(degree + 1), repeat=self.dim)))
        return powers[powers.sum(axis=1) <= degree] if self.simplex else powers


def monomials(powers: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The values [n, nq] of monomials with exponents [n, dim] at points [dim, nq]."""
    values = np.ones((len(powers), points.shape[1]))
    for exponents, axis in zip(powers.T, points, strict=True):
        values *= np.vander(axis, exponents.max() + 1, increasing=True).T[exponents]
    return values


class Element:
    """The polynomials of a degree that are one at one of `nodes` [dim, n] and zero at the others.

    By default those are Lagrange's, which run over vertices, edges, faces, then the inside.
    """

    def __init__(self, cell: Cell, degree: int, nodes: np.ndarray | None = None) -> None:
        self.cell = cell
        self.degree = degree
        self.nodes = _nodes(cell, degree) if nodes is None else nodes
        heights = cell.normals @ self.nodes
        tops = (cell.normals @ cell.vertices).max(axis=1, keepdims=True)
        # Row f lists the nodes that lie on facet f.
        self.facet_nodes = np.nonzero(np.isclose(heights, tops))[1].reshape(len(cell.facets), -1)
        self._powers = cell.powers(degree)
        found = np.linalg.inv(monomials(self._powers, self.nodes))
        # Up to degree 3 Lagrange's coefficients are eighths, so rounding makes them exact.
        self._coefficients = np.round(8 * found) / 8 if nodes is None else found

    def tabulate(self, points: np.ndarray, derivative: tuple[int, ...] = ()) -> np.ndarray:
        """The basis [nloc, nq] at points [dim, nq], differentiated along the listed axes."""
        powers, coefficients = self._powers.copy(), self._coefficients
        for axis in derivative:
            coefficients = coefficients * powers[:, axis]
            powers[:, axis] = np.maximum(powers[:, axis] - 1, 0)
        return coefficients @ monomials(powers, np.asarray(points, dtype=float))

    def gradients(self, points: np.ndarray) -> np.ndarray:
        """The first derivatives [dim, nloc, nq]."""
        return np.array([self.tabulate(points, (axis,)) for axis in range(self.cell.dim)])


def from_nodes(basis: np.ndarray, nodes: np.ndarray, count: int) -> csr_array:
    """The matrix from `count` nodes to n points, from each point's basis and nodes [nloc, n]."""
    starts = np.arange(0, basis.size + 1, len(basis))
    return csr_array((basis.T.ravel(), nodes.T.ravel(), starts), (basis.shape[1], count))


@cache
def element(cell: Cell, degree: int) -> Element:
    return Element(cell, degree)


def _nodes(cell: Cell, degree: int) -> np.ndarray:
    if degree == 0:
        return cell.centre
    nodes = [cell.vertices]
    if cell.dim > 1:
        steps = np.arange(1, degree)[None] / degree
        nodes += [origin + axis @ steps for origin, axis in map(cell.frame, cell.edges)]
    if cell.dim == 3 and degree == (3 if cell.simplex else 2):
        nodes.append(cell.vertices[:, cell.facets].mean(axis=2))
    lattice = cell.powers(degree)
    reach = lattice.sum(axis=1) if cell.simplex else lattice.max(axis=1)
    nodes.append(lattice[(lattice.min(axis=1) > 0) & (reach < degree)].T / degree)
    return np.hstack(nodes)
