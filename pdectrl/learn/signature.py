"""What a policy reads and writes, and the conversion to and from flat vectors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from pdectrl.errors import InputError
from pdectrl.model.interface import action_map, interface_of
from pdectrl.problem import Problem


@dataclass(frozen=True, eq=False)
class Entry:
    """A named value with `size` numbers, of which those in `used` are observed or acted on.

    A scalar field that is a control or a parameter has `points`, and so can move to another mesh.
    """

    size: int
    used: np.ndarray
    is_plain: bool
    points: np.ndarray | None = None
    _maps: dict = field(default_factory=dict, repr=False)

    def moved(self, rows: Any, obs: Any, name: str, outward: bool) -> Any:
        """Fields on the mesh of the problem that is running, from the policy's own or back."""
        variable = obs.problem.variables.get(name) if hasattr(obs, "problem") else None
        space = getattr(variable, "space", None)
        if self.points is None or space is None or space.shape:
            return rows
        if (space, outward) not in self._maps:
            ends = (self.points, space.points) if outward else (space.points, self.points)
            same = np.array_equal(*ends)
            self._maps[space, outward] = None if same else _interpolation(ends[0], ends[1], name)
        matrix = self._maps[space, outward]
        return rows if matrix is None else (matrix @ np.transpose(rows)).T


def _interpolation(source: np.ndarray, target: np.ndarray, name: str) -> csr_array:
    """From the nearest points, by inverse distance. In 1D that is linear interpolation."""
    boxes = [np.array([points.min(axis=0), points.max(axis=0)]) for points in (source, target)]
    if boxes[0].shape != boxes[1].shape or abs(boxes[0] - boxes[1]).max() > np.ptp(source) / 5:
        raise InputError(f"The policy's {name!r} lies on another domain. Train it on this one.")
    distances, nearest = KDTree(source).query(target, source.shape[1] + 1)
    weights = 1 / (distances + 1e-12 * np.ptp(source))
    weights /= weights.sum(axis=1, keepdims=True)
    starts = np.arange(len(target) + 1) * nearest.shape[1]
    return csr_array((weights.ravel(), nearest.ravel(), starts), (len(target), len(source)))


def _points(problem: Problem, name: str) -> np.ndarray | None:
    variable = problem.variables.get(name)
    if variable is None or variable.space is None or variable.shape or variable in problem.states:
        return None
    return variable.space.points


@dataclass(frozen=True, eq=False)
class Signature:
    """What a policy reads and writes."""

    observed: dict[str, Entry]
    horizon: float | None  # None if the policy does not read the clock
    controls: dict[str, Entry]
    low: np.ndarray
    high: np.ndarray

    def __eq__(self, other: object) -> bool:
        """Whether the same vectors stand for the same things."""
        return isinstance(other, Signature) and self._key() == other._key()

    def _key(self) -> tuple:
        entries = [
            (k, e.size, e.used.tolist())
            for d in (self.observed, self.controls)
            for k, e in d.items()
        ]
        return entries, self.horizon is None, self.low.tolist(), self.high.tolist()

    @staticmethod
    def of(problem: Problem) -> Signature:
        interface = interface_of(problem)
        layout, shapes = interface.model.layout, interface.shapes
        observed = {
            name: Entry(int(np.prod(shapes[name])), used, not shapes[name], _points(problem, name))
            for name, used in interface.fields.items()
        }
        controls = {
            c.name: Entry(c.size, layout.dofs(c), not c.space, _points(problem, c.name))
            for c in problem.controls
        }
        horizon = problem.horizon if interface.timed else None
        return Signature(observed, horizon, controls, *interface.ranges)

    def act(
        self, obs: Mapping[str, Any], actions: Callable[[np.ndarray], np.ndarray]
    ) -> dict[str, Any]:
        """The controls for an observation, by a function from vectors to actions."""
        if not isinstance(obs, Mapping):
            raise InputError(
                f"A policy takes a dict with {list(self.observed)} and 't'. For an environment's "
                "array, call policy.predict."
            )
        vectors, batched = self._vectors(obs)
        named = self._named(actions(vectors))
        controls = {k: self.controls[k].moved(rows, obs, k, True) for k, rows in named.items()}
        return controls if batched else {name: value[0] for name, value in controls.items()}

    def _vectors(self, obs: Mapping[str, Any]) -> tuple[np.ndarray, bool]:
        """The observation vectors, and whether `obs` holds a batch of them."""
        columns, batched = [], np.ndim(obs.get("t", 0.0)) > 0
        for name, entry in self.observed.items():
            if name not in obs:
                raise InputError(
                    f"The policy observes {list(self.observed)}, but {name!r} is missing. Run it "
                    "on a problem with the sensors and parameters that it was trained on."
                )
            value = np.asarray(entry.moved(obs[name], obs, name, False), float)
            table = value.reshape(-1, 1) if entry.is_plain else np.atleast_2d(value)
            if table.shape[1:] != (entry.size,) or value.ndim > 2 - entry.is_plain:
                raise InputError(
                    f"The policy was trained on {entry.size} number(s) for {name!r}, but got the "
                    f"shape {value.shape}. Use the same mesh, or train on sensors that do not "
                    "depend on it."
                )
            columns.append(table[:, entry.used])
            batched |= value.ndim == 2 - entry.is_plain
        if self.horizon is not None:
            if "t" not in obs:
                raise InputError("The policy reads the time. Add 't' to the observation.")
            elapsed = getattr(obs, "elapsed", np.asarray(obs["t"]) / self.horizon)
            count = max([np.size(obs["t"]), *map(len, columns)])
            columns.append(np.broadcast_to(elapsed, count)[:, None])
        vectors = np.hstack(columns)
        if not np.isfinite(vectors).all():
            raise InputError(
                "The observation holds NaN or infinity. Give the policy finite values."
            )
        return vectors, batched

    def _named(self, actions: np.ndarray) -> dict[str, np.ndarray]:
        """The controls, with one row for each row of actions."""
        rows, controls = action_map(actions, self.low, self.high), {}
        for name, entry in self.controls.items():
            whole = np.zeros((len(actions), entry.size))
            whole[:, entry.used], rows = rows[: len(entry.used)].T, rows[len(entry.used) :]
            controls[name] = whole[:, 0] if entry.is_plain else whole
        return controls
