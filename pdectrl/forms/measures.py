"""Integrals and point values, which turn a field into a plain number."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import sympy

from pdectrl.errors import DeclarationError
from pdectrl.forms import values
from pdectrl.forms.leaves import GEOMETRY, Leaf, Variable, dimension
from pdectrl.shaped import Shaped
from pdectrl.spaces.mesh import Mesh


@dataclass(frozen=True)
class Measure:
    """Where to integrate. `kind` is "dx", "ds", or "at" with a point as the group."""

    kind: str
    group: Any = None
    degree: int | None = None
    scheme: str | None = None

    # So that a NumPy number or a SymPy matrix times a measure reaches __rmul__.
    __array_ufunc__, _op_priority = None, 100.0

    def __call__(
        self,
        group: Any = None,
        *others: Any,
        degree: int | None = None,
        scheme: str | None = None,
        domain: Any = None,
        metadata: dict[str, Any] | None = None,
    ) -> Measure:
        """Over a group, with a quadrature that is exact to `degree`, or that uses given points.

        `scheme="nodal"` takes the nodes of the integrand's highest degree, which lumps the mass
        matrix. `scheme="vertex"` takes the vertices, as in UFL. UFL's `metadata` may give the
        degree, and its `domain` is always the problem's mesh.
        """
        if others:
            raise DeclarationError(
                f"Several groups go in one tuple, as in {self.kind}({(group, *others)}), and a "
                "degree goes by name."
            )
        degree = (metadata or {}).get("quadrature_degree", degree)
        groups = group if isinstance(group, tuple | list) else (group,)
        if group is not None and not all(isinstance(g, str | Integral) for g in groups):
            raise DeclarationError(f"A group is a name or a number, not {group!r:.80}.")
        if degree is not None and (not isinstance(degree, Integral) or degree < 0):
            raise DeclarationError(f"A quadrature degree is a whole number, not {degree!r}.")
        if scheme not in (None, "nodal", "vertex") or (scheme and degree is not None):
            raise DeclarationError("Give a measure either a `degree` or scheme='nodal'.")
        changes: dict[str, Any] = {"group": tuple(group) if isinstance(group, list) else group}
        changes |= {"degree": degree, "scheme": scheme}
        return replace(self, **{key: value for key, value in changes.items() if value is not None})

    def __rmul__(self, integrand: Any) -> values.Expression:
        tags = [_Tag(replace(self, group=group)) for group in self.groups]
        parts = values.components(values.expression(integrand, "an integrand"))
        if self.kind != "at" and any(map(_is_integrated, parts)):
            raise DeclarationError(f"{integrand} is an integral already. Remove one measure.")
        integrals = [sympy.Add(*(Functional(part, tag) for tag in tags)) for part in parts]
        return integrals[0] if len(integrals) == 1 else Shaped(integrals)

    def _misplaced(self, other: Any) -> None:
        raise DeclarationError(f"{self} goes last, after its whole integrand: (a + b) * {self}.")

    def __add__(self, other: Any) -> Measure:
        if not isinstance(other, Measure) or replace(other, group=self.group) != self:
            self._misplaced(other)
        return replace(self, group=(*self.groups, *other.groups))

    @property
    def groups(self) -> tuple:
        return self.group if self.kind != "at" and isinstance(self.group, tuple) else (self.group,)

    __mul__ = __radd__ = __sub__ = __rsub__ = __truediv__ = __rtruediv__ = _misplaced

    def __repr__(self) -> str:
        return self.kind if self.group is None else f"{self.kind}({self.group!r})"

    @staticmethod
    def of_group(mesh: Mesh, on: Any) -> Measure:
        """The measure of a subdomain or a boundary group."""
        if isinstance(getattr(on, "group", on), tuple | list):
            raise DeclarationError(f"`on` takes one group, not {on!r}. Declare one for each group.")
        if not isinstance(on, Measure):
            kinds = [k for k, g in (("dx", mesh.subdomains), ("ds", mesh.sides)) if on in g]
            if len(kinds) > 1:
                raise DeclarationError(
                    f"{on!r} is both a subdomain and a boundary. Pass on=dx({on!r}) or ds({on!r})."
                )
            on = Measure(kinds[0] if kinds else "ds")(on)
        (mesh.cells_in if on.kind == "dx" else mesh.sides_in)(on.group)
        return on


dx, ds = Measure("dx"), Measure("ds")


def _is_integrated(part: sympy.Expr) -> bool:
    terms = (term.as_coeff_Mul()[1] for term in sympy.Add.make_args(part))
    return all(isinstance(term, Functional) and term.measure.kind != "at" for term in terms)


class _Tag(sympy.Atom):
    """A measure as the argument of a SymPy expression."""

    def __new__(cls, measure: Measure) -> _Tag:
        self = super().__new__(cls)
        self.measure = measure
        return self

    def __getnewargs__(self) -> tuple:
        return (self.measure,)

    def _hashable_content(self) -> tuple:
        return (str(vars(self.measure)),)

    def _sympystr(self, printer: Any) -> str:
        return repr(self.measure)


class Functional(sympy.Expr):
    """An integral or a point value."""

    is_commutative = is_real = True
    is_number = False

    def __new__(cls, integrand: sympy.Expr, tag: _Tag) -> sympy.Expr:
        return sympy.S.Zero if integrand == 0 else super().__new__(cls, integrand, tag)

    @property
    def integrand(self) -> sympy.Expr:
        return self.args[0]

    @property
    def measure(self) -> Measure:
        return self.args[1].measure

    @property
    def free_symbols(self) -> set[sympy.Symbol]:
        # Never empty, or SymPy would try to evaluate an area as a number.
        return (self.integrand.free_symbols - GEOMETRY) | {_MESH}

    def _eval_derivative(self, symbol: sympy.Symbol) -> sympy.Expr:
        if symbol in GEOMETRY:
            return sympy.S.Zero
        return Functional(self.integrand.diff(symbol), self.args[1])

    def _sympystr(self, printer: Any) -> str:
        inside = printer.doprint(self.integrand)
        if self.measure.kind == "at":
            return f"at({inside}, {self.measure.group})"
        return f"(({inside})*{self.measure})"


_MESH = sympy.Dummy("mesh")


def at(expression: Any, points: Any) -> values.Expression:
    """The value at a point, or a vector for several."""
    field = values.expression(expression, "the first argument of at")
    where = values.numbers(points, "the points of at")
    dim = dimension(field) or (where.shape[-1] if where.ndim else 1)
    if where.ndim < 2 and dim == 1:
        where = where.reshape(-1, 1) if where.size > 1 else where.ravel()
    if where.ndim not in (1, 2) or where.shape[-1] != dim or not where.size:
        raise DeclarationError(
            f"The points of at have shape {where.shape}, on a mesh of dimension {dim}. Give one "
            f"point with {dim} coordinate(s), or a list of such points."
        )
    found = [Measure("at", tuple(p)).__rmul__(field) for p in where.reshape(-1, dim).tolist()]
    return found[0] if where.ndim == 1 else Shaped([c for f in found for c in values.components(f)])


@dataclass(frozen=True, eq=False, kw_only=True)
class Region(Variable):
    """One in the cells where `groups[index]` is the last that holds them, else zero.

    The index -1 stands for the cells in no group, which must exist only if `rest` allows it.
    """

    groups: tuple[Any, ...]
    index: int
    rest: bool

    @property
    def changes(self) -> bool:
        return False


def by_region(table: dict[Any, Any], default: Any = None) -> values.Expression:
    """A coefficient with one value in each subdomain. Where they overlap, the later entry wins."""
    if not isinstance(table, Mapping) or not table:
        raise DeclarationError("by_region takes a dict, such as {'copper': 400, 'steel': 15}.")
    entries = list(enumerate(table.values())) + ([] if default is None else [(-1, default)])
    return sum(
        Region(
            f"region {index}", groups=tuple(table), index=index, rest=default is not None
        ).symbol()
        * values.expression(value, "a value of by_region")
        for index, value in entries
    )


def spatial_leaves(expression: sympy.Basic) -> list[sympy.Symbol]:
    """The symbols that vary in space and stand outside every integral."""
    if isinstance(expression, Functional):
        return []
    if isinstance(expression, Leaf):
        varies = expression.variable.space or isinstance(expression.variable, Region)
        return [expression] if varies else []
    if expression in GEOMETRY:
        return [expression]
    parts = expression if isinstance(expression, Shaped) else expression.args
    return [leaf for part in parts for leaf in spatial_leaves(part)]
