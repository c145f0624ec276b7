"""The batched step as a differentiable torch function."""

from typing import Any

import numpy as np
import torch

from pdectrl.arguments import require_known
from pdectrl.errors import InputError
from pdectrl.forms.constraint import Constraint
from pdectrl.linear.stages import differentiable
from pdectrl.memory import require_memory
from pdectrl.model.episode import Episode, model_of
from pdectrl.model.instances import as_list, generator
from pdectrl.model.interface import interface_of
from pdectrl.problem import Problem

_SENSOR = "sensor: "


class Rollout:
    """A batch of episodes whose costs, states and observations carry derivatives by the controls.

    All are float64 tensors with the batch as their first axis. A step that fails raises StepError,
    unless the rollout is `tolerant`: then its member stands still, and shows in `failed`.
    """

    def __init__(
        self, problem: Problem, params: Any = None, seed: Any = None, tolerant: bool = False
    ) -> None:
        self._interface = interface_of(model_of(problem).problem.derived(_with_sensors))
        self._model = model = self._interface.model
        if model.static.any():
            raise InputError(
                "A static control is no input of a step. Use solve, or train with 'ppo'."
            )
        instances = as_list(params)
        numbers = len(instances) * problem.steps * (problem.substeps + 2) * model.layout.size
        what = f"Differentiating {len(instances):,} whole episodes"
        require_memory(numbers, what, "Take fewer episodes at a time, or train with 'ppo'")
        self._episode = Episode(model, instances, generator(seed), tolerant=tolerant)
        self._current = torch.from_numpy(self._episode.z[model.current].T.copy())
        self._rows: list[torch.Tensor] = []
        spans = model.path_limits.spans
        self._sensed = [span for name, span in spans.items() if name.startswith(_SENSOR)]

    @property
    def done(self) -> bool:
        return self._episode.done

    @property
    def failed(self) -> np.ndarray:
        return self._episode.failed

    def __getitem__(self, name: str) -> torch.Tensor:
        """A state, now."""
        states = {state.name: state for state in self._model.problem.states}
        require_known([name], states, "state")
        return self._current[:, self._model.layout.span(states[name])]

    def observation(self) -> torch.Tensor:
        """What the environment would give."""
        seen = torch.from_numpy(self._interface.vectors(self._episode))
        rows, computed = self._interface.places
        if self._rows:
            moving = np.flatnonzero((rows >= 0) & (rows < self._model.current.stop))
            moving = moving[moving < len(rows) - self._interface.timed]
            seen[:, moving] = self._current[:, rows[moving]]
            if self._sensed:
                seen[:, computed] = torch.hstack([self._rows[0][:, span] for span in self._sensed])
        return seen

    def controls(self, actions: torch.Tensor) -> torch.Tensor:
        """The controls that the environment's actions stand for, without clipping."""
        self._check(actions, "actions")
        low, high = (torch.from_numpy(bound.T) for bound in self._interface.ranges)
        return (low + high) / 2 + (high - low) / 2 * actions

    def step(self, controls: torch.Tensor) -> torch.Tensor:
        """The step's cost. `controls` has each control's numbers in turn, by name."""
        self._check(controls, "controls")
        if self.done:
            raise InputError("The rollout has reached its horizon. Start a new one.")
        self._current, cost, *self._rows = _Step.apply(
            self._current, controls.double(), self._episode
        )
        return cost

    def _check(self, rows: Any, what: str) -> None:
        shape = (len(self._current), len(self._model.lower))
        if not torch.is_tensor(rows) or rows.shape != shape or not torch.isfinite(rows).all():
            raise InputError(f"Give the {what} as a torch tensor of {shape} finite numbers.")

    def violations(self) -> dict[str, torch.Tensor]:
        """By how much the last step's end exceeds each row of each constraint."""
        found: dict[str, torch.Tensor] = {}
        for limits, rows in zip(
            (self._model.path_limits, self._model.final_limits), self._rows, strict=False
        ):
            excess = rows - rows.clamp(
                torch.from_numpy(limits.lower.T), torch.from_numpy(limits.upper.T)
            )
            found |= {
                k: excess[:, s].abs() for k, s in limits.spans.items() if not k.startswith(_SENSOR)
            }
        return found


def _with_sensors(problem: Problem) -> Problem:
    """The model differentiates constraints, so each computed sensor stands as one too."""
    sensors = interface_of(problem).computed
    rows = [
        Constraint(_SENSOR + name, differentiable(sensor), upper=1e300)
        for name, sensor in sensors.items()
    ]
    return problem.replace(constraints=[*problem.constraints, *rows]) if rows else problem


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, current: torch.Tensor, controls: torch.Tensor, episode: Episode) -> tuple:
        model = episode.model
        cost = episode.step(controls.detach().numpy().T, traced=True)
        ctx.model, ctx.vectors = model, episode.trace
        z, ctx.alive = episode.z, ~episode.failed
        ctx.ends = [model.path, model.terminal, model.final_cost][: 3 if episode.done else 1]
        rows = [function(z) if function.size else z[:0] for function in ctx.ends[:2]]
        return tuple(torch.from_numpy(part.T.copy()) for part in (z[model.current], cost, *rows))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *given: torch.Tensor) -> tuple:
        model, dynamics = ctx.model, ctx.model.dynamics
        by_current, by_cost, *by_rows = (np.atleast_2d(g.numpy().T).copy() for g in given)
        span = slice(0, model.earlier.stop)

        def pull(function: Any, z: np.ndarray, weights: np.ndarray) -> Any:
            if hasattr(function, "pull_back"):
                return function.pull_back(z, weights, span)
            derivative = function.jacobian(span)
            if derivative.is_zero:
                return 0.0
            return derivative.at(z, function.matrix(z)).times(weights, True)

        slopes = np.zeros((span.stop, by_cost.shape[1]))
        slopes[model.current] = by_current
        for function, weights in zip(ctx.ends, [*by_rows, by_cost], strict=False):
            slopes += pull(function, ctx.vectors[-1], weights)
        for z in ctx.vectors[::-1]:
            slopes += pull(model.running_cost, z, by_cost)
            inverse = dynamics.inverse(dynamics.derivative.at(z, dynamics.function.matrix(z)))
            slopes -= pull(dynamics.function, z, inverse.solve(slopes[model.unknowns], True))
            slopes[model.unknowns], slopes[dynamics.old] = slopes[dynamics.old], 0.0
        before = np.vstack([slopes[model.unknowns], slopes[dynamics.old.stop :]])
        parts = (
            np.where(ctx.alive, part, 0.0).T.copy() for part in (before, slopes[model.controls])
        )
        return *map(torch.from_numpy, parts), None
