"""A problem as plain data: a table of records for JSON, and a list of arrays.

A record is [kind, argument, ...], and refers to earlier ones by {"record": number}. Reading calls
only the constructors that are listed here, and never parses text.
"""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import sympy

from pdectrl.assembly.translate import FUNCTIONS
from pdectrl.errors import InputError
from pdectrl.forms.constraint import Constraint
from pdectrl.forms.leaves import TIME, Difference, Leaf, Variable
from pdectrl.forms.measures import Functional, Measure, Region
from pdectrl.forms.measures import _Tag as Tag
from pdectrl.forms.simulator import Rate, Wrapped
from pdectrl.forms.symbols import (
    Coarse,
    ControlVariable,
    DataVariable,
    ParameterVariable,
    StateVariable,
)
from pdectrl.problem import Problem
from pdectrl.shaped import Shaped
from pdectrl.spaces.coordinates import Axis, H
from pdectrl.spaces.elements import Cell
from pdectrl.spaces.lagrange import Lagrange
from pdectrl.spaces.mesh import Mesh
from pdectrl.spaces.wavelets import Wavelets

_VARIABLES = (StateVariable, ControlVariable, ParameterVariable, DataVariable, Coarse, Region)
# These are stored as their fields, by name. A symbol that is read is a new declaration.
_DATACLASSES = (*_VARIABLES, Measure, Constraint, Problem, Mesh, Lagrange, Wavelets)


class Unsaved:
    """Stands for a user's function, which is code: a prior, or a simulator's step."""

    def __init__(self, what: str) -> None:
        self.what = what

    def __call__(self, *_: Any, **__: Any) -> Any:
        raise InputError(
            f"This problem was loaded from a file, which holds no code, so it lacks {self.what}. "
            "Use the problem from its own Python file."
        )

    rvs = __call__


class Writer:
    """Call it on a value for its form in JSON, which refers to `records` and `arrays`."""

    def __init__(self) -> None:
        self.records: list[list] = []
        self.arrays: list[np.ndarray] = []
        self._seen: dict[Any, tuple[Any, dict]] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or type(value) in (bool, int, float, str):
            return value
        key = value if isinstance(value, Variable | Wrapped) else id(value)
        if key not in self._seen:
            kind, *arguments = self._record(value)
            self.records.append([kind, *map(self, arguments)])
            self._seen[key] = value, {"record": len(self.records) - 1}
        return self._seen[key][1]

    def _record(self, value: Any) -> Sequence:
        kind = type(value).__name__
        if isinstance(value, np.ndarray) and value.dtype != object:
            if value.size > 1 and not any(value.strides):
                return "constant", value.flat[0], value.shape
            self.arrays.append(value)
            return "array", len(self.arrays) - 1
        if isinstance(value, tuple | list | np.ndarray):
            return "tuple", *value
        if isinstance(value, Mapping):
            return "dict", *(part for pair in value.items() for part in pair)
        if isinstance(value, _DATACLASSES):
            names = (field.name for field in dataclasses.fields(value) if field.name != "identity")
            return kind, {name: getattr(value, name) for name in names}
        if isinstance(value, Variable):
            return ("Time",)
        if isinstance(value, Cell):
            return kind, value.name
        if isinstance(value, sympy.MatrixBase | sympy.Basic):
            return _symbolic_record(value)
        return _distribution_record(value) or ("Unsaved", getattr(value, "what", "its prior"))


def _symbolic_record(value: Any) -> Sequence:
    kind = type(value).__name__
    if isinstance(value, sympy.MatrixBase):
        return "Matrix", *value.shape, tuple(value.flat())
    if isinstance(value, Leaf):
        return kind, value.variable, value.component, value.axes, value.role
    if isinstance(value, Axis):
        return kind, value.kind, value.axis, value.dim
    if isinstance(value, Tag):
        return "Tag", value.measure
    if isinstance(value, Wrapped):
        return kind, value.variables, value.differentiable
    if value.is_Rational:
        return "Rational", value.p, value.q
    if value == H or value in (sympy.pi, sympy.E, sympy.true, sympy.false):
        return ("H" if value == H else kind,)
    if kind not in _SYMBOLIC and value.is_number:
        return "Float", float(value)
    return kind, *value.args


