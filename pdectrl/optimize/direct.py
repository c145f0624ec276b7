"""The direct method: IPOPT on the transcription, in units that make every quantity near one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pdectrl.errors import ConvergenceError, StepError
from pdectrl.model.result import Result
from pdectrl.optimize.derivatives import Trajectory
from pdectrl.optimize.horizon import Horizon
from pdectrl.optimize.metric import Metric
from pdectrl.optimize.penalty import Augmented, first_penalties
from pdectrl.optimize.settings import Guess, Settings
from pdectrl.optimize.transcription import Transcription
from pdectrl.progress import progress

if TYPE_CHECKING:
    from pdectrl.optimize.ipopt import Outcome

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
    start = _start(horizon, guess)
    history: list[float] = []
    with progress("direct") as bar:

        def attempt(
            begin: Trajectory, sizes: Sizes, nudge: float = 0.0
        ) -> tuple[Trajectory, Outcome]:
            limit = settings.max_iterations - len(history)
            outcome = _run(begin, sizes, settings.tolerance, limit, nudge, bar.update)
            history.extend(outcome.history[1:])
            return Trajectory(horizon, outcome.x, outcome.unknowns, outcome.converged), outcome

        sizes = _expected_sizes(start)
        reached, outcome = attempt(start, sizes)
        # The tolerance means what it says only in the right units, which the solution reveals.
        for _ in range(3):
            expected, sizes = sizes, _found_sizes(start, reached, sizes)
            fits = (expected.rows <= 300 * sizes.rows).all() and expected.cost <= 1e3 * sizes.cost
            if fits or not outcome.converged:
                break
            reached, outcome = attempt(reached, sizes)
        if outcome.converged and outcome.may_be_saddle:
            other, found = attempt(reached, sizes, nudge=1e-2)
            if other.cost < reached.cost - 100 * settings.tolerance * sizes.cost:
                reached, outcome = other, found
    result = reached.result(
        method="direct", iterations=len(history), history=(start.cost, *history)
    )
    reason = ""
    if not outcome.converged:
        reason = _REASONS.get(outcome.status, "give a `guess`, or try method='adjoint'")
        reason = f"{reason} (IPOPT: {outcome.status})"
    elif name := _violated(start, reached):
        reason = (
            f"constraint {name!r} is violated where no control acts. Loosen it, or narrow its `on`"
        )
    if reason:
        raise ConvergenceError(f"The direct method did not converge: {reason}.", result)
    return result


def _run(
    start: Trajectory, sizes: Sizes, tolerance: float, limit: int, nudge: float, on_step: Callable
) -> Outcome:
    """`nudge` moves the start at random, by that part of each unknown's size."""
    from pdectrl.optimize.ipopt import Scales, run_ipopt

    program = Transcription(start.horizon, start.unknowns, start.x)
    unit, rows = _units(program, sizes)
    origin = program.start + nudge * unit * np.random.default_rng(0).uniform(-1, 1, len(unit))
    scales = Scales(origin, unit, rows, sizes.cost / program.size)
    return run_ipopt(program, scales, _options(program, tolerance, limit), on_step)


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
            curvature = abs(direction @ merit.hessp(direction)) or slope**2 / (
                abs(merit.value) or 1
            )
            room = (horizon.upper - horizon.lower)[block.span].max()
            part = min(slope / curvature, room / abs(direction).max())
            change = start.tangent(part * direction)[horizon.model.current]
            moves, gain = (
                np.maximum(moves, abs(change).max(axis=1, keepdims=True)),
                gain + part * slope,
            )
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


def _options(program: Transcription, tolerance: float, iterations: int) -> dict[str, Any]:
    constant = {True: "yes", False: "no"}
    model = program.horizon.model
    wide = model.space is not None and model.space.mesh.dim > 1
    options = {
        "tol": tolerance,
        "acceptable_tol": 100 * tolerance,
        "acceptable_iter": 3,
        "max_iter": max(iterations, 0),
        "nlp_scaling_method": "none",
        "bound_relax_factor": 1e-12,
        "mu_strategy": "adaptive",
        "mu_min": tolerance / 100,
        # With our own scaling these only cost time.
        "constr_mult_init_max": 0,
        "mumps_scaling": 0,
        "mumps_permuting_scaling": 0,
        "min_refinement_steps": 0,
        # Minimum degree suits a block in space and time; nested dissection suits a strip.
        "mumps_pivot_order": 6 if wide else 5,
        "jac_c_constant": constant[program.is_linear],
        "jac_d_constant": constant[program.is_linear],
        "hessian_constant": constant[program.is_quadratic],
    }
    if wide and 2 * len(model.lower) < model.unknowns.stop:
        # With few controls, MUMPS puts off each multiplier's zero pivot, at several times the cost.
        # A tiny pivot changes only the search direction, not the point that it converges to.
        options |= {"perturb_always_cd": "yes", "mumps_pivtol": 1e-14}
        options |= {"jacobian_regularization_value": 1e-11, "jacobian_regularization_exponent": 0}
    return options


def _violated(start: Trajectory, end: Trajectory) -> str:
    """A constraint that is not met. IPOPT never saw the rows that no unknown moves."""
    for output, before, after in zip(end.horizon.outputs, start.values, end.values, strict=True):
        if limits := output.limits:
            for name, excess in limits.violations(after).items():
                size = max(limits.sizes(before)[name], limits.sizes(after)[name])
                if excess.max() > 1e-6 * size + 1e-12 * abs(after[limits.spans[name]]).max():
                    return name
    return ""
