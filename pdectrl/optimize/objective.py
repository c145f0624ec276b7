"""The cost as a plain function of a flat vector, for users' own optimizers."""

from typing import Any, NamedTuple

import numpy as np

from pdectrl.errors import InputError, StepError
from pdectrl.forms import values
from pdectrl.model.episode import model_of
from pdectrl.model.instances import generator, only
from pdectrl.optimize.penalty import Augmented
from pdectrl.optimize.settings import guess_of
from pdectrl.problem import Problem
from pdectrl.trajectory.horizon import Horizon
from pdectrl.trajectory.trajectory import Trajectory


class Objective:
    """The flat vector holds each step's controls in turn, by name, and then the static ones.

    Derivatives are the plain ones. Bounds and constraints are left to the optimizer.
    """

    def __init__(self, horizon: Horizon) -> None:
        self._horizon, self.size = horizon, horizon.size
        self.lower, self.upper = self._public(horizon.lower), self._public(horizon.upper)
        self._last: Augmented | None = None

    def value(self, flat: Any) -> float:
        return self._at(flat).value

    def value_and_grad(self, flat: Any) -> tuple[float, np.ndarray]:
        point = self._at(flat)
        return point.value, self._public(point.gradient)

    def hessp(self, flat: Any, direction: Any) -> np.ndarray:
        return self._public(self._at(flat).hessp(self._internal(direction)))

    def controls(self, flat: Any) -> dict[str, np.ndarray]:
        """The flat vector as `simulate` takes it."""
        model, rows = self._horizon.model, self._horizon.controls(self._internal(flat))[:, 1:]
        z = np.vstack([np.zeros((model.controls.start, rows.shape[1])), rows])
        return {control.name: model.layout.read(control, z) for control in model.problem.controls}

    def flatten(self, controls: Any = None) -> np.ndarray:
        """The flat vector of anything that `simulate` takes."""
        return self._public(guess_of(self._horizon, controls).x)

    def _internal(self, flat: Any) -> np.ndarray:
        given = values.numbers(flat, "the flat vector", InputError)
        if given.shape != (self.size,):
            raise InputError(f"Expected a flat vector of {self.size} numbers, not {given.shape}.")
        x = np.empty(self.size)
        moving, static = self._horizon.parts(x)
        moving.T[:], static[:] = given[: moving.size].reshape(moving.T.shape), given[moving.size :]
        return x

    def _public(self, x: np.ndarray) -> np.ndarray:
        (moving, static), flat = self._horizon.parts(x), np.empty(self.size)
        flat[: moving.size].reshape(moving.T.shape)[:], flat[moving.size :] = moving.T, static
        return flat

    def _at(self, flat: Any) -> Augmented:
        x, last = self._internal(flat), self._last
        if last is None or not np.array_equal(last.x, x):
            last = self._last = None  # Its memory can serve the next.
            last = self._last = Augmented(Trajectory(self._horizon, x), [])
        return last


def objective(problem: Problem, params: Any = None) -> Objective:
    """The cost of one instance, with `.size`, `.value_and_grad` and `.hessp`, ready for SciPy."""
    return Objective(Horizon(model_of(problem), only(params, "An objective")))


class TaylorOrders(NamedTuple):
    """2 and 3 if the derivatives are right. Infinity means that the expansion is exact."""

    gradient: float
    hessian: float


def taylor_test(
    function: Any, flat: Any = None, direction: Any = None, seed: Any = 0
) -> TaylorOrders:
    """How fast the errors of the first- and second-order expansions fall with the step.

    By default the point and the direction are random, within the controls' ranges.
    """
    target = function if hasattr(function, "hessp") else objective(function)
    rng = generator(seed)
    span = np.where(np.isfinite(target.upper - target.lower), target.upper - target.lower, 1.0) / 4
    if flat is None:
        middle = np.clip(0.0, target.lower + 1.5 * span, target.upper - 1.5 * span)
        flat = middle + span * rng.uniform(-0.5, 0.5, target.size)
    if direction is None:
        direction = span * rng.uniform(0, 1, target.size)
    flat, direction = (values.numbers(v, "the flat vector", InputError) for v in (flat, direction))
    if not direction.any():
        raise InputError("A direction of zero tests nothing. Leave it out.")
    value, gradient = target.value_and_grad(flat)
    slope, curvature = gradient @ direction, direction @ target.hessp(flat, direction)
    # The larger error of the two sides, so that terms of odd and even order cannot cancel.
    steps = np.outer(0.5 ** np.arange(1, 13), [1, -1])
    found = np.array([[_value(target, flat + step * direction) for step in pair] for pair in steps])
    first = found - value - steps * slope
    noise = 1e-11 * (abs(found).max(axis=1) + abs(value))
    errors = (first, first - steps**2 * curvature / 2)
    return TaylorOrders(*(_order(abs(error).max(axis=1), noise) for error in errors))


def _value(target: Objective, flat: np.ndarray) -> float:
    try:
        return target.value(flat)
    except StepError:
        return np.nan


def _order(errors: np.ndarray, noise: np.ndarray) -> float:
    """At the smallest steps whose errors stand clear of rounding."""
    if np.isnan(errors[-2:]).any():
        raise InputError("The problem has no solution this far along `direction`. Shorten it.")
    clear = np.flatnonzero((errors[:-1] > noise[:-1]) & (errors[1:] > noise[1:]))
    return float(np.log2(errors[clear[-1]] / errors[clear[-1] + 1])) if len(clear) else np.inf
