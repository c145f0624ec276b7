"""The equations of a step and of the start, as terms."""

import numpy as np
import sympy

from pdectrl.assembly.layout import Layout
from pdectrl.assembly.terms import Auxiliaries, Nodes, Term, nodes_of
from pdectrl.forms.leaves import Difference, Leaf, Variable, leaves_in, variables_in
from pdectrl.forms.measures import dx
from pdectrl.forms.schemes import SCHEMES, Step, with_mean_data
from pdectrl.forms.simulator import Wrapped
from pdectrl.forms.symbols import StateVariable
from pdectrl.forms.values import Expression, components
from pdectrl.problem import Problem
from pdectrl.spaces.wavelets import Wavelets

# The role of the test function of an equation that sets a value at a node.
PIN = "pin"


def by_component(problem: Problem) -> dict[Leaf, sympy.Expr]:
    """The part of the form that each component of each state's test function multiplies."""
    tests = [leaf for leaf in leaves_in(problem.form) if leaf.role == "test"]
    return {
        leaf: problem.form.xreplace({v: sympy.S.Zero for v in tests if v.plain != leaf})
        for state in problem.states
        for leaf in state.leaves()
    }


def algebraic_components(problem: Problem) -> list[Leaf]:
    """Those that stand in no Dt."""
    evolving = {leaf.plain for leaf in leaves_in(sympy.Tuple(*problem.form.atoms(Difference)))}
    return [leaf for state in problem.states for leaf in state.leaves() if leaf not in evolving]


def is_algebraic(equation: sympy.Expr) -> bool:
    return not equation.has(Difference)


def determined_components(problem: Problem) -> dict[Leaf, sympy.Expr]:
    """Those that equations without Dt determine, each with one of those equations.

    The others without Dt are multipliers, such as a pressure.
    """
    equations, algebraic = by_component(problem), algebraic_components(problem)
    spare = [leaf for leaf in equations if leaf not in algebraic and is_algebraic(equations[leaf])]
    chosen = {}
    for leaf in algebraic:
        # An equation may be tested with another state's test function, as in Cahn-Hilliard.
        alike = (other for other in spare if other.variable.space == leaf.variable.space)
        owner = leaf if is_algebraic(equations[leaf]) else next(alike, None)
        if owner is not None:
            spare = [other for other in spare if other != owner]
            tests = (v for v in leaves_in(equations[owner]) if v.role == "test")
            renamed = {v: Leaf(leaf.variable, leaf.component, v.axes, "test") for v in tests}
            chosen[leaf] = equations[owner].xreplace(renamed)
    while True:
        holds = {
            leaf: {other.plain for other in leaves_in(e) if not other.role} & set(algebraic)
            for leaf, e in chosen.items()
        }
        held = set().union(*holds.values())
        kept = [k for k in chosen if k in held and holds[k] and holds[k] <= chosen.keys()]
        if len(kept) == len(chosen):
            return chosen
        chosen = {leaf: chosen[leaf] for leaf in kept}


class System:
    """Collects one equation for each unknown, in the order of the unknowns."""

    def __init__(self, auxiliaries: Auxiliaries, step: Step) -> None:
        self.layout, self._auxiliaries, self._step = Layout(), auxiliaries, step
        self.terms: list[Term] = []

    def add_weak(self, state: StateVariable, equation: sympy.Expr, fixed: list[Leaf]) -> None:
        """A state's equation, with the Dirichlet conditions of `fixed` in place of their rows."""
        self.layout.add(state, "test")
        self.terms += self._auxiliaries.terms(equation)
        if state.space is None or not state.dirichlet:
            return
        owner = np.full((state.space.nodes, state.components), -1)
        for entry, (group, parts) in enumerate(state.dirichlet):
            given = np.array(
                [p is not None and v in fixed for p, v in zip(parts, state.leaves(), strict=True)]
            )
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
        weak = isinstance(variable.space, Wavelets)
        nodes = nodes_of(variable.space) if variable.space and not weak else None
        for leaf, part in zip(variable.leaves(), components(value), strict=True):
            residual = (leaf - part) * leaf.as_role(PIN)
            self.terms += self._auxiliaries.terms(residual * dx if weak else residual, nodes)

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
    equations, scheme = by_component(problem), SCHEMES[problem.scheme].equation
    for state in problem.states:
        if problem.form.has(Wrapped):
            system.add_value(state, 0 * state.symbol())
            continue
        parts = [equations[leaf] for leaf in state.leaves()]
        stepped = (
            step.end(e) if is_algebraic(e) else scheme(with_mean_data(e), step) for e in parts
        )
        system.add_weak(state, sympy.Add(*stepped), state.leaves())
    return system


def start_system(
    problem: Problem,
    auxiliaries: Auxiliaries,
    step: Step,
    determined: dict[Leaf, sympy.Expr],
    switches: dict[StateVariable, Variable],
) -> System:
    """Takes the given values, with the role "old", to a state that the first step can start from.

    A state whose `initial` holds a static control has a switch, which an instance can turn off.
    """
    system = System(auxiliaries, step)
    for state in problem.states:
        if solved := [leaf for leaf in state.leaves() if leaf in determined]:
            kept = (v for v in state.leaves() if v not in solved)
            parts = [(v - v.as_role("old")) * v.as_role("test") * dx for v in kept]
            system.add_weak(state, sympy.Add(*parts, *(determined[v] for v in solved)), solved)
        elif state in switches:
            chosen = [switches[state].symbol() * part for part in components(state.initial)]
            given = state.leaves("old")
            system.add_value(state, sympy.Matrix(given) + sympy.Matrix(chosen))
        else:
            system.add_value(state, state.symbol("old"))
    return system
