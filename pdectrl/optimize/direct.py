"""The direct method: IPOPT on the transcription, in units that make every quantity near one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from pdectrl.errors import ConvergenceError, StepError
from pdectrl.model.result import Result
from pdectrl.optimize.derivatives import Trajectory
from pdectrl.optimize.horizon import Horizon
from pdectrl.optimize.metric import Metric
from pdectrl.optimize.penalty import Augmented, first_penalties, row_sizes
from pdectrl.optimize.settings import Guess, Settings
from pdectrl.optimize.transcription import Transcription
from pdectrl.progress import progress

_CONVERGED = ("Solve_Succeeded", "Solved_To_Acceptable_Level")
_INFEASIBLE = (
    "no control meets the constraints and the equations. Loosen the constraints, widen the "
    "controls' bounds, or give a `guess` nearer a solution"
)
_REASONS = {
    "Maximum_Iterations_Exceeded": "it ran out of iterations. Raise `max_iterations` or give a "
    "`guess`; if the cost or the form has a kink (abs, max_value), smooth it",
    "Infeasible_Problem_Detected": _INFEASIBLE,
    "Restoration_Failed": _INFEASIBLE,
    "Not_Enough_Degrees_Of_Freedom": "there are more equality constraints than controls. Give them "
    "a tolerance, or make them a cost",
    "Diverging_Iterates": "the cost has no lower bound. Bound the controls, or charge for them",
    "Invalid_Number_Detected": "the form, the cost or a derivative is NaN or infinite. Give a "
    "`guess` that keeps roots, logarithms and divisions inside their domains",
}


@dataclass(frozen=True, eq=False)
class Sizes:
    """Typical sizes: of each row of the unknowns and the controls, and of a change in the cost."""

    rows: np.ndarray
    cost: float


def solve_direct(horizon: Horizon, guess: Guess, settings: Settings) -> Result:
    from pdectrl.optimize.ipopt import Scales, run_ipopt

    start = _start(horizon, guess)
    sizes, history, iterations, reached = _expected_sizes(start), [], 0, start
    with progress("direct") as bar:
        # The tolerance means what it says only in the right units, which the solution reveals.
        for _ in range(4):
            program = Transcription(horizon, reached.unknowns, reached.x)
            unit, rows = _units(program, sizes)
            scales = Scales(program.start, unit, rows, sizes.cost / program.size)
            options = _options(program, settings, settings.max_iterations - iterations)
            outcome = run_ipopt(program, scales, options, bar.update)
            history += outcome.history
            iterations += max(len(outcome.history) - 1, 0)
            unknowns, x = program.unpack(outcome.point)
            reached = Trajectory(horizon, x, unknowns, check=outcome.status in _CONVERGED)
            expected, sizes = sizes, _found_sizes(start, reached, sizes)
            fits = (expected.rows <= 300 * sizes.rows).all() and expected.cost <= 1e3 * sizes.cost
            if fits or outcome.status not in _CONVERGED:
                break
    result = reached.result(method="direct", iterations=iterations, history=tuple(history))
    reason = ""
    if outcome.status not in _CONVERGED:
        reason = _REASONS.get(outcome.status, "give a `guess`, or try method='adjoint'")
        reason = f"{reason} (IPOPT: {outcome.status})"
    elif name := _violated(start, reached):
        reason = f"constraint {name!r} is violated where no control acts. Loosen it, or narrow its `on`"
    if reason:
        raise ConvergenceError(f"The direct method did not converge: {reason}.", result)
    return result


def _start(horizon: Horizon, guess: Guess) -> Trajectory:
    """The guess's own states, else those it leads to, else the initial state held still."""
    model = horizon.model
    if not guess.states:
        try:
            return Trajectory(horizon, guess.x)
        except StepError:
            pass
    horizon.episode.restart(horizon.controls(guess.x)[:, :1])
    unknowns = np.repeat(horizon.episode.first[model.unknowns], horizon.count + 1, axis=1)
    for name, rows in guess.states.items():
        unknowns[model.layout.span(model.problem.variables[name]), 1:] = rows[:, 1:]
    return Trajectory(horizon, guess.x, unknowns)


