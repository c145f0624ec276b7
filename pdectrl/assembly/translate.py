"""From SymPy's functions to the tape's arithmetic."""

from collections.abc import Callable
from functools import reduce
from math import prod
from typing import Any

import sympy

from pdectrl.errors import DeclarationError
from pdectrl.kernels.tape import SLOPES, Node, Tape, Value, is_positive, power, where


def _less(a: Value, b: Value) -> Value:
    return is_positive(b + -a)


def _not(a: Value) -> Value:
    return -a + 1.0


def _sign(a: Value) -> Value:
    return is_positive(a) + -is_positive(-a)


def _choose(*branches: tuple[Value, Value]) -> Value:
    chosen: Value = float("nan")
    for value, condition in reversed(branches):
        chosen = where(condition, value, chosen)
    return chosen


# Conditions are 0 or 1. At a kink the slope is that of one side, or zero for abs.
_RULES: dict[str, Any] = {
    "Add": lambda *terms: sum(terms, 0.0),
    "Mul": lambda *factors: prod(factors, start=1.0),
    "Pow": power,
    "Abs": lambda a: _sign(a) * a,
    "sign": _sign,
    "Heaviside": lambda a, at_zero: where(_sign(a), is_positive(a), at_zero),
    "Max": lambda *args: reduce(lambda a, b: where(_less(a, b), b, a), args),
    "Min": lambda *args: reduce(lambda a, b: where(_less(b, a), b, a), args),
    "Piecewise": _choose,
    "ExprCondPair": lambda *pair: pair,
    "ITE": where,
    "StrictLessThan": _less,
    "StrictGreaterThan": lambda a, b: _less(b, a),
    "LessThan": lambda a, b: _not(_less(b, a)),
    "GreaterThan": lambda a, b: _not(_less(a, b)),
    "Unequality": lambda a, b: _less(a, b) + _less(b, a),
    "Equality": lambda a, b: _not(_less(a, b) + _less(b, a)),
    "And": lambda *conditions: prod(conditions, start=1.0),
    "Or": lambda *conditions: is_positive(sum(conditions, 0.0)),
    "Not": _not,
    # SymPy writes these when it cannot prove that a root is real. Where it is not, we get NaN.
    "re": lambda a: a,
    "im": lambda a: 0.0,
    "DiracDelta": lambda *args: 0.0,
}
# Functions that SymPy can write in terms of others.
_REWRITES = {
    **dict.fromkeys(("asinh", "acosh", "atanh"), sympy.log),
    **dict.fromkeys(("cot", "sec", "csc"), "sincos"),
    **dict.fromkeys(("coth", "sech", "csch"), sympy.exp),
    **dict.fromkeys(("Mod", "frac", "ceiling"), sympy.floor),
    "erfc": sympy.erf,
}
FUNCTIONS = (*_RULES, *SLOPES, *_REWRITES, "atan2")


def check_functions(expression: sympy.Basic) -> None:
    for part in expression.atoms(sympy.Function, sympy.Derivative, sympy.Integral):
        if type(part).__name__ not in (*FUNCTIONS, "Difference") and not part.is_number:
            raise _unknown(part)


def _unknown(part: sympy.Basic) -> DeclarationError:
    return DeclarationError(
        f"The function {type(part).__name__} in {part} cannot be evaluated. Write it with "
        "arithmetic, elementary functions, grad, Dt and conditional, or tabulate it as Data."
    )


class Translator:
    """Puts expressions on a tape. `symbol` gives the value of each symbol."""

    def __init__(self, tape: Tape, symbol: Callable[[sympy.Symbol], Value]) -> None:
        self._tape, self._symbol = tape, symbol
        self._done: dict[sympy.Basic, Value] = {}

    def __call__(self, expression: sympy.Basic) -> Value:
        if expression not in self._done:
            self._done[expression] = self._translate(expression)
        return self._done[expression]

    def _translate(self, expression: sympy.Basic) -> Value:
        name = type(expression).__name__
        if expression.is_Symbol:
            return self._symbol(expression)
        if expression in (sympy.true, sympy.false):
            return float(bool(expression))
        if getattr(expression, "is_number", False) and expression.is_extended_real:
            return float(expression)
        if name == "ceiling":
            return -self(sympy.floor(-expression.args[0], evaluate=False))
        if name in _REWRITES and (other := expression.rewrite(_REWRITES[name])) != expression:
            return self(other)
        if name not in (*_RULES, *SLOPES, "atan2"):
            raise _unknown(expression)
        args: list[Any] = [self(arg) for arg in expression.args]
        if name == "Pow" and not any(isinstance(arg, Node) for arg in args) and args[0] <= 0:
            return self._tape.node("power", *args)  # The machine's NaN, not Python's exception.
        return _RULES[name](*args) if name in _RULES else self._tape.node(name, *args)
