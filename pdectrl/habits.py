"""Answers to habits from Python and NumPy that symbols cannot serve.

They reach only a bare symbol. A compound expression is SymPy's own, and raises its own TypeError.
"""

from functools import cache
from typing import Any, NoReturn

import sympy

from pdectrl.errors import DeclarationError

# NumPy applies these to an object by calling the method of the same name.
_UFUNCS = {"sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "log", "log10", "sqrt", "arctan"}


class HabitError(DeclarationError, TypeError):
    """SymPy and NumPy try an operation and catch TypeError, so it is one too."""


def refusal(message: str) -> Any:
    """A method that raises."""

    def refuse(self: Any, *_: Any, **__: Any) -> NoReturn:
        raise HabitError(message.format(self))

    return refuse


class _Comparison:
    __bool__ = refusal(
        "{} is neither true nor false until the problem runs. Use conditional(a < b, yes, no), "
        "max_value or min_value, and join conditions as (a < x) & (x < b)."
    )
    __mul__ = __rmul__ = refusal("{} is no number. Use conditional(a < b, 1, 0).")

    @property
    def func(self) -> type:
        return type(self).__bases__[-1]

    def __reduce_ex__(self: Any, protocol: Any) -> tuple:
        return self.func, self.args


@cache
def _comparison(kind: type) -> type:
    return type(kind.__name__, (_Comparison, kind), {})


def _comparing(name: str) -> Any:
    def compare(self: Any, other: Any) -> Any:
        found: Any = getattr(sympy.Expr, name)(self, other)
        is_open = isinstance(found, sympy.Rel)
        return _comparison(found.func)(*found.args, evaluate=False) if is_open else found

    return compare


class Scalar:
    __slots__ = ()

    __lt__, __le__, __gt__, __ge__ = map(_comparing, ("__lt__", "__le__", "__gt__", "__ge__"))
    __float__ = refusal(
        "{} is a symbol, not a number. Use pdectrl's sin, exp, sqrt and so on, not those of math "
        "or NumPy. A result's numbers are result[name]."
    )
    __xor__ = refusal("Write a power of {} with **, not ^.")
    __call__ = refusal("{} is no function. Use it as it is, or at(expression, point).")
    __getitem__ = refusal("{} is a scalar. For a vector, give its space a shape, as in shape=(2,).")
    _iterable = False  # for SymPy, which would take __getitem__ at its word

    def __getattr__(self, name: str) -> Any:
        if name in _UFUNCS:
            return self.__float__
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
