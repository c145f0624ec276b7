"""Takes an expression apart into integrands, and chooses where each is evaluated."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy

from pdectrl.forms.leaves import Leaf, Variable, variables_in
from pdectrl.forms.measures import Functional, Measure, Region, spatial_leaves
from pdectrl.forms.symbols import ControlVariable, ParameterVariable
from pdectrl.spaces import patches
from pdectrl.spaces.coordinates import Axis, H
from pdectrl.spaces.lagrange import Lagrange
from pdectrl.spaces.mesh import Mesh
from pdectrl.spaces.patches import Patch
from pdectrl.spaces.space import Space

# Added to the quadrature degree of an integrand that is not a polynomial, by dimension.
_GENEROUS = {1: 7, 2: 4, 3: 3}


@dataclass(frozen=True, eq=False)
class Nodes:
    """A sum over nodes of a space, each seen from one of `cells`."""

    space: Any
    nodes: np.ndarray
    cells: np.ndarray | None = None


def nodes_of(space: Any, region: Measure | None = None) -> Nodes:
    if region is None:
        return Nodes(space, np.arange(space.nodes))
    mesh = space.mesh
    if region.kind == "dx":
        cells = mesh.cells_in(region.group)
    elif space.degree == 0:
        cells = np.unique(mesh.sides_in(region.group) // len(mesh.cell.facets))
    else:
        return Nodes(space, space.nodes_on(region.group))
    return Nodes(space, space.nodes_of_cells(cells), cells)


@dataclass(frozen=True)
class Term:
    """An integrand with one test function as a factor. With no domain it is a plain number."""

    integrand: sympy.Expr
    domain: Measure | Nodes | None


class Auxiliaries:
    """Names the integrals that stand inside other expressions, which keeps the matrices sparse."""

    def __init__(self) -> None:
        # An integral comes after those inside it.
        self.variables: dict[Functional, Variable] = {}

    @property
    def unknowns(self) -> dict[Functional, Variable]:
        """The others, such as an area, are parameters: they keep linear equations linear."""
        return {f: v for f, v in self.variables.items() if v.changes}

    def terms(self, expression: sympy.Expr, nodes: Nodes | None = None) -> list[Term]:
        """The terms of a plain number or, with `nodes`, the one term of a field."""
        found = [(expression, nodes)] if nodes else _integrands(expression, sympy.S.One)
        return [Term(self._named(integrand), domain) for integrand, domain in found]

    def definition(self, functional: Functional) -> Term:
        """The integral, tested with its variable's test function."""
        test = self.variables[functional].symbol("test")
        return Term(self._named(functional.integrand) * test, functional.measure)

    def _named(self, expression: sympy.Expr) -> sympy.Expr:
        if not expression.has(Functional):
            return expression
        for node in sympy.postorder_traversal(expression):
            if isinstance(node, Functional) and node not in self.variables:
                name = f"integral {len(self.variables)}"
                fixed = ParameterVariable(name, value=node)
                self.variables[node] = Variable(name) if _changes(node) else fixed
        return expression.xreplace({f: v.symbol() for f, v in self.variables.items()})


def _integrands(
    part: sympy.Expr, factor: sympy.Expr
) -> Iterator[tuple[sympy.Expr, Measure | None]]:
    """Plain numbers that multiply an integral move inside it."""
    if isinstance(part, Functional):
        yield factor * part.integrand, part.measure
    elif part.is_Add and part.has(Functional):
        for arg in part.args:
            yield from _integrands(arg, factor)
    elif part.is_Mul and part.has(Functional):
        inner = max(part.args, key=_claim)
        others = list(part.args)
        others.remove(inner)
        yield from _integrands(inner, factor * sympy.Mul(*others))
    elif isinstance(part, sympy.Piecewise) and _has_tested_integral(part):
        for k, (branch, _) in enumerate(part.args):
            switch = sympy.Piecewise(*((int(j == k), c) for j, (_, c) in enumerate(part.args)))
            yield from _integrands(branch, factor * switch)
    elif part != 0:
        yield factor * part, None


def _claim(factor: sympy.Expr) -> tuple[bool, ...]:
    """Which of a product's factors the others move into."""
    opens = isinstance(factor, Functional | sympy.Add) and factor.has(Functional)
    return _has_tested_integral(factor), opens, _changes(factor), factor.has(Functional)


def _changes(expression: sympy.Expr) -> bool:
    return any(v.changes or isinstance(v, ControlVariable) for v in variables_in(expression))


def _has_tested_integral(expression: sympy.Expr) -> bool:
    integrals = expression.atoms(Functional)
    return any(leaf.role == "test" for f in integrals for leaf in f.atoms(Leaf))


