"""What an optimizer sees: a function at a point, and the bounds on that point."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from pdectrl.trajectory.metric import Metric


class Merit(Protocol):
    """A function at one point."""

    x: np.ndarray
    value: float

    @property
    def gradient(self) -> np.ndarray: ...

    def hessp(self, direction: np.ndarray, error: float = 0.0) -> np.ndarray: ...

    def is_within_rounding(self, direction: np.ndarray) -> bool: ...

    def at(self, x: np.ndarray) -> Merit:
        """The same function elsewhere. Raises StepError where it has no value."""
        ...


class Box:
    """Bounds on x, and the inner product that it is measured in."""

    def __init__(self, metric: Metric, lower: np.ndarray, upper: np.ndarray) -> None:
        self.metric, self.lower, self.upper = metric, lower, upper
        self.is_bounded = bool(np.isfinite(lower).any() or np.isfinite(upper).any())

    def clip(self, x: np.ndarray) -> np.ndarray:
        return np.clip(x, self.lower, self.upper)

    def norm(self, vector: np.ndarray) -> float:
        return float(np.sqrt(vector @ (self.metric.diagonal * vector)))

    def sides(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where x is on its lower and its upper bound, to rounding in each control's own unit."""
        near = np.empty(len(x))
        for block in self.metric.blocks:
            near[block.span] = 1e-13 * abs(x[block.span]).max()
        return x <= self.lower + near, x >= self.upper - near

    def held(self, point: Merit) -> np.ndarray:
        if not self.is_bounded:
            return np.zeros(len(point.x), bool)
        at_lower, at_upper = self.sides(point.x)
        return (at_lower & (point.gradient >= 0)) | (at_upper & (point.gradient <= 0))

    def within(self, vector: np.ndarray, free: np.ndarray) -> np.ndarray:
        """Zero where a bound holds x. It works in place, since these vectors may be huge."""
        return np.multiply(vector, free, out=vector) if self.is_bounded else vector

    def room(self, x: np.ndarray, direction: np.ndarray) -> float:
        """The part of a direction that leads to the nearest bound ahead."""
        if not self.is_bounded:
            return np.inf
        with np.errstate(all="ignore"):
            parts = (np.where(direction > 0, self.upper, self.lower) - x) / direction
        return parts[parts > 0].min(initial=np.inf)
