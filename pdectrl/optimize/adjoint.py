"""The adjoint method: only the controls are unknowns, and the states follow from them."""

from __future__ import annotations

from typing import cast

import numpy as np

from pdectrl.errors import ConvergenceError
from pdectrl.model.result import Result
from pdectrl.optimize.derivatives import Trajectory
from pdectrl.optimize.descent import Descent, Merit, Stalled
from pdectrl.optimize.horizon import Horizon
from pdectrl.optimize.metric import Metric
from pdectrl.optimize.penalty import Augmented, first_penalties, row_sizes
from pdectrl.optimize.settings import Guess, Settings
from pdectrl.progress import progress

_ROUNDS = 60


def solve_adjoint(horizon: Horizon, guess: Guess, settings: Settings) -> Result:
    trajectory = Trajectory(horizon, guess.x)
    metric, history = Metric(trajectory), [trajectory.cost]
    start = Augmented(trajectory, first_penalties(trajectory, metric))
    metric.balance(start.gradient, start.hessp)
    # A control that nothing depends on keeps its guess.
    unused = horizon.flatten(~metric.used[:, None])
    lower, upper = (np.where(unused, guess.x, bound) for bound in (horizon.lower, horizon.upper))
    reason = ""
    with progress("adjoint") as bar:

        def on_step(point: Merit) -> None:
            history.append(cast(Augmented, point).trajectory.cost)
            bar.set_postfix(cost=history[-1], refresh=False)
            bar.update()

        descent = Descent(metric, lower, upper, _is_quadratic(horizon), on_step)
        try:
            if start.penalties:
                _meet_constraints(descent, start, settings)
            else:
                descent.minimize(start, settings.tolerance, settings.max_iterations)
        except Stalled as stalled:
            reason = str(stalled)
    best = cast(Augmented, descent.point).trajectory
    report = {"iterations": descent.iterations, "products": descent.products}
    result = best.result(method="adjoint", history=tuple(history), **report)
    if reason:
        raise ConvergenceError(f"The adjoint method did not converge: {reason}.", result)
    return result


def _is_quadratic(horizon: Horizon) -> bool:
    model = horizon.model
    dynamics = [model.dynamics.function] + ([model.start.function] if model.start else [])
    costs = [output.function.hessian(horizon.variables) for output in horizon.outputs]
    linear = not any(function.hessian(horizon.variables).pattern.size for function in dynamics)
    return linear and len(costs) == 2 and not any(cost.varies for cost in costs)


def _meet_constraints(descent: Descent, point: Augmented, settings: Settings) -> None:
    """Minimize, update the multipliers, and stiffen the constraints that are not closing fast."""
    sizes = [row_sizes(p.limits, v) for p, v in zip(point.penalties, point.trajectory.values[2:], strict=True)]
    errors: dict[str, float] = {}
    tolerance, goal = 1e-4, 100 * settings.tolerance
    for _ in range(_ROUNDS):
        descent.minimize(point, max(tolerance, settings.tolerance), settings.max_iterations)
        point = cast(Augmented, descent.point)
        factors, gap, before, errors = [], 0.0, errors, {}
        for k, penalty in enumerate(point.penalties):
            rows = point.trajectory.values[k + 2]
            distance = abs(penalty.distance(rows))
            gap += float((abs(point.forces[k]) * distance).sum())
            sizes[k] = np.maximum(sizes[k], row_sizes(penalty.limits, rows))
            factors.append(np.ones((len(rows), 1)))
            for name, span in penalty.limits.spans.items():
                errors[name] = distance[span].max() / (sizes[k][span].max() or 1.0)
                if errors[name] > max(0.1 * before.get(name, np.inf), goal):
                    factors[k][span] = 10.0
        worst = max(errors, key=errors.__getitem__)
        met = errors[worst] <= 10 * goal and gap <= 10 * goal * descent.scale()
        if met and tolerance <= settings.tolerance:
            return
        tolerance = min(tolerance / 10, errors[worst] ** 2) if not met else settings.tolerance
        point = point.updated(factors)
    raise Stalled(
        f"constraint {worst!r} is still violated. It may be out of the controls' reach: loosen it, "
        "widen the controls' bounds, or lengthen the horizon"
    )
