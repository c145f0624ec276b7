"""The direct method: IPOPT on the transcription, in units that make every quantity near one."""

from contextlib import suppress
from typing import Any, cast

import numpy as np

from pdectrl.errors import ConvergenceError, StepError, carrying
from pdectrl.memory import require_memory
from pdectrl.model.episode import model_of
from pdectrl.model.result import Result
from pdectrl.optimize.descent import UNBOUNDED
from pdectrl.optimize.direct.attempts import TAME, Attempts, has_few_controls
from pdectrl.optimize.direct.sizes import Sizes, expected_sizes, found_sizes, plain_sizes
from pdectrl.optimize.merit import Box
from pdectrl.optimize.penalty import Augmented, first_penalties
from pdectrl.optimize.saddles import escape
from pdectrl.optimize.settings import Guess, Settings, guess_of
from pdectrl.problem import Problem
from pdectrl.progress import progress
from pdectrl.trajectory.curvature import is_plainly_convex
from pdectrl.trajectory.derivatives import first_trajectory
from pdectrl.trajectory.horizon import Horizon
from pdectrl.trajectory.metric import Metric
from pdectrl.trajectory.trajectory import Trajectory

_INFEASIBLE = (
    "no control meets the constraints and the equations. Loosen the constraints, widen the "
    "controls' bounds, or give a `guess` nearer a solution"
)
_REASONS = {
    "Maximum_Iterations_Exceeded": "it ran out of iterations. Raise `max_iterations` or give a "
    "`guess`; if the cost or the form has a kink (abs, max_value), smooth it. For a whole field as "
    "a final target, use method='hum'",
    "Infeasible_Problem_Detected": _INFEASIBLE,
    "Restoration_Failed": _INFEASIBLE,
    "Not_Enough_Degrees_Of_Freedom": "there are more equality constraints than controls. Give them "
    "a tolerance, or make them a cost",
    "Another_Root": "its states solve the steps, but are not those that a simulation of its "
    "controls finds. Take more `steps` or `substeps`, or use method='adjoint'",
    "Diverging_Iterates": UNBOUNDED,
    "Invalid_Number_Detected": "the form, the cost or a derivative is NaN or infinite. Give a "
    "`guess` that keeps roots, logarithms and divisions inside their domains",
}


def solve_direct(horizon: Horizon, guess: Guess, settings: Settings) -> Result:
    model = horizon.model
    width = model.current.stop + model.unknowns.stop
    size = width * horizon.count
    dim = (model.space.mesh.dim if model.space else 0) + (horizon.count > 1)
    # The entries in a row of IPOPT's factors: those of a block in space and time, or of a thin one.
    fill = {3: 6 * size ** (1 / 3), 4: 1.5 * size**0.5}.get(dim, 50)
    fill = min(fill, 2 * width, 100 * horizon.count)
    require_memory(size * (150 + fill), "The direct method", "Use method='adjoint'")
    return _solve(horizon.assembled(), guess, settings)[0]


def _solve(horizon: Horizon, guess: Guess, settings: Settings) -> tuple[Result, np.ndarray]:
    """With the multipliers of the equations, as [row, substep]."""
    guess, multipliers = _from_fewer_steps(horizon, guess, settings)
    start, sizes = _start(horizon, guess)
    with progress("direct") as bar:
        attempts = Attempts(start, settings, bar.update)
        try:
            # From a line of symmetry, IPOPT would creep towards a quadratic's saddle point.
            nudge = 1e-2 * (horizon.is_quadratic and not is_plainly_convex(horizon))
            converged = attempts.run(sizes, nudge, multipliers)
            if _REASONS.get(attempts.outcome.status) == _INFEASIBLE and not horizon.is_quadratic:
                attempts.reached = start  # A constraint may have had no slope there.
                converged = attempts.run(sizes, nudge=0.1)
            if converged:
                sizes = _in_its_own_units(attempts, start, sizes)
                _leave_saddles(attempts, sizes, settings.tolerance)
        except KeyboardInterrupt as interrupt:
            raise carrying(interrupt, attempts.reached.result(method="direct")) from None
    reached, outcome = attempts.reached, attempts.outcome
    history = (start.cost, *attempts.history)
    result = reached.result(method="direct", iterations=len(history) - 1, history=history)
    reason = ""
    if not outcome.converged:
        reason = _REASONS.get(outcome.status, "give a `guess`, or try method='adjoint'")
        if reason == _INFEASIBLE and not horizon.model.problem.constraints:
            reason = "it lost the solution of the equations. Widen any bounds, or try 'adjoint'"
        reason = f"{reason} (IPOPT: {outcome.status})"
    elif name := _violated(reached, sizes):
        reason = (
            f"constraint {name!r} is violated where no control acts. Loosen it, or narrow its `on`"
        )
    if reason:
        raise ConvergenceError(f"The direct method did not converge: {reason}.", result)
    return result, attempts.multipliers


