"""Instances: drawing them, and turning them into the vectors that episodes start from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pdectrl.arguments import require_known
from pdectrl.errors import InputError
from pdectrl.forms import checks, values
from pdectrl.forms.leaves import Variable, variables_in
from pdectrl.forms.symbols import ControlVariable, ParameterVariable, StateVariable
from pdectrl.kernels.sparse import shared
from pdectrl.memory import require_memory
from pdectrl.model.model import Model
from pdectrl.problem import Problem
from pdectrl.shaped import Shaped

Instance = Mapping[str, Any]


def is_list(params: Any) -> bool:
    return isinstance(params, list | tuple | np.ndarray)


def as_list(params: Any) -> list[Instance]:
    """One instance or several, as a list."""
    listed = list(params) if is_list(params) else [{} if params is None else params]
    if not listed or not all(isinstance(instance, Mapping) for instance in listed):
        raise InputError(
            f"Expected an instance such as {{'name': 1.0}}, or a list of them, not {params!r:.80}."
        )
    return listed


def only(params: Any, what: str) -> Instance:
    if is_list(params):
        raise InputError(f"{what} is for one instance. Make one for each in the list.")
    return as_list(params)[0]


def generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(f"A seed is a whole number, zero or more, not {seed!r}.") from None


def draw(problem: Problem, rng: np.random.Generator, count: int) -> list[dict[str, Any]]:
    """Instances from the problem's prior. Parameters that it omits use their own."""
    each = 40 + sum(p.size + 10 for p in problem.parameters if p.prior is not None)
    require_memory(count * each, f"Drawing {count:,} instances", "Take fewer")
    if callable(problem.prior):
        drawn = problem.prior(rng, count)
        if not isinstance(drawn, list | tuple) or len(drawn) != count:
            raise InputError(
                f"The prior was asked for {count} instance(s) and gave {drawn!r:.80}. It must "
                "return a list of n dicts."
            )
        instances = [dict(instance) for instance in as_list(drawn)]
    elif problem.prior:
        instances = [dict(problem.prior[k]) for k in rng.integers(len(problem.prior), size=count)]
    else:
        instances = [{} for _ in range(count)]
    for parameter in problem.parameters:
        if parameter.prior is not None and not parameter.each_step:
            samples = parameter.samples(rng, count)
            plain = parameter.space is None and not parameter.shape
            for instance, value in zip(
                instances, samples[:, 0].tolist() if plain else samples, strict=True
            ):
                instance.setdefault(parameter.name, value)
    return instances


def draw_noise(
    model: Model, instances: Sequence[Instance], rng: np.random.Generator
) -> np.ndarray | None:
    """[step, row, instance], NaN where an instance fixes the parameter. Step 0 is the start."""
    parameters = [p for p in model.problem.parameters if p.each_step]
    if not parameters:
        return None
    shape, columns = (len(instances), model.problem.steps + 1, -1), []
    numbers = 3 * shape[0] * shape[1] * sum(parameter.size for parameter in parameters)
    require_memory(numbers, "The noise of every step", "Run fewer instances or steps at a time")
    # A stream of its own for each, so that the noise does not depend on what else was drawn.
    for parameter, stream in zip(parameters, rng.spawn(len(parameters)), strict=True):
        columns.append(parameter.samples(stream, shape[0] * shape[1]).reshape(shape))
        columns[-1][[parameter.name in instance for instance in instances]] = np.nan
    return np.concatenate(columns, axis=2).transpose(1, 2, 0).copy()


def start_times(instances: Sequence[Instance]) -> np.ndarray:
    """One for each instance, or one for all."""
    if not any("t" in instance for instance in instances):
        return np.zeros(1)
    given = [instance.get("t", 0.0) for instance in instances]
    times = values.numbers(given, "the starting time 't'", InputError)
    if times.ndim != 1:
        raise InputError("The starting time 't' of an instance is one number.")
    return shared(times[None])[0]


def require_room(model: Model, count: int) -> None:
    if count > 1:
        numbers = 5 * model.layout.size * count
        require_memory(numbers, f"A batch of {count:,} instances", "Run fewer at a time")


