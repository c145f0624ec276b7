"""A problem's discrete step: its equations, its cost and its constraints."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import sympy

from pdectrl.assembly.clock import MOMENT, Clock
from pdectrl.assembly.evaluator import Evaluator, Outputs, finest
from pdectrl.assembly.function import Function
from pdectrl.assembly.layout import Layout, stored_dofs
from pdectrl.assembly.projection import Projector
from pdectrl.assembly.tensor import function_of
from pdectrl.assembly.terms import Auxiliaries, nodes_of
from pdectrl.forms import values
from pdectrl.forms.leaves import Leaf, Variable, leaves_in, variables_in
from pdectrl.forms.schemes import SCHEMES, Step
from pdectrl.forms.simulator import simulator_in
from pdectrl.forms.symbols import ControlVariable, ParameterVariable, StateVariable, check_bounds
from pdectrl.memory import require_memory
from pdectrl.model import equations
from pdectrl.model.diagonal import diagonalized
from pdectrl.model.equations import System
from pdectrl.model.limits import Limits
from pdectrl.model.newton import Equations
from pdectrl.model.wrapped import WrappedEquations, WrappedFunction
from pdectrl.problem import Problem
from pdectrl.shaped import Shaped
from pdectrl.spaces.lagrange import Lagrange
from pdectrl.spaces.space import Space
from pdectrl.spaces.wavelets import Wavelets


class Model:
    """Everything here is a function of one vector z, with a column for each member of a batch:

        unknowns, controls | the same a step earlier | parameters | noise, moment, clock

    The unknowns are the states at the end of the step, then the integrals that stand inside other
    expressions. The first two groups are what an optimizer varies.
    """

    def __init__(
        self, problem: Problem, determined: dict[Leaf, sympy.Expr], tensor: bool = True
    ) -> None:
        _require_room(problem)
        self.problem, self.determined, self.is_tensor = problem, determined, tensor
        self.space = finest(v.space for v in problem.variables.values())
        multipliers = set(equations.algebraic_components(problem)) - determined.keys()
        self.step = Step(problem.dt / problem.substeps, problem.substeps, multipliers)
        self.switches: dict[StateVariable, Variable] = {
            state: ParameterVariable("switch", value=np.ones(1))
            for state in problem.states
            if values.is_symbolic(state.initial) and determined.keys().isdisjoint(state.leaves())
            if any(isinstance(v, ControlVariable) for v in variables_in(state.initial))
        }
        self.simulator = simulator_in(problem.form)
        self.is_explicit = SCHEMES[problem.scheme].explicit and not self.simulator
        self._build()
        self.representer = lru_cache(maxsize=64)(self._representer)
        self.evaluator = lru_cache(maxsize=64)(self._evaluator)
        bounds, shape = self._bounds(), (self.controls.stop - self.controls.start, 1)
        self.is_bounded = bool(np.isfinite(bounds).any())
        self.lower, self.upper, self.no_control = (
            np.broadcast_to(column[:, None], shape) for column in (*bounds, np.clip(0.0, *bounds))
        )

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
        self.constants += self.path_limits.targets + self.final_limits.targets
        self._lay_out()
        self.clock = Clock(self.layout, self.space)
        outputs = [running, final, self.path_limits.outputs, self.final_limits.outputs]
        parts: list[Any] = [dynamics, *outputs, start]
        for part in filter(None, parts):
            part.terms = self.clock.rewritten(part.terms)
        self.dynamics, self.start = self._equations(dynamics, start)
        fixed = self.earlier.stop if self.is_tensor else None
        self.running_cost, self.final_cost, self.path, self.terminal = (
            function_of(part.terms, self.layout, part.layout, problem.mesh, fixed)
            for part in outputs
        )
        terms = [*dynamics.terms, *(term for part in outputs for term in part.terms)]
        read = {leaf for term in terms for leaf in leaves_in(term.integrand)}
        # The variables whose value a step earlier matters.
        self.remembered = {leaf.variable for leaf in read if leaf.role == "old"}
        self.remembered.update(problem.states if self.simulator else ())

    def _equations(self, step: System, start: System | None) -> tuple[Any, Any]:
        """Those of a step and of the start, by tensor products where both allow it."""
        layout, mesh = self.layout, self.problem.mesh
        old = slice(self.earlier.start, self.earlier.start + self.unknowns.stop)

        def by_products(system: System) -> Any:
            return diagonalized(system.terms, system.layout, layout, mesh, old, self.earlier.stop)

        def assembled(system: System) -> Equations:
            function = Function(system.terms, layout, system.layout, mesh)
            if self.simulator and system is step:
                wrapped = WrappedFunction(function, self.simulator, layout, self.step.dt)
                return WrappedEquations(wrapped, layout, old, self.fill_integrals)
            return Equations(function, layout, old)

        if self.is_tensor and not self.simulator:
            found = by_products(step), start and by_products(start)
            if found[0] and (found[1] or not start):
                return found
        self.is_tensor = False
        return assembled(step), start and assembled(start)

    def _lay_out(self) -> None:
        problem, layout = self.problem, Layout()

        def add(variables: list, role: str = "") -> slice:
            first = layout.size
            for variable in variables:
                layout.add(variable, role, stored_dofs(variable))
            return slice(first, layout.size)

        unknowns = [*problem.states, *self.integrals.values()]
        self.unknowns, self.controls = add(unknowns), add(problem.controls)
        self.current = slice(0, layout.size)
        self.earlier = add([*unknowns, *problem.controls], "old")
        self.old_controls = slice(self.earlier.start + self.controls.start, layout.size)
        add([p for p in problem.parameters if not p.each_step])
        add([*self.switches.values(), *self.constants])
        self.noise = add([p for p in problem.parameters if p.each_step])
        spans = [layout.add(*key) for key in MOMENT]
        self.moment = slice(spans[0].start, layout.size)
        self.rows = self.controls.start, self.earlier.start, self.noise.start, self.moment.start
        # Evaluators need only these rows, so they also serve vectors that were stored.
        self.stored, self.layout = layout.copy(), layout

    def _evaluator(self, value: values.Expression, space: Space | None) -> Evaluator:
        """Of an expression at the nodes of a space, or of a plain number."""
        nodes = nodes_of(space) if space else None
        return Evaluator([(self.step.end(value), nodes)], self.stored, self.space)

    def _representer(self, value: values.Expression, space: Space | None) -> Evaluator | Projector:
        """Of an expression as a field: its values at the nodes, or its projection on wavelets."""
        if isinstance(space, Wavelets) and self.space:
            return Projector(value, space, self.stored, self.space)
        return self.evaluator(value, space)

    @cached_property
    def is_linear_quadratic(self) -> bool:
        """Whether the equations are linear and the costs at most quadratic."""
        return self.is_linear and all(
            cost.degree(slice(0, self.earlier.stop)) <= 2
            for cost in (self.running_cost, self.final_cost)
        )

    @cached_property
    def is_linear(self) -> bool:
        systems = (system for system in (self.dynamics, self.start) if system)
        return all(system.function.degree(slice(0, self.earlier.stop)) <= 1 for system in systems)

    def _bounds(self) -> np.ndarray:
        """The lower and the upper, with one column if no control has any."""
        given = [bound for c in self.problem.controls for bound in (c.lower, c.upper)]
        if all(isinstance(bound, np.ndarray) and np.isinf(bound).all() for bound in given):
            return np.array([[-np.inf], [np.inf]])
        bounds = np.empty((2, self.controls.stop - self.controls.start))
        for control in self.problem.controls:
            span, dofs = self.control_rows(control), self.layout.dofs(control)
            for side, bound in enumerate((control.lower, control.upper)):
                if not isinstance(bound, np.ndarray):
                    evaluate = self.evaluator(bound, control.space)
                    bound = evaluate(np.ones((self.stored.size, 1)))[:, 0]
                bounds[side, span] = bound[dofs]
            check_bounds(control.name, *bounds[:, span])
        return bounds

    def fill_integrals(self, z: np.ndarray) -> None:
        if self.integrals:
            evaluate = self.evaluator(Shaped(list(self.integrals)), None)
            z[self.unknowns][-len(self.integrals) :] = evaluate(z)

    def control_rows(self, control: Variable) -> slice:
        """Where a control lies among the controls."""
        span, first = self.layout.span(control), self.controls.start
        return slice(span.start - first, span.stop - first)

    @cached_property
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
        times = (starts + problem.horizon * k / total for k in (ends, np.maximum(ends - 1, 0)))
        done = (ends - 1) % problem.substeps
        progress = ((done + 1) / problem.substeps, done / problem.substeps)
        return np.array(np.broadcast_arrays(1.0, *times, *progress))

    def timetable(self, starts: np.ndarray) -> np.ndarray:
        """The moment and the clock's rows at every substep: [substep, row, start]."""
        return self._timetable(starts) if starts.any() else self._usual_timetable

    @cached_property
    def _usual_timetable(self) -> np.ndarray:
        return self._timetable(np.zeros(1))

    def _timetable(self, starts: np.ndarray) -> np.ndarray:
        count = self.problem.steps * self.problem.substeps + 1
        numbers = 4 * count * len(starts) * (len(MOMENT) + self.clock.size)
        require_memory(numbers, f"The times and data of {count - 1:,} steps", "Take fewer steps")
        moments = self.moments(starts, np.arange(count)).reshape(len(MOMENT), -1)
        rows = np.vstack([moments, self.clock.values(moments)])
        return rows.reshape(len(rows), count, -1).transpose(1, 0, 2).copy()


def _require_room(problem: Problem) -> None:
    """Assembly takes about four numbers for each entry of each cell's matrices."""
    states, controls = (
        sum(
            v.components * v.space.element.nodes.shape[1]
            for v in group
            if isinstance(v.space, Lagrange)
        )
        for group in (problem.states, problem.controls)
    )
    if cells := states and problem.mesh.ncells:
        require_memory(
            4 * cells * states * (2 * states + controls), f"Assembling on {cells:,} cells"
        )
