"""A batch of episodes that start and end together. Every kind of environment is a view of it."""

import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from pdectrl.arguments import require_known
from pdectrl.errors import InputError, StepError
from pdectrl.model.episode import Episode
from pdectrl.model.instances import Instance, as_list, draw, is_list, require_room
from pdectrl.model.interface import interface_of
from pdectrl.problem import Problem

# Observations are unbounded, but Gymnasium's checker asks for finite limits.
_LARGE = float(np.finfo(np.float32).max)
METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 10}


class ResetNeeded(InputError, gymnasium.error.ResetNeeded):
    """An environment was stepped outside an episode."""


class Core:
    """A member whose step fails stands still to the episode's end. If all fail, StepError is
    raised, unless the core is `tolerant`, as for the package's own learners."""

    def __init__(
        self, problem: Problem, count: int, tolerant: bool = False, render_mode: str | None = None
    ) -> None:
        if render_mode is not None:
            require_known([render_mode], METADATA["render_modes"], "render mode")
        self._tolerant = tolerant
        self._camera: Any = None
        self.interface, self.count = interface_of(problem), count
        require_room(self.interface.model, count)
        actions, seen = len(self.interface.ranges[0]), self.interface.size
        self.action_space = gymnasium.spaces.Box(-1.0, 1.0, (actions,), np.float32)
        self.observation_space = gymnasium.spaces.Box(-_LARGE, _LARGE, (seen,), np.float64)
        self.problem = problem
        self.episode: Episode | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_camera": None}

    def reset(self, rng: np.random.Generator, params: Any = None) -> np.ndarray:
        """Start from instances that are drawn from the prior, or from those given."""
        instances: list[Instance]
        if params is None:
            instances = list(draw(self.problem, rng, self.count))
        else:
            instances = as_list(params)
            instances *= 1 if is_list(params) else self.count
        if len(instances) != self.count:
            raise InputError(
                f"Got {len(instances)} instances for {self.count} environment(s). Give one for "
                "all, or one for each."
            )
        model, patient = self.interface.model, not self._tolerant
        self.episode, self._cost = None, np.zeros(self.count)
        episode = Episode(model, instances, rng, tolerant=True, patient=patient)
        seen = self.interface.vectors(episode)
        self._check(episode)
        self.episode = episode
        return seen

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, bool, bool]:
        """The observations, the rewards, and whether the batch is terminated or truncated."""
        episode = self.episode
        if episode is None or episode.done:
            raise ResetNeeded("No episode is running. Call reset() before step().")
        controls, self.episode = self.interface.controls(actions, self.count), None
        cost = episode.step(controls)
        seen = self.interface.vectors(episode)
        if episode.reasons:
            self._check(episode)
            # Diverging must never pay, and an infinite cost would spoil the others' gradient.
            worst = abs(cost[~episode.failed]).max(initial=0.0)
            cost = np.where(episode.failed, np.maximum(self._cost, 2 * worst), cost)
        self.episode, self._cost = episode, cost
        done, endless = episode.done, self.problem.continuing
        return seen, -cost, done and not endless, done and endless

    def _check(self, episode: Episode) -> None:
        if episode.reasons and not self._tolerant:
            if episode.failed.all():
                raise StepError(next(iter(episode.reasons.values())))
            warnings.warn(
                "An instance failed, and stands still. See info['failure'].", stacklevel=4
            )

    def frames(self) -> list[np.ndarray]:
        """A picture of each member, as [row, column, RGB] bytes."""
        from pdectrl.plots.frames import Camera

        if self.episode is None:
            raise ResetNeeded("There is nothing to draw yet. Call reset() before render().")
        self._camera = self._camera or Camera(self.problem)
        model, z, problem = self.episode.model, self.episode.z, self.problem
        values = {v.name: model.layout.read(v, z) for v in [*problem.states, *problem.controls]}
        return [
            self._camera.frame({name: rows[member] for name, rows in values.items()}, float(time))
            for member, time in enumerate(z[model.moment][1])
        ]

    def start_info(self, member: int) -> dict[str, Any]:
        assert self.episode is not None
        return {"params": dict(self.episode.instances[member])}

    def step_info(self, member: int) -> dict[str, Any]:
        """By how much the last step exceeded each constraint, and why the member failed."""
        assert self.episode is not None
        info: dict[str, Any] = {}
        if self.problem.constraints:
            info["violations"] = {k: float(v[member]) for k, v in self.violations().items()}
        if member in self.episode.reasons:
            info["failure"] = self.episode.reasons[member]
        return info

    def violations(self) -> dict[str, np.ndarray]:
        assert self.episode is not None
        found = self.episode.violations
        return {c.name: found.get(c.name, np.zeros(self.count)) for c in self.problem.constraints}


def params_in(options: dict[str, Any] | None) -> Any:
    if options and not (isinstance(options, Mapping) and options.keys() == {"params"}):
        raise InputError(
            f"Unknown reset options: {options!r:.80}. An instance goes in "
            "options={'params': {...}}."
        )
    return options["params"] if options else None
