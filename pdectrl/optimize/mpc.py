"""Model predictive control."""

from typing import Any

import numpy as np

from pdectrl.arguments import count, require_known
from pdectrl.assembly.clock import transferred
from pdectrl.errors import InputError
from pdectrl.model.episode import model_of
from pdectrl.model.result import Result
from pdectrl.optimize.solve import METHODS, solve
from pdectrl.problem import Problem


class Planner:
    """At each call it solves a window of the problem, starting from the plan before."""

    def __init__(self, problem: Problem, steps: int, method: str) -> None:
        self.problem, self._steps, self._method = problem, steps, method
        self._windows: dict[tuple[int, bool], Problem] = {}
        self.reset()

    def reset(self) -> None:
        self.plan: Result | None = None

    def __call__(self, obs: Any) -> dict[str, Any]:
        if not hasattr(obs, "truth"):
            raise InputError("MPC plans from obs.truth. Run it through simulate or compare.")
        problem, plant, truth = self.problem, obs.problem, obs.truth
        instance = {"t": truth["t"]}
        for name in problem.variables.keys() & truth.keys():
            instance[name] = _moved(truth[name], name, plant, problem)
        for state in model_of(problem).remembered.intersection(problem.states):
            if state.name not in truth:
                raise InputError(
                    f"The plant has no state named {state.name!r}. MPC matches states by name."
                )
        left = max(round((problem.horizon - obs.elapsed * plant.horizon) / problem.dt), 1)
        ends = not problem.continuing and left <= self._steps
        window = self._window(left if ends else self._steps, ends)
        self.plan = solve(window, self._method, instance, self.plan, tolerance=1e-8)
        return {
            c.name: _moved(self.plan[c.name][0], c.name, problem, plant) for c in problem.controls
        }

    def _window(self, steps: int, ends: bool) -> Problem:
        """The final cost stands at the end of every window. Final constraints wait for the last."""
        if (steps, ends) not in self._windows:
            problem = self.problem
            constraints = [c for c in problem.constraints if ends or not c.final]
            # A sensor for each symbol keeps those that stand only in a constraint.
            sensors = {name: problem[name] for name in problem.variables}
            self._windows[steps, ends] = problem.replace(
                horizon=steps * problem.dt, steps=steps, constraints=constraints, sensors=sensors
            )
        return self._windows[steps, ends]


def _moved(value: Any, name: str, source: Problem, target: Problem) -> Any:
    a, b = (getattr(problem.variables.get(name), "space", None) for problem in (source, target))
    return transferred(np.asarray(value), a, b) if a and b else value


def mpc(problem: Problem, steps: int, method: str = "auto") -> Planner:
    """A policy that plans `steps` ahead on `problem`, from `obs.truth` matched by name.

    The problem may have another mesh, step or equation than the plant.
    """
    if model_of(problem).static.any() or not problem.controls:
        raise InputError("MPC needs controls that can change at each step, and no static ones.")
    require_known([method], METHODS, "method")
    return Planner(problem, count(steps, "`steps`"), method)
