"""Functions of scalars and conditions, spelled as in UFL. SymPy's own would parse text."""

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy

from pdectrl.errors import DeclarationError
from pdectrl.forms.values import Expression, expression, numbers, scalar
from pdectrl.shaped import Shaped

_LONGEST = 200


def _condition(value: Any, what: str) -> sympy.Basic:
    if not isinstance(value, sympy.logic.boolalg.Boolean) or value.is_Symbol:
        raise DeclarationError(
            f"Expected a comparison for {what}, not {value!r:.80}. Write one with <, <=, > or >=; "
            "for equality use eq(a, b), since == compares how two expressions are written."
        )
    return value


def _checked(function: Callable, name: str = "", check: Callable = scalar, **options: Any) -> Any:
    def call(*arguments: Any) -> Any:
        what = f"an argument of {call.__name__}"
        return function(*(check(argument, what) for argument in arguments), **options)

    call.__name__ = call.__qualname__ = name or function.__name__
    return call


sin, cos, tan = map(_checked, (sympy.sin, sympy.cos, sympy.tan))
sinh, cosh, tanh = map(_checked, (sympy.sinh, sympy.cosh, sympy.tanh))
asin, acos, atan, atan2 = map(_checked, (sympy.asin, sympy.acos, sympy.atan, sympy.atan2))
exp, sqrt, erf, sign = map(_checked, (sympy.exp, sympy.sqrt, sympy.erf, sympy.sign))
ln, pi = _checked(sympy.log, "ln"), sympy.pi
max_value = _checked(sympy.Max, "max_value", evaluate=False)
min_value = _checked(sympy.Min, "min_value", evaluate=False)
eq, ne = _checked(sympy.Eq, "eq"), _checked(sympy.Ne, "ne")
lt, le = _checked(sympy.Lt, "lt"), _checked(sympy.Le, "le")
gt, ge = _checked(sympy.Gt, "gt"), _checked(sympy.Ge, "ge")
And, Or, Not = (_checked(join, check=_condition) for join in (sympy.And, sympy.Or, sympy.Not))


def conditional(condition: Any, yes: Any, no: Any) -> Expression:
    """`yes` where the condition holds, else `no`. Join conditions with &, | and ~."""
    _condition(condition, "the condition")
    a, b = (expression(value, "a branch of conditional") for value in (yes, no))
    if getattr(a, "shape", ()) != getattr(b, "shape", ()):
        raise DeclarationError("The two branches of conditional must have the same shape.")
    if isinstance(a, Shaped):
        return Shaped(*a.shape, [conditional(condition, p, q) for p, q in zip(a, b, strict=True)])
    return sympy.Piecewise((a, condition), (b, True))


def interp(value: Any, points: Any, table: Any) -> sympy.Expr:
    """A tabulated function of any scalar, as `numpy.interp`: linear, and level beyond its ends."""
    x = scalar(value, "the first argument of interp")
    knots, heights = (numbers(row, "the table of interp").ravel() for row in (points, table))
    if not 2 <= len(knots) == len(heights) <= _LONGEST or (np.diff(knots) <= 0).any():
        raise DeclarationError(
            f"interp needs 2 to {_LONGEST} increasing points, and a value for each. A longer "
            "series over time or space goes in Data."
        )
    lines = heights[:-1].tolist() + np.diff(heights) / np.diff(knots) * (x - knots[:-1])
    pieces = zip([heights[0], *lines, heights[-1]], [*(x < k for k in knots), True], strict=True)
    return sympy.Piecewise(*pieces)
