"""What an agent observes, and how its actions become controls."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import sympy

from pdectrl.assembly.evaluator import Evaluator, natural_space
from pdectrl.assembly.terms import nodes_of
from pdectrl.errors import DeclarationError, InputError
from pdectrl.forms import values
from pdectrl.forms.leaves import Variable, variables_in
from pdectrl.forms.symbols import ParameterVariable
from pdectrl.kernels.turning import map_actions, observe
from pdectrl.model.episode import Episode, model_of
from pdectrl.model.instances import draw
from pdectrl.problem import Problem


class Observation(dict):
    """What a policy sees: the sensors, the visible parameters and "t".

    `elapsed` is the fraction of the horizon that has passed. For a policy with a true `batched`
    attribute, every value has one more axis in front, over the instances.
    """

    def __init__(
        self, seen: dict[str, Any], elapsed: float, truth: Callable[[], dict], problem: Problem
    ) -> None:
        super().__init__(seen)
        self.elapsed, self._truth, self.problem = elapsed, truth, problem
        self.read_truth = False

    @property
    def truth(self) -> dict[str, Any]:
        """The whole current instance, hidden parameters and all."""
        self.read_truth = True
        return self._truth()

    def __missing__(self, name: str) -> Any:
        raise _UnobservedError(
            f"The policy asked for {name!r}, but it observes only {list(self)}. Add a sensor, or "
            "read obs.truth."
        )

    def __reduce__(self) -> tuple:
        return dict, (dict(self),)


class _UnobservedError(InputError, KeyError):
    def __str__(self) -> str:
        return self.args[0]


def interface_of(problem: Problem) -> Interface:
    model_of(problem)
    return problem.derived(Interface)


class Interface:
    """The observation vector holds `fields` in order, then if `timed` the elapsed fraction."""

    def __init__(self, problem: Problem) -> None:
        self.model = model = model_of(problem)
        self.timed = not problem.continuing
        sensors = problem.sensors
        if sensors is None:
            sensors = {state.name: state.symbol() for state in problem.states}
        self._plain: dict[str, Variable] = {}
        self.computed: dict[str, values.Expression] = {}
        for name, sensor in sensors.items():
            found = [v for v in problem.variables.values() if v.symbol() == sensor]
            if found:
                self._plain[name] = found[0]
            else:
                self.computed[name] = sensor
        held = [c for c in problem.controls if c.static or c in model.remembered]
        visible = _visible(problem)
        self._plain |= {variable.name: variable for variable in [*held, *visible]}
        spaces = [natural_space(sensor, model.space) for sensor in self.computed.values()]
        items = [
            (model.step.end(sensor), nodes_of(space) if space else None)
            for sensor, space in zip(self.computed.values(), spaces, strict=True)
        ]
        self._evaluator = Evaluator(items, model.stored, model.space) if items else None
        self._scalars = {
            name
            for (name, sensor), space in zip(self.computed.items(), spaces, strict=True)
            if space is None and not isinstance(sensor, sympy.MatrixBase)
        }
        self._names = list(dict.fromkeys([*sensors, *(control.name for control in held)]))
        self.visible = visible

    def __reduce__(self) -> tuple:
        return interface_of, (self.model.problem,)

    @cached_property
    def fields(self) -> dict[str, np.ndarray]:
        """For each name in the observation vector, the entries of its value that are there."""
        varying = varying_parameters(self.model.problem)
        names = dict.fromkeys([*self._names, *(p.name for p in self.visible if p in varying)])
        spans = self._evaluator.spans if self._evaluator else []
        computed = {
            k: np.arange(s.stop - s.start) for k, s in zip(self.computed, spans, strict=True)
        }
        dofs = self.model.layout.dofs
        return {k: computed[k] if k in computed else dofs(self._plain[k]) for k in names}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape that a policy gets for each of `fields`."""
        sizes = {
            k: self._plain[k].size if k in self._plain else len(e) for k, e in self.fields.items()
        }
        plain = self._scalars | {k for k, v in self._plain.items() if not (v.space or v.shape)}
        return {name: () if name in plain else (size,) for name, size in sizes.items()}

    @cached_property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The row of z for each entry of the vector, and the entries that are computed instead."""
        rows = [np.zeros(0, int)]
        for name, entries in self.fields.items():
            known = self.model.layout.rows[self._plain[name], ""] if name in self._plain else None
            rows.append(np.full(len(entries), -1) if known is None else known[entries])
        joined = np.concatenate([*rows, np.full(int(self.timed), -1)])
        if not len(joined):
            raise DeclarationError("An agent would observe nothing. Give the problem a sensor.")
        return joined, np.flatnonzero(joined[: len(joined) - self.timed] < 0)

    @property
    def size(self) -> int:
        return len(self.places[0])

    def vectors(self, episode: Episode) -> np.ndarray:
        """A new array, with one observation in each row."""
        z, elapsed = episode.z, episode.steps / self.model.problem.steps
        sensed = self._sensed(episode) if self._evaluator else z[:0]
        return observe(z, self.places[0], sensed, elapsed)

    def _sensed(self, episode: Episode) -> np.ndarray:
        assert self._evaluator is not None
        sensed = self._evaluator(episode.z)
        if not math.isfinite(sensed.sum()):
            reason = (
                f"one of the sensors {list(self.computed)} is NaN or infinite. Check it for a "
                "division by zero, or a root or logarithm outside its domain"
            )
            lost = ~np.isfinite(sensed)
            episode.fail(dict.fromkeys(np.flatnonzero(lost.any(axis=0)).tolist(), reason))
            sensed[lost] = 0.0
        return sensed

    def observation(self, episode: Episode, batched: bool) -> Observation:
        model, z = self.model, episode.z.copy()

        def unbatched(seen: dict[str, np.ndarray]) -> dict[str, Any]:
            seen["t"] = z[model.moment][1]
            return seen if batched else {name: value[0] for name, value in seen.items()}

        def truth() -> dict[str, Any]:
            variables = model.problem.variables.items()
            kept = ((k, v) for k, v in variables if not getattr(v, "each_step", False))
            return unbatched({name: model.layout.read(variable, z) for name, variable in kept})

        seen = {name: model.layout.read(variable, z) for name, variable in self._plain.items()}
        if self._evaluator:
            sensed = self._sensed(episode)
            for name, span in zip(self.computed, self._evaluator.spans, strict=True):
                seen[name] = sensed[span.start] if name in self._scalars else sensed[span].T
        return Observation(
            unbatched(seen), episode.steps / model.problem.steps, truth, model.problem
        )

    @cached_property
    def ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """The controls that the actions -1 and 1 stand for."""
        model = self.model
        if not model.problem.controls:
            raise DeclarationError("The problem has no Control to act with. Put one in the form.")
        low, high = model.lower.copy(), model.upper.copy()
        for control in model.problem.controls:
            rows = model.control_rows(control)
            if control.scale is not None:
                scale = control.scale[model.layout.dofs(control), None]
                low[rows] = np.where(np.isinf(low[rows]), -scale, low[rows])
                high[rows] = np.where(np.isinf(high[rows]), scale, high[rows])
            if not (np.isfinite(high[rows] - low[rows]) & (low[rows] <= high[rows])).all():
                raise DeclarationError(
                    f"Control {control.name!r} has no range for an agent to act in. Give it both "
                    "`lower` and `upper`, or a `scale`: agents then act up to ±scale where a bound "
                    "is missing."
                )
        return low, high

    def actions(self, controls: np.ndarray) -> np.ndarray:
        """The inverse of `controls`."""
        low, high = self.ranges
        actions = (2 * controls - low - high) / np.where(high > low, high - low, 1.0)
        return actions.clip(-1, 1).T.copy()

    def controls(self, actions: Any, count: int) -> np.ndarray:
        """From one action in each row to one vector of controls in each column."""
        low, high = self.ranges
        try:
            rows = np.asarray(actions, float).reshape(count, len(low))
            turned = actions is None or count > 1 and np.ndim(actions) > 1 and len(actions) != count
        except RuntimeError:  # a tensor with a gradient
            return self.controls(values.numbers(actions, "the actions", InputError), count)
        except (TypeError, ValueError):
            turned = True
        if turned:
            raise InputError(
                f"Expected {count} action(s) of {len(low)} number(s) in [-1, 1], not "
                f"{actions!r:.80}. Use the shape of `action_space`."
            )
        return action_map(rows, low, high)


def action_map(actions: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """From one action in each row to one vector of controls in each column."""
    controls = np.empty(actions.shape[::-1])
    if not map_actions(np.ascontiguousarray(actions, float), low, high, controls):
        raise InputError("An action is NaN. The agent has diverged; lower its learning rate.")
    return controls


def _visible(problem: Problem) -> list[ParameterVariable]:
    """The parameters that are not hidden and that matter after the start."""
    used = {
        variable
        for what, expression in problem.expressions()
        if not what.startswith(("the initial value", "the value"))
        for variable in variables_in(expression)
    }
    return [p for p in problem.parameters if p in used and not p.hidden and not p.each_step]


def varying_parameters(problem: Problem) -> set[ParameterVariable]:
    """The parameters that differ between episodes."""
    drawn = draw(problem, np.random.default_rng(0), 16 if callable(problem.prior) else 1)
    listed = problem.prior if isinstance(problem.prior, tuple) else ()
    names = {name for instance in [*drawn, *listed] for name in instance}

    def varies(parameter: Variable) -> bool:
        value = getattr(parameter, "value", None)
        held = variables_in(value) if values.is_symbolic(value) else []
        return parameter.name in names or any(map(varies, held))

    return set(filter(varies, problem.parameters))
