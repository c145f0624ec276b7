"""A trained policy. It acts in physical units, and needs no environment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pdectrl.atomic import as_path
from pdectrl.learn.files import read_policy, write_policy
from pdectrl.learn.signature import Signature


@dataclass(eq=False)
class Policy:
    """Call it with an observation, or with a batch of them, for `{control: value}`.

    `curve` lists (steps, mean cost on held-out instances) through the training. One with a history
    needs `reset()` at the start of each episode, which `simulate` calls.
    """

    signature: Signature
    rule: Any  # has `act`, `reset` and `saved`
    algorithm: str = ""
    curve: list[tuple[int, float]] = field(default_factory=list)
    training_seconds: float = 0.0

    batched = True

    def reset(self) -> None:
        self.rule.reset()

    def __call__(self, obs: Mapping[str, Any]) -> dict[str, Any]:
        return self.signature.act(obs, self.rule.act)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = False, *_: Any, **__: Any
    ) -> tuple[np.ndarray, None]:
        """An environment's action for its observation, as stable-baselines3's agents give it."""
        if np.all(episode_start):
            self.reset()
        actions = self.rule.act(np.atleast_2d(np.asarray(observation, float))).clip(-1.0, 1.0)
        return (actions if np.ndim(observation) > 1 else actions[0]), None

    def save(self, path: str | Path) -> None:
        """Everything, with no code in it. `pdectrl.load_policy` reads it back."""
        write_policy(self, as_path(path))

    def __repr__(self) -> str:
        reads, writes = list(self.signature.observed), list(self.signature.controls)
        return f"Policy({self.algorithm!r}, observes={reads}, controls={writes})"


def load_policy(path: str | Path) -> Policy:
    """The policy that `policy.save` wrote. Loading runs no code."""
    return Policy(*read_policy(as_path(path)))
