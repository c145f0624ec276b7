"""The augmented Lagrangian, which turns constraints into a part of the cost."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdectrl.model.limits import Limits
from pdectrl.trajectory.derivatives import Derivatives
from pdectrl.trajectory.metric import Metric
from pdectrl.trajectory.trajectory import Trajectory


@dataclass(frozen=True, eq=False)
class Penalty:
    """For one output's rows: [row, substep]."""

    limits: Limits
    multipliers: np.ndarray
    stiffness: np.ndarray

    def force(self, rows: np.ndarray) -> np.ndarray:
        """The penalty's slope, which is also the next estimate of the multipliers."""
        return self.stiffness * self.limits.excess(rows + self.multipliers / self.stiffness)


class Augmented:
    """The cost plus the penalties, at one trajectory. With no constraints it is the cost."""

    def __init__(self, trajectory: Trajectory, penalties: list[Penalty]) -> None:
        self.trajectory, self.penalties, self.x = trajectory, penalties, trajectory.x
        self.rows = trajectory.values[2:]
        self.forces = [p.force(rows) for p, rows in zip(penalties, self.rows, strict=False)]
        self.value = trajectory.cost + sum(
            float(((force - p.multipliers) * (force + p.multipliers) / p.stiffness).sum()) / 2
            for p, force in zip(penalties, self.forces, strict=True)
        )

    @cached_property
    def _derivatives(self) -> Derivatives:
        if not self.penalties:
            return Derivatives(self.trajectory)
        active = [
            p.stiffness * ((force != 0) | (p.limits.lower == p.limits.upper))
            for p, force in zip(self.penalties, self.forces, strict=True)
        ]
        return Derivatives(self.trajectory, self.forces, active)

    @property
    def gradient(self) -> np.ndarray:
        return self._derivatives.gradient

    def hessp(self, direction: np.ndarray, error: float = 0.0) -> np.ndarray:
        return self._derivatives.hessp(direction, error)

    def is_within_rounding(self, direction: np.ndarray) -> bool:
        return self.trajectory.is_within_rounding(direction)

    def at(self, x: np.ndarray) -> Augmented:
        return Augmented(Trajectory(self.trajectory.horizon, x), self.penalties)

    def distances(self) -> tuple[dict[str, float], float]:
        """How far each constraint is from being met, and what that is worth in cost."""
        largest: dict[str, float] = {}
        worth = 0.0
        for penalty, force in zip(self.penalties, self.forces, strict=True):
            # Zero where a row is feasible, and on its bound if it has a multiplier.
            distance = abs(force - penalty.multipliers) / penalty.stiffness
            largest |= {name: distance[span].max() for name, span in penalty.limits.spans.items()}
            worth += float((abs(force) * distance).sum())
        return largest, worth

    def updated(self, slow: list[str]) -> Augmented:
        """With the new multipliers, and the named constraints ten times as stiff."""
        penalties = []
        for penalty, force in zip(self.penalties, self.forces, strict=True):
            stiffness = penalty.stiffness.copy()
            for name in penalty.limits.spans.keys() & slow:
                stiffness[penalty.limits.spans[name]] *= 10
            penalties.append(Penalty(penalty.limits, force, stiffness))
        return Augmented(self.trajectory, penalties)


def first_penalties(trajectory: Trajectory, metric: Metric) -> list[Penalty]:
    """Each constraint starts out ten times as stiff as the cost, in a direction that moves it."""
    horizon, penalties = trajectory.horizon, []
    cost = Derivatives(trajectory) if len(horizon.outputs) > 2 else None
    rng = np.random.default_rng(0)
    for k, output in enumerate(horizon.outputs[2:], 2):
        limits, rows = output.limits, trajectory.values[k]
        assert limits is not None and cost is not None
        stiffness = np.ones((len(rows), 1))
        for name, span in limits.spans.items():
            weights = [np.zeros(values.shape) for values in trajectory.values[2:]]
            weights[k - 2][span] = rng.uniform(0, 1, rows[span].shape)
            slope = Derivatives(trajectory, weights, costs=(False, False)).gradient
            direction = metric.solve(slope)
            moved = trajectory.moved(direction, k)
            curvature = abs(direction @ cost.hessp(direction))
            if curvature > 0 and moved[span].any():
                stiffness[span] = 10 * curvature / (moved[span] ** 2).sum()
            else:
                # The cost is linear or the constraint is flat here, so go by their sizes.
                size, reach = limits.sizes(rows, rows)[name], abs(moved[span]).max()
                size = max(size, reach * _part_in_use(trajectory, metric, direction)) or 1.0
                price = abs(cost.gradient) @ abs(direction) * size / reach if reach else 0.0
                price = price or abs(trajectory.cost) or 1.0
                stiffness[span] = 10 * price / (size**2 * rows[span].size)
        penalties.append(Penalty(limits, np.zeros(rows.shape), stiffness))
    return penalties


def _part_in_use(trajectory: Trajectory, metric: Metric, direction: np.ndarray) -> float:
    """The multiple of a direction that is as large as the controls are, in some control."""
    used = abs(trajectory.x - np.clip(0.0, trajectory.horizon.lower, trajectory.horizon.upper))
    sizes = [(used[block.span].max(), abs(direction[block.span]).max()) for block in metric.blocks]
    return min((now / step for now, step in sizes if now and step), default=0.0)
