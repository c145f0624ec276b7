"""Checks of the names and numbers that users pass."""

import difflib
import inspect
import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from pdectrl.errors import InputError, PdectrlError

Error = type[PdectrlError]


def require_known(
    names: Iterable[Any], known: Iterable[str], kind: str, error: Error = InputError, hint: str = ""
) -> None:
    """Raise for the first name that is not among those known, with the nearest that is."""
    known = list(known)
    for name in names:
        if not isinstance(name, str):
            raise error(f"Give the {kind} as text, one of {known}, not as {type(name).__name__}.")
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            guess = f" Did you mean {close[0]!r}?" if close else ""
            raise error(f"Unknown {kind}: {name!r}.{guess} Use one of {known}.{hint}")


def count(value: Any, what: str, error: Error = InputError) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < 1:
        raise error(f"{what} must be a positive integer, not {value!r:.80}.")
    return int(value)


def positive(value: Any, what: str, error: Error = InputError) -> float:
    is_number = isinstance(value, Real) or getattr(value, "is_comparable", False)
    if not is_number or isinstance(value, bool | np.timedelta64) or not 0 < value < math.inf:
        raise error(f"{what} must be a positive number, not {value!r:.80}.")
    return float(value)


def fraction(value: Any, what: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) <= 1:
        raise InputError(f"{what} must be above 0 and at most 1, not {value!r:.80}.")
    return float(value)


def flag(value: Any, what: str, error: Error = InputError) -> bool:
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise error(f"{what} must be True or False, not {value!r:.80}.")
    return bool(value)


def require_function(function: Any, names: str, what: str, error: Error = InputError) -> None:
    """`names` are the arguments that it will be called with, such as "rng, n"."""
    try:
        inspect.signature(function).bind(*names.split(", "))
    except TypeError:
        raise error(f"{what} must be a function of ({names}), not {function!r:.80}.") from None
    except ValueError:
        pass  # Compiled code may have no signature.
