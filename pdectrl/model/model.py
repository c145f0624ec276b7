"""A problem's discrete step: its equations, its cost and its constraints."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import sympy

from pdectrl.assembly.clock import MOMENT, Clock
from pdectrl.assembly.evaluator import Evaluator, Outputs, dofs_at, nodes_of
from pdectrl.assembly.function import Function
from pdectrl.assembly.layout import Layout
from pdectrl.assembly.terms import Auxiliaries
from pdectrl.forms import values
from pdectrl.forms.leaves import Variable, leaves_in, variables_in
from pdectrl.forms.schemes import SCHEMES, Step
from pdectrl.forms.symbols import ControlVariable, ParameterVariable, StateVariable, check_bounds
from pdectrl.model import equations
from pdectrl.model.limits import Limits
from pdectrl.model.newton import Equations
from pdectrl.problem import Problem
from pdectrl.spaces.lagrange import Lagrange


class Model:
    """Everything here is a function of one vector z, with a column for each member of a batch:

        unknowns, controls | the same a step earlier | parameters | noise, moment, clock

    The unknowns are the states at the end of the step, then the integrals that stand inside other
    expressions. The first two groups are what an optimizer varies.
    """

    def __init__(self, problem: Problem, determined: dict[StateVariable, sympy.Expr]) -> None:
        self.problem, self.determined = problem, determined
        spaces = [v.space for v in problem.variables.values() if v.space]
        self.space = max(spaces, key=lambda space: space.degree, default=None)
        multipliers = set(equations.algebraic_states(problem)) - determined.keys()
        self.step = Step(problem.dt / problem.substeps, problem.substeps, multipliers)
        self.switches: dict[StateVariable, Variable] = {
            state: ParameterVariable("switch", value=np.ones(1))
            for state in problem.states
            if values.is_symbolic(state.initial) and state not in determined
            if any(isinstance(v, ControlVariable) for v in variables_in(state.initial))
        }
        self._build()
        self.evaluator = lru_cache(maxsize=64)(self._evaluator)
        self.lower, self.upper = self._bounds()
        self.no_control = np.clip(0.0, self.lower, self.upper)

    def _build(self) -> None:
        problem, step, auxiliaries = self.problem, self.step, Auxiliaries()
        running, final = Outputs(auxiliaries), Outputs(auxiliaries)
        running.add("cost", step.dt * SCHEMES[problem.scheme].cost(problem.running_cost, step))
        final.add("cost", step.end(problem.final_cost))
        self.path_limits, self.final_limits = (
            Limits(
                [c for c in problem.constraints if c.final == last], auxiliaries, step, self.space
            )
            for last in (False, True)
        )
        dynamics = equations.step_system(problem, auxiliaries, step)
        start = None
        if self.determined or self.switches:
            start = equations.start_system(
                problem, auxiliaries, step, self.determined, self.switches
            )
            start.add_integrals(needed_only=True)
        dynamics.add_integrals()
        self.integrals = auxiliaries.unknowns
        self.constants = [v for v in auxiliaries.variables.values() if not v.changes]
        self._lay_out()
        self.clock = Clock(self.layout, self.space)
        parts: list = [
            dynamics,
            running,
            final,
            self.path_limits.outputs,
            self.final_limits.outputs,
        ]
        rewritten = [(self.clock.rewritten(p.terms), p.layout) for p in [*parts, start] if p]
        self.varying = slice(self.noise.start, self.layout.size)
        functions = [Function(t, self.layout, rows, problem.mesh) for t, rows in rewritten]
        self.running_cost, self.final_cost, self.path, self.terminal = functions[1:5]
        old = slice(self.earlier.start, self.earlier.start + self.unknowns.stop)
        self.dynamics = Equations(functions[0], self.layout, old)
        self.start = Equations(functions[5], self.layout, old) if start else None
        read = {
            leaf for terms, _ in rewritten[:5] for t in terms for leaf in leaves_in(t.integrand)
        }
        # The variables whose value a step earlier matters.
        self.remembered = {leaf.variable for leaf in read if leaf.role == "old"}

    def _lay_out(self) -> None:
        problem, layout = self.problem, Layout()

        def add(variables: list, role: str = "") -> slice:
            first = layout.size
            for variable in variables:
                layout.add(variable, role, _dofs(variable))
            return slice(first, layout.size)

        unknowns = [*problem.states, *self.integrals.values()]
        self.unknowns, self.controls = add(unknowns), add(problem.controls)
        self.current = slice(0, layout.size)
        self.earlier = add([*unknowns, *problem.controls], "old")
        add([p for p in problem.parameters if not p.each_step])
        add([*self.switches.values(), *self.constants])
        self.noise = add([p for p in problem.parameters if p.each_step])
        spans = [layout.add(*key) for key in MOMENT]
        self.moment = slice(spans[0].start, layout.size)
        # Evaluators need only these rows, so they also serve vectors that were stored.
        self.stored, self.layout = layout.copy(), layout

    def _evaluator(self, value: values.Expression, space: Lagrange | None) -> Evaluator:
        """Of an expression at the nodes of a space, or of a plain number."""
        nodes = nodes_of(space) if space else None
        return Evaluator([(self.step.end(value), nodes)], self.stored, self.space)

    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        z, bounds = np.ones((self.stored.size, 1)), np.zeros((2, self.current.stop))
        for control in self.problem.controls:
            span, dofs = self.layout.span(control), self.layout.dofs(control)
            for side, bound in enumerate((control.lower, control.upper)):
                if not isinstance(bound, np.ndarray):
                    bound = self.evaluator(bound, control.space)(z)[:, 0]
                bounds[side, span] = bound[dofs]
            check_bounds(control.name, *bounds[:, span])
        return bounds[0, self.controls, None], bounds[1, self.controls, None]

    def control_rows(self, control: Variable) -> slice:
        """Where a control lies among the controls."""
        span, first = self.layout.span(control), self.controls.start
        return slice(span.start - first, span.stop - first)

    @property
    def static(self) -> np.ndarray:
        """Which rows of the controls are constant in time."""
        mask = np.zeros(len(self.lower), bool)
        for control in self.problem.controls:
            mask[self.control_rows(control)] = control.static
        return mask

    def moments(self, starts: np.ndarray, substeps: np.ndarray) -> np.ndarray:
        """The rows that say when substeps end: [row, substep, start]. Substep 0 is the start."""
        problem, ends = self.problem, substeps[:, None]
        total = problem.steps * problem.substeps
        times = (starts + problem.horizon * (k / total) for k in (ends, np.maximum(ends - 1, 0)))
        done = (ends - 1) % problem.substeps
        progress = ((done + 1) / problem.substeps, done / problem.substeps)
        return np.array(np.broadcast_arrays(1.0, *times, *progress))

    def timetable(self, starts: np.ndarray) -> np.ndarray:
        """The moment and the clock's rows at every substep: [substep, row, start]."""
        count = self.problem.steps * self.problem.substeps + 1
        moments = self.moments(starts, np.arange(count)).reshape(len(MOMENT), -1)
        rows = np.vstack([moments, self.clock.values(moments)])
        return rows.reshape(len(rows), count, -1).transpose(1, 0, 2).copy()


def _dofs(variable: Variable) -> np.ndarray | None:
    if isinstance(variable, ControlVariable) and variable.on and variable.space:
        return dofs_at(nodes_of(variable.space, variable.on).nodes, variable.components)
    return None
