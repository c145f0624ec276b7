"""Leaves a point at which the slope is zero, but which is no minimum."""

from contextlib import suppress
from itertools import product

import numpy as np

from pdectrl.errors import StepError
from pdectrl.optimize.merit import Box, Merit
from pdectrl.trajectory.curvature import bend


def escape(point: Merit, box: Box, size: float, tolerance: float) -> Merit | None:
    """A point that is lower by more than the `tolerance` of `size`, along negative curvature."""
    # A bound that nothing presses against does not hold.
    loose = point.gradient**2 <= tolerance * size * box.metric.diagonal
    free = (loose | ~box.held(point)) & (box.lower < box.upper)
    if (direction := bend(point.hessp, box.metric, free)) is None:
        return None
    at_lower, at_upper = box.sides(point.x)
    inward = np.where(at_lower, abs(direction), np.where(at_upper, -abs(direction), direction))
    ways = [direction, -direction, *[inward] * bool((inward != direction).any())]
    for length, way in product(0.25 ** np.arange(12 if size else 30), ways):
        with suppress(StepError):
            trial = point.at(box.clip(point.x + length * np.sqrt(size or 1.0) * way))
            if trial.value < point.value - 100 * tolerance * size:
                return trial
    return None
