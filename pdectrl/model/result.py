"""A trajectory and its cost."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, cast

import numpy as np
import sympy

from pdectrl.arguments import require_known
from pdectrl.assembly.evaluator import Evaluator, natural_space
from pdectrl.assembly.layout import widened
from pdectrl.errors import InputError
from pdectrl.forms import values
from pdectrl.forms.leaves import Difference, Variable, variables_in
from pdectrl.forms.symbols import ControlVariable, StateVariable
from pdectrl.kernels.kronecker import shifted
from pdectrl.model.episode import Episode, model_of
from pdectrl.model.instances import check_symbols, first_vectors
from pdectrl.model.limits import constraint_nodes
from pdectrl.problem import Problem

# Expressions are evaluated on this many numbers at a time.
_CHUNK = 2**22
Table = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Record:
    """The numbers of a run by name, with time as the first axis. No model is needed to read it."""

    kept: np.ndarray  # the steps at whose ends `values` and `before` have a row
    start: float | None  # the time, if the instance gave it
    values: Table  # the states, and the controls of the step that ends there
    before: Table  # the same a substep earlier; empty if those are the rows above in `values`
    controls: Table  # those without a space, and perhaps others, at every step
    instance: Table  # the parameters, and what else the instance named
    noise: Table  # at the start and in every step

    @staticmethod
    def of(
        episode: Episode,
        member: int,
        kept: np.ndarray,
        current: np.ndarray,
        earlier: np.ndarray | None,
        controls: Table,
    ) -> Record:
        """From rows of z, as [time, row]. It takes views of them."""
        model, named, noise = episode.model, episode.instances[member], cast(Any, episode.noise)
        problem, span = model.problem, model.layout.span
        moving = [(v.name, span(v)) for v in (*problem.states, *problem.controls)]
        given = [v for v in problem.variables.values() if v.name in named]
        given += [p for p in problem.parameters if not p.each_step]
        noisy = [p for p in problem.parameters if p.each_step and noise is not None]
        return Record(
            kept,
            float(episode.starts[member % len(episode.starts)]) if "t" in named else None,
            {name: current[:, rows] for name, rows in moving},
            {} if earlier is None else {name: earlier[:, rows] for name, rows in moving},
            controls,
            {v.name: episode.given[span(v), member] for v in given},
            {p.name: noise[:, shifted(span(p), model.noise), member] for p in noisy},
        )


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Index it by a name or an expression, for one row at each of `times`.

    What holds a control or a `Dt` belongs to a step, so it has no row for the start. `violations`
    has the most by which each constraint was exceeded.
    """

    problem: Problem
    cost: float
    violations: dict[str, float]
    record: Record
    iterations: int = 0
    method: str = "simulate"
    history: tuple[float, ...] = ()  # the cost at each iteration
    products: int = 0  # how many Hessian products the adjoint method took

    @property
    def times(self) -> np.ndarray:
        problem, record = self.problem, self.record
        return (record.start or 0.0) + problem.horizon * record.kept / problem.steps

    @property
    def params(self) -> dict[str, Any]:
        """The instance that was run, in numbers, with every parameter but the noise."""
        record, variables = self.record, self.problem.variables
        params = {k: widened(variables[k], row[None])[0] for k, row in record.instance.items()}
        return params | ({} if record.start is None else {"t": record.start})

    def state(self, time: float) -> dict[str, Any]:
        """The instance to start from at one of `times`. It has no "t"."""
        model, times = model_of(self.problem), self.times
        if not isinstance(time, Real):
            raise InputError(f"state takes a time, not {time!r:.80}. For rows, use result[name].")
        index = int(np.argmin(abs(times - float(time))))
        if not abs(times[index] - float(time)) <= 1e-6 * self.problem.dt:
            raise InputError(
                f"No state is stored at t = {time}. The nearest is at {times[index]:.12g}."
            )
        read = model.start.function.reads if model.start else np.zeros(model.current.stop, bool)
        held = [
            control
            for control in self.problem.controls
            if control.static
            or control in model.remembered
            or read[model.layout.span(control)].any()
        ]
        rows = self.record.values
        now = {v.name: widened(v, rows[v.name][[index]])[0] for v in [*self.problem.states, *held]}
        others = {*self.problem.variables} - {p.name for p in self.problem.parameters} | {"t"}
        return {name: value for name, value in self.params.items() if name not in others} | now

    def __getitem__(self, key: Any) -> np.ndarray:
        problem = self.problem
        sensors = problem.sensors or {}
        constraints = {constraint.name: constraint for constraint in problem.constraints}
        if isinstance(key, int | slice):
            raise InputError(f"Index a result by name first, as in result['y'][{key}].")
        if not isinstance(key, str):
            expression = values.expression(key, "the index of a result")
            check_symbols(problem, expression, "the index of a result")
            found = [v for v in problem.variables.values() if v.symbol() == expression]
            return self._variable(found[0]) if found else self._over_time(expression)
        require_known([key], self, "name")
        if key in problem:
            return self._variable(problem.variables[key])
        if key in sensors:
            return self._over_time(sensors[key], from_start=True)
        model = model_of(problem)
        expression, nodes = constraints[key].expr, constraint_nodes(constraints[key], model.space)
        evaluator = Evaluator([(model.step.end(expression), nodes)], model.stored, model.space)
        return self._over_time(expression, evaluator=evaluator)

    def __iter__(self) -> Iterator[str]:
        problem = self.problem
        limits = (constraint.name for constraint in problem.constraints)
        return iter(dict.fromkeys([*problem.variables, *(problem.sensors or ()), *limits]))

    def plot(self, *arguments: Any, **options: Any) -> Any:
        """The picture that suits the problem, as Matplotlib axes. See `pdectrl.plot`."""
        from pdectrl.plots import plot

        return plot(self, *arguments, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Everything, with the problem and its mesh, as HDF5. `pdectrl.load` reads it back."""
        from pdectrl.files.results import write

        write(self, path)

    def export(self, path: str | os.PathLike[str], extra: Mapping[str, Any] | None = None) -> None:
        """The fields as .xdmf for ParaView, or the plain numbers as .csv, by the path's suffix.

        `extra` has further expressions to write, by name.
        """
        from pdectrl.files.export import export

        export(self, path, extra or {})

    def __repr__(self) -> str:
        return (
            f"Result(method={self.method!r}, cost={self.cost:.10g}, iterations={self.iterations})"
        )

    def _variable(self, variable: Variable) -> np.ndarray:
        record, name = self.record, variable.name
        if not isinstance(variable, StateVariable | ControlVariable):
            return self._over_time(variable.symbol())
        first = int(isinstance(variable, ControlVariable) and record.kept[0] == 0)
        return widened(variable, record.controls.get(name, record.values[name][first:]))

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
        columns = np.flatnonzero(self.record.kept >= of_steps)
        width, rows = max(_CHUNK // model.stored.size, 1), np.empty((len(columns), evaluator.size))
        for first in range(0, len(columns), width):
            rows[first : first + width] = evaluator(self._vectors(columns[first:][:width])).T
        plain = space is None and not isinstance(expression, sympy.MatrixBase)
        return rows[:, 0] if plain and evaluator.size == 1 else rows

    @cached_property
    def _first(self) -> np.ndarray:
        model = model_of(self.problem)
        moment = model.timetable(np.array([self.record.start or 0.0]))[0]
        return first_vectors(model, [self.record.instance], moment)[: model.stored.size]

    def _vectors(self, columns: np.ndarray) -> np.ndarray:
        model, record, variables = model_of(self.problem), self.record, self.problem.variables
        z = np.repeat(self._first, len(columns), axis=1)
        steps, span, previous = record.kept[columns], model.layout.span, np.maximum(columns - 1, 0)
        for name, rows in record.values.items():
            earlier = record.before[name][columns] if record.before else rows[previous]
            z[span(variables[name])], z[span(variables[name], "old")] = rows[columns].T, earlier.T
        for name, rows in record.noise.items():
            z[span(variables[name])] = rows[steps].T
        start = np.array([record.start or 0.0])
        z[model.moment] = model.moments(start, steps * self.problem.substeps)[:, :, 0]
        return z


def load(path: str | os.PathLike[str]) -> Result:
    """The result that `result.save` wrote, with its problem. Loading runs no code."""
    from pdectrl.files.results import read

    return read(path, lambda record, **fields: Result(record=Record(**record), **fields))
