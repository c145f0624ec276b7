"""The adjoint method: only the controls are unknowns, and the states follow from them."""

from typing import Any, cast

import numpy as np

from pdectrl.errors import ConvergenceError, carrying
from pdectrl.model.result import Result
from pdectrl.optimize.descent import Descent, Stalled
from pdectrl.optimize.merit import Box, Merit
from pdectrl.optimize.penalty import Augmented, first_penalties
from pdectrl.optimize.settings import Guess, Settings
from pdectrl.progress import progress
from pdectrl.trajectory.curvature import is_plainly_convex
from pdectrl.trajectory.derivatives import first_trajectory
from pdectrl.trajectory.horizon import Horizon
from pdectrl.trajectory.metric import Metric

_ROUNDS, _PATIENCE = 60, 10
_GROWING, _UNSTABLE = 30, 1e7


def solve_adjoint(horizon: Horizon, guess: Guess, settings: Settings) -> Result:
    horizon.require_vectors(9)
    trajectory = first_trajectory(horizon, guess.x)
    metric, history = Metric(trajectory), [trajectory.cost]
    start = Augmented(trajectory, first_penalties(trajectory, metric))
    metric.balance(start.gradient, start.hessp)
    # A control that nothing depends on keeps its guess.
    lower, upper = horizon.lower, horizon.upper
    if not metric.used.all():
        used = horizon.flatten(metric.used[:, None])
        lower, upper = np.where(used, lower, guess.x), np.where(used, upper, guess.x)
    reason = ""
    with progress("adjoint") as bar, np.errstate(all="ignore"):

        def on_step(point: Merit) -> None:
            history.append(cast(Augmented, point).trajectory.cost)
            bar.set_postfix(cost=history[-1], refresh=False)
            bar.update()

        quadratic = horizon.is_quadratic and not start.penalties
        for piece in trajectory.pieces if quadratic and not horizon.keeps_vectors else ():
            piece.forget_states()  # The Hessian does not depend on them.
        # Simulators interpolate and limit, so their optimum often lies on a kink.
        rough = 1e-4 * bool(horizon.model.simulator)
        descent = Descent(start, Box(metric, lower, upper), on_step, quadratic, rough=rough)
        probe = not is_plainly_convex(horizon)
        try:
            if start.penalties:
                _meet_constraints(descent, settings, probe)
            else:
                descent.minimize(settings.tolerance, settings.max_iterations, probe)
        except Stalled as stalled:
            reason = str(stalled)
        except KeyboardInterrupt as interrupt:
            reached = cast(Augmented, descent.salvaged()).trajectory
            result = reached.result(method="adjoint", history=tuple(history))
            raise carrying(interrupt, result) from None
    best = cast(Augmented, descent.point).trajectory
    if (reason or best.cost < 1e-6 * history[0]) and best.amplification > _UNSTABLE:
        reason = (
            f"the equations amplify a disturbance {best.amplification:.0e} times over the horizon, "
            "which drowns the gradient in rounding. Use method='direct'"
        )
    report: dict[str, Any] = {"iterations": descent.iterations, "products": descent.products}
    result = best.result(method="adjoint", history=tuple(history), **report)
    if reason:
        raise ConvergenceError(f"The adjoint method did not converge: {reason}.", result)
    return result


def _meet_constraints(descent: Descent, settings: Settings, probe: bool) -> None:
    """Minimize, update the multipliers, and stiffen the constraints that are not closing fast."""
    point = cast(Augmented, descent.point)
    first, sizes = point.rows, _sizes(point, point.rows)
    errors: dict[str, float] = {}
    growth = point.trajectory.amplification
    tolerance, goal, stuck = 1e-4, min(100 * settings.tolerance, 1e-4), 0
    for _ in range(_ROUNDS):
        try:
            final = tolerance <= settings.tolerance
            enough = max(tolerance, settings.tolerance)
            descent.minimize(enough, settings.max_iterations, probe and final)
        except Stalled:
            if stuck < 2:
                raise
            break
        point = cast(Augmented, descent.point)
        sizes = {name: max(size, sizes[name]) for name, size in _sizes(point, first).items()}
        before, (distances, gap) = errors, point.distances()
        units = _tamed(sizes, point, growth) if growth > _GROWING else sizes
        errors = {name: distance / (units[name] or 1.0) for name, distance in distances.items()}
        worst = max(errors, key=errors.__getitem__)
        met = errors[worst] <= 10 * goal and gap <= 10 * goal * descent.scale()
        if met and final:
            return
        stuck = stuck + 1 if errors[worst] > 0.99 * before.get(worst, np.inf) else 0
        if stuck == _PATIENCE:
            break
        tolerance = settings.tolerance if met else min(tolerance / 10, errors[worst] ** 2)
        enough = goal if errors[worst] > 10 * goal or met else 0.0
        slow = [
            k for k, error in errors.items() if error > max(0.1 * before.get(k, np.inf), enough)
        ]
        descent.point = point.updated(slow)
    raise Stalled(
        f"constraint {worst!r} is still violated. It may be out of the controls' reach: loosen it, "
        "widen the controls' bounds, or lengthen the horizon"
    )


def _sizes(point: Augmented, first: list[np.ndarray]) -> dict[str, float]:
    return {
        name: size
        for penalty, before, rows in zip(point.penalties, first, point.rows, strict=True)
        for name, size in penalty.limits.sizes(before, rows).items()
    }


def _tamed(sizes: dict[str, float], point: Augmented, growth: float) -> dict[str, float]:
    """A miss that the equations amplify is no measure of what is near. The controlled path is."""
    tamed = {}
    for output, penalty in zip(point.trajectory.horizon.outputs[2:], point.penalties, strict=True):
        rows, limits = point.trajectory.along(output.function), penalty.limits
        far = abs(np.minimum(rows - limits.lower, limits.upper - rows))
        for name, span in limits.spans.items():
            tamed[name] = float(np.clip(far[span].max(), sizes[name] / growth, sizes[name]))
    return tamed