def _in_its_own_units(attempts: Attempts, start: Trajectory, sizes: Sizes) -> Sizes:
    """The tolerance means what it says only in the right units, which the solution reveals."""
    for _ in range(3):
        used, before = sizes, (attempts.reached, attempts.outcome)
        sizes = found_sizes(start, attempts.reached, used)
        if (used.rows <= 300 * sizes.rows).all() and used.cost <= 1e3 * sizes.cost:
            break
        if not attempts.run(sizes):
            if abs(before[0].cost) <= 1e-9 * used.cost:  # The optimum is zero.
                attempts.reached, attempts.outcome = before
            break
    return sizes


def _leave_saddles(attempts: Attempts, sizes: Sizes, tolerance: float) -> None:
    """IPOPT tests only slopes. Start it again from downhill or, failing that, from nearby."""
    horizon = attempts.reached.horizon
    if is_plainly_convex(horizon):
        return
    while attempts.outcome.converged:
        if not (horizon.is_quadratic or attempts.outcome.may_be_saddle):
            return
        before = reached, _ = attempts.reached, attempts.outcome
        with suppress(StepError), np.errstate(all="ignore"):
            box = Box(Metric(reached), horizon.lower, horizon.upper)
            point = Augmented(reached, first_penalties(reached, box.metric))
            if lower := escape(point, box, abs(point.value), tolerance):
                attempts.reached = cast(Augmented, lower).trajectory
                sizes = found_sizes(reached, attempts.reached, sizes)
        attempts.run(sizes, nudge=1e-2 * (attempts.reached is reached))
        if not attempts.reached.cost < reached.cost - 100 * tolerance * sizes.cost:
            attempts.reached, attempts.outcome = before
            return


def _from_fewer_steps(horizon: Horizon, guess: Guess, settings: Settings) -> tuple[Guess, Any]:
    """A large program does its first iterations on an eighth of the steps."""
    model, problem = horizon.model, horizon.model.problem
    large = problem.steps >= 32 and horizon.count * model.current.stop > 5000
    # Springs gain from a good start, and so does Newton's method. An interior method does not.
    gains = horizon.is_quadratic == model.is_bounded and not problem.constraints
    gains &= not (model.simulator or model.is_bounded and has_few_controls(model))
    guessed = guess.states or (guess.x != np.clip(0, horizon.lower, horizon.upper)).any()
    if guessed or not (large and gains):
        return guess, None
    with suppress(ConvergenceError, StepError):
        fewer = Horizon(model_of(problem.derived(_fewer)), horizon.episode.instances[0]).assembled()
        rough = Settings(1e-8 if model.is_bounded else 1e-3, min(50, settings.max_iterations))
        found, coarse = _solve(fewer, guess_of(fewer, None), rough)
        later = _resampled(coarse[:, 1:], horizon.count, 0.5) * fewer.count / horizon.count
        moving, static = fewer.parts(guess_of(fewer, found).x)
        x = np.append(_resampled(moving, horizon.steps, 0.5), static)
        if model.is_bounded:
            return Guess(np.clip(x, horizon.lower, horizon.upper), {}), None
        return Guess(x, guess_of(horizon, found).states), np.hstack([coarse[:, :1], later])
    return guess, None


def _fewer(problem: Problem) -> Problem:
    return problem.replace(steps=max(problem.steps // 8, 8))


def _resampled(rows: np.ndarray, count: int, shift: float) -> np.ndarray:
    """Columns that stand `shift` of the way through equal intervals, for `count` intervals."""
    places = (np.arange(count) + shift) * rows.shape[1] / count - shift
    before = np.clip(places.astype(int), 0, rows.shape[1] - 2)
    return rows[:, before] + (places - before) * (rows[:, before + 1] - rows[:, before])


def _start(horizon: Horizon, guess: Guess) -> tuple[Trajectory, Sizes]:
    """The guess's own states, else those it leads to, else the initial state held still."""
    model = horizon.model
    if not guess.states:
        with suppress(StepError):
            if (start := first_trajectory(horizon, guess.x)).amplification < TAME:
                return start, expected_sizes(start)
    horizon.episode.restart(horizon.controls(guess.x)[:, :1])
    unknowns = np.repeat(horizon.episode.first[model.unknowns], horizon.count + 1, axis=1)
    for name, rows in guess.states.items():
        unknowns[model.layout.span(model.problem.variables[name]), 1:] = rows[:, 1:]
    start = Trajectory(horizon, guess.x, unknowns)
    with suppress(StepError):
        if guess.states and start.amplification < TAME:
            return start, expected_sizes(start)
    return start, plain_sizes(start)


def _violated(end: Trajectory, sizes: Sizes) -> str:
    """A constraint that is not met. IPOPT never saw the rows that no unknown moves."""
    typical = np.vstack([sizes.rows] * 2)[end.horizon.span]
    for output, rows in zip(end.horizon.outputs, end.values, strict=True):
        if limits := output.limits:
            slopes = abs(end.pieces[0].slopes(output))
            reach = slopes.times(np.repeat(typical, rows.shape[1], axis=1))
            wrong = abs(limits.excess(rows)) > 1e-6 * reach + 1e-9 * (abs(rows) + (reach == 0))
            for name in (name for name, span in limits.spans.items() if wrong[span].any()):
                return name
    return ""
