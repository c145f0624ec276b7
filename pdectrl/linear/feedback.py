"""Optimal feedback for linear problems with quadratic costs: LQR, LQG and policy iteration."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pdectrl.arguments import fraction, require_known
from pdectrl.errors import InputError
from pdectrl.forms.leaves import Variable
from pdectrl.linear import quadratic
from pdectrl.linear.kalman import Filter, noise_moments
from pdectrl.linear.quadratic import Diagonal, Law
from pdectrl.linear.stages import Stage, Stages, check_size, start_of, with_sensors_as_rows
from pdectrl.model.episode import Episode, model_of
from pdectrl.model.instances import Instance, only
from pdectrl.model.interface import interface_of
from pdectrl.model.model import Model
from pdectrl.model.modes import CONTROL, NEW, OLD, Modes, Slab, has_modal_law
from pdectrl.problem import Problem


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to get from stages to laws. `forever` gives iterates, with the stationary law last."""

    discount: float
    forever: Callable[[Stage], list[Law]] | None
    about: Instance | None

    def laws(self, stage: Callable[[int, bool], Stage], steps: int, target: Any) -> list[Law]:
        """One for each step, or the iterates of one for ever."""
        if self.forever is None:
            return quadratic.riccati(
                (stage(n, n == steps - 1) for n in range(steps)[::-1]), self.discount
            )
        first, later = stage(0, False), (stage(n, False) for n in range(1, steps))
        for other in later:
            pairs = zip(first.arrays(), other.arrays(), strict=True)
            if not all(np.allclose(a, b, 1e-9, 1e-12 * abs(a).max(initial=0)) for a, b in pairs):
                raise InputError(
                    "The equations or the cost change with time, so no one law is optimal for "
                    "ever. Use lqr with infinite=False."
                )
        scaled, states, controls = quadratic.balanced(first)
        laws = self.forever(scaled)
        if target is not None:
            laws[-1] = quadratic.holding(scaled, laws[-1], states * target)
        if scaled is first:
            return laws
        return [Law(law.gain * states / controls[:, None], law.offset / controls) for law in laws]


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


def modal_stage(slab: Slab, step: int, final: bool) -> Stage:
    """The slab's cost in (y', y, u), with y' eliminated."""

    def total(tables: tuple[dict, ...], key: Any) -> Any:
        return sum(table[key] for table in tables[: 1 + final] if key in table)

    a, b, c = slab.a, slab.b, slab.c[step % len(slab.c)]
    new, new_old, new_control = (total(slab.H, (NEW, k)) for k in (NEW, OLD, CONTROL))
    loads = tuple({k: g[step % len(g)] for k, g in table.items()} for table in slab.g)
    slope = new * c + total(loads, NEW) / 2
    Q = (new * a + new_old) * a + total(slab.H, (OLD, OLD))
    R = (new * b + new_control) * b + total(slab.H, (CONTROL, CONTROL))
    N = new * a * b + (new_old * b + new_control * a + total(slab.H, (OLD, CONTROL))) / 2
    q = a * slope + (new_old * c + total(loads, OLD)) / 2
    r = b * slope + (new_control * c + total(loads, CONTROL)) / 2
    return Stage(Diagonal(a), Diagonal(b), c, Diagonal(Q), Diagonal(N), Diagonal(R), q, r)


class _DenseDesign:
    def __init__(self, problem: Problem, recipe: Recipe, instance: Instance, sensed: bool) -> None:
        check_size(problem, 1 if recipe.forever else problem.steps)
        source = problem.derived(with_sensors_as_rows) if sensed else problem
        about, steps = recipe.about, problem.steps
        local = about is not None and not model_of(problem).is_linear_quadratic
        stages = (
            Stages.about(source, {**instance, **about})
            if about is not None and local
            else Stages.of_linear(source, instance)
        )
        self._stages, self.model = stages, stages.model
        target = (
            None if about is None else start_of(self.model, {**instance, **about})[stages.memory]
        )
        laws = recipe.laws(lambda n, final: stages.stage(0 if local else n, final), steps, target)
        self.laws = laws[-1:] if recipe.forever else laws
        self.iterates = laws if recipe.forever else []
        self._filter = (
            Filter(problem, stages, instance, local or bool(recipe.forever)) if sensed else None
        )

    def act(self, step: int, seen: Mapping[str, Any], before: np.ndarray | None) -> np.ndarray:
        model, law = self.model, self.laws[min(step, len(self.laws) - 1)]
        if self._filter:
            return law.gain @ self._filter.estimate(step, seen, before) + law.offset
        current = np.zeros(model.current.stop)
        for variable in (*model.problem.states, *model.problem.controls):
            if variable in model.remembered:
                value = _observed(seen, variable)
                current[model.layout.span(variable)] = value[model.layout.dofs(variable)]
        return law.gain @ current[self._stages.memory] + law.offset


