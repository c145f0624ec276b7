"""Linear and quadratic functions of wavelet fields in 2D and 3D, without a mesh or a matrix."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import compress
from typing import Any

import numpy as np
import sympy

from pdectrl.assembly.function import ONE, Function
from pdectrl.assembly.layout import Layout
from pdectrl.assembly.separable import NotSeparable, Product, axis_matrix, products
from pdectrl.assembly.terms import Term
from pdectrl.forms.leaves import Leaf, Variable, leaves_in
from pdectrl.forms.measures import dx
from pdectrl.kernels.kronecker import Kronecker, Piece, shifted
from pdectrl.kernels.sparse import shared
from pdectrl.spaces import splines
from pdectrl.spaces.cube import Cube
from pdectrl.spaces.wavelets import Wavelets


def function_of(
    terms: list[Term], inputs: Layout, outputs: Layout, mesh: Any, fixed: int | None
) -> Any:
    """A TensorFunction if the terms allow one and `fixed` is given, else a Function."""
    if fixed is not None and isinstance(mesh, Cube) and mesh.dim > 1 and terms:
        try:
            return TensorFunction(terms, inputs, outputs, mesh, fixed)
        except NotSeparable:
            pass
    return Function(terms, inputs, outputs, mesh)


@dataclass(frozen=True, eq=False)
class Monomial:
    """A factor times K z[columns] in `rows`; or with `output`, z[rows] . K z[columns] in that row.

    `orders` says, if K is a product of mass (0) and stiffness (1) matrices, which on each axis.
    """

    rows: slice
    columns: slice
    matrices: tuple[np.ndarray, ...]
    orders: tuple[int, ...] | None
    output: int | None
    is_steady: bool  # whether its factor keeps its value through an episode

    @property
    def arguments(self) -> tuple[slice, ...]:
        """The parts of z that it reads."""
        return (self.columns,) if self.output is None else (self.rows, self.columns)

    def eigenvalues(self, level: int, slab: slice = slice(None)) -> np.ndarray:
        """K in the eigenbasis, for a range of the first axis. It broadcasts to the grid."""
        assert self.orders is not None
        values, dim = splines.eigenbasis(level)[0], len(self.orders)
        axes = np.ix_(values[slab], *[values] * (dim - 1))
        return reduce(np.multiply, compress(axes, self.orders), np.ones((1,) * dim))


class TensorFunction:
    """Stands where a `Function` does. Plain numbers from row `fixed` on may be in factors."""

    def __init__(
        self, terms: list[Term], inputs: Layout, outputs: Layout, mesh: Cube, fixed: int
    ) -> None:
        self._inputs, self.outputs, self.size, self._mesh = inputs, outputs, outputs.size, mesh
        self._axis_matrix = cache(axis_matrix)
        factors: dict[tuple, sympy.Expr] = {}
        for term in terms:
            known = {
                leaf
                for leaf in leaves_in(term.integrand)
                if leaf.variable.space is None and self._span(leaf, inputs).start >= fixed
            }
            if term.domain not in (dx, None):
                raise NotSeparable
            for product in products(term.integrand, mesh.dim, known):
                key = (product.profiles, tuple(sorted(product.leaves, key=str)))
                factors[key] = factors.get(key, 0) + product.factor
        found = [Product(factor, *key) for key, factor in factors.items() if factor != 0]
        self.monomials = [self._monomial(product) for product in found]
        rows, variable = Layout(), Variable("factor", shape=(len(found),))
        rows.add(variable, "test")
        tested = (p.factor * test for p, test in zip(found, variable.leaves("test"), strict=False))
        self.factors = Function([Term(sympy.Add(*tested), None)], inputs, rows, None)

    @staticmethod
    def _span(leaf: Leaf, layout: Layout) -> slice:
        span = layout.spans.get((leaf.variable, leaf.role), slice(-1, -1))
        first = span.start + leaf.component
        return span if leaf.variable.space or span.start < 0 else slice(first, first + 1)

    def _monomial(self, product: Product) -> Monomial:
        tests = [leaf for leaf in product.leaves if self._span(leaf, self.outputs).start >= 0]
        others = [leaf for leaf in product.leaves if leaf not in tests]
        (test,), output = tests, None
        sides = [test, *others] if test.variable.space else others
        if len(sides) > 2 or any(s.variable.space and s.variable.shape for s in sides):
            raise NotSeparable
        sides += [ONE.symbol()] * (2 - len(sides))
        spans = [self._span(side, self.outputs if side == test else self._inputs) for side in sides]
        spaces = [side.variable.space for side in sides]
        if min(span.start for span in spans) < 0 or not all(
            s is None or isinstance(s, Wavelets) for s in spaces
        ):
            raise NotSeparable
        if not test.variable.space:
            output = self._span(test, self.outputs).start
        levels = [getattr(space, "level", None) for space in spaces]
        counts = [[side.axes.count(axis) for side in sides] for axis in range(self._mesh.dim)]
        matrices = tuple(
            self._axis_matrix(profile, self._mesh.level, *zip(levels, orders, strict=True))
            for profile, orders in zip(product.profiles, counts, strict=True)
        )
        plain = set(product.profiles) == {1} and set(levels) == {self._mesh.level}
        plain = plain and all(a == b <= 1 for a, b in counts)
        orders = tuple(a for a, _ in counts) if plain else None
        steady = not any(leaf.variable.changes for leaf in leaves_in(product.factor))
        return Monomial(spans[0], spans[1], matrices, orders, output, steady)

    def premultiply(self, matrix: np.ndarray) -> None:
        """Let the rows be multiplied by a matrix along every axis."""
        self.monomials = [
            replace(m, matrices=tuple(matrix @ each for each in m.matrices), orders=None)
            for m in self.monomials
        ]

    def pieces(self, z: np.ndarray) -> list[Piece]:
        rows: Any = self.factors(z) if self.monomials else []
        return [
            Piece(m.rows, m.columns, m.matrices, shared(factor[None])[0])
            for m, factor in zip(self.monomials, rows, strict=False)
        ]

    def matrix(self, z: np.ndarray) -> None:
        """There is nothing to assemble."""

    def __call__(self, z: np.ndarray, matrix: None = None) -> np.ndarray:
        out = np.zeros((self.size, z.shape[1]))
        for monomial, piece in zip(self.monomials, self.pieces(z), strict=True):
            if monomial.output is None:
                out[piece.rows] += piece.times(z)
            else:
                out[monomial.output] += np.einsum("ib,ib->b", z[piece.rows], piece.times(z))
        return out

    @property
    def reads(self) -> np.ndarray:
        read = np.zeros(self._inputs.size, bool)
        for monomial in self.monomials:
            read[monomial.columns] = True
            read[monomial.rows] |= monomial.output is not None
        return read

    def degree(self, span: slice) -> float:
        return max((sum(_inside(s, span) for s in m.arguments) for m in self.monomials), default=0)

    def jacobian(self, span: slice, with_value: bool = False) -> TensorDerivative:
        shape = (self.size, span.stop - span.start)
        held = [m for m in self.monomials if any(_inside(s, span) for s in m.arguments)]

        def at(z: np.ndarray, _: Any) -> Any:
            pairs = [
                (m, p) for m, p in zip(self.monomials, self.pieces(z), strict=True) if m in held
            ]
            if all(monomial.output is None for monomial in held):
                return Kronecker(shape, [piece.within(span) for _, piece in pairs])
            slopes = np.zeros((*shape, z.shape[1]))
            for monomial, piece in pairs:
                for side in (s for s in (piece, piece.T) if _inside(s.rows, span)):
                    slopes[monomial.output, shifted(side.rows, span)] += side.times(z)
            return _Rows(slopes)

        constant = all(m.is_steady and m.output is None for m in held)
        return TensorDerivative(at, not held, constant)

    def hessian(self, span: slice) -> TensorDerivative:
        held = [m for m in self.monomials if sum(_inside(s, span) for s in m.arguments) == 2]

        def at(z: np.ndarray, multipliers: np.ndarray) -> Kronecker:
            weights = shared(multipliers)
            pieces = [
                replace(p.T.within(span).T.within(span), factor=p.factor * weights[m.output])
                for m, p in zip(self.monomials, self.pieces(z), strict=True)
                if m in held
            ]
            return Kronecker((span.stop - span.start,) * 2, pieces + [piece.T for piece in pieces])

        return TensorDerivative(at, not held, all(m.is_steady for m in held))


@dataclass(frozen=True)
class TensorDerivative:
    """Stands where a `Derivative` does."""

    weighted: Callable[[np.ndarray, Any], Any]
    is_zero: bool
    is_constant: bool

    @property
    def varies(self) -> bool:
        return not self.is_constant

    def at(self, z: np.ndarray, matrix: None) -> Any:
        return self.weighted(z, None)


@dataclass(frozen=True, eq=False)
class _Rows:
    """The slopes of a few plain numbers: [row, variable, member]."""

    slopes: np.ndarray

    def times(
        self, x: np.ndarray, transpose: bool = False, out: np.ndarray | None = None
    ) -> np.ndarray:
        product = np.einsum("rib,rb->ib" if transpose else "rib,ib->rb", self.slopes, x)
        return product if out is None else np.add(out, product, out=out)


def _inside(part: slice, span: slice) -> bool:
    return span.start <= part.start < span.stop
