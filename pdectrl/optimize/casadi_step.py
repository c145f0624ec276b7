"""The step and its cost as CasADi functions, for users' own programs."""

from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from pdectrl.assembly.function import Function
from pdectrl.errors import InputError
from pdectrl.memory import require_memory
from pdectrl.model.episode import Episode, assembled_model
from pdectrl.model.instances import only
from pdectrl.optimize.replay import replayed
from pdectrl.problem import Problem


@dataclass(frozen=True, eq=False)
class CasadiStep:
    """One instance's discrete problem. `n` counts steps from 0, and bounds are (lower, upper)."""

    residual: ca.Function
    """(next, state, control, n) -> residual. `next` has a column for each substep."""
    cost: ca.Function
    """(next, state, control, n) -> cost, over the step."""
    constraints: ca.Function
    """(next, state, control, n) -> constraints, with the rows of each substep in turn."""
    step: ca.Function
    """(state, control, n) -> (next, cost), by Newton's method. `next` is one column."""
    final_cost: ca.Function
    """(state) -> cost."""
    final_constraints: ca.Function
    """(state) -> constraints."""
    initial: ca.Function
    """(control) -> state: the start, as a function of the static controls."""
    start: np.ndarray
    """The first state."""
    states: dict[str, slice]
    """Where each state, and each control that is remembered, lies in `state`."""
    controls: dict[str, slice]
    """Where each control lies in `control`."""
    static: np.ndarray
    """Which rows of `control` must be the same in every step."""
    control_bounds: np.ndarray
    constraint_bounds: np.ndarray
    final_constraint_bounds: np.ndarray


def casadi_step(problem: Problem, params: Any = None) -> CasadiStep:
    """The step, costs and constraints of one instance, as `casadi.Function`s.

    They are plain CasADi expressions, so they have derivatives of any order and they pickle.
    """
    model = assembled_model(problem)
    if model.simulator:
        raise InputError(
            "A wrapped Simulator is Python code, which CasADi cannot differentiate. Declare a weak "
            "form, or use pdectrl.objective or pdectrl.Rollout."
        )
    numbers = (1000 if model.is_linear else 4000) * model.dynamics.derivative.pattern.size
    require_memory(numbers, "A symbolic step", "Use a coarser mesh, or pdectrl.objective")
    episode = Episode(model, [only(params, "A CasADi step")])
    if model.is_explicit:
        episode.advance(episode.first[model.controls], False)  # It refuses an unstable step.
    return _Builder(episode).build()


