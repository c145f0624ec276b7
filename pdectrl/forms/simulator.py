"""Someone else's time step, standing where a weak form does."""

from __future__ import annotations

import pickle
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import sympy

from pdectrl.arguments import require_function
from pdectrl.errors import DeclarationError
from pdectrl.forms.leaves import Difference, Variable
from pdectrl.forms.measures import dx
from pdectrl.forms.symbols import ControlVariable, ParameterVariable, StateVariable


class Wrapped(sympy.Atom):
    """The step function, as the argument of a SymPy expression."""

    def __new__(cls, step: Callable, variables: tuple, differentiable: bool, name: str) -> Wrapped:
        self = super().__new__(cls)
        self.step = step
        self.variables = variables
        self.differentiable = differentiable
        self.name = name
        return self

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return _restore, (
            cloudpickle.dumps(self.step),
            self.variables,
            self.differentiable,
            self.name,
        )

    def _hashable_content(self) -> tuple:
        return (self.name,)

    def _sympystr(self, printer: Any) -> str:
        return getattr(self.step, "__name__", "step")


def _restore(step: bytes, *others: Any) -> Wrapped:
    return Wrapped(pickle.loads(step), *others)


class Rate(sympy.Expr):
    """What a simulator does to a state. Its arguments let a problem find every symbol."""

    is_commutative = is_real = True
    is_number = False


def Simulator(step: Callable, symbols: Sequence[Any], differentiable: bool = False) -> sympy.Expr:
    """A `form` that leaves the time step to `step(values, dt)`, which returns the next states.

    `values` has "t" and each of `symbols` by name, with the batch as the first axis. They are NumPy
    arrays, or if the step is `differentiable`, float64 torch tensors.
    """
    require_function(step, "values, dt", "The first argument of Simulator", DeclarationError)
    symbols = symbols if isinstance(symbols, list | tuple) else ()
    variables: list[Any] = [getattr(symbol, "variable", None) for symbol in symbols]
    kinds = StateVariable | ControlVariable | ParameterVariable
    states: list[Variable] = [v for v in variables if isinstance(v, StateVariable)]
    if not states or not all(isinstance(v, kinds) for v in variables):
        raise DeclarationError(
            "Simulator takes a function step(values, dt), and a list of the states, controls and "
            "parameters that it reads, with at least one state."
        )
    if any(getattr(state, "dirichlet", ()) for state in states):
        raise DeclarationError("A simulator imposes its own boundary values. Remove `dirichlet`.")
    wrapped = Wrapped(step, tuple(variables), bool(differentiable), uuid.uuid4().hex)
    rate = Rate(wrapped, *(leaf for variable in variables for leaf in variable.leaves()))
    measure = dx if any(variable.space for variable in variables) else 1
    leaves = [leaf for state in states for leaf in state.leaves()]
    return sympy.Add(*((Difference(y) - rate) * y.as_role("test") for y in leaves)) * measure


def simulator_in(form: sympy.Expr) -> Wrapped | None:
    found = form.atoms(Wrapped)
    if not found:
        return None
    wrapped = found.pop()
    alone = Simulator(wrapped.step, [variable.symbol() for variable in wrapped.variables])
    if found or alone.xreplace({alone.atoms(Wrapped).pop(): wrapped}) != form:
        raise DeclarationError(
            "A Simulator is the whole form. Put other terms in its step function."
        )
    return wrapped
