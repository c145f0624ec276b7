"""The equations of a step and of the start, as terms."""

from __future__ import annotations

import numpy as np
import sympy

from pdectrl.assembly.evaluator import nodes_of
from pdectrl.assembly.layout import Layout
from pdectrl.assembly.terms import Auxiliaries, Nodes, Term
from pdectrl.forms.leaves import Difference, Leaf, Variable, leaves_in, variables_in
from pdectrl.forms.schemes import SCHEMES, Step, with_mean_data
from pdectrl.forms.symbols import StateVariable
from pdectrl.forms.values import Expression, components
from pdectrl.problem import Problem

# The role of the test function of an equation that sets a value at a node.
PIN = "pin"


def by_state(problem: Problem) -> dict[StateVariable, sympy.Expr]:
    """The part of the form that each state's test function multiplies."""
    tests = [leaf for leaf in leaves_in(problem.form) if leaf.role == "test"]
    return {
        state: problem.form.xreplace({v: sympy.S.Zero for v in tests if v.variable != state})
        for state in problem.states
    }


def algebraic_states(problem: Problem) -> list[StateVariable]:
    """The states that stand in no Dt."""
    evolving = variables_in(sympy.Tuple(*problem.form.atoms(Difference)))
    return [state for state in problem.states if state not in evolving]


def is_algebraic(equation: sympy.Expr) -> bool:
    return not equation.has(Difference)


def determined_states(problem: Problem) -> dict[StateVariable, sympy.Expr]:
    """The states that equations without Dt determine, each with one of those equations.

    The other states without Dt are multipliers, such as a pressure.
    """
    equations, algebraic = by_state(problem), algebraic_states(problem)
    spare = [s for s in equations if s not in algebraic and is_algebraic(equations[s])]
    chosen = {}
    for state in algebraic:
        # An equation may be tested with another state's test function, as in Cahn-Hilliard.
        own = is_algebraic(equations[state])
        owner = state if own else next((s for s in spare if s.space == state.space), None)
        if owner is not None:
            spare = [s for s in spare if s != owner]
            tests = (leaf for leaf in leaves_in(equations[owner]) if leaf.role == "test")
            renamed = {v: Leaf(state, v.component, v.axes, "test") for v in tests}
            chosen[state] = equations[owner].xreplace(renamed)
    while True:
        holds = {
            state: {leaf.variable for leaf in leaves_in(e) if not leaf.role} & set(algebraic)
            for state, e in chosen.items()
        }
        held = set().union(*holds.values())
        kept = [s for s in chosen if s in held and holds[s] and holds[s] <= chosen.keys()]
        if len(kept) == len(chosen):
            return chosen
        chosen = {state: chosen[state] for state in kept}


class System:
    """Collects one equation for each unknown, in the order of the unknowns."""

    def __init__(self, auxiliaries: Auxiliaries, step: Step) -> None:
        self.layout, self._auxiliaries, self._step = Layout(), auxiliaries, step
        self.terms: list[Term] = []

    def add_weak(self, state: StateVariable, equation: sympy.Expr) -> None:
        """A state's equation, with its Dirichlet conditions in place of the rows that they fix."""
        self.layout.add(state, "test")
        self.terms += self._auxiliaries.terms(equation)
        if state.space is None or not state.dirichlet:
            return
        owner = np.full((state.space.nodes, state.components), -1)
        for entry, (group, parts) in enumerate(state.dirichlet):
            given = np.array([part is not None for part in parts])
            owner[np.ix_(state.space.nodes_on(group), given)] = entry
        rows, pinned = self.layout.rows[state, "test"], owner.ravel() >= 0
        self.layout.rows[state, "test"] = np.where(pinned, -1, rows)
        self.layout.rows[state, PIN] = np.where(pinned, rows, -1)
        for entry, (_, parts) in enumerate(state.dirichlet):
            for leaf, part in zip(state.leaves(), parts, strict=True):
                if len(nodes := np.flatnonzero(owner[:, leaf.component] == entry)):
                    residual = (leaf - self._step.end(part)) * leaf.as_role(PIN)
                    self.terms += self._auxiliaries.terms(residual, Nodes(state.space, nodes))

    def add_value(self, variable: Variable, value: Expression) -> None:
        self.layout.add(variable, PIN)
        nodes = nodes_of(variable.space) if variable.space else None
        for leaf, part in zip(variable.leaves(), components(value), strict=True):
            self.terms += self._auxiliaries.terms((leaf - part) * leaf.as_role(PIN), nodes)

    def add_integrals(self, needed_only: bool = False) -> None:
        """The equation of each auxiliary. One that is not needed keeps its guess."""
        definitions = {
            v: self._auxiliaries.definition(f) for f, v in self._auxiliaries.unknowns.items()
        }
        needed = {v for term in self.terms for v in variables_in(term.integrand)}
        for variable, term in reversed(definitions.items()):
            if variable in needed:
                needed.update(variables_in(term.integrand))
        for variable, term in definitions.items():
            if needed_only and variable not in needed:
                self.add_value(variable, variable.symbol("old"))
            else:
                self.layout.add(variable, "test")
                self.terms += [term, Term(-variable.symbol() * variable.symbol("test"), None)]


def step_system(problem: Problem, auxiliaries: Auxiliaries, step: Step) -> System:
    system = System(auxiliaries, step)
    for state, equation in by_state(problem).items():
        equation = with_mean_data(equation)
        if is_algebraic(equation):
            system.add_weak(state, step.end(equation))
        else:
            system.add_weak(state, SCHEMES[problem.scheme].equation(equation, step))
    return system


def start_system(
    problem: Problem,
    auxiliaries: Auxiliaries,
    step: Step,
    determined: dict[StateVariable, sympy.Expr],
    switches: dict[StateVariable, Variable],
) -> System:
    """Takes the given values, with the role "old", to a state that the first step can start from.

    A state whose `initial` holds a static control has a switch, which an instance can turn off.
    """
    system = System(auxiliaries, step)
    for state in problem.states:
        if state in determined:
            system.add_weak(state, determined[state])
        elif state in switches:
            chosen = [switches[state].symbol() * part for part in components(state.initial)]
            given = state.leaves("old")
            system.add_value(state, sympy.Matrix(given) + sympy.Matrix(chosen))
        else:
            system.add_value(state, state.symbol("old"))
    return system
