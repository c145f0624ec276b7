"""The optimum of a linear problem with a quadratic cost, by the Riccati recursion."""

from dataclasses import replace

from pdectrl.errors import InputError
from pdectrl.linear.designs import Recipe
from pdectrl.linear.feedback import LinearFeedback, require_linear_quadratic
from pdectrl.linear.stages import check_size
from pdectrl.model.episode import model_of
from pdectrl.model.failure import answer
from pdectrl.model.instances import Instance
from pdectrl.model.model import Model
from pdectrl.model.modes import has_modal_law
from pdectrl.model.result import Result
from pdectrl.model.simulate import run
from pdectrl.problem import Problem
from pdectrl.spaces.cube import Cube

REMEDY = "Use method='adjoint' or method='direct'."


def require_unbounded(model: Model, method: str) -> None:
    if model.is_bounded:
        raise InputError(f"{method} does not apply, since the controls have bounds. {REMEDY}")


def solve_riccati(problem: Problem, instance: Instance) -> Result:
    """The states come from the closed loop, so an unstable plant is no trouble."""
    if problem.constraints:
        raise InputError(
            f"The Riccati method does not apply, since there are constraints. {REMEDY}"
        )
    if not isinstance(problem.mesh, Cube) or not has_modal_law(model_of(problem)):
        check_size(problem, problem.steps)
    model = model_of(problem)
    require_unbounded(model, "The Riccati method")
    require_linear_quadratic(model, "The Riccati method", REMEDY)
    policy = LinearFeedback(problem, Recipe(1.0, None, None), instance, truth=True)
    return replace(answer(run(model, policy, [instance]), instance), method="riccati", iterations=1)
