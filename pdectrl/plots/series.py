"""One quantity over time, as a picture needs it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from textwrap import shorten
from typing import Any

import numpy as np

from pdectrl.assembly.evaluator import finest, natural_space
from pdectrl.errors import DeclarationError, InputError
from pdectrl.forms import values
from pdectrl.forms.leaves import Difference, Variable
from pdectrl.forms.measures import Measure
from pdectrl.forms.symbols import ControlVariable
from pdectrl.problem import Problem


@dataclass(eq=False)
class Series:
    """A row for each of `times`, or one `fixed` row. `held` is the step that ends at each time."""

    name: str
    rows: np.ndarray
    times: np.ndarray
    space: Any = None
    on: Measure | None = None
    bounds: tuple[float, ...] = ()
    control: bool = False
    fixed: bool = False
    held: float = 0.0
    run: str = ""  # which of several results it comes from

    def index(self, time: float) -> int:
        if self.held:
            step = np.searchsorted(self.times, time - 1e-6 * self.held)
            return min(int(step), len(self.times) - 1)
        return int(abs(self.times - time).argmin())

    def at(self, time: float) -> np.ndarray:
        return self.rows[self.index(time)]

    def title(self, time: float | None = None) -> str:
        return ", ".join(filter(None, [self.name, self.run, self.clock(time)]))

    def clock(self, time: float | None) -> str:
        """The time that is shown for the one that was asked."""
        if self.fixed or time is None:
            return ""
        end = self.times[self.index(time)]
        return f"t = {np.clip(time, end - self.held * (1 + 1e-6), end):.4g}"

    def parts(self) -> list[Series]:
        """Split into what one curve, line or image can show."""
        rows, space = self.rows.reshape(len(self.rows), -1), self.space
        count = rows.shape[1] // (space.nodes if space else 1)
        if space and space.mesh.dim == 1 and self.on and self.on.kind == "ds":
            nodes = space.nodes_on(self.on.group)
            ends = rows.reshape(len(rows), -1, count)[:, nodes]
            return replace(self, rows=ends, space=None, on=None).parts()
        if count == 1 or (space and count == space.mesh.dim):
            return [replace(self, rows=rows if space else rows[:, 0])]
        return [
            replace(self, name=f"{self.name}[{k}]", rows=rows[:, k::count] if space else rows[:, k])
            for k in range(count)
        ]


def describe(problem: Problem, key: Any, rows: np.ndarray, times: np.ndarray) -> Series:
    """The series of a name or an expression, whose rows belong to the last of `times`."""
    limits = {constraint.name: constraint for constraint in problem.constraints}
    named = {**limits, **(problem.sensors or {}), **problem.variables}
    if not isinstance(key, str):
        key = values.expression(key, "what to plot")
        key = next((name for name in problem.variables if problem[name] == key), key)
    source = named.get(key, key)
    written = ", ".join(map(str, values.components(key)))
    name = key if isinstance(key, str) else shorten(written, 32, placeholder=" ...")
    series = Series(name, rows, times[-len(rows) :])
    if isinstance(source, Variable):
        series.space, series.fixed = source.space, not source.changes
    else:
        default = finest(variable.space for variable in problem.variables.values())
        series.space = natural_space(getattr(source, "expr", source), default)
    bounds = [getattr(source, side, None) for side in ("lower", "upper")]
    # A bound that varies is no level line.
    levels = [b.flat[0] for b in bounds if isinstance(b, np.ndarray) and (b == b.flat[0]).all()]
    series.bounds = tuple(float(level) for level in levels if np.isfinite(level))
    if isinstance(source, ControlVariable):
        series.control, series.on = True, source.on
    if series.control or len(rows) < len(times):
        series.held = problem.dt
    if series.fixed or (problem.steps == 1 and not problem.form.has(Difference)):
        series.fixed, series.rows, series.times = True, rows[-1:], series.times[-1:]
    return series


def read(result: Any, key: Any) -> list[Series]:
    """What a result has under a name or an expression."""
    problem, times = result.problem, result.times
    confined = {c.name: c.expr for c in problem.constraints if c.on is not None}
    # Such a constraint has values at only some nodes.
    whole = isinstance(key, str) and key not in [*problem.variables, *(problem.sensors or ())]
    try:
        rows = result[confined.get(key, key) if whole else key]
    except DeclarationError as error:
        raise InputError(f"Cannot plot that. {error} Give options by name, as ax=ax.") from None
    if not len(rows):
        return []
    series = describe(problem, key, rows, times)
    if series.control and not series.fixed and len(times) <= len(rows) == problem.steps:
        # With `keep`, some controls are still stored at every step.
        series.times = result.params.get("t", 0.0) + problem.dt * np.arange(1, len(rows) + 1)
    return series.parts()
