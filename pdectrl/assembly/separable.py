"""Takes an integrand on the unit cube apart into products of one factor for each axis."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np
import scipy.sparse as sp
import sympy

from pdectrl.assembly.translate import Translator
from pdectrl.forms.leaves import Leaf
from pdectrl.forms.symbols import DataVariable
from pdectrl.kernels.program import Program
from pdectrl.kernels.tape import Node, Tape
from pdectrl.spaces import splines
from pdectrl.spaces.coordinates import X
from pdectrl.spaces.wavelets import Wavelets

_MOST = 400


class NotSeparable(Exception):
    """The terms need a mesh."""


@dataclass(frozen=True)
class Product:
    """factor * (a function of each coordinate) * leaves"""

    factor: sympy.Expr
    profiles: tuple[sympy.Expr, ...]
    leaves: tuple[Leaf, ...] = ()

    def __mul__(self, other: Product) -> Product:
        profiles = tuple(a * b for a, b in zip(self.profiles, other.profiles, strict=True))
        return Product(self.factor * other.factor, profiles, self.leaves + other.leaves)


def products(expression: sympy.Expr, dim: int, is_known: set[Leaf]) -> list[Product]:
    """`is_known` has the plain numbers that may stand in a factor."""
    one, symbols = sympy.S.One, expression.atoms(sympy.Symbol)
    flat = (one,) * dim
    if symbols <= is_known:
        return [Product(expression, flat)]
    for axis, x in enumerate(X[dim]):
        if symbols == {x}:
            return [Product(one, (*flat[:axis], expression, *flat[axis + 1 :]))]
    if isinstance(expression, Leaf):
        variable = expression.variable
        static = isinstance(variable, DataVariable) and not variable.changes
        fits = isinstance(variable.space, Wavelets) and not variable.shape and not static
        if fits or (variable.space is None and variable.changes or expression.role == "test"):
            return [Product(one, flat, (expression,))]
    elif expression.is_Add:
        return [p for arg in expression.args for p in products(arg, dim, is_known)]
    elif parts := _factors(expression):
        return reduce(_multiplied, (products(part, dim, is_known) for part in parts))
    raise NotSeparable


def _factors(expression: sympy.Expr) -> tuple[sympy.Expr, ...]:
    if expression.is_Mul:
        return expression.args
    if expression.is_Pow and expression.exp.is_Number and expression.exp in range(2, 5):
        return (expression.base,) * int(expression.exp)
    if (
        isinstance(expression, sympy.exp)
        and len(terms := sympy.Add.make_args(expression.exp.expand())) > 1
    ):
        return tuple(sympy.exp(term) for term in terms)
    return ()


def _multiplied(left: list[Product], right: list[Product]) -> list[Product]:
    if len(left) * len(right) > _MOST:
        raise NotSeparable
    return [a * b for a in left for b in right]


def axis_matrix(profile: sympy.Expr, level: int, row: tuple, column: tuple) -> np.ndarray:
    """The integrals along one axis of profile * row function * column function.

    A side is (its level, the order of its derivative), with the level None for a plain number.
    """
    x, weights = splines.gauss(level, 3 if profile == 1 else 7)
    left, right = (
        sp.csr_array(np.ones((len(x), 1))) if j is None else splines.collocation(j, x, order)
        for j, order in (row, column)
    )
    return (left.T @ sp.diags_array(weights * _values(profile, x)) @ right).toarray()


def _values(profile: sympy.Expr, x: np.ndarray) -> np.ndarray:
    tape = Tape()
    position = Node(tape, "load", (), x[None], 1)
    value = Translator(tape, lambda symbol: position)(profile)
    if not isinstance(value, Node):
        return np.full(len(x), value)
    program = Program([[(value, np.arange(len(x))[None])]], tabulate=False)
    return program(np.zeros((0, 1)), np.zeros((len(x), 1)))[:, 0]
