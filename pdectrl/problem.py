"""The frozen declaration of a control problem."""

from __future__ import annotations

import dataclasses
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, TypeVar

import cloudpickle

from pdectrl.arguments import count, flag, positive, require_function, require_known
from pdectrl.assembly.translate import check_functions
from pdectrl.errors import DeclarationError
from pdectrl.forms import checks, values
from pdectrl.forms.constraint import Constraint
from pdectrl.forms.latex import latex
from pdectrl.forms.leaves import TIME, Difference, Variable, leaves_in, variables_in
from pdectrl.forms.measures import Measure
from pdectrl.forms.schemes import SCHEMES
from pdectrl.forms.symbols import (
    Coarse,
    ControlVariable,
    ParameterVariable,
    StateVariable,
    Symbol,
    check_name,
)
from pdectrl.spaces.cube import holds

T = TypeVar("T")


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Problem:
    """Minimize the costs over the controls, where `form` is zero for every test function.

    With no `Dt` in the form, `horizon` and `steps` may be left out. `sensors` is `{name: expr}`,
    by default the states. `prior` is a list of instances, or a function `(rng, n)` that returns
    one. `substeps` applies the scheme several times in each step, with the control held.
    """

    form: Any
    horizon: Any = None
    steps: Any = None
    running_cost: Any = 0
    final_cost: Any = 0
    constraints: Any = ()
    sensors: Any = None
    prior: Any = None
    scheme: str = "implicit_euler"
    substeps: int = 1
    continuing: bool = False

    def __post_init__(self) -> None:
        for name, value in self._normalized():
            object.__setattr__(self, name, value)
        self._check_settings()
        self._check_expressions()

    def replace(self, **changes: Any) -> Problem:
        """A copy with some arguments changed."""
        require_known(changes, self._arguments(), "argument of Problem", DeclarationError)
        return dataclasses.replace(self, **changes)

    def __getitem__(self, name: str) -> Symbol:
        require_known([name], self.variables, "state, control or parameter")
        return self.variables[name].symbol()

    def __contains__(self, name: str) -> bool:
        return name in self.variables

    def __repr__(self) -> str:
        kinds = ("states", "controls", "parameters")
        names = ", ".join(f"{kind}={[v.name for v in getattr(self, kind)]}" for kind in kinds)
        return f"Problem({names}, horizon={self.horizon}, steps={self.steps})"

    def _repr_latex_(self) -> str:
        return latex(self)

    def __deepcopy__(self, memo: dict) -> Problem:
        return self

    def __reduce__(self) -> tuple:
        # A prior is often a local function, which only cloudpickle can store.
        return _restore, (self._arguments() | {"prior": None}, cloudpickle.dumps(self.prior))

    @property
    def dt(self) -> float:
        return self.horizon / self.steps

    @cached_property
    def variables(self) -> Mapping[str, Variable]:
        """The states, controls and parameters, in the order of their names."""
        found: dict[str, Variable] = {}
        waiting = [expression for _, expression in self._stated()]
        while waiting:
            for variable in variables_in(waiting.pop()):
                if not isinstance(variable, StateVariable | ControlVariable | ParameterVariable):
                    continue
                if variable.name not in found:
                    found[variable.name] = variable
                    waiting += [expression for _, expression in _held_by(variable)]
                elif found[variable.name] != variable:
                    raise DeclarationError(
                        f"Two different symbols are named {variable.name!r}. Rename one. If a "
                        "notebook cell declared it again, rerun the cells that use it."
                    )
        return MappingProxyType(dict(sorted(found.items())))

    @property
    def states(self) -> list[StateVariable]:
        return [v for v in self.variables.values() if isinstance(v, StateVariable)]

    @property
    def controls(self) -> list[ControlVariable]:
        return [v for v in self.variables.values() if isinstance(v, ControlVariable)]

    @property
    def parameters(self) -> list[ParameterVariable]:
        return [v for v in self.variables.values() if isinstance(v, ParameterVariable)]

    @property
    def unobserved(self) -> list[StateVariable]:
        """The states that no sensor shows whole."""
        sensors = self.sensors
        return [s for s in self.states if sensors is not None and sensors.get(s.name) != s.symbol()]

    @cached_property
    def mesh(self) -> Any:
        fields = [(v.name, v.space.mesh) for v in self.variables.values() if v.space]
        if not fields:
            return None
        # Wavelets of several levels share the cells of the finest.
        first, finest = max(fields, key=lambda field: getattr(field[1], "level", 0))
        for name, mesh in fields:
            if not holds(finest, mesh):
                raise DeclarationError(
                    f"{first!r} and {name!r} are on different meshes. Build every space on one "
                    "mesh; values from another go in Data(values, space)."
                )
        return finest

    def expressions(self) -> Iterator[tuple[str, values.Expression]]:
        """Every expression in the declaration, with what it is."""
        yield from self._stated()
        for variable in self.variables.values():
            yield from _held_by(variable)

    def derived(self, make: Callable[[Problem], T]) -> T:
        """`make(self)`, computed once and kept for as long as the problem lives."""
        kept = self.__dict__.setdefault("_derived", {})
        if make not in kept:
            kept.setdefault(make, make(self))
        return kept[make]

    def _arguments(self) -> dict[str, Any]:
        arguments = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return arguments | {"sensors": self.sensors if self.sensors is None else dict(self.sensors)}

    def _stated(self) -> Iterator[tuple[str, values.Expression]]:
        yield "the form", self.form
        yield "the running cost", self.running_cost
        yield "the final cost", self.final_cost
        for name, sensor in (self.sensors or {}).items():
            yield f"sensor {name!r}", sensor
        for constraint in self.constraints:
            yield from ((f"constraint {constraint.name!r}", e) for e in constraint.expressions)

    def _normalized(self) -> Iterator[tuple[str, Any]]:
        if isinstance(self.form, bool | list | tuple) or getattr(self.form, "is_Relational", False):
            raise DeclarationError(
                "The form is one residual, not an equation or a list. Move every term to the left "
                "side, and add up the equations, each with its own test function."
            )
        for name in ("form", "running_cost", "final_cost"):
            yield name, values.scalar(getattr(self, name), name)
        if self.horizon is None or self.steps is None:
            if self.form.has(Difference):
                raise DeclarationError("The form has Dt, so give both `horizon` and `steps`.")
            yield "steps", 1 if self.steps is None else self.steps
            yield "horizon", 1.0 if self.horizon is None else self.horizon
        listed = self.constraints if isinstance(self.constraints, Iterable) else [self.constraints]
        yield "constraints", tuple(listed)
        if not all(isinstance(constraint, Constraint) for constraint in self.constraints):
            raise DeclarationError("Give `constraints` as a list of Constraint(name, expr, ...).")
        if self.sensors is not None:
            if not isinstance(self.sensors, Mapping):
                raise DeclarationError("Give `sensors` as a dict, such as {'probe': at(y, 0.5)}.")
            read = {k: values.expression(e, f"sensor {k!r}") for k, e in self.sensors.items()}
            yield "sensors", MappingProxyType(read)
        if self.prior is not None and not callable(self.prior):
            listed = self.prior if isinstance(self.prior, list | tuple) else ()
            if not listed or not all(isinstance(instance, Mapping) for instance in listed):
                raise DeclarationError(
                    "Give `prior` as a list of instances such as [{'k': 1.0}, {'k': 2.0}], or as a "
                    "function (rng, n) that returns one. A distribution goes on its Parameter."
                )
            yield "prior", tuple(dict(instance) for instance in listed)

    def _check_settings(self) -> None:
        object.__setattr__(self, "horizon", positive(self.horizon, "`horizon`", DeclarationError))
        flag(self.continuing, "`continuing`", DeclarationError)
        if callable(self.prior):
            require_function(self.prior, "rng, n", "`prior`", DeclarationError)
        for name in ("steps", "substeps"):
            number = count(getattr(self, name), f"`{name}`", DeclarationError)
            object.__setattr__(self, name, number)
        require_known([self.scheme], SCHEMES, "scheme", DeclarationError)
        if self.continuing and (self.final_cost != 0 or any(c.final for c in self.constraints)):
            raise DeclarationError(
                "A continuing problem has no end, so it takes no final cost or final constraint. "
                "Remove that, or set continuing=False."
            )
        names = [constraint.name for constraint in self.constraints]
        if len(set(names)) < len(names):
            raise DeclarationError(f"Two constraints share a name, among {names}. Rename one.")
        for name, sensor in (self.sensors or {}).items():
            check_name(name, "sensor")
            other = self.variables.get(name)
            if other and not isinstance(other, StateVariable) and other.symbol() != sensor:
                raise DeclarationError(f"Sensor {name!r} has another symbol's name. Rename it.")
        for instance in self.prior if isinstance(self.prior, tuple) else ():
            require_known(instance, [*self.variables, "t"], "name in the prior", DeclarationError)
            for name, value in instance.items():
                variable = self.variables.get(name, TIME)
                if not getattr(variable, "on", None):  # Such a control has two sizes that fit.
                    values.given(
                        value, variable.size, variable.components, f"{name!r} in the prior"
                    )

    def _check_expressions(self) -> None:
        for what, expression in self.expressions():
            checks.check_expression(expression, what, self.mesh)
            check_functions(expression)
            if not what.startswith("sensor") and any(
                isinstance(v, Coarse) for v in variables_in(expression)
            ):
                raise DeclarationError(
                    f"coarse may stand only in a sensor, not in {what}. For a coarse control, "
                    "declare it on Wavelets of a lower level."
                )
            if what != "the form":
                checks.check_no_test(expression, what)
            if what in ("the form", "the running cost", "the final cost"):
                checks.check_number(expression, what)
        checks.check_form(self.form, self.states)
        for constraint in self.constraints:
            if constraint.on is not None and self.mesh:
                Measure.of_group(self.mesh, constraint.on)
        for variable in self.variables.values():
            for what, expression in _held_by(variable):
                if what.startswith("a bound"):
                    if any(
                        v.changes or v in self.variables.values() for v in variables_in(expression)
                    ):
                        raise DeclarationError(
                            f"Only x may stand in {what}. For other limits, use a Constraint."
                        )
                elif not what.startswith("a Dirichlet"):
                    checks.check_given(expression, what, variable)
                elif any(
                    leaf.axes for leaf in leaves_in(expression) if leaf.variable in self.states
                ):
                    raise DeclarationError(
                        f"There is a state's gradient in {what}. Put a flux condition in the form, "
                        "as a term times ds."
                    )


def _held_by(variable: Variable) -> Iterator[tuple[str, values.Expression]]:
    name = repr(variable.name)
    held: list[tuple[str, Any]] = []
    if isinstance(variable, StateVariable):
        held = [(f"a Dirichlet value of {name}", v) for _, vs in variable.dirichlet for v in vs]
        held += [(f"the initial value of {name}", variable.initial)]
    elif isinstance(variable, ParameterVariable):
        held = [(f"the value of {name}", variable.value)]
    elif isinstance(variable, ControlVariable):
        held = [(f"a bound of {name}", bound) for bound in (variable.lower, variable.upper)]
    return ((what, value) for what, value in held if values.is_symbolic(value))


def _restore(arguments: dict[str, Any], prior: bytes) -> Problem:
    return Problem(**arguments | {"prior": pickle.loads(prior)})
