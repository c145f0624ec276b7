"""Splits an expression by how it depends on some of its symbols."""

from collections.abc import Callable
from typing import NamedTuple

import sympy

from pdectrl.forms.leaves import Difference, Leaf
from pdectrl.forms.measures import Functional

ZERO = sympy.S.Zero


class Parts(NamedTuple):
    constant: sympy.Expr = ZERO
    linear: sympy.Expr = ZERO
    rest: sympy.Expr = ZERO


def split(expression: sympy.Expr, varies: Callable[[Leaf], bool]) -> Parts:
    """Three parts that add up to the expression. No product of two varying sums is expanded."""
    if not any(map(varies, expression.atoms(Leaf))):
        return Parts(constant=expression)
    if isinstance(expression, Leaf):
        return Parts(linear=expression)
    args = expression.args
    if expression.is_Add:
        columns = zip(*(split(arg, varies) for arg in args), strict=True)
        return Parts(*(sympy.Add(*column) for column in columns))
    varying = [k for k, arg in enumerate(args) if any(map(varies, arg.atoms(Leaf)))]
    if len(varying) == 1 and isinstance(expression, sympy.Mul | Functional | Difference):
        (k,) = varying
        parts = split(args[k], varies)
        return Parts(*(p and expression.func(*args[:k], p, *args[k + 1 :]) for p in parts))
    return Parts(rest=expression)