def _distribution_record(prior: Any) -> Sequence | None:
    import scipy.stats

    name = getattr(getattr(prior, "dist", None), "name", "")
    if name and type(getattr(scipy.stats, name, None)) is type(prior.dist):
        return "distribution", name, prior.args, prior.kwds
    if type(prior).__name__ == "multivariate_normal_frozen":
        return "multivariate_normal", prior.mean, prior.cov
    return None


def _distribution(name: str, arguments: tuple, named: dict) -> Any:
    import scipy.stats

    family = getattr(scipy.stats, name)
    if not isinstance(family, scipy.stats.rv_continuous | scipy.stats.rv_discrete):
        raise ValueError(name)
    return family(*arguments, **named)


def _multivariate_normal(mean: np.ndarray, covariance: np.ndarray) -> Any:
    import scipy.stats

    return scipy.stats.multivariate_normal(mean, covariance, allow_singular=True)


def _checked(*arguments: Any) -> tuple:
    """SymPy would run text as code."""
    if not all(isinstance(argument, sympy.Basic) for argument in arguments):
        raise ValueError(arguments)
    return arguments


def _expression(kind: Callable, *arguments: Any) -> Any:
    _checked(*arguments)
    if kind is sympy.Pow and arguments[1].is_Number and abs(arguments[1]) > 1000:
        return kind(*arguments, evaluate=False)  # A tower of powers would take for ever.
    return kind(*arguments, evaluate=False) if kind in (sympy.Max, sympy.Min) else kind(*arguments)


def _checked_mesh(named: dict) -> Mesh:
    mesh = Mesh(**named)
    if not 0 <= mesh.cell_nodes.min() <= mesh.cell_nodes.max() < mesh.points.shape[1]:
        raise ValueError("cells")
    return mesh


_SYMBOLIC: dict[str, Any] = {name: getattr(sympy, name, None) for name in FUNCTIONS}
_SYMBOLIC |= {"ExprCondPair": sympy.functions.elementary.piecewise.ExprCondPair}
_SYMBOLIC |= {kind.__name__: kind for kind in (Functional, Difference, Rate)}
_READERS: dict[str, Callable[..., Any]] = {
    **{name: partial(_expression, kind) for name, kind in _SYMBOLIC.items() if kind},
    **{kind.__name__: lambda named, kind=kind: kind(**named) for kind in _DATACLASSES},
    **{kind.__name__: kind for kind in (Leaf, Axis, Unsaved)},
    "Tag": Tag,
    **{type(v).__name__: lambda v=v: v for v in (sympy.pi, sympy.E, sympy.true, sympy.false)},
    "H": lambda: H,
    "Float": lambda number: sympy.Float(float(number)),
    "Rational": lambda p, q: sympy.Rational(int(p), int(q)),
    "Matrix": lambda rows, columns, entries: Shaped(rows, columns, _checked(*entries)),
    "Wrapped": lambda a, b: Wrapped(Unsaved("its simulator's step"), a, b, uuid.uuid4().hex),
    "Time": lambda: TIME,
    "Mesh": _checked_mesh,
    "Cell": lambda name: Cell[name],
    "tuple": lambda *parts: parts,
    "dict": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    "constant": lambda value, shape: np.broadcast_to(float(value), shape),
    "distribution": _distribution,
    "multivariate_normal": _multivariate_normal,
}  # fmt: skip


def read(records: list[list], array: Callable[[int], np.ndarray]) -> list[Any]:
    """The value of each record."""
    made: list[Any] = []
    elements = {k.__name__: lambda named, k=k: k(**named) for k in Lagrange.__subclasses__()}
    readers: dict[str, Callable] = elements | _READERS | {"array": array}
    for kind, *arguments in records:
        given = [made[a["record"]] if isinstance(a, dict) else a for a in arguments]
        made.append(readers[kind](*given))
    return made