def merged(terms: list[Term]) -> list[Term]:
    """One term for each domain. A nodal measure gets the degree of the nodes that it uses."""
    sums: dict[Measure | Nodes | None, list[sympy.Expr]] = {}
    for term in terms:
        domain = term.domain
        if isinstance(domain, Measure) and domain.scheme:
            degrees = [v.space.degree for v in variables_in(term.integrand) if v.space]
            domain = replace(domain, degree=max([1, *degrees]) if domain.scheme == "nodal" else 1)
        sums.setdefault(domain, []).append(term.integrand)
    return [Term(sympy.Add(*integrands), domain) for domain, integrands in sums.items()]


Weighted = tuple[Patch | None, np.ndarray | None]


def patches_of(term: Term, mesh: Mesh | None) -> list[Weighted]:
    """Where a term is evaluated, with each cell's weight where that is not its measure."""
    domain = term.domain
    if domain is None or mesh is None:
        return [(None, None)]
    spaces = [variable.space for variable in variables_in(term.integrand) if variable.space]
    if not isinstance(domain, Nodes):
        found = _measured(term.integrand, domain, mesh)
    elif not isinstance(domain.space, Lagrange):
        found = [domain.space.node_patch(mesh, domain.nodes)]
    elif any(map(_jumps, spatial_leaves(term.integrand))) and domain.space.degree:
        return _means_at_nodes(domain, mesh, spaces)
    else:
        found = patches.node_patches(domain.space, domain.nodes, domain.cells)
    return [(part, None) for p in found for part in patches.by_kind(replace(p, mesh=mesh), spaces)]


def _measured(integrand: sympy.Expr, measure: Measure, mesh: Mesh) -> list[Patch]:
    if measure.kind == "at":
        return [patches.point_patch(mesh, measure.group)]
    degree = quadrature_degree(integrand, mesh) if measure.degree is None else measure.degree
    make = patches.cell_patches if measure.kind == "dx" else patches.facet_patches
    return make(mesh, measure.group, Lagrange(mesh, degree) if measure.scheme else degree)


def _jumps(symbol: sympy.Symbol) -> bool:
    if not isinstance(symbol, Leaf):
        return symbol == H
    space = symbol.variable.space
    return bool(symbol.axes) or space is None or space.degree == 0


def _means_at_nodes(domain: Nodes, mesh: Mesh, spaces: list[Space]) -> list[Weighted]:
    """What jumps between cells has, at a node, its mean over the cells around it."""
    space = domain.space
    cells = mesh.cells_in(None) if domain.cells is None else domain.cells
    table = space.cell_nodes[:, cells]
    count = np.bincount(table.ravel())
    found: list[Weighted] = []
    for local, nodes in enumerate(table):
        if (wanted := np.isin(nodes, domain.nodes)).any():
            point = space.element.nodes[:, [local]]
            patch = Patch(mesh, cells[wanted], point, np.ones(1), pointwise=True)
            parts = patches.by_kind(patch, spaces)
            found += [(p, 1 / count[None, space.cell_nodes[local, p.cells]]) for p in parts]
    return found


def quadrature_degree(integrand: sympy.Expr, mesh: Mesh) -> int:
    """Exact for a polynomial on affine cells, and generous for the rest."""
    degree, polynomial = _degree(integrand, mesh)
    if not polynomial:
        fields = [v.space.degree for v in variables_in(integrand) if v.space]
        degree = max(degree, 2 * max([1, *fields])) + _GENEROUS[mesh.dim]
    return degree if mesh.affine else degree + mesh.dim * mesh.order - 1 - mesh.simplex


def _degree(part: sympy.Basic, mesh: Mesh) -> tuple[int, bool]:
    """The degree of the polynomial factors, and whether there are no others."""
    if isinstance(part, Axis):
        return (mesh.order, True) if part.kind == "x" else (0, mesh.affine)
    if isinstance(part, Leaf):
        if part.variable.space is None or isinstance(part.variable, Region):
            return 0, True
        lost = len(part.axes) if mesh.simplex and mesh.affine else 0
        return max(part.variable.space.degree - lost, 0), True
    found = [_degree(arg, mesh) for arg in part.args] or [(0, True)]
    degrees, polynomial = [degree for degree, _ in found], all(exact for _, exact in found)
    if part.is_Mul:
        return sum(degrees), polynomial
    if part.is_Add or isinstance(part, sympy.Piecewise | sympy.Tuple):
        return max(degrees), polynomial
    if part.is_Pow and part.exp.is_Number and part.exp >= 0 and part.exp % 1 == 0:
        return degrees[0] * int(part.exp), polynomial
    kinked = isinstance(part, sympy.Abs | sympy.Max | sympy.Min)
    return max(degrees) if kinked else 0, polynomial and not any(degrees)
