"""The network of a trained policy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from pdectrl.errors import InputError
from pdectrl.learn.features import Pilot, action_basis, fit_features, local_terms
from pdectrl.problem import Problem

_ACTIVATIONS = {
    kind.__name__: kind
    for kind in (nn.Tanh, nn.ReLU, nn.SiLU, nn.ELU, nn.GELU, nn.LeakyReLU, nn.Hardtanh)
}
_SETTINGS = ("negative_slope", "min_val", "max_val", "alpha", "approximate")
CLIP = 10.0
_ARRAYS = ("mean", "matrix", "shift", "scale", "basis", "local", "local_weights", "steps")


class Actor(nn.Module):
    """From a history of observations [batch, time, entry], newest first, to actions.

    Observations become features, a perceptron gives outputs, and a basis spreads those over the
    actions. A field control also gets gains that vary in time, on the fields at its own nodes.
    """

    mean: torch.Tensor
    matrix: torch.Tensor
    shift: torch.Tensor
    scale: torch.Tensor
    basis: torch.Tensor
    local: torch.Tensor
    local_weights: torch.Tensor
    steps: torch.Tensor  # zero if the last entry of an observation is not the clock

    def __init__(self, arrays: dict[str, Any], layers: Sequence[Any]) -> None:
        super().__init__()
        for name in _ARRAYS:
            self.register_buffer(name, torch.as_tensor(np.array(arrays[name])))
        self.layers = nn.Sequential(*layers)
        self.gains = nn.Parameter(torch.zeros(3, len(self.local)))

    @staticmethod
    def fresh(problem: Problem, pilot: Pilot, history: int, detailed: bool) -> Actor:
        """`detailed` suits learners with exact gradients. The others do better with few numbers."""
        mean, matrix = fit_features(problem, pilot, *((40, 1e-3) if detailed else (24, 0.02)))
        basis = action_basis(problem, 65 if detailed else 9)
        (local, weights) = local_terms(problem, pilot)
        size = matrix.shape[1] * history
        # Many outputs that all move with the learning rate would shake a field about.
        basis = basis / np.sqrt(len(basis)) if detailed and len(basis) > 8 else basis
        arrays = {"mean": mean, "matrix": matrix, "shift": np.zeros(size), "scale": np.ones(size)}
        arrays |= {"basis": basis, "local": local, "local_weights": weights}
        arrays["steps"] = np.array(0 if problem.continuing else problem.steps)
        width = (256 if len(basis) > 8 else 128) if detailed else 64
        activation = nn.SiLU if detailed else nn.Tanh
        last = nn.Linear(width, len(basis) + len(local))
        for parameter in last.parameters():
            parameter.data *= 0.01
        return Actor(
            arrays,
            [nn.Linear(size, width), activation(), nn.Linear(width, width), activation(), last],
        )

    def in_single_precision(self) -> Actor:
        """The layers, which are most of the work. Observations keep their digits."""
        self.layers.float()
        self.gains.data = self.gains.data.float()
        return self

    def learning_on(self, device: Any) -> Actor:
        """Moves the weights. The fixed maps stay with the simulator, in double precision."""
        self.layers.to(device)
        self.gains = nn.Parameter(self.gains.detach().to(device))
        return self

    @property
    def history(self) -> int:
        return len(self.shift) // self.matrix.shape[1]

    def features(self, seen: torch.Tensor) -> torch.Tensor:
        return ((seen - self.mean) @ self.matrix).flatten(1)

    @property
    def outputs(self) -> int:
        return len(self.basis) + len(self.local)

    def forward(self, seen: torch.Tensor) -> torch.Tensor:
        inputs = ((self.features(seen) - self.shift) * self.scale).clamp(-CLIP, CLIP)
        return self.spread(self.layers(inputs.to(self.gains)).cpu().double(), seen[:, 0])

    def spread(self, outputs: torch.Tensor, now: torch.Tensor) -> torch.Tensor:
        """The first outputs weigh the basis, and the others add to the gains."""
        actions = outputs[:, : len(self.basis)] @ self.basis
        if not len(self.local):
            return actions
        first, second = self.local[:, 0], self.local[:, 1]
        reference = torch.where(second < 0, self.mean[first], now[:, second])
        terms = (now[:, first] - reference) * (first >= 0)
        elapsed = now[:, -1:] * (self.steps > 0)
        # A gain towards a target at the end grows as one over the steps that are left.
        urgency = 1 / (self.steps * (1 - elapsed)).clamp(min=1)
        gains = outputs[:, len(self.basis) :] * (0.5 + 4 * urgency)
        shapes = torch.hstack([urgency * 0 + 0.1, elapsed / 10, urgency])
        gains = gains + shapes @ self.gains.cpu().double()
        return actions + ((gains * self.local_weights)[:, :, None] * terms).sum(1)

    def saved(self) -> tuple[list[Any], dict[str, np.ndarray]]:
        """The name and the settings of each layer, and every number."""
        names = [type(layer).__name__ for layer in self.layers]
        if strange := set(names) - {"Linear", *_ACTIVATIONS}:
            raise InputError(
                f"Only standard layers can be saved without code, not {sorted(strange)}."
            )
        settings = [{k: v for k, v in vars(n).items() if k in _SETTINGS} for n in self.layers]
        arrays = {name: value.numpy() for name, value in self.state_dict().items()}
        return list(zip(names, settings, strict=True)), arrays

    @staticmethod
    def restored(described: list[Any], arrays: dict[str, np.ndarray]) -> Actor:
        layers = [
            nn.Linear(*arrays[f"layers.{k}.weight"].shape[::-1])
            if name == "Linear"
            else _ACTIVATIONS[name](**settings)
            for k, (name, settings) in enumerate(described)
        ]
        actor = Actor(arrays, layers).double()
        actor.load_state_dict({name: torch.from_numpy(value) for name, value in arrays.items()})
        return actor


class History:
    """The last few observations, newest first. Before the start, the first one stands in."""

    def __init__(self, length: int) -> None:
        self._length = length
        self.seen: torch.Tensor | None = None

    def push(self, observation: Any) -> torch.Tensor:
        new = torch.as_tensor(observation)[:, None]
        if self.seen is None or self._length == 1 or len(self.seen) != len(new):
            self.seen = new.expand(-1, self._length, -1)
        else:
            self.seen = torch.cat([new, self.seen[:, :-1]], 1)
        return self.seen
