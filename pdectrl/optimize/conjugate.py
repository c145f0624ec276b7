"""A step of Newton's method for a minimum, by conjugate gradients on Hessian products."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import daxpy

from pdectrl.optimize.merit import Box, Merit

# Conjugate gradients keeps its residuals orthogonal while they take no more numbers than this.
_BASIS_LIMIT = 2**23
_LIMIT = 2000
_FIRST_ERROR, _LAST_ERROR = 1e-10, 1e-6


class Step:
    """From a point, within a radius. `size` is that of the value and of what it has gained."""

    def __init__(self, point: Merit, box: Box, size: float, radius: float = np.inf) -> None:
        self.point, self._box, self._size, self._radius = point, box, size, radius
        self.direction = np.zeros(len(point.x))
        self.gain = 0.0  # the decrease that the quadratic model predicts
        self.complete = False  # whether the model has little more to give
        self.is_flat = False  # whether it met a direction with no minimum in sight
        self.products = 0

    def solve(
        self, right: np.ndarray, free: np.ndarray, forcing: float, goal: Callable[[float], float]
    ) -> Step:
        """Until the residual has fallen by `forcing`, or under `goal(gain)` is left to gain.

        `right` is overwritten.
        """
        box = self._box
        residual = box.within(right, free)
        direction = box.within(box.metric.solve(residual), free)
        size = length = first = residual @ direction
        basis = _Basis(len(free))
        basis.add(residual, direction, size)
        least, most = box.metric.floor, 0.0  # of the curvatures
        while self.products < _LIMIT:
            if size <= 1e-28 * first:
                self.complete = True
                break
            # As the residual falls, products may lose digits (Simoncini and Szyld, 2003).
            error = min(_FIRST_ERROR * np.sqrt(first / size), _LAST_ERROR)
            product = box.within(self.point.hessp(direction, error), free)
            self.products += 1
            curvature = direction @ product
            self.is_flat = not curvature > 1e-14 * length * min(least, most)
            # A promise out of all proportion: the Hessian is singular, and CG would diverge.
            self.is_flat |= self.products > 1 and size / curvature * size > 20 * (
                self._size + self.gain
            )
            if self.is_flat or self._passes_radius(direction, size / curvature):
                self.leave(direction, size, curvature)
                break
            least, most = min(least, curvature / length), max(most, curvature / length)
            daxpy(direction, self.direction, a=size / curvature)
            daxpy(product, residual, a=-size / curvature)
            self.gain += size / curvature * size / 2
            del product
            basis.orthogonalize(residual)
            preconditioned = box.within(box.metric.solve(residual), free)
            before, size = size, residual @ preconditioned
            enough = goal(self.gain)
            self.complete = self.products > 1 and size / least <= 0.2 * enough
            if self.complete or (size <= forcing**2 * first and self.gain > enough):
                break
            basis.add(residual, preconditioned, size)
            direction = daxpy(direction, preconditioned, a=size / before)
            length = size + (size / before) ** 2 * length
        return self

    def _passes_radius(self, direction: np.ndarray, ratio: float) -> bool:
        limited = self._radius < np.inf
        return limited and self._box.norm(self.direction + ratio * direction) > self._radius

    def leave(self, direction: np.ndarray, slope: float, curvature: float) -> None:
        """Follow a direction in which the model has no minimum, or none within the radius."""
        ratio = 10 * (self._size or slope) / slope
        if abs(curvature) * ratio > slope:
            ratio = slope / abs(curvature)
        ratio = min(ratio, self._radius / self._box.norm(direction))
        self.direction += ratio * direction
        self.gain += ratio * slope - max(curvature, 0.0) * ratio**2 / 2


class _Basis:
    """Earlier residuals. Without them, rounding makes CG find the same directions many times."""

    def __init__(self, size: int) -> None:
        rows = min(_BASIS_LIMIT // size, _LIMIT, size)
        rows = rows if rows >= 50 or rows == size else 0
        self._residuals, self._duals = np.empty((2, rows, size))
        self._count = 0

    def add(self, residual: np.ndarray, preconditioned: np.ndarray, size: float) -> None:
        if self._count < len(self._residuals) and size > 0:
            self._residuals[self._count], self._duals[self._count] = residual, preconditioned / size
            self._count += 1

    def orthogonalize(self, residual: np.ndarray) -> None:
        if self._count:
            residual -= (self._duals[: self._count] @ residual) @ self._residuals[: self._count]
