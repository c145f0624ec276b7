"""A trajectory and its cost."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from pdectrl.assembly.evaluator import Evaluator, natural_space
from pdectrl.errors import InputError
from pdectrl.forms import values
from pdectrl.forms.leaves import Difference, Variable, variables_in
from pdectrl.forms.symbols import ControlVariable, StateVariable
from pdectrl.model.episode import model_of
from pdectrl.model.instances import check_symbols
from pdectrl.model.limits import constraint_nodes
from pdectrl.problem import Problem, unknown

# Expressions are evaluated on this many numbers at a time.
_CHUNK = 2**22


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Index it by a name or an expression, for one row at each of `times`.

    What holds a control or a `Dt` belongs to a step, so it has no row for the start. `violations`
    has the most by which each constraint was exceeded.
    """

    problem: Problem
    cost: float
    violations: dict[str, float]
    _named: frozenset[str]  # what the instance set
    _first: np.ndarray  # z at the start
    _kept: np.ndarray  # the steps that the next two have a column for
    _current: np.ndarray
    _earlier: np.ndarray  # one substep before
    _controls: dict[
        str, np.ndarray
    ]  # some as [row, step] at every step, all without a space among them
    _noise: np.ndarray | None = None
    iterations: int = 0
    method: str = "simulate"
    history: tuple[float, ...] = ()  # the cost at each iteration
    products: int = 0  # how many Hessian products the adjoint method took

    @property
    def _start(self) -> float:
        return float(self._first[model_of(self.problem).moment][1, 0])

    @property
    def times(self) -> np.ndarray:
        return self._start + self.problem.horizon * self._kept / self.problem.steps

    @property
    def params(self) -> dict[str, Any]:
        """The instance that was run, in numbers, with every parameter but the noise."""
        layout, named = model_of(self.problem).layout, self._named
        fixed = [p for p in self.problem.parameters if not p.each_step]
        given = [v for name, v in self.problem.variables.items() if name in named]
        params = {v.name: layout.read(v, self._first)[0] for v in [*fixed, *given]}
        return params | ({"t": self._start} if "t" in named else {})

    def state(self, time: float) -> dict[str, Any]:
        """The instance to start from at one of `times`. It has no "t"."""
        model, times = model_of(self.problem), self.times
        index = int(np.argmin(abs(times - time)))
        if not abs(times[index] - time) <= 1e-6 * self.problem.dt:
            raise InputError(
                f"No state is stored at t = {time}. The nearest is at {times[index]:g}."
            )
        read = model.start.function.reads if model.start else np.zeros(model.current.stop, bool)
        held = [
            control
            for control in self.problem.controls
            if control.static
            or control in model.remembered
            or read[model.layout.span(control)].any()
        ]
        column = self._current[:, [index]]
        now = {v.name: model.layout.read(v, column)[0] for v in [*self.problem.states, *held]}
        others = {*self.problem.variables} - {p.name for p in self.problem.parameters} | {"t"}
        return {name: value for name, value in self.params.items() if name not in others} | now

    def __getitem__(self, key: Any) -> np.ndarray:
        problem, model = self.problem, model_of(self.problem)
        sensors = problem.sensors or {}
        constraints = {constraint.name: constraint for constraint in problem.constraints}
        if isinstance(key, int | slice):
            raise InputError(f"Index a result by name first, as in result['y'][{key}].")
        if not isinstance(key, str):
            expression = values.expression(key, "the index of a result")
            check_symbols(problem, expression, "the index of a result")
            found = [v for v in problem.variables.values() if v.symbol() == expression]
            return self._variable(found[0]) if found else self._over_time(expression)
        if key in problem:
            return self._variable(problem.variables[key])
        if key in sensors:
            return self._over_time(sensors[key], from_start=True)
        if key not in constraints:
            raise InputError(unknown(key, [*problem.variables, *sensors, *constraints], "name"))
        expression, nodes = constraints[key].expr, constraint_nodes(constraints[key], model.space)
        evaluator = Evaluator([(model.step.end(expression), nodes)], model.stored, model.space)
        return self._over_time(expression, evaluator=evaluator)

    def __iter__(self) -> Iterator[str]:
        problem = self.problem
        names = [
            *problem.variables,
            *(problem.sensors or ()),
            *(c.name for c in problem.constraints),
        ]
        return iter(dict.fromkeys(names))

    def plot(self, *arguments: Any, **options: Any) -> Any:
        """The picture that suits the problem, as Matplotlib axes. See `pdectrl.plot`."""
        from pdectrl.plots import plot

        return plot(self, *arguments, **options)

    def __repr__(self) -> str:
        return (
            f"Result(method={self.method!r}, cost={self.cost:.10g}, iterations={self.iterations})"
        )

    def _variable(self, variable: Variable) -> np.ndarray:
        layout = model_of(self.problem).layout
        if isinstance(variable, StateVariable):
            return layout.read(variable, self._current)
        if not isinstance(variable, ControlVariable):
            return self._over_time(variable.symbol())
        if variable.name in self._controls:
            return layout.widened(variable, self._controls[variable.name].T)
        return layout.read(variable, self._current[:, int(self._kept[0] == 0) :])

    def _over_time(
        self,
        expression: values.Expression,
        from_start: bool = False,
        evaluator: Evaluator | None = None,
    ) -> np.ndarray:
        model = model_of(self.problem)
        space = natural_space(expression, model.space)
        evaluator = evaluator or model.evaluator(expression, space)
        controlled = any(
            isinstance(v, ControlVariable) and v.changes for v in variables_in(expression)
        )
        of_steps = (controlled or expression.has(Difference)) and not from_start
        columns = np.flatnonzero(self._kept > 0) if of_steps else np.arange(len(self._kept))
        width, rows = max(_CHUNK // model.stored.size, 1), np.empty((len(columns), evaluator.size))
        for first in range(0, len(columns), width):
            rows[first : first + width] = evaluator(self._vectors(columns[first:][:width])).T
        plain = space is None and not isinstance(expression, sympy.MatrixBase)
        return rows[:, 0] if plain and evaluator.size == 1 else rows

    def _vectors(self, columns: np.ndarray) -> np.ndarray:
        model, steps = model_of(self.problem), self._kept[columns]
        z = np.repeat(self._first[: model.stored.size], len(columns), axis=1)
        z[model.current], z[model.earlier] = self._current[:, columns], self._earlier[:, columns]
        start = self._first[model.moment][1]
        z[model.moment] = model.moments(start, steps * self.problem.substeps)[:, :, 0]
        if self._noise is not None:
            z[model.noise] = self._noise[:, steps]
        return z
