"""Checks what users pass as expressions and as numbers."""

from typing import Any, TypeAlias

import numpy as np
import sympy

from pdectrl.errors import DeclarationError, PdectrlError
from pdectrl.shaped import Shaped

Expression: TypeAlias = sympy.Expr | Shaped
# What may be given for a variable: its numbers, or one expression for each component.
Given: TypeAlias = np.ndarray | Expression


def expression(value: Any, what: str) -> Expression:
    """A scalar, or a vector from a sequence. Text is never parsed, since that would run code."""
    if isinstance(value, sympy.MatrixBase):
        return Shaped(value)
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple) and value:
        parts = [expression(part, what) for part in value]
        if len({getattr(part, "shape", ()) for part in parts}) == 1:
            return Shaped([list(part) if isinstance(part, Shaped) else part for part in parts])
    try:
        converted = sympy.sympify(value, strict=True)
    except sympy.SympifyError:
        converted = None
    if not isinstance(converted, sympy.Expr):
        raise DeclarationError(
            f"Expected a number or an expression for {what}, not {value!r:.80}. Write it with "
            "pdectrl's symbols and functions, as in sin(pi * V.x[0])."
        )
    return converted


def scalar(value: Any, what: str) -> sympy.Expr:
    parts = components(expression(value, what))
    if len(parts) > 1:
        raise DeclarationError(
            f"Expected a scalar for {what}, not {len(parts)} components. For vectors use dot or "
            "inner. Values at the nodes go in Data(values, V), and arrays take NumPy's functions."
        )
    return parts[0]


def components(value: Expression) -> list[sympy.Expr]:
    return list(value) if isinstance(value, sympy.MatrixBase) else [value]


def is_symbolic(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(is_symbolic, value))
    return isinstance(value, sympy.MatrixBase | sympy.Expr) and bool(value.free_symbols)


def numbers(
    value: Any,
    what: str,
    error: type[PdectrlError] = DeclarationError,
    finite: bool = True,
    gaps: bool = False,
) -> np.ndarray:
    """A read-only copy as floats. With `gaps`, NaN stands for what is missing or masked."""
    try:
        given = list(value) if isinstance(value, sympy.MatrixBase) else value
        raw = np.asarray(given.detach() if hasattr(given, "detach") else given)
        if raw.dtype.kind in "mM":
            raise error(
                f"Dates and durations have no unit here. Give {what} as numbers, such as "
                "(times - times[0]) / np.timedelta64(1, 's')."
            )
        if value is None or isinstance(value, str) or raw.dtype.kind in "cV":
            raise TypeError
        array = raw.astype(float)
    except (TypeError, ValueError, RuntimeError):
        raise error(
            f"Expected real numbers for {what}, not {value!r:.80}. Give a number or an array."
        ) from None
    if isinstance(value, np.ma.MaskedArray):
        array[np.ma.getmaskarray(value)] = np.nan
    if (not gaps and np.isnan(array).any()) or (finite and np.isinf(array).any()):
        raise error(f"There is NaN, infinity or a masked entry in {what}. Give finite numbers.")
    array.flags.writeable = False
    return array


def given(
    value: Any,
    size: int,
    count: int,
    what: str,
    error: type[PdectrlError] = DeclarationError,
    finite: bool = True,
) -> Given:
    """The value of a variable with `size` numbers and `count` components."""
    if is_symbolic(value):
        symbolic = expression(value, what)
        if len(components(symbolic)) != count:
            raise error(
                f"Expected {count} component(s) for {what}, not {len(components(symbolic))}. "
                "Give one expression for each component."
            )
        return symbolic
    array = numbers(value, what, error, finite)
    if array.shape in ((), (1,), (size,), (size, 1)):
        return np.broadcast_to(array.ravel(), size)
    if array.shape in ((count,), (size // count, count)):
        return np.broadcast_to(array, (size // count, count)).ravel()
    raise error(
        f"The shape {array.shape} does not fit {what}, which has {size} number(s). Give one "
        "number, an array in the order of the space's points, or Data if it is from another mesh."
    )
