"""States, controls, parameters and data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from pdectrl.arguments import flag
from pdectrl.errors import DeclarationError
from pdectrl.forms import values
from pdectrl.forms.leaves import Leaf, Variable
from pdectrl.forms.measures import Measure
from pdectrl.forms.values import Given
from pdectrl.shaped import Shaped
from pdectrl.spaces import splines
from pdectrl.spaces.mesh import SIDE_NAMES
from pdectrl.spaces.space import Space
from pdectrl.spaces.wavelets import Wavelets

Symbol = Leaf | Shaped


@dataclass(frozen=True, eq=False, kw_only=True)
class StateVariable(Variable):
    initial: Given
    # (group, one value or None for each component), where None as a group is the whole boundary.
    dirichlet: tuple[tuple[Any, tuple[sympy.Expr | None, ...]], ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class ControlVariable(Variable):
    lower: Given
    upper: Given
    scale: np.ndarray | None = None
    on: Measure | None = None
    static: bool

    @property
    def changes(self) -> bool:
        return not self.static


@dataclass(frozen=True, eq=False, kw_only=True)
class ParameterVariable(Variable):
    value: Given
    prior: Any = None
    hidden: bool = False
    each_step: bool = False

    @property
    def changes(self) -> bool:
        return self.each_step

    def samples(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """From the prior, one in each row."""
        size = (count, self.size) if hasattr(self.prior, "dist") else count
        try:
            drawn = np.asarray(self.prior.rvs(size=size, random_state=rng), float)
            return np.asarray_chkfinite(drawn).reshape(count, self.size)
        except (TypeError, ValueError) as error:
            raise DeclarationError(
                f"The prior of {self.name!r} cannot give its {self.size} number(s): {error} Check "
                "its arguments and its dimension. uniform takes the start and the width."
            ) from None


@dataclass(frozen=True, eq=False, kw_only=True)
class DataVariable(Variable):
    samples: np.ndarray
    times: np.ndarray | None

    @property
    def changes(self) -> bool:
        return self.times is not None


@dataclass(frozen=True, eq=False, kw_only=True)
class Coarse(Variable):
    of: Variable

    def truncated(self, columns: np.ndarray) -> np.ndarray:
        fine, space = self.of.space, self.space
        assert isinstance(fine, Wavelets) and isinstance(space, Wavelets)

        def truncate(spline: np.ndarray) -> np.ndarray:
            kept = splines.decompose(spline, fine.level)[: 2**space.level]
            return splines.compose(kept, space.level)

        return fine.by_axis(truncate, columns.T).T


def coarse(field: Symbol, level: int) -> Symbol:
    """A wavelet field without its wavelets from `level` on, for use in a sensor."""
    variable = getattr(field, "variable", None)
    space = getattr(variable, "space", None)
    if (
        not isinstance(variable, Variable)
        or not isinstance(space, Wavelets)
        or variable.symbol() != field
    ):
        raise DeclarationError("coarse takes a state, control or parameter in a Wavelets space.")
    kept = Wavelets(level, space.dim, space.shape)
    if kept.level > space.level:
        raise DeclarationError(
            f"{variable.name!r} has only level {space.level}. Give at most that."
        )
    return Coarse(f"coarse({variable.name})", kept, variable.shape, of=variable).symbol()


def State(name: str, space: Space | None = None, initial: Any = 0, dirichlet: Any = None) -> Symbol:
    """An unknown field, or with no space the state of an ODE. `.test` is its test function.

    `dirichlet` is one value for the whole boundary or `{group: value}`, where the later entry wins.
    A component given as None is left free.
    """
    base = _base(name, space, "State")
    start = values.given(initial, base.size, base.components, f"the initial value of {name!r}")
    conditions = () if dirichlet is None else _conditions(base, dirichlet)
    return StateVariable(name, space, base.shape, initial=start, dirichlet=conditions).symbol()


def Control(
    name: str,
    space: Space | None = None,
    lower: Any = -np.inf,
    upper: Any = np.inf,
    scale: Any = None,
    on: Any = None,
    static: bool = False,
) -> Symbol:
    """A field to choose at each step, or with no space one number.

    Where a bound is missing, agents act up to ±`scale`; optimizers ignore it. `on` confines a field
    to a group. A `static` control is constant in time, and may stand in a state's `initial`.
    """
    base = _base(name, space, "Control")
    low, high = (
        values.given(bound, base.size, base.components, f"a bound of {name!r}", finite=False)
        for bound in (lower, upper)
    )
    if isinstance(low, np.ndarray) and isinstance(high, np.ndarray):
        check_bounds(name, low, high)
    if scale is not None:
        what = f"the scale of {name!r}"
        scale = values.given(values.numbers(scale, what), base.size, base.components, what)
        if (scale <= 0).any():
            raise DeclarationError(f"The scale of {name!r} must be positive: its typical size.")
    if on is not None and space is None:
        raise DeclarationError(
            f"Control {name!r} has no space, so `on` cannot confine it. Give it a space, or "
            f"integrate its term over the group, as in dx({on!r})."
        )
    static = flag(static, "`static`", DeclarationError)
    region = None if on is None or space is None else Measure.of_group(space.mesh, on)
    return ControlVariable(
        name, space, base.shape, lower=low, upper=high, scale=scale, on=region, static=static
    ).symbol()


def Parameter(
    name: str,
    value: Any,
    space: Space | None = None,
    prior: Any = None,
    hidden: bool = False,
    each_step: bool = False,
) -> Symbol:
    """A number, a vector or a field that an instance can set.

    Episodes draw it from `prior`, a frozen `scipy.stats` distribution. Agents do not observe a
    `hidden` one. `each_step` redraws it at every step, as noise.
    """
    base, what = _base(name, space, "Parameter"), f"the value of {name!r}"
    if space is None:
        parsed = values.expression(value, what)
        if isinstance(parsed, Shaped) and parsed.cols > 1:
            raise DeclarationError(f"Parameter {name!r} is a matrix. Give a vector, or a space.")
        base = Variable(name, None, (len(parsed),) if isinstance(parsed, Shaped) else ())
    if prior is not None and (not hasattr(prior, "rvs") or hasattr(prior, "freeze")):
        raise DeclarationError(
            f"The prior of {name!r} must be a frozen scipy.stats distribution, such as "
            f"scipy.stats.uniform(0, 1), not {prior!r:.80}."
        )
    hidden = flag(hidden, "`hidden`", DeclarationError)
    each_step = flag(each_step, "`each_step`", DeclarationError)
    if each_step and prior is None:
        raise DeclarationError(f"Parameter {name!r} is redrawn each step, so give it a prior.")
    default = values.given(value, base.size, base.components, what)
    variable = ParameterVariable(
        name, space, base.shape, value=default, prior=prior, hidden=hidden, each_step=each_step
    )
    if prior is not None:
        variable.samples(np.random.default_rng(0), 1)
    return variable.symbol()


def Data(values: Any, space: Space | None = None, times: Any = None) -> Symbol:
    """Numbers as an expression in position, time or both, linear between samples.

    With `times`, `values` has one row for each time.
    """
    return _data(values, space, times).symbol()


def check_bounds(name: str, lower: np.ndarray, upper: np.ndarray) -> None:
    if ((lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
        raise DeclarationError(
            f"No value lies between the bounds of {name!r}. Make `lower` at most `upper`."
        )


def check_name(name: Any, kind: str) -> None:
    if not isinstance(name, str) or not name:
        raise DeclarationError(f"A {kind} takes its name first, as text, not {name!r:.80}.")
    if name == "t":
        raise DeclarationError(f"The name 't' is taken by time. Give the {kind} another.")


def _base(name: Any, space: Any, kind: str) -> Variable:
    check_name(name, kind)
    if space is not None and not isinstance(space, Space):
        raise DeclarationError(
            f"The space of {kind} {name!r} is {space!r:.80}. Give one such as Lagrange(mesh), or "
            "none for a plain number."
        )
    return Variable(name, space, space.shape if space else ())


def _conditions(state: Variable, dirichlet: Any) -> tuple:
    if state.space is None or state.space.degree == 0:
        raise DeclarationError(
            f"State {state.name!r} has no nodes on a boundary, so it takes no `dirichlet`. "
            "Give it a space of degree 1 or more."
        )
    if isinstance(state.space, Wavelets):
        sides = {name for pair in SIDE_NAMES[: state.space.dim] for name in pair}
        whole = not isinstance(dirichlet, Mapping) or dirichlet.keys() == sides
        given = list(dirichlet.values()) if isinstance(dirichlet, Mapping) else dirichlet
        if (
            whole
            and not values.is_symbolic(given)
            and not values.numbers(given, "`dirichlet`").any()
        ):
            return ()
        state.space.nodes_on()
    what, conditions = f"a Dirichlet value of {state.name!r}", []
    for group, value in (
        dirichlet.items() if isinstance(dirichlet, Mapping) else [(None, dirichlet)]
    ):
        groups = group if isinstance(group, tuple) else (group,)
        for each in groups:
            state.space.mesh.sides_in(each)
        value = value.tolist() if isinstance(value, np.ndarray) else value
        if isinstance(value, list | tuple | sympy.MatrixBase):
            parts = list(value)
        else:
            parts = [value] * (1 if values.is_symbolic(value) else state.components)
        if len(parts) != state.components:
            raise DeclarationError(
                f"Expected {state.components} component(s) for {what}, not {len(parts)}. Give one "
                "number or expression for each; values at the nodes go in Data(values, space)."
            )
        scalars = tuple(part if part is None else values.scalar(part, what) for part in parts)
        conditions += [(each, scalars) for each in groups]
    return tuple(conditions)


def _data(table: Any, space: Space | None, times: Any) -> DataVariable:
    base = _base("data", space, "Data")
    samples = values.numbers(table, "the values of Data")
    if times is None:
        if space is None:
            raise DeclarationError("Data needs a `space`, `times` or both, to place its values.")
        samples = values.given(samples, base.size, base.components, "Data on this space")
        return DataVariable("data", space, base.shape, samples=samples, times=None)
    times = values.numbers(times, "the times of Data").squeeze()
    if times.ndim != 1 or len(times) < 2 or (np.diff(times) <= 0).any():
        raise DeclarationError(
            "The times of Data must be two or more increasing numbers. Sort them; drop repeats."
        )
    rows = samples.reshape(len(samples), -1) if samples.ndim else samples.reshape(1, 1)
    if len(rows) != len(times) or (space and rows.shape[1] != space.size):
        raise DeclarationError(
            f"Data has values of shape {samples.shape}. Give one row for each of its {len(times)} "
            "times" + (f", with {space.size} numbers in each." if space else ".")
        )
    shape = base.shape if space or rows.shape[1] == 1 else (rows.shape[1],)
    return DataVariable("data", space, shape, samples=rows, times=times)
