"""Gymnasium's `Env` and `VectorEnv`."""

from numbers import Integral
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from pdectrl.envs.core import METADATA, Core, params_in
from pdectrl.errors import InputError
from pdectrl.model.instances import generator
from pdectrl.problem import Problem


class Env(gymnasium.Env):
    """Actions lie in [-1, 1], and the reward is minus the step's cost."""

    metadata = METADATA

    def __init__(self, problem: Problem, render_mode: str | None = None) -> None:
        self.problem, self.render_mode = problem, render_mode
        self._core = Core(problem, 1, render_mode=render_mode)
        self.action_space = self._core.action_space
        self.observation_space = self._core.observation_space
        arguments = {"problem": problem, "render_mode": render_mode}
        self.spec = EnvSpec("pdectrl/Problem-v0", f"{__name__}:Env", kwargs=arguments)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start from `options["params"]`, or else from an instance drawn from the prior."""
        super().reset(seed=_whole(seed))
        return self._core.reset(self.np_random, params_in(options))[0], self._core.start_info(0)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        seen, reward, terminated, truncated = self._core.step(action)
        return seen[0], float(reward[0]), terminated, truncated, self._core.step_info(0)

    def render(self) -> Any:
        return self._core.frames()[0] if self.render_mode else None


class VectorEnv(gymnasium.vector.VectorEnv):
    """Steps its instances as one batch. The step after an episode's last starts the next."""

    metadata = METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, problem: Problem, num_envs: int, render_mode: str | None = None) -> None:
        self.problem, self.num_envs, self.render_mode = problem, num_envs, render_mode
        self._core = Core(problem, num_envs, render_mode=render_mode)
        self.single_action_space = self._core.action_space
        self.single_observation_space = self._core.observation_space
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """`options["params"]` is one instance for all, or a list with one for each."""
        if isinstance(seed, list | tuple):
            self.np_random = generator(seed)
        else:
            super().reset(seed=_whole(seed))
        seen = self._core.reset(self.np_random, params_in(options))
        params = [self._core.start_info(k)["params"] for k in range(self.num_envs)]
        return seen, self._info(params=np.array(params, object))

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        core, count = self._core, self.num_envs
        if core.episode and core.episode.done:
            seen, info = self.reset()
            return seen, np.zeros(count), np.zeros(count, bool), np.zeros(count, bool), info
        seen, rewards, terminated, truncated = core.step(actions)
        info = {}
        if self.problem.constraints:
            info = self._info(violations=self._info(**core.violations()))
        if core.episode and (reasons := core.episode.reasons):
            info["failure"] = np.array([reasons.get(k) for k in range(count)])
            info["_failure"] = core.episode.failed.copy()
        return seen, rewards, np.full(count, terminated), np.full(count, truncated), info

    def render(self) -> Any:
        return tuple(self._core.frames()) if self.render_mode else None

    def _info(self, /, **entries: Any) -> dict[str, Any]:
        """With the masks by which Gymnasium says which members have each entry."""
        return entries | {f"_{name}": np.ones(self.num_envs, bool) for name in entries}


def _whole(seed: Any) -> int | None:
    """Gymnasium takes only Python's own integers."""
    if seed is not None and not (isinstance(seed, Integral) and int(seed) >= 0):
        raise InputError(f"A seed is a whole number, zero or more, not {seed!r:.80}.")
    return None if seed is None else int(seed)
