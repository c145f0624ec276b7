"""Quadrature rules on reference cells and their facets: points [dim, nq] and weights [nq]."""

from contextlib import suppress
from math import ceil

import numpy as np
from scipy.special import roots_jacobi
from skfem.quadrature import get_quadrature

from pdectrl.spaces.elements import Cell, element, monomials

Rule = tuple[np.ndarray, np.ndarray]

_FACET_CELLS = {2: Cell.LINE, 3: Cell.TRIANGLE, 4: Cell.QUADRILATERAL}  # by number of vertices


def gauss_rule(cell: Cell, degree: int) -> Rule:
    """Interior points and positive weights, exact to a degree (per axis, unless on a simplex)."""
    product = _product_rule(cell, degree)
    rules = [product]
    if cell.simplex and cell.dim > 1:
        # scikit-fem's tables are shorter, but some fall short of their order or have negative
        # weights, so each has to prove itself.
        for order in range(degree, degree + 3):
            with suppress(NotImplementedError):
                rules.append(get_quadrature(cell.value, order))
    rules.sort(key=lambda rule: len(rule[1]))
    return next(rule for rule in rules if rule is product or _is_sound(cell, degree, rule, product))


def _product_rule(cell: Cell, degree: int) -> Rule:
    """Gauss points along each axis. A simplex is a collapsed cube, which gives Jacobi weights."""
    count = ceil((degree + 1) / 2)
    points, weights = np.empty((0, 1)), np.ones(1)
    for axis in range(cell.dim):
        power = axis if cell.simplex else 0
        roots, factors = roots_jacobi(count, power, 0)
        last = np.tile((roots + 1) / 2, len(weights))
        shrink = 1 - last if cell.simplex else 1
        points = np.vstack([np.repeat(points, count, axis=1) * shrink, last])
        weights = np.outer(weights, factors / 2 ** (power + 1)).ravel()
    return points, weights


def _is_sound(cell: Cell, degree: int, rule: Rule, exact: Rule) -> bool:
    points, weights = rule
    if weights.min() <= 0 or points.min() < 1e-9 or points.sum(axis=0).max() > 1 - 1e-9:
        return False
    found, wanted = (monomials(cell.powers(degree), x) @ w for x, w in (rule, exact))
    return np.allclose(found, wanted, rtol=5e-14, atol=0)


def nodal_rule(cell: Cell, degree: int) -> Rule:
    """A rule on the nodes of the Lagrange basis of a degree, which lumps its mass matrix."""
    basis = element(cell, degree)
    points, weights = _product_rule(cell, 2 * degree)
    values = basis.tabulate(points)
    masses = values @ weights
    if masses.min() < 1e-12:  # as on quadratic simplices: scale the mass diagonal instead (HRZ)
        masses = values**2 @ weights
        masses *= weights.sum() / masses.sum()
    return basis.nodes.copy(), masses


def cell_rule(cell: Cell, degree: int, nodal: bool = False) -> Rule:
    return nodal_rule(cell, degree) if nodal else gauss_rule(cell, degree)


def facet_rule(cell: Cell, facet: int, degree: int, nodal: bool = False) -> Rule:
    """A rule on a facet, in the cell's coordinates, with the weights of the facet's own cell."""
    origin, axes = cell.frame(cell.facets[facet])
    if cell.dim == 1:
        return origin, np.ones(1)
    points, weights = cell_rule(_FACET_CELLS[cell.facets.shape[1]], degree, nodal)
    return origin + axes @ points, weights
