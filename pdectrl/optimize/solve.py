"""The optimum of a problem, by any method."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from pdectrl.arguments import require_known
from pdectrl.errors import ConvergenceError, InputError, SizeError, StepError
from pdectrl.linear.hum import solve_hum
from pdectrl.linear.riccati import solve_riccati
from pdectrl.memory import require_memory, within_memory
from pdectrl.model.episode import model_of
from pdectrl.model.instances import Instance, as_list, is_list
from pdectrl.model.modes import has_modal_law
from pdectrl.model.result import Result
from pdectrl.optimize.adjoint import solve_adjoint
from pdectrl.optimize.direct.method import solve_direct
from pdectrl.optimize.kinks import Method, has_kinks, solve_with_kinks
from pdectrl.optimize.settings import Settings, guess_of
from pdectrl.problem import Problem
from pdectrl.trajectory.horizon import Horizon

_DIRECT_LIMIT = 200_000


@dataclass(frozen=True, eq=False)
class Request:
    """One instance to solve. Each method reads what it needs."""

    problem: Problem
    instance: Instance
    guess: Any
    tolerance: float | None
    max_iterations: int

    @cached_property
    def horizon(self) -> Horizon:
        return Horizon(model_of(self.problem), self.instance)

    def iterate(self, method: Method) -> Result:
        settings = Settings(self.tolerance or 1e-10, self.max_iterations)
        run = partial(solve_with_kinks, method) if has_kinks(self.problem) else method
        return run(self.horizon, guess_of(self.horizon, self.guess), settings)


def _auto(request: Request) -> Result:
    model, problem = model_of(request.problem), request.problem
    if has_modal_law(model) and problem.controls and not model.is_bounded:
        return METHODS["riccati"](request)
    if model.is_tensor and problem.constraints and request.tolerance is None:
        with suppress(InputError, ConvergenceError):
            return METHODS["hum"](request)
    count, width = problem.steps * problem.substeps, model.current.stop
    # IPOPT is the faster with constraints, while its matrix is narrow enough to factorize.
    narrow = (width <= 400 or count == 1) and not (model.is_tensor or model.simulator)
    first, second = ("direct", "adjoint")[:: 1 if problem.constraints and narrow else -1]
    try:
        return METHODS[first](request)
    except (ConvergenceError, StepError, SizeError):
        # Each has its weakness: an unstable plant defeats the adjoint method, for one.
        others = [second] * (second == "adjoint" or width * count <= _DIRECT_LIMIT)
        for other in others + ["hum"] * (request.tolerance is None):
            with suppress(ConvergenceError, StepError, InputError):
                return METHODS[other](request)
        raise


METHODS: dict[str, Callable[[Request], Result]] = {
    "auto": _auto,
    "direct": lambda request: request.iterate(solve_direct),
    "adjoint": lambda request: request.iterate(solve_adjoint),
    "riccati": lambda request: solve_riccati(request.problem, request.instance),
    "hum": lambda request: solve_hum(request.horizon, request.tolerance, request.max_iterations),
}


@within_memory("Use a coarser mesh or fewer steps, and method='adjoint'")
def solve(
    problem: Problem,
    method: str = "auto",
    params: Any = None,
    guess: Any = None,
    *,
    tolerance: float | None = None,
    max_iterations: int = 1000,
) -> Any:
    """The optimum for one instance, or a list of optima for a list of instances.

    `guess` is anything that `simulate` takes as controls, or a list with one for each instance.
    `tolerance` is relative: on the cost (by default 1e-10), or for "hum" on the miss. Raises
    ConvergenceError, which carries the last iterate. For a list, the error's `.results` has the
    optima that were found, and None for the others.
    """
    instances = as_list(params)
    require_known([method], METHODS, "method")
    Settings(1e-10 if tolerance is None else tolerance, max_iterations)
    if not isinstance(problem, Problem):
        model_of(problem)
    guesses = guess if isinstance(guess, list) else [guess] * len(instances)
    if len(guesses) != len(instances):
        raise InputError("A list as `guess` needs one entry for each instance in `params`.")
    requests = [
        Request(problem, instance, start, tolerance, max_iterations)
        for instance, start in zip(instances, guesses, strict=True)
    ]
    if not is_list(params):
        return METHODS[method](requests[0])
    return _solve_each(method, requests)


def _solve_each(method: str, requests: list[Request]) -> list:
    from pdectrl.runs.spread import spread  # One solve need not wait for joblib's import.

    problem = requests[0].problem
    each = (problem.steps + 1) * sum(v.size for v in (*problem.states, *problem.controls))
    require_memory(
        each * len(requests), f"Keeping {len(requests):,} optima", "Solve fewer at a time"
    )
    results: list = [None] * len(requests)
    errors: dict[int, BaseException] = {}
    try:
        with closing(spread(partial(_answer, method), requests, "solve")) as outcomes:
            for index, results[index], error in outcomes:
                if error is not None:
                    errors[index] = error
        if errors:
            errors[min(errors)].add_note(f"This was instance {min(errors)} of `params`.")
            raise errors[min(errors)]
    except BaseException as error:
        error.results = results  # type: ignore[attr-defined]
        error.add_note("The optima of the others are this exception's `.results`.")
        raise
    return results


def _answer(method: str, request: Request) -> Result:
    return METHODS[method](replace(request))  # A copy, so that its horizon is freed.
