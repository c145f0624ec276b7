"""Projected Newton-CG: minimizes a smooth function within bounds, from its Hessian products."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.linalg.blas import daxpy
from scipy.optimize import nnls

from pdectrl.errors import StepError
from pdectrl.trajectory.metric import Metric

# Conjugate gradients keeps its residuals orthogonal while they take no more numbers than this.
_BASIS_LIMIT = 2**23
_CG_LIMIT = 2000
_FIRST_ERROR, _LAST_ERROR = 1e-10, 1e-6
# The search for negative curvature ends at this relative residual, or after this many products.
_PROBE, _PROBE_LIMIT = 1e-4, 20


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


class Stalled(Exception):
    """The minimum was not reached. The message says why."""


@dataclass
class _Step:
    direction: np.ndarray
    gain: float = 0.0  # the decrease that the quadratic model predicts
    complete: bool = False  # whether the model has little more to give
    bend: np.ndarray | None = None  # a direction of curvature -1, if one was met


class Descent:
    """`point` is the best so far. Every test is relative, so the function's scale plays no part."""

    def __init__(
        self,
        metric: Metric,
        lower: np.ndarray,
        upper: np.ndarray,
        is_quadratic: bool,
        on_step: Callable[[Merit], Any],
        negligible: float = 1e-20,
        rough: float = 0.0,
    ) -> None:
        """A value below `negligible` times the gain so far is as good as zero. With `rough`, the
        minimum may lie on kinks, and is then found to that part of the value."""
        self._rough = rough
        self._metric, self._lower, self._upper = metric, lower, upper
        self._is_quadratic, self._on_step = is_quadratic, on_step
        self._bounded = bool(np.isfinite(lower).any() or np.isfinite(upper).any())
        self._gained, self._negligible = 0.0, negligible
        self.iterations = self.products = 0
        self._unfinished: tuple[Merit, _Step] | None = None

    def salvaged(self, start: Merit) -> Merit:
        """The best point after an interrupt. A quadratic's whole search is one unfinished step."""
        point = getattr(self, "point", start)
        if self._unfinished and self._unfinished[0] is point:
            with suppress(StepError):
                x = np.clip(point.x + self._unfinished[1].direction, self._lower, self._upper)
                return min(point, point.at(x), key=lambda found: found.value)
        return point

    def scale(self, gain: float = 0.0) -> float:
        """What an error in the value is measured against.

        That is the value, unless most of it is a constant or it is zero at the minimum.
        """
        value, gained = abs(self.point.value - gain), self._gained + gain
        return min(max(value, self._negligible * gained), max(gained, 1e-4 * value))

    def minimize(self, start: Merit, tolerance: float, limit: int, final: bool = True) -> None:
        """Until the value is within `tolerance * scale()` of a minimum. Raises Stalled.

        Unless it is `final`, a saddle point will do.
        """
        self.point, radius, first, thorough = start, np.inf, 0.0, False
        held, stuck = self._held(), 0
        while True:
            gradient = self.point.gradient
            if not np.isfinite(gradient).all():
                raise Stalled(
                    "the gradient is NaN or infinite. Keep roots and logarithms away from zero"
                )
            settled = np.array_equal(held, held := self._held())
            size = float(np.sqrt(gradient @ self._within(gradient / self._metric.diagonal, ~held)))
            first = first or size
            if size <= 1e-15 * first and abs(self.point.value) <= 1e-26 * self._gained:
                return  # The minimum is zero, and this is rounding.
            exact = self._is_quadratic and (not self._bounded or settled and size < first)
            forcing = (
                0.0 if exact or thorough else min(0.1, np.sqrt(size / first) if first else 0.0)
            )
            step = self._conjugate_gradients(-gradient, ~held, forcing, tolerance, radius)
            if step.complete and step.gain <= tolerance * self.scale():
                if not (final and self._escape(~held, tolerance)):
                    return
                first, radius = 0.0, np.inf
                continue
            if self.iterations >= limit:
                raise Stalled(
                    f"{limit} iterations were not enough. Raise `max_iterations`, give a `guess`, "
                    "or add a small cost on the control"
                )
            before = self.point.value
            part = self._search(step)
            stuck = stuck + 1 if before - self.point.value <= 10 * tolerance * self.scale() else 0
            if self._rough and (part == 0 or stuck > 3):
                if self._rests_on_kinks(~held):
                    return
                radius, stuck = np.inf, 0
                continue
            if part == 0 and (radius < np.inf or not (step.complete or thorough)):
                radius, thorough = np.inf, True
                continue
            if part == 0:
                if self._is_at_rounding(step, ~held, tolerance):
                    return
                continue
            # A quadratic that gave what was predicted needs no second look.
            error = abs(before - self.point.value - step.gain) + 1e-15 * abs(before)
            thorough = False
            if exact and step.complete and not self._bounded and error <= tolerance * self.scale():
                return
            length = part * self._norm(step.direction)
            radius = max(radius, 4 * length) if part == 1 else 4 * length

    def _is_at_rounding(self, step: _Step, free: np.ndarray, tolerance: float) -> bool:
        """After a step that gained nothing. Otherwise go downhill another way, or raise Stalled."""
        hidden = 1e-14 * abs(self.point.value) + 1e-26 * self._gained
        if step.gain <= 1e3 * tolerance * self.scale() + hidden:
            return True
        # A search that starts at a minimum of zero has no gain to measure rounding by.
        if self.point.is_within_rounding(step.direction):
            return True
        if self._search(self._steepest(free)):
            return False
        raise Stalled(
            "no step lowers the cost as its gradient predicts. The cost or the form may have a "
            "kink or a jump at this point (abs, max_value, conditional): smooth it"
        )

    def _rests_on_kinks(self, free: np.ndarray) -> bool:
        """Whether some blend of the gradients on both sides promises little. If not, follow it."""
        gradients, steps = [self.point.gradient], []
        for _ in range(30):
            steps.append(
                self._conjugate_gradients(-gradients[-1], free, 1e-3, 0.0, np.inf).direction
            )
            gram = -np.array(gradients) @ np.array(steps).T
            values, vectors = np.linalg.eigh((gram + gram.T) / (2 * gram[0, 0]))
            rows = np.vstack([(vectors * np.sqrt(abs(values))).T, np.ones(len(gram))])
            weights = nnls(rows, np.append(np.zeros(len(gram)), 1.0))[0]
            weights /= weights.sum()
            step, before = _Step(weights @ steps, weights @ gram @ weights / 2), self.point.value
            if step.gain <= self._rough * self.scale():
                return True
            if self._search(step) and before - self.point.value > 1e-3 * step.gain:
                return False
            beyond = np.clip(self.point.x + 1e-3 * step.direction, self._lower, self._upper)
            gradients.append(self.point.at(beyond).gradient)
        raise Stalled("the cost has too many kinks here. Smooth the simulator, or use `train`")

    def _escape(self, free: np.ndarray, tolerance: float) -> bool:
        """Leave a saddle point. Symmetry hides the way down from the gradient, not from noise."""
        if self._is_quadratic and self.iterations:
            return False
        point, noise = self.point, np.random.default_rng(0).normal(size=len(free))
        right = noise * np.sqrt(self._metric.diagonal)
        bend = self._conjugate_gradients(right, free, _PROBE, 0.0, np.inf, _PROBE_LIMIT).bend
        size = abs(point.value) + self._gained or 1.0
        for k in range(24) if bend is not None else ():
            x = np.clip(point.x + (-0.5) ** k * np.sqrt(size) * bend, self._lower, self._upper)
            with suppress(StepError):
                if (trial := point.at(x)).value < point.value - 100 * tolerance * size:
                    self._accept(trial)
                    return True
        return False

    def _has_slope(self, point: Merit) -> bool:
        # A quadratic always has one, and its last point may need none.
        return self._is_quadratic or bool(np.isfinite(point.gradient).all())

    def _accept(self, point: Merit) -> None:
        self._gained += self.point.value - point.value
        self.point, self._unfinished = point, None
        self.iterations += 1
        self._on_step(point)

    def _held(self) -> np.ndarray:
        x, gradient, lower, upper = self.point.x, self.point.gradient, self._lower, self._upper
        if not self._bounded:
            return np.zeros(len(x), bool)
        near = 1e-13 * abs(x).max()
        return ((x <= lower + near) & (gradient >= 0)) | ((x >= upper - near) & (gradient <= 0))

    def _steepest(self, free: np.ndarray) -> _Step:
        """Scaled by the diagonal alone, a step goes downhill however the bounds bend it."""
        step = _Step(np.zeros(len(free)))
        direction = -self.point.gradient * free / self._metric.diagonal
        curvature = direction @ self.point.hessp(direction)
        self._leave(step, direction, -self.point.gradient @ direction, curvature, np.inf)
        return step

    def _within(self, vector: np.ndarray, free: np.ndarray) -> np.ndarray:
        """Zero where a bound holds x. It works in place, since these vectors may be huge."""
        return np.multiply(vector, free, out=vector) if self._bounded else vector

    def _norm(self, vector: np.ndarray) -> float:
        return float(np.sqrt(vector @ (self._metric.diagonal * vector)))

    def _conjugate_gradients(
        self,
        right: np.ndarray,
        free: np.ndarray,
        forcing: float,
        tolerance: float,
        radius: float,
        limit: int = _CG_LIMIT,
    ) -> _Step:
        """`right` is overwritten."""

        def precondition(vector: np.ndarray) -> np.ndarray:
            return self._within(self._metric.solve(vector), free)

        residual = self._within(right, free)
        step, direction = _Step(np.zeros(len(free))), precondition(residual)
        self._unfinished = self.point, step
        size = length = first = residual @ direction
        basis = _Basis(len(free))
        basis.add(residual, direction, size)
        least, most = self._metric.floor, 0.0  # of the curvatures
        for count in range(1, limit):
            if size <= 1e-28 * first:
                step.complete = True
                break
            # As the residual falls, products may lose digits (Simoncini and Szyld, 2003).
            error = min(_FIRST_ERROR * np.sqrt(first / size), _LAST_ERROR)
            product = self._within(self.point.hessp(direction, error), free)
            self.products += 1
            curvature = direction @ product
            if not curvature > 1e-14 * length * min(least, most):
                self._leave(step, direction, size, curvature, radius)
                step.bend = direction / np.sqrt(-curvature) if curvature < 0 else None
                break
            least, most = min(least, curvature / length), max(most, curvature / length)
            ratio = size / curvature
            if radius < np.inf and self._norm(step.direction + ratio * direction) > radius:
                self._leave(step, direction, size, curvature, radius)
                break
            if count > 1 and ratio * size > 20 * (abs(self.point.value) + self._gained + step.gain):
                # A promise out of all proportion: the Hessian is singular, and CG would diverge.
                self._leave(step, direction, size, curvature, radius)
                break
            daxpy(direction, step.direction, a=ratio)
            daxpy(product, residual, a=-ratio)
            step.gain += ratio * size / 2
            del product
            basis.orthogonalize(residual)
            preconditioned = precondition(residual)
            before, size = size, residual @ preconditioned
            growth = size / before
            goal = tolerance * self.scale(step.gain)
            step.complete = count > 1 and size / least <= 0.2 * goal
            if step.complete or (size <= forcing**2 * first and step.gain > goal):
                break
            basis.add(residual, preconditioned, size)
            direction, length = (
                daxpy(direction, preconditioned, a=growth),
                size + growth**2 * length,
            )
        return step

    def _leave(
        self, step: _Step, direction: np.ndarray, slope: float, curvature: float, radius: float
    ) -> None:
        """Follow a direction in which the model has no minimum, or none within the radius."""
        ratio = 10 * (abs(self.point.value) + self._gained or slope) / slope
        if abs(curvature) * ratio > slope:
            ratio = slope / abs(curvature)
        ratio = min(ratio, radius / self._norm(direction))
        step.direction += ratio * direction
        step.gain += ratio * slope - max(curvature, 0.0) * ratio**2 / 2

    def _search(self, step: _Step) -> float:
        """Move along the projected direction. Gives the part of it that was taken, or zero."""
        point, direction, part = self.point, step.direction, 1.0
        if not np.isfinite(step.gain) or abs(point.x + direction).max() > 1e100:
            raise Stalled("the cost has no lower bound. Bound the controls, or charge for them")
        nearest = self._nearest_bound(direction) if self._bounded else np.inf
        for _ in range(60):
            x = np.clip(point.x + part * direction, self._lower, self._upper)
            slope = point.gradient @ (x - point.x)
            if slope < 0:
                with suppress(StepError):
                    trial = point.at(x)
                    if trial.value < point.value + 1e-4 * slope and self._has_slope(trial):
                        self._accept(trial)
                        return part
            if part * step.gain <= 1e-16 * abs(point.value):
                break
            # Stop just past the first bound, or the variable would creep up to it for ever.
            part = nearest * (1 + 1e-9) if part / 2 < nearest < 0.99 * part else part / 2
        return 0.0

    def _nearest_bound(self, direction: np.ndarray) -> float:
        with np.errstate(all="ignore"):
            room = (np.where(direction > 0, self._upper, self._lower) - self.point.x) / direction
        return room[room > 0].min(initial=np.inf)


class _Basis:
    """Earlier residuals. Without them, rounding makes CG find the same directions many times."""

    def __init__(self, size: int) -> None:
        rows = min(_BASIS_LIMIT // size, _CG_LIMIT, size)
        self._residuals, self._duals = np.empty(
            (2, rows if rows >= 50 or rows == size else 0, size)
        )
        self._count = 0

    def add(self, residual: np.ndarray, preconditioned: np.ndarray, size: float) -> None:
        if self._count < len(self._residuals) and size > 0:
            self._residuals[self._count], self._duals[self._count] = residual, preconditioned / size
            self._count += 1

    def orthogonalize(self, residual: np.ndarray) -> None:
        if self._count:
            residual -= (self._duals[: self._count] @ residual) @ self._residuals[: self._count]
