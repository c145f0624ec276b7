"""Optimal feedback for linear problems with quadratic costs: LQR, LQG and policy iteration."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pdectrl.arguments import fraction, require_known
from pdectrl.errors import InputError
from pdectrl.linear import quadratic
from pdectrl.linear.designs import DenseDesign, ModalDesign, Recipe
from pdectrl.linear.kalman import noise_moments
from pdectrl.linear.quadratic import Law
from pdectrl.linear.stages import Stage, check_size
from pdectrl.model.episode import Episode, model_of
from pdectrl.model.instances import Instance, only
from pdectrl.model.interface import interface_of
from pdectrl.model.model import Model
from pdectrl.model.modes import Modes, has_modal_law
from pdectrl.problem import Problem


def require_linear_quadratic(model: Model, method: str, remedy: str) -> None:
    problem = model.problem
    faults = {
        "has no Control": not problem.controls,
        "has nonlinear equations": not model.is_linear,
        "has a cost that is not quadratic": not model.is_linear_quadratic,
        "has a static control": model.static.any(),
    }
    for fault in (fault for fault, found in faults.items() if found):
        raise InputError(f"{method} does not apply, since the problem {fault}. {remedy}")


class LinearFeedback:
    """A policy that is affine in the state, or in its estimate from the sensors.

    It is designed again when an episode shows other parameters, such as a new target.
    """

    def __init__(
        self, problem: Problem, recipe: Recipe, params: Instance, truth: bool = False
    ) -> None:
        self.problem, self._recipe, self._params, self._truth = problem, recipe, dict(params), truth
        model = model_of(problem)
        self._sensed = not truth and any(s in model.remembered for s in problem.unobserved)
        self._modal = has_modal_law(model) and not self._sensed
        self._design: tuple[dict[str, Any], DenseDesign | ModalDesign] | None = None
        self._before: np.ndarray | None = None
        if self._modal:
            named = [*params, *(recipe.about or ())]
            require_known(named, [*problem.variables, "t"], "name in an instance")
        else:
            self._designed({})

    def __reduce__(self) -> tuple:
        return LinearFeedback, (self.problem, self._recipe, self._params, self._truth)

    @property
    def iterates(self) -> list[Law]:
        """The laws that policy iteration went through, where they are dense."""
        return self._designed({}).iterates

    def _designed(self, shown: Mapping[str, Any]) -> DenseDesign | ModalDesign:
        kept = self._design
        if kept is None or any(not np.array_equal(v, kept[0].get(k, ())) for k, v in shown.items()):
            noisy = [] if self._truth else [p for p in self.problem.parameters if p.each_step]
            instance = {**{p.name: noise_moments(p)[0] for p in noisy}, **self._params, **shown}
            episode = Episode(model_of(self.problem), [instance], started=False)
            design = (
                ModalDesign(Modes(episode), self._recipe)
                if self._modal
                else DenseDesign(self.problem, self._recipe, instance, self._sensed)
            )
            read = episode.model.layout.read
            used = {p.name: read(p, episode.given)[0] for p in self.problem.parameters}
            kept = self._design = used | {"t": episode.starts[0]}, design
        return kept[1]

    def modal_law(self, modes: Modes) -> Callable | None:
        """Lets `simulate` run the closed loop mode by mode, on this same problem."""
        fits = self._modal and modes.model.problem is self.problem
        hidden = any(p.hidden for p in self.problem.parameters) and not self._truth
        return ModalDesign(modes, self._recipe) if fits and not hidden else None

    def __call__(self, obs: Any) -> dict[str, Any]:
        if not hasattr(obs, "keys"):
            raise InputError("A feedback takes a dict of the states and 't'. Run it by simulate.")
        problem, seen = self.problem, obs.truth if self._truth else obs
        visible = problem.parameters if self._truth else interface_of(problem).visible
        shown = {p.name: seen[p.name] for p in visible if p.name in seen}
        start = self._params.get("t", 0.0)
        if hasattr(obs, "elapsed"):
            kept = self._design[0]["t"] if self._design else start
            start = obs["t"] - obs.elapsed * obs.problem.horizon
            shown["t"] = start = kept if abs(start - kept) < 1e-6 * problem.dt else start
        needs_clock = self._sensed or not self._recipe.forever
        if needs_clock and not obs.get("t", -np.inf) >= start - 1e-6 * problem.dt:
            raise InputError(
                f"The policy needs the time 't' in the observation, from {start:g} on."
            )
        step = int((obs["t"] - start) / problem.dt + 1e-6) if needs_clock else 0
        design = self._designed(shown)
        model = design.model
        self._before = np.clip(
            design.act(step, seen, self._before), model.lower[:, 0], model.upper[:, 0]
        )
        z = np.concatenate([np.zeros(model.controls.start), self._before])[:, None]
        return {control.name: model.layout.read(control, z)[0] for control in problem.controls}


def design(
    problem: Problem, method: str, params: Any, discount: float, forever: Any, about: Any
) -> LinearFeedback:
    model = model_of(problem)
    discount = fraction(discount, "`discount`")
    if not has_modal_law(model):
        check_size(problem)
    if about is None or not problem.controls or model.static.any():
        remedy = "For a nonlinear problem give `about`, an instance from `steady`; or use `train`."
        require_linear_quadratic(model, method, remedy)
    about = None if about is None else only(about, method)
    return LinearFeedback(problem, Recipe(discount, forever, about), only(params, method))


@dataclass(frozen=True)
class _Algebraic:
    discount: float

    def __call__(self, stage: Stage) -> list[Law]:
        return [quadratic.stationary(stage, self.discount)]


def lqr(
    problem: Problem,
    params: Any = None,
    *,
    infinite: bool | None = None,
    discount: float = 1.0,
    about: Any = None,
) -> LinearFeedback:
    """The optimal feedback of a linear problem with a quadratic cost, clipped to the bounds.

    With sensors, it acts on a Kalman filter's estimate (LQG). `infinite` gives one law for
    ever, and is the default for a continuing problem. Each step counts `discount` times the last.

    `about` is an instance: a nonlinear problem is linearized there, and an infinite law gets the
    feed-forward term that holds its state. `params` sets what the policy cannot observe.
    """
    infinite = model_of(problem).problem.continuing if infinite is None else infinite
    return design(
        problem, "lqr", params, discount, _Algebraic(discount) if infinite else None, about
    )