def first_vectors(model: Model, instances: Sequence[Instance], moment: np.ndarray) -> np.ndarray:
    """z with the parameters, the given states, and the control from before the start."""
    problem = model.problem
    named = {name for instance in instances for name in instance}
    require_known(named, [*problem.variables, "t"], "name in an instance")
    require_room(model, len(instances))
    z = np.zeros((model.layout.size, len(instances)))
    z[model.moment.start :] = moment
    z[model.controls] = model.no_control
    filler = _Filler(model, instances, named, z)
    for variable in [*problem.parameters, *problem.controls, *problem.states, *model.constants]:
        filler.fill(variable)
    z[model.earlier] = z[model.current]
    return z


class _Filler:
    """Fills each variable's rows after those of the variables that its value holds."""

    def __init__(
        self, model: Model, instances: Sequence[Instance], named: set[str], z: np.ndarray
    ) -> None:
        self._model, self._instances, self._named, self._z = model, instances, named, z
        self._begun: set[Variable] = set()
        self._done: set[Variable] = set()

    def fill(self, variable: Variable) -> None:
        if variable in self._done:
            return
        if variable in self._begun:
            raise InputError(
                f"The value of {variable.name!r} depends on itself. Give it in numbers."
            )
        self._begun.add(variable)
        model, name = self._model, variable.name
        rows = self._z[model.layout.span(variable)]
        given = (
            [k for k, i in enumerate(self._instances) if name in i] if name in self._named else []
        )
        if isinstance(variable, StateVariable) and variable in model.switches:
            switch = self._z[model.layout.span(model.switches[variable])]
            switch[:] = 1.0
            switch[:, given] = 0.0
        elif len(given) < len(self._instances) and not isinstance(variable, ControlVariable):
            declared = getattr(variable, "initial" if hasattr(variable, "initial") else "value")
            rows[:] = self._evaluated(variable, declared, slice(None))
        if given:
            rows[:, given] = self._given(variable, given)
        if not np.isfinite(rows).all():
            raise InputError(
                f"The starting value of {name!r} is NaN or infinite somewhere. Check its "
                "expression for a division by zero, or a root or logarithm outside its domain."
            )
        self._done.add(variable)

    def _given(self, variable: Variable, members: list[int]) -> np.ndarray:
        entries = [self._instances[k][variable.name] for k in members]
        dofs = self._model.layout.dofs(variable)
        if all(type(entry) is float for entry in entries):
            return np.array(entries)
        if all(
            type(e) is np.ndarray and e.shape == dofs.shape and e.dtype == float for e in entries
        ):
            return np.array(entries).T
        columns = []
        for member, entry in zip(members, entries, strict=True):
            value = checked_value(self._model, variable, entry, f"{variable.name!r} in an instance")
            if values.is_symbolic(value):
                checks.check_given(value, f"the value of {variable.name!r}", variable)
            column = self._evaluated(variable, value, slice(member, member + 1))
            columns.append(column[dofs] if len(column) > len(dofs) else column)
        return np.hstack(columns)

    def _evaluated(self, variable: Variable, value: values.Given, members: slice) -> np.ndarray:
        if isinstance(value, np.ndarray):
            return value[:, None]
        for other in variables_in(value):
            if other.name in self._model.problem:
                self.fill(other)
        return self._model.representer(value, variable.space)(
            np.ascontiguousarray(self._z[:, members])
        )


def checked_value(model: Model, variable: Variable, value: Any, what: str) -> values.Given:
    """A variable's numbers, or an expression in this problem's symbols.

    A control that is confined to a group may also be given by its values there alone.
    """
    stored = model.layout.span(variable)
    if isinstance(value, np.ndarray) and value.shape == (stored.stop - stored.start,):
        return values.numbers(value, what, InputError)
    given = values.given(value, variable.size, variable.components, what, InputError)
    if values.is_symbolic(given):
        check_symbols(model.problem, given, what)
        if variable.space is None:
            checks.check_number(given, what)
        if variable.shape and not isinstance(given, Shaped):
            return Shaped([given])
    return given


def check_symbols(problem: Problem, expression: values.Expression, what: str) -> None:
    checks.check_expression(expression, what, problem.mesh)
    checks.check_no_test(expression, what)
    for variable in variables_in(expression):
        declared = isinstance(variable, StateVariable | ControlVariable | ParameterVariable)
        if declared and problem.variables.get(variable.name) != variable:
            raise InputError(
                f"The symbol {variable.name!r} in {what} is not this problem's. Take the problem's "
                "own symbols by name, as in problem['y']."
            )
