"""A trained policy. It acts in physical units, and needs no environment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from pdectrl.learn.features import Features
from pdectrl.learn.signature import Signature


@dataclass(frozen=True, eq=False)
class Policy:
    """Call it with an observation, or with a batch of them, for `{control: value}`.

    `curve` lists (steps, mean cost on held-out instances) through the training.
    """

    signature: Signature
    features: Features
    network: torch.nn.Module  # from features to actions, in float64
    curve: list[tuple[int, float]] = field(default_factory=list)
    training_seconds: float = 0.0

    batched = True

    def __call__(self, obs: Mapping[str, Any]) -> dict[str, Any]:
        return self.signature.act(obs, lambda vectors: self.predict(vectors)[0])

    def predict(self, observation: np.ndarray, *_: Any, **__: Any) -> tuple[np.ndarray, None]:
        """An environment's action for its observation, as stable-baselines3's agents give it."""
        with torch.no_grad():
            actions = self.network(torch.from_numpy(self.features(np.asarray(observation))))
        return actions.numpy().clip(-1.0, 1.0), None
