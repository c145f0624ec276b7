"""The optimum of a problem, by any method."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pdectrl.errors import InputError
from pdectrl.model.episode import model_of
from pdectrl.model.instances import as_list
from pdectrl.model.result import Result
from pdectrl.optimize.adjoint import solve_adjoint
from pdectrl.optimize.direct import solve_direct
from pdectrl.optimize.horizon import Horizon
from pdectrl.optimize.settings import Guess, Settings, guess_of
from pdectrl.problem import Problem, unknown


def _solve_auto(horizon: Horizon, guess: Guess, settings: Settings) -> Result:
    """IPOPT is the faster with constraints, while its matrix is narrow enough to factorize."""
    constrained = len(horizon.outputs) > 2
    narrow = horizon.model.current.stop <= 400 or horizon.count == 1
    return (solve_direct if constrained and narrow else solve_adjoint)(horizon, guess, settings)


METHODS: dict[str, Callable[[Horizon, Guess, Settings], Result]] = {
    "auto": _solve_auto,
    "direct": solve_direct,
    "adjoint": solve_adjoint,
}


def solve(
    problem: Problem,
    method: str = "auto",
    params: Any = None,
    guess: Any = None,
    *,
    tolerance: float = 1e-10,
    max_iterations: int = 1000,
) -> Any:
    """The optimum for one instance, or a list of optima for a list of instances.

    `guess` is anything that `simulate` takes as controls, or a list with one for each instance.
    `tolerance` is relative, on the cost. Raises ConvergenceError, which carries the last iterate.
    """
    model, instances = model_of(problem), as_list(params)
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(unknown(method, METHODS, "method"))
    settings = Settings(tolerance, max_iterations)
    guesses = guess if isinstance(guess, list) else [guess] * len(instances)
    if len(guesses) != len(instances):
        raise InputError("A list as `guess` needs one entry for each instance in `params`.")
    results = []
    for instance, start in zip(instances, guesses, strict=True):
        horizon = Horizon(model, instance)
        results.append(METHODS[method](horizon, guess_of(horizon, start), settings))
    return results if isinstance(params, list | tuple) else results[0]
