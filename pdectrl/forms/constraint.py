"""Limits on what a trajectory may do."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pdectrl.arguments import flag
from pdectrl.errors import DeclarationError
from pdectrl.forms import values
from pdectrl.forms.measures import spatial_leaves
from pdectrl.forms.symbols import check_bounds, check_name


@dataclass(frozen=True, eq=False)
class Constraint:
    """`lower <= expr <= upper` after every step, or with `final` only after the last.

    A field is limited at each node of the group `on`, by default everywhere. A bound is a number,
    an array or an expression. Equal bounds give an equality.
    """

    name: str
    expr: Any
    lower: Any = -np.inf
    upper: Any = np.inf
    on: Any = None
    final: bool = False

    def __post_init__(self) -> None:
        check_name(self.name, "Constraint")
        flag(self.final, "`final`", DeclarationError)
        what = f"constraint {self.name!r}"
        object.__setattr__(self, "expr", values.expression(self.expr, what))
        for side in ("lower", "upper"):
            bound = getattr(self, side)
            if values.is_symbolic(bound):
                bound = values.expression(bound, f"a bound of {what}")
            else:
                bound = values.numbers(bound, f"a bound of {what}", finite=False)
            object.__setattr__(self, side, bound)
        if isinstance(self.lower, np.ndarray) and isinstance(self.upper, np.ndarray):
            if np.all(self.lower == -np.inf) and np.all(self.upper == np.inf):
                raise DeclarationError(f"The {what} has no bound. Give `lower`, `upper` or both.")
            if self.lower.size == self.upper.size or 1 in (self.lower.size, self.upper.size):
                check_bounds(self.name, self.lower.ravel(), self.upper.ravel())
        if self.on is not None and not spatial_leaves(self.expr):
            raise DeclarationError(
                f"The {what} is a plain number, so `on` cannot confine it. Put the group in its "
                f"measure, as in dx({self.on!r})."
            )

    @property
    def expressions(self) -> list[values.Expression]:
        return [self.expr, *(b for b in (self.lower, self.upper) if values.is_symbolic(b))]