def _expected_sizes(start: Trajectory) -> Sizes:
    """From how far the best step along each control's gradient would move things."""
    horizon, metric = start.horizon, Metric(start)
    merit = Augmented(start, first_penalties(start, metric))
    descent = -metric.solve(merit.gradient)
    moves, gain = np.zeros((horizon.model.current.stop, 1)), 0.0
    for block in metric.blocks:
        direction = np.zeros(horizon.size)
        direction[block.span] = descent[block.span]
        if 0 < (slope := -merit.gradient @ direction) < np.inf:
            curvature = abs(direction @ merit.hessp(direction)) or slope**2 / (abs(merit.value) or 1)
            room = (horizon.upper - horizon.lower)[block.span].max()
            part = min(slope / curvature, room / abs(direction).max())
            change = start.tangent(part * direction)[horizon.model.current]
            moves, gain = np.maximum(moves, abs(change).max(axis=1, keepdims=True)), gain + part * slope
    rows = np.maximum(_by_variable(horizon, moves), _by_variable(horizon, _ranges(start)))
    return Sizes(np.where(rows > 0, rows, 1.0), max(gain, 1e-4 * abs(start.cost)) or 1.0)


def _found_sizes(start: Trajectory, end: Trajectory, expected: Sizes) -> Sizes:
    rows = _by_variable(end.horizon, _ranges(end))
    gained = abs(start.cost - end.cost)
    cost = max(abs(end.cost), 1e-8 * gained)
    return Sizes(np.where(rows > 1e-9 * expected.rows, rows, expected.rows), cost or expected.cost)


def _ranges(trajectory: Trajectory) -> np.ndarray:
    """How far each row moves in time, where that is more than rounding."""
    parts = (trajectory.unknowns, trajectory.controls)
    spread = [np.maximum(np.ptp(part, axis=1), 1e-3 * abs(part).max(axis=1)) for part in parts]
    return np.concatenate(spread)[:, None]


def _by_variable(horizon: Horizon, rows: np.ndarray) -> np.ndarray:
    largest = np.empty(rows.shape)
    for span in horizon.model.layout.spans.values():
        if span.stop <= len(rows):
            largest[span] = rows[span].max()
    return largest


def _units(program: Transcription, sizes: Sizes) -> tuple[np.ndarray, np.ndarray]:
    """The unit of each unknown, and of each constraint: the most that a unit change moves it."""
    horizon, model = program.horizon, program.horizon.model
    states = np.repeat(sizes.rows[model.unknowns], horizon.count + 1, axis=1)
    unit = program.pack(states, horizon.flatten(sizes.rows[model.controls]))
    matrix, rows = program.jacobian_sum, np.zeros(len(program.low))
    np.maximum.at(rows, matrix.rows, abs(program.jacobian(program.start)) * unit[matrix.columns])
    values = program.constraints(program.start)
    distance = np.minimum(abs(values - program.low), abs(values - program.high))
    for limit in program.limit_rows.values():
        rows[limit] = max(rows[limit].max(initial=0), distance[limit].max(initial=0))
    return unit, np.where(rows > 0, rows, 1.0)


def _options(program: Transcription, settings: Settings, iterations: int) -> dict[str, Any]:
    constant = {True: "yes", False: "no"}
    return {
        "tol": settings.tolerance,
        "acceptable_tol": 100 * settings.tolerance,
        "acceptable_iter": 3,
        "max_iter": max(iterations, 0),
        "nlp_scaling_method": "none",
        "bound_relax_factor": 1e-12,
        "mu_strategy": "adaptive",
        "mu_min": settings.tolerance / 100,
        # With our own scaling these only cost time.
        "constr_mult_init_max": 0,
        "mumps_scaling": 0,
        "mumps_permuting_scaling": 0,
        "min_refinement_steps": 0,
        "jac_c_constant": constant[program.is_linear],
        "jac_d_constant": constant[program.is_linear],
        "hessian_constant": constant[program.is_quadratic],
    } | __import__("json").loads(__import__("os").environ.get("IP", "{}"))


def _violated(start: Trajectory, end: Trajectory) -> str:
    """A constraint that is not met. IPOPT never saw the rows that no unknown moves."""
    for output, before, after in zip(end.horizon.outputs, start.values, end.values, strict=True):
        if limits := output.limits:
            size = np.maximum(row_sizes(limits, before), row_sizes(limits, after))
            wrong = abs(limits.excess(after)) > 1e-6 * size + 1e-12 * abs(after).max()
            for name, span in limits.spans.items():
                if wrong[span].any():
                    return name
    return ""
