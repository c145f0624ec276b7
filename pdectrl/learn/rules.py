"""The kinds of function that a policy may hold, from observation vectors to actions."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np


class Network:
    """A frozen copy of an actor."""

    def __init__(self, actor: Any) -> None:
        self.actor = copy.deepcopy(actor).cpu().double().eval().requires_grad_(False)
        self.reset()

    def reset(self) -> None:
        from pdectrl.learn.actor import History

        self._history = History(self.actor.history)

    def act(self, vectors: np.ndarray) -> np.ndarray:
        return self.actor(self._history.push(vectors)).numpy()

    def saved(self) -> tuple[Any, dict[str, np.ndarray]]:
        return self.actor.saved()

    @staticmethod
    def restored(layers: Any, arrays: dict[str, np.ndarray]) -> Network:
        from pdectrl.learn.actor import Actor

        return Network(Actor.restored(layers, arrays))


@dataclass(frozen=True, eq=False)
class Table:
    """`q` is the cost to go: [step, grid point, action], with one step if there is no clock."""

    axes: list[np.ndarray]
    actions: np.ndarray
    q: np.ndarray

    def reset(self) -> None:
        """It remembers nothing."""

    def act(self, vectors: np.ndarray) -> np.ndarray:
        index, weights = corners(self.axes, vectors[:, : len(self.axes)])
        step = np.clip(np.round(vectors[:, -1:] * len(self.q)), 0, len(self.q) - 1).astype(int)
        return self.actions[np.einsum("bc,bca->ba", weights, self.q[step, index]).argmin(axis=1)]

    def saved(self) -> tuple[Any, dict[str, np.ndarray]]:
        axes = {f"axis {k}": axis for k, axis in enumerate(self.axes)}
        return len(axes), {"actions": self.actions, "q": self.q, **axes}

    @staticmethod
    def restored(count: Any, arrays: dict[str, np.ndarray]) -> Table:
        return Table([arrays[f"axis {k}"] for k in range(count)], arrays["actions"], arrays["q"])


def corners(axes: list[np.ndarray], points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The grid points around each point, and their weights. Beyond the grid, its edge serves."""
    places = np.array(
        [np.interp(x, axis, np.arange(len(axis))) for axis, x in zip(axes, points.T, strict=True)]
    )
    shape = np.array([len(axis) for axis in axes])
    below = np.minimum(places.astype(int), shape[:, None] - 2)
    offsets = np.array(list(product((0, 1), repeat=len(axes)))).T[:, None]
    weights = 1 - abs(places[:, :, None] - below[:, :, None] - offsets)
    index = np.ravel_multi_index(tuple(below[:, :, None] + offsets), tuple(shape))
    return index, weights.prod(axis=0)


RULES: dict[str, Any] = {"Network": Network, "Table": Table}
