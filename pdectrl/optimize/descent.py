"""Projected Newton-CG: minimizes a smooth function within bounds, from its Hessian products."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import nnls

from pdectrl.errors import StepError
from pdectrl.optimize.conjugate import Step
from pdectrl.optimize.merit import Box, Merit
from pdectrl.optimize.saddles import escape

UNBOUNDED = "the cost has no lower bound. Bound the controls, or charge for them"
_KINKED = (
    "no step lowers the cost as its gradient predicts. The cost or the form may have a kink or a "
    "jump at this point (abs, max_value, conditional): smooth it"
)


class Stalled(Exception):
    """The minimum was not reached. The message says why."""


@dataclass(eq=False)
class Descent:
    """`point` is the best so far. Every test is relative, so the function's scale plays no part."""

    point: Merit
    box: Box
    on_step: Callable[[Merit], Any]
    is_quadratic: bool = False
    negligible: float = 1e-20  # A value below this part of the gain so far is as good as zero.
    rough: float = 0.0  # If the minimum may lie on kinks, it is found to this part of the value.

    def __post_init__(self) -> None:
        self.iterations = self.products = 0
        self._gained = 0.0
        self._unfinished: Step | None = None

    def salvaged(self) -> Merit:
        """The best point after an interrupt. A quadratic's whole search is one unfinished step."""
        if (step := self._unfinished) and step.point is self.point:
            with suppress(StepError):
                trial = self.point.at(self.box.clip(self.point.x + step.direction))
                return min(self.point, trial, key=lambda found: found.value)
        return self.point

    def scale(self, gain: float = 0.0) -> float:
        """What an error in the value is measured against.

        That is the value, unless most of it is a constant or it is zero at the minimum.
        """
        value, gained = abs(self.point.value - gain), self._gained + gain
        return min(max(value, self.negligible * gained), max(gained, 1e-4 * value))

    def minimize(self, tolerance: float, limit: int, probe: bool = True) -> None:
        """Until the value is within `tolerance * scale()` of a minimum. Raises Stalled.

        Unless it is to `probe`, a saddle point will do.
        """
        self._descend(tolerance, limit)
        while probe and (lower := escape(self.point, self.box, self._size, tolerance)):
            self._accept(lower)
            self._descend(tolerance, limit)

    @property
    def _size(self) -> float:
        return abs(self.point.value) + self._gained

    def _descend(self, tolerance: float, limit: int) -> None:
        box, radius, thorough, valley = self.box, np.inf, False, False
        start, held, stuck, slopes, sizes = self.point.x, box.held(self.point), 0, [], []
        while True:
            gradient = self.point.gradient
            if not np.isfinite(gradient).all():
                raise Stalled(
                    "the gradient is NaN or infinite. Keep roots and logarithms away from zero"
                )
            settled = np.array_equal(held, held := box.held(self.point))
            slopes.append(np.sqrt(gradient @ box.within(gradient / box.metric.diagonal, ~held)))
            sizes.append(self._size)
            fallen = len(sizes) > 2 and self.point.value < -1e3 * max(sizes[:2])
            fall = slopes[-1] / slopes[0] if slopes[0] else 0.0
            if fall <= 1e-15 and abs(self.point.value) <= 1e-26 * self._gained:
                break  # The minimum is zero, and this is rounding.
            exact = self.is_quadratic and (not box.is_bounded or settled and fall < 1)
            forcing = 0.0 if exact or thorough else min(0.1, np.sqrt(fall))
            # Beside a value that has fallen far, a slope that never ends would look like nothing.
            wary = valley and self.point.value < 0
            step = self._newton(gradient, ~held, forcing, 0.0 if wary else tolerance, radius)
            valley |= self.is_quadratic and step.is_flat and np.isinf(box.upper - box.lower).any()
            if step.complete and step.gain <= tolerance * self.scale():
                break
            if self.iterations >= limit:
                raise Stalled(
                    f"{limit} iterations were not enough. Raise `max_iterations`, give a `guess`, "
                    "or add a small cost on the control"
                )
            before = self.point.value
            part = self._search(step)
            stuck = stuck + 1 if before - self.point.value <= 10 * tolerance * self.scale() else 0
            if self.rough and (part == 0 or stuck > 3):
                if self._rests_on_kinks(~held):
                    break
                radius, stuck = np.inf, 0
            elif part == 0 and (radius < np.inf or not (step.complete or thorough)):
                radius, thorough = np.inf, True
            elif part == 0:
                if self._is_at_rounding(step, tolerance):
                    break
                if not self._search(self._steepest(~held)):
                    raise Stalled(UNBOUNDED if fallen and self._falls_on(start) else _KINKED)
            else:
                # A quadratic that gave what was predicted needs no second look.
                error = abs(before - self.point.value - step.gain) + 1e-15 * abs(before)
                predicted = step.complete and error <= tolerance * self.scale()
                if exact and predicted and not (box.is_bounded or wary):
                    return
                length, thorough = part * box.norm(step.direction), False
                radius = max(radius, 4 * length) if part == 1 else 4 * length
        # A cost that falls along a straight valley stops only when rounding hides its slope.
        sloping = slopes[-1] > max(1e-3, 10 * np.sqrt(tolerance)) * max(slopes)
        if fallen and sloping and self._falls_on(start):
            raise Stalled(UNBOUNDED)

    def _falls_on(self, start: np.ndarray) -> bool:
        """Whether the value is lower still further along the way from `start`."""
        x = self.point.x
        further = (self.point.at(self.box.clip(x + part * (x - start))) for part in (0.01, 1))
        try:
            return any(not trial.value >= self.point.value for trial in further)
        except StepError:
            return True

    def _newton(
        self,
        gradient: np.ndarray,
        free: np.ndarray,
        forcing: float,
        tolerance: float,
        radius: float,
    ) -> Step:
        step = self._unfinished = Step(self.point, self.box, self._size, radius)
        step.solve(-gradient, free, forcing, lambda gain: tolerance * self.scale(gain))
        self.products += step.products
        return step

    def _is_at_rounding(self, step: Step, tolerance: float) -> bool:
        """After a step that gained nothing."""
        hidden = 1e-14 * abs(self.point.value) + 1e-26 * self._gained
        if step.gain <= 1e3 * tolerance * self.scale() + hidden:
            return True
        # A search that starts at a minimum of zero has no gain to measure rounding by.
        return self.point.is_within_rounding(step.direction)

    def _steepest(self, free: np.ndarray) -> Step:
        """Scaled by the diagonal alone, a step goes downhill however the bounds bend it."""
        down, step = -self.point.gradient * free, Step(self.point, self.box, self._size)
        direction = down / self.box.metric.diagonal
        step.leave(direction, down @ direction, direction @ self.point.hessp(direction))
        return step

    def _rests_on_kinks(self, free: np.ndarray) -> bool:
        """Whether some blend of the gradients on both sides promises little. If not, follow it."""
        gradients, steps = [self.point.gradient], []
        for _ in range(30):
            steps.append(self._newton(gradients[-1], free, 1e-3, 0.0, np.inf).direction)
            gram = -np.array(gradients) @ np.array(steps).T
            values, vectors = np.linalg.eigh((gram + gram.T) / (2 * gram[0, 0]))
            rows = np.vstack([(vectors * np.sqrt(abs(values))).T, np.ones(len(gram))])
            weights = nnls(rows, np.append(np.zeros(len(gram)), 1.0))[0]
            weights /= weights.sum()
            step, before = Step(self.point, self.box, self._size), self.point.value
            step.direction, step.gain = weights @ steps, weights @ gram @ weights / 2
            if step.gain <= self.rough * self.scale():
                return True
            if self._search(step) and before - self.point.value > 1e-3 * step.gain:
                return False
            beyond = self.box.clip(self.point.x + 1e-3 * step.direction)
            gradients.append(self.point.at(beyond).gradient)
        raise Stalled("the cost has too many kinks here. Smooth the simulator, or use `train`")

    def _search(self, step: Step) -> float:
        """Move along the projected direction. Gives the part of it that was taken, or zero."""
        point, direction, part = self.point, step.direction, 1.0
        if not np.isfinite(step.gain) or abs(point.x + direction).max() > 1e100:
            raise Stalled(UNBOUNDED)
        nearest = self.box.room(point.x, direction)
        for _ in range(60):
            x = self.box.clip(point.x + part * direction)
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

    def _has_slope(self, point: Merit) -> bool:
        # A quadratic always has one, and its last point may need none.
        return self.is_quadratic or bool(np.isfinite(point.gradient).all())

    def _accept(self, point: Merit) -> None:
        self._gained += self.point.value - point.value
        self.point, self._unfinished = point, None
        self.iterations += 1
        self.on_step(point)
