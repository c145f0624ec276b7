"""stable-baselines3's `VecEnv`."""

from typing import Any

import numpy as np
from stable_baselines3.common import vec_env

from pdectrl.envs.core import METADATA, Core, params_in
from pdectrl.model.instances import draw, generator
from pdectrl.problem import Problem


class VecEnv(vec_env.VecEnv):
    """Steps its instances as one batch. An episode's last step also starts the next."""

    def __init__(
        self,
        problem: Problem,
        num_envs: int,
        tolerant: bool = False,
        render_mode: str | None = None,
    ) -> None:
        self.problem, self.render_mode = problem, render_mode
        self.core = Core(problem, num_envs, tolerant, render_mode)
        self._rng = generator(None)
        super().__init__(num_envs, self.core.observation_space, self.core.action_space)
        self.metadata = METADATA | self.metadata

    def reset(self) -> np.ndarray:
        """Instances come from `set_options({"params": ...})`, or else from the prior."""
        if self._seeds[0] is not None:
            self._rng = generator(self._seeds[0])
        given = [params_in(options) for options in self._options]
        self._reset_seeds()
        self._reset_options()
        if all(params is None for params in given):
            return self._start(None)
        if isinstance(given[0], list):
            return self._start(given[0])
        return self._start([draw(self.problem, self._rng, 1)[0] if p is None else p for p in given])

    def _start(self, params: Any) -> np.ndarray:
        seen = self.core.reset(self._rng, params)
        self.reset_infos = [self.core.start_info(k) for k in range(self.num_envs)]
        return seen

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict]]:
        seen, rewards, terminated, truncated = self.core.step(self._actions)
        infos = [self.core.step_info(k) for k in range(self.num_envs)]
        if terminated or truncated:
            for info, last in zip(infos, seen, strict=True):
                info |= {"terminal_observation": last, "TimeLimit.truncated": truncated}
            seen = self._start(None)
        return seen, rewards, np.full(self.num_envs, terminated or truncated), infos

    def get_images(self) -> list[np.ndarray]:
        return self.core.frames()

    def close(self) -> None:
        self.core.episode = None

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list:
        """The members are one object, so the method runs once."""
        return [getattr(self, method_name)(*args, **kwargs)] * len(list(self._get_indices(indices)))

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