class _ModalDesign:
    def __init__(self, modes: Modes, recipe: Recipe) -> None:
        self.modes, self._recipe, self.model = modes, recipe, modes.model
        self.iterates: list[Law] = []

    @cached_property
    def _target(self) -> np.ndarray | None:
        about, model, given = self._recipe.about, self.model, self.modes.episode.instances[0]
        if about is None:
            return None
        named = about.get(model.problem.states[0].name)
        for parameter in model.problem.parameters if len(about) == 1 else ():
            if parameter.space == model.space and _is(named, parameter.symbol()):
                return self.modes.field(model.layout.span(parameter))
        return self.modes.into(start_of(model, {**given, **about})[model.unknowns])

    def __call__(self, slab: Slab) -> tuple[np.ndarray, np.ndarray]:
        """The gains and the offsets of some modes."""
        target, recipe = None if self._target is None else self._target[slab.modes], self._recipe
        varies = len(slab.c) > 1 or any(len(g) > 1 for g in slab.g[0].values())
        steps = self.model.problem.steps if varies or not recipe.forever else 1
        laws = recipe.laws(lambda n, final: modal_stage(slab, n, final), steps, target)
        laws = laws[-1:] if recipe.forever else laws
        return np.array([law.gain.values for law in laws]), np.array([law.offset for law in laws])

    @cached_property
    def _tables(self) -> list[np.ndarray]:
        return [np.hstack(parts) for parts in zip(*map(self, self.modes.slabs()), strict=True)]

    def act(self, step: int, seen: Mapping[str, Any], before: np.ndarray | None) -> np.ndarray:
        gain, offset = (table[min(step, len(table) - 1)] for table in self._tables)
        state = self.modes.into(_observed(seen, self.model.problem.states[0]))
        return self.modes.out_of(gain * state + offset)


def _observed(seen: Mapping[str, Any], variable: Variable) -> np.ndarray:
    value = np.ravel(seen.get(variable.name, ())).astype(float)
    if len(value) != variable.size:
        raise InputError(
            f"The policy needs {variable.size} number(s) for {variable.name!r}, not {len(value)}. "
            "Design it on the problem that it runs on."
        )
    return value


def _is(value: Any, symbol: Any) -> bool:
    return not isinstance(value, np.ndarray) and value == symbol


class LinearFeedback:
    """A policy that is affine in the state, or in its estimate from the sensors.

    It is designed again when an episode shows other parameters, such as a new target.
    """

    def __init__(
        self, problem: Problem, recipe: Recipe, params: Instance, truth: bool = False
    ) -> None:
        self.problem, self._recipe, self._params, self._truth = problem, recipe, dict(params), truth
        model, sensors = model_of(problem), problem.sensors
        needed = [state for state in problem.states if state in model.remembered]
        self._sensed = (
            not truth
            and sensors is not None
            and any(sensors.get(s.name) != s.symbol() for s in needed)
        )
        self._modal = has_modal_law(model) and not self._sensed
        self._design: tuple[dict[str, Any], _DenseDesign | _ModalDesign] | None = None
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

    def _designed(self, shown: Mapping[str, Any]) -> _DenseDesign | _ModalDesign:
        kept = self._design
        if kept is None or any(not np.array_equal(v, kept[0].get(k, ())) for k, v in shown.items()):
            noisy = [] if self._truth else [p for p in self.problem.parameters if p.each_step]
            instance = {**{p.name: noise_moments(p)[0] for p in noisy}, **self._params, **shown}
            episode = Episode(model_of(self.problem), [instance], started=False)
            design = (
                _ModalDesign(Modes(episode), self._recipe)
                if self._modal
                else _DenseDesign(self.problem, self._recipe, instance, self._sensed)
            )
            read = episode.model.layout.read
            used = {p.name: read(p, episode.given)[0] for p in self.problem.parameters}
            kept = self._design = used | {"t": episode.starts[0]}, design
        return kept[1]

    def modal_law(self, modes: Modes) -> Callable | None:
        """Lets `simulate` run the closed loop mode by mode, on this same problem."""
        fits = self._modal and modes.model.problem is self.problem
        hidden = any(p.hidden for p in self.problem.parameters) and not self._truth
        return _ModalDesign(modes, self._recipe) if fits and not hidden else None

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