class _Builder:
    """The state is the model's unknowns, then the last value of the controls that still matter."""

    def __init__(self, episode: Episode) -> None:
        self.episode, self.model = episode, episode.model
        model, layout = self.model, self.model.layout
        at_end = model.final_cost.reads | model.terminal.reads
        if at_end[model.earlier].any():
            raise InputError(
                "A final cost or constraint with Dt is not a function of the last state. Declare "
                "that derivative as a State of its own."
            )
        self.states = {state.name: layout.span(state) for state in model.problem.states}
        self.rows = list(range(model.unknowns.stop))  # of z, for each row of the state
        for control in model.problem.controls:
            if control in model.remembered or at_end[layout.span(control)].any():
                first = len(self.rows)
                self.rows += range(layout.size)[layout.span(control)]
                self.states[control.name] = slice(first, len(self.rows))
        self.table = episode.timetable[:, :, 0]
        used = model.dynamics.function.reads | model.running_cost.reads | model.path.reads
        self.timed = np.flatnonzero(used[model.moment.start :] & np.ptp(self.table, 0).astype(bool))

    def build(self) -> CasadiStep:
        model, problem, size = self.model, self.model.problem, len(self.rows)
        state, control = ca.MX.sym("state", size), ca.MX.sym("control", len(model.static))
        after, n = ca.MX.sym("next", size, problem.substeps), ca.MX.sym("n")
        clocks, (residual, cost, path) = self._clocks(n), self._substep()
        columns, solve = ca.horzsplit(after), _solver(residual)

        def previous(column: ca.MX) -> ca.MX:
            # The remembered controls stay those of the step before, through all the substeps.
            known = model.unknowns.stop
            return ca.vertcat(column[:known], state[known:, 0])

        def over_substeps(part: ca.Function) -> list[ca.MX]:
            pairs = zip(columns, [state, *columns], clocks, strict=False)
            return [part(new, previous(old), control, clock) for new, old, clock in pairs]

        def public(name: str, value: ca.MX) -> ca.Function:
            names = ["next", "state", "control", "n"]
            return ca.Function(name, [after, state, control, n], [value], names, [name])

        reached, total = state, 0
        for clock in clocks:
            given = previous(reached), control, clock
            reached = solve(reached, *given)
            total += cost(reached, *given)
        limits = model.path_limits, model.final_limits
        path_bounds, final_bounds = (np.hstack([rows.lower, rows.upper]).T for rows in limits)
        names = ["state", "control", "n"], ["next", "cost"]
        return CasadiStep(
            residual=public("residual", ca.vertcat(*over_substeps(residual))),
            cost=public("cost", sum(over_substeps(cost))),
            constraints=public("constraints", ca.vertcat(*over_substeps(path))),
            step=ca.Function("step", [state, control, n], [reached, total], *names),
            final_cost=self._final("cost", model.final_cost),
            final_constraints=self._final("constraints", model.terminal),
            initial=self._initial(control),
            start=self.episode.first[self.rows, 0],
            states=self.states,
            controls={c.name: model.control_rows(c) for c in problem.controls},
            static=model.static.copy(),
            control_bounds=np.hstack([model.lower, model.upper]).T,
            constraint_bounds=np.tile(path_bounds, problem.substeps),
            final_constraint_bounds=final_bounds,
        )

    def _clocks(self, n: ca.MX) -> list[ca.MX]:
        """For each substep of step n, the rows of z that change with time."""
        problem = self.model.problem
        chosen, clocks = n == ca.DM(np.arange(problem.steps)), []
        for k in range(problem.substeps):
            table = self.table[1 + k :: problem.substeps, self.timed]
            clock = ca.MX(ca.DM(table[0]))
            if np.ptp(table, 0).any():  # The division makes it NaN if n is not one of the steps.
                clock = ca.DM(table.T) @ chosen / ca.sum1(chosen)
            clocks.append(clock)
        return clocks

    def _vector(self, substep: int) -> ca.SX:
        """z in numbers, at the end of a substep."""
        given = self.episode.given[: self.model.moment.start, 0]
        return ca.SX(np.concatenate([given, self.table[substep]]))

    def _substep(self) -> list[ca.Function]:
        """The residual, the cost and the constraints, of (next, state, control, clock)."""
        model, z, known = self.model, self._vector(1), self.model.unknowns.stop
        sizes = len(self.rows), len(self.rows), len(model.static), len(self.timed)
        inputs = after, state, control, clock = [ca.SX.sym("z", size) for size in sizes]
        z[model.current] = ca.vertcat(after[:known], control)
        z[[model.earlier.start + row for row in self.rows]] = state
        z[(model.moment.start + self.timed).tolist(), 0] = clock
        functions = model.dynamics.function, model.running_cost, model.path
        values = [replayed(function, z, self.episode.given) for function in functions]
        values[0] = ca.vertcat(values[0], (after - z[self.rows])[known:, 0])
        return [ca.Function("substep", inputs, [value]) for value in values]

    def _final(self, name: str, function: Function) -> ca.Function:
        z, state = self._vector(-1), ca.SX.sym("state", len(self.rows))
        z[self.rows] = state
        value = replayed(function, z, self.episode.given)
        return ca.Function(f"final_{name}", [state], [value], ["state"], [name])

    def _initial(self, control: ca.MX) -> ca.Function:
        model, first = self.model, self.episode.first[:, 0]
        static = np.flatnonzero(model.static).tolist()
        held, unknowns = ca.MX(ca.DM(first[model.controls])), ca.DM(first[model.unknowns])
        if static:
            held[static] = control[static]
        if static and model.start:
            z = self._vector(0)
            inputs = [ca.SX.sym("z", part.numel()) for part in (unknowns, held)]
            z[model.current] = ca.vertcat(*inputs)
            value = replayed(model.start.function, z, self.episode.given)
            unknowns = _solver(ca.Function("start", inputs, [value]))(unknowns, held)
        state = ca.vertcat(unknowns, held)[self.rows]
        return ca.Function("initial", [control], [state], ["control"], ["state"])


def _solver(residual: ca.Function) -> ca.Function:
    """Takes a guess as the first argument, and gives the root in it."""
    symbols = residual.sx_in()
    slope = ca.Function("slope", symbols, [ca.jacobian(residual(*symbols), symbols[0])])
    inputs = guess, *given = residual.mx_in()
    # CasADi's tolerances are absolute, so one Newton step first finds the size of each equation.
    jacobian = slope(*inputs)
    sums = ca.densify(ca.sum2(ca.fabs(jacobian)))
    better = guess - ca.solve(ca.diag(1 / sums) @ jacobian, residual(*inputs) / sums, "qr")
    size = ca.norm_inf(ca.vertcat(guess, better)) + 1e-100
    fixed = {"is_diff_in": [False] * len(inputs), "is_diff_out": [False] * 3}
    better, sums, size = ca.Function("scales", inputs, [better, sums, size], fixed)(*inputs)
    weights, unit = ca.MX.sym("weights", guess.numel()), ca.MX.sym("unit")
    scaled = residual(guess * unit, *given) / (weights * unit)
    equations = ca.Function("equations", [guess, *given, weights, unit], [scaled])
    options = {"abstol": 1e-14, "abstolStep": 1e-13, "max_iter": 100, "error_on_fail": True}
    root = ca.rootfinder("root", "newton", equations, options)
    return ca.Function("solve", inputs, [size * root(better / size, *given, sums, size)])
