"""How declared variables stand in SymPy expressions."""

from __future__ import annotations

import uuid
from dataclasses import dataclass, field
from typing import Any

import sympy

from pdectrl.errors import DeclarationError
from pdectrl.habits import Scalar
from pdectrl.shaped import Declared, Shaped
from pdectrl.spaces.coordinates import Axis, H, N, X
from pdectrl.spaces.space import Space


@dataclass(frozen=True, eq=False)
class Variable:
    """What a symbol stands for. Two are the same only if they come from one declaration."""

    name: str
    space: Space | None = None
    shape: tuple[int, ...] = ()
    identity: str = field(default_factory=lambda: uuid.uuid4().hex, kw_only=True, repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variable) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    @property
    def components(self) -> int:
        return self.shape[0] if self.shape else 1

    @property
    def size(self) -> int:
        return self.space.size if self.space else self.components

    @property
    def changes(self) -> bool:
        """Whether the value changes during an episode."""
        return True

    def leaves(self, role: str = "") -> list[Leaf]:
        return [Leaf(self, component, (), role) for component in range(self.components)]

    def symbol(self, role: str = "") -> Leaf | Shaped:
        return Shaped(self.leaves(role)) if self.shape else Leaf(self, 0, (), role)


class Leaf(Declared, Scalar, sympy.Symbol):
    """One component of a variable, or a derivative of it in space.

    `role` is empty for the variable itself and "test" for its test function. A time scheme adds
    "old" (a step earlier) and "mean" (over the step).
    """

    __slots__ = ("axes", "component", "role", "variable")
    axes: tuple[int, ...]
    component: int
    role: str
    variable: Variable

    def __new__(cls, variable: Variable, component: int, axes: tuple[int, ...], role: str) -> Leaf:
        name = variable.name + (f".{role}" if role else "")
        name += f"[{component}]" if variable.shape else ""
        name += f".dx({', '.join(map(str, axes))})" if axes else ""
        self = sympy.Symbol.__xnew__(cls, name, real=True)
        self.variable, self.component, self.axes, self.role = variable, component, axes, role
        return self

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return Leaf, (self.variable, self.component, self.axes, self.role)

    def _hashable_content(self) -> tuple:
        return self.name, self.variable.identity

    @property
    def plain(self) -> Leaf:
        """The component itself, without a role or a derivative."""
        return Leaf(self.variable, self.component, (), "")

    def as_role(self, role: str) -> Leaf:
        return Leaf(self.variable, self.component, self.axes, role)

    @property
    def free_symbols(self) -> set[sympy.Symbol]:
        # SymPy takes a derivative to be zero unless its variable is listed here.
        space = self.variable.space
        position = X[space.mesh.dim] if space else ()
        return {self, *position, t} if self.variable.changes else {self, *position}

    def _eval_subs(self, old: sympy.Basic, new: sympy.Basic) -> None:
        if old in self.free_symbols:  # SymPy would go on as if this were a constant.
            raise DeclarationError(
                f"{self} varies with {old}, which cannot be substituted. Use at(expression, point) "
                "for a value, dx for an integral, and the running or final cost for time. In a "
                "part that is free of fields, substitute first."
            )

    _eval_derivative_n_times = sympy.Basic._eval_derivative_n_times

    def _eval_derivative(self, symbol: sympy.Symbol) -> sympy.Expr:
        if symbol == self or symbol not in self.free_symbols:
            return sympy.Integer(symbol == self)
        if symbol == t:
            return sympy.S.Zero if self.role == "test" else Difference(self)
        if len(self.axes) == 2:
            raise DeclarationError(
                f"{self.variable.name!r} is differentiated three times in space. Integrate by "
                "parts, or declare a second State for its second derivative."
            )
        axes = tuple(sorted((*self.axes, symbol.axis)))
        return Leaf(self.variable, self.component, axes, self.role)


class Difference(sympy.Function):
    """Dt of a scalar. It stays unevaluated, since the chain rule would not conserve it."""

    is_real = True

    @classmethod
    def eval(cls, argument: sympy.Expr) -> sympy.Expr | None:
        return sympy.S.Zero if argument.is_number else None

    def _eval_derivative(self, symbol: sympy.Symbol) -> sympy.Expr:
        return Difference(self.args[0].diff(symbol))

    def _sympystr(self, printer: Any) -> str:
        return f"Dt({printer.doprint(self.args[0])})"


TIME = Variable("t", identity="time")
t = TIME.symbol()
GEOMETRY = frozenset((H, *(axis for axes in (*X.values(), *N.values()) for axis in axes)))


def leaves_in(expression: sympy.Basic) -> list[Leaf]:
    """In an order that is the same in every run."""
    return sorted(expression.atoms(Leaf), key=lambda leaf: leaf.name)


def dimension(expression: sympy.Basic) -> int:
    """That of the mesh which the expression's fields or coordinates belong to; 0 with neither."""
    fields = [leaf.variable.space for leaf in expression.atoms(Leaf) if leaf.variable.space]
    dims = {space.mesh.dim for space in fields} | {axis.dim for axis in expression.atoms(Axis)}
    if len(dims) > 1:
        raise DeclarationError(
            f"{expression} mixes the dimensions {sorted(dims)}. Take x and fields from one mesh."
        )
    return max(dims, default=0)


def variables_in(expression: sympy.Basic) -> list[Variable]:
    return list(dict.fromkeys(leaf.variable for leaf in leaves_in(expression)))
