"""Time schemes, as rewrites of an expression into the two ends of a step."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import sympy

from pdectrl.forms.algebra import split
from pdectrl.forms.leaves import Difference, Leaf, Variable, leaves_in
from pdectrl.forms.symbols import ControlVariable, DataVariable, ParameterVariable, StateVariable

# How far through its step a substep ends; with the role "old", where it starts.
PROGRESS = Variable("progress", identity="progress")


@dataclass(frozen=True)
class Step:
    """The ends of a substep of length `dt`. `multipliers` have no value at its start."""

    dt: float
    substeps: int = 1
    multipliers: Collection[Leaf] = ()

    def end(self, expression: sympy.Expr) -> sympy.Expr:
        return expression.xreplace(self._differences(expression))

    def start(self, expression: sympy.Expr) -> sympy.Expr:
        """The states and the time are earlier; the control and the noise are the step's own."""
        earlier = {
            leaf: leaf.as_role("old")
            for leaf in leaves_in(expression)
            if leaf.variable.changes and not leaf.role and leaf.plain not in self.multipliers
            if not isinstance(leaf.variable, ControlVariable | ParameterVariable)
        }
        return expression.xreplace(earlier | self._differences(expression))

    def _differences(self, expression: sympy.Expr) -> dict[sympy.Expr, sympy.Expr]:
        return {d: self._difference(d.args[0]) for d in expression.atoms(Difference)}

    def _difference(self, inside: sympy.Expr) -> sympy.Expr:
        after, before = {}, {}
        for leaf in leaves_in(inside):
            if isinstance(leaf.variable, ControlVariable) and leaf.variable.changes:
                # Inside Dt a control ramps through the substeps, so that Dt(u) is the same in each.
                old = leaf.as_role("old")
                ends = (PROGRESS.symbol(), PROGRESS.symbol("old")) if self.substeps > 1 else (1, 0)
                after[leaf], before[leaf] = (old + (leaf - old) * end for end in ends)
        earlier = Step(self.dt).start(inside)
        return (inside.xreplace(after) - earlier.xreplace(before)) / self.dt


def with_mean_data(form: sympy.Expr) -> sympy.Expr:
    """Data over time enters a form as its mean over the step, except inside Dt."""
    means = {
        leaf: leaf.as_role("mean")
        for leaf in leaves_in(form)
        if isinstance(leaf.variable, DataVariable) and leaf.variable.changes
    }
    return form.xreplace(means | {d: d for d in form.atoms(Difference)}) if means else form


def _implicit(expression: sympy.Expr, step: Step) -> sympy.Expr:
    return step.end(expression)


def _explicit(expression: sympy.Expr, step: Step) -> sympy.Expr:
    return step.start(expression)


def _trapezoid(expression: sympy.Expr, step: Step) -> sympy.Expr:
    return (step.end(expression) + step.start(expression)) / 2


def _implicit_where_linear(expression: sympy.Expr, step: Step) -> sympy.Expr:
    """Terms that are nonlinear in the states and controls are taken at the step's start."""
    parts = split(
        expression,
        lambda leaf: isinstance(leaf.variable, StateVariable | ControlVariable) and not leaf.role,
    )
    return step.end(parts.constant + parts.linear) + step.start(parts.rest)


@dataclass(frozen=True)
class Scheme:
    """If it takes linear terms `explicit`ly, each step's stability is checked."""

    equation: Callable[[sympy.Expr, Step], sympy.Expr]
    cost: Callable[[sympy.Expr, Step], sympy.Expr]
    explicit: bool = False


SCHEMES = {
    "implicit_euler": Scheme(equation=_implicit, cost=_implicit),
    "crank_nicolson": Scheme(equation=_trapezoid, cost=_trapezoid),
    "explicit_euler": Scheme(equation=_explicit, cost=_explicit, explicit=True),
    "imex": Scheme(equation=_implicit_where_linear, cost=_implicit),
}
