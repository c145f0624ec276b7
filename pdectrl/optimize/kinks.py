"""Costs with kinks, such as |u|: solved as the limit of costs whose kinks are rounded off."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import sympy

from pdectrl.errors import ConvergenceError
from pdectrl.forms.leaves import variables_in
from pdectrl.forms.symbols import ControlVariable, Parameter, StateVariable
from pdectrl.model.episode import model_of
from pdectrl.model.result import Result
from pdectrl.optimize.settings import Guess, Settings, guess_of
from pdectrl.problem import Problem
from pdectrl.trajectory.horizon import Horizon
from pdectrl.trajectory.trajectory import Trajectory

Method = Callable[[Horizon, Guess, Settings], Result]
_KINKED = (sympy.Abs, sympy.Max, sympy.Min)


def has_kinks(problem: Problem) -> bool:
    return any(_kinks(problem.running_cost + problem.final_cost))


def _kinks(expression: sympy.Basic) -> Iterator[sympy.Basic]:
    """Those that the optimizer's choices can cross. A power above one has a slope everywhere."""
    if expression.is_Pow and expression.exp.is_Number and expression.exp > 1:
        return
    if isinstance(expression, _KINKED) and any(
        isinstance(v, StateVariable | ControlVariable) for v in variables_in(expression)
    ):
        yield expression
    for arg in expression.args:
        yield from _kinks(arg)


def _rounded(problem: Problem) -> tuple[Problem, dict[str, sympy.Expr]]:
    """The problem with a radius for each kink, and what changes sign at each."""
    kinks = set(_kinks(problem.running_cost + problem.final_cost))
    crossing: dict[str, sympy.Expr] = {}

    def size(value: sympy.Expr) -> sympy.Expr:
        name = f"radius of kink {len(crossing)}"
        crossing[name] = value
        return sympy.sqrt(value**2 + Parameter(name, 1.0) ** 2)

    def smooth(part: sympy.Basic) -> sympy.Basic:
        if not part.has(*kinks):
            return part
        first, *others = args = [smooth(arg) for arg in part.args]
        if part not in kinks:
            return part.func(*args)
        sign = -1 if isinstance(part, sympy.Min) else 1
        for other in others:
            first = (first + other + sign * size(first - other)) / 2
        return first if others else size(first)

    costs = {name: smooth(getattr(problem, name)) for name in ("running_cost", "final_cost")}
    return problem.replace(**costs), crossing


def solve_with_kinks(method: Method, horizon: Horizon, guess: Guess, settings: Settings) -> Result:
    """Shrinks the radii until the true cost settles. Its error falls with the radius."""
    problem, instance = horizon.model.problem, horizon.episode.instances[0]
    rounded, crossing = problem.derived(_rounded)
    radii, iterations, before = dict.fromkeys(crossing, 1.0), 0, np.inf
    # A few iterations show the sizes, so that the first radii do not depend on the units.
    near = Horizon(model_of(rounded), {**instance, **radii})
    try:
        found = method(near, guess, replace(settings, max_iterations=3))
    except ConvergenceError as error:
        found = error.result
    radii = {name: abs(found[value]).max() or 1.0 for name, value in crossing.items()}
    history: tuple[float, ...] = ()
    for stage in range(20):
        near = Horizon(model_of(rounded), {**instance, **radii})
        found = method(near, guess, replace(settings, is_near=stage > 1))
        guess, iterations = guess_of(near, found), iterations + found.iterations
        history += found.history
        best = Trajectory(horizon, guess.x).result(
            method=found.method, iterations=iterations, history=history
        )
        sizes = {name: abs(found[value]).max() for name, value in crossing.items()}
        settled = stage > 3 and abs(best.cost - before) <= 1e3 * settings.tolerance * abs(best.cost)
        if settled or all(sizes[name] <= 1e-9 * radii[name] for name in radii):
            return best
        before = best.cost
        radii = {name: min(radii[name] / 10, sizes[name] or np.inf) for name in radii}
    message = (
        "The cost did not settle as its kinks were sharpened. Smooth them, as in sqrt(u**2 + c)."
    )
    raise ConvergenceError(message, best)
