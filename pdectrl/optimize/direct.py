"""The direct method: IPOPT on the transcription, in units that make every quantity near one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from pdectrl.errors import ConvergenceError, StepError
from pdectrl.model.episode import model_of
from pdectrl.model.result import Result
from pdectrl.optimize.derivatives import Derivatives, first_trajectory
from pdectrl.optimize.horizon import Horizon
from pdectrl.optimize.settings import Guess, Settings, guess_of
from pdectrl.optimize.sizes import (
    Scales,
    Sizes,
    expected_sizes,
    found_sizes,
    plain_sizes,
    rounding,
    units,
)
from pdectrl.optimize.trajectory import Trajectory
from pdectrl.optimize.transcription import Transcription
from pdectrl.problem import Problem
from pdectrl.progress import progress

# A trajectory that amplifies disturbances more than this is no place to start from.
_TAME = 1e4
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


class _Attempts:
    """Runs IPOPT as often as it takes to trust the answer. `reached` is where it last ended."""

    def __init__(self, start: Trajectory, settings: Settings, on_step: Callable) -> None:
        self.reached, self._settings, self._on_step = start, settings, on_step
        self.history: list[float] = []
        model = start.horizon.model
        self._wide = model.space is not None and model.space.mesh.dim > 1
        few = 2 * len(model.lower) < model.unknowns.stop
        # Two shortcuts, which are dropped if they do not lead to a sound answer.
        self._lifted = self._wide and few and start.horizon.count > 1
        self._bold = start.horizon.is_quadratic and (
            model.is_bounded or bool(model.problem.constraints)
        )

    def run(self, sizes: Sizes, nudge: float = 0.0, near: bool = False) -> bool:
        """`nudge` moves the start at random, by that part of each unknown's size.

        If the start is `near` the optimum, its own multipliers are worth starting from.
        """
        from pdectrl.optimize.ipopt import run_ipopt

        start, horizon = self.reached, self.reached.horizon
        program = Transcription(horizon, start.unknowns, start.x)
        unit, rows = units(program, sizes)
        origin = program.start + nudge * unit * np.random.default_rng(0).uniform(-1, 1, len(unit))
        scales = Scales(origin, unit, rows, sizes.cost / program.size)
        options, multipliers = self._options(program, scales), np.zeros(len(rows))
        if near:
            derivatives = Derivatives(start)
            later = derivatives.multipliers(start.pieces[0])
            columns = np.hstack([derivatives.start_multipliers, later])
            multipliers[: program.states] = columns.T[program.free]
            options["warm_start_init_point"] = "yes"
        self.outcome = found = run_ipopt(program, scales, multipliers, options, self._on_step)
        self.history += found.history[1:]
        self.reached = Trajectory(horizon, found.x, found.unknowns, found.converged)
        sound = found.converged and (not self._lifted or _replays(self.reached, sizes))
        if not sound and (self._lifted or self._bold):
            self.reached, self._lifted, self._bold = start, False, False
            return self.run(sizes, nudge)
        return found.converged

    def _options(self, program: Transcription, scales: Scales) -> dict[str, Any]:
        tolerance, constant = self._settings.tolerance, {True: "yes", False: "no"}
        primal, dual = rounding(program, scales)
        left = max(self._settings.max_iterations - len(self.history), 0)
        tolerances = {
            "tol": max(tolerance, primal, dual),
            "constr_viol_tol": max(tolerance / 100, primal),
            "compl_inf_tol": 10 * tolerance,
            "dual_inf_tol": max(1.0, dual),
        }
        options = {
            **tolerances,
            **{f"acceptable_{name}": 100 * value for name, value in tolerances.items()},
            "acceptable_iter": 3,
            "max_iter": min(left, 100) if self._lifted or self._bold else left,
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
            "mumps_pivot_order": 6 if self._wide else 5,
            "jac_c_constant": constant[program.is_linear],
            "jac_d_constant": constant[program.is_linear],
            "hessian_constant": constant[program.horizon.is_quadratic],
        }
        if self._bold:  # Mehrotra's predictor and corrector, for a quadratic program
            options |= {"mu_oracle": "probing", "corrector_type": "affine"}
            options |= {"adaptive_mu_globalization": "never-monotone-mode"}
        if self._lifted:
            # With few controls MUMPS puts off each multiplier's zero pivot, at several times the
            # cost. A tiny pivot avoids that, but ill-conditioned equations may then be left unmet.
            options |= {"perturb_always_cd": "yes", "mumps_pivtol": 1e-14}
            options |= {
                "jacobian_regularization_value": 1e-11,
                "jacobian_regularization_exponent": 0,
            }
        return options


def solve_direct(horizon: Horizon, guess: Guess, settings: Settings) -> Result:
    horizon = horizon.assembled()
    coarse = _from_fewer_steps(horizon, guess, settings)
    start, sizes = _start(horizon, coarse or guess)
    with progress("direct") as bar:
        attempts = _Attempts(start, settings, bar.update)
        converged = attempts.run(sizes, near=coarse is not None)
        # The tolerance means what it says only in the right units, which the solution reveals.
        for _ in range(3 * converged):
            used, before = sizes, (attempts.reached, attempts.outcome)
            sizes = found_sizes(start, attempts.reached, used)
            if (used.rows <= 300 * sizes.rows).all() and used.cost <= 1e3 * sizes.cost:
                break
            if not attempts.run(sizes):
                if abs(before[0].cost) <= 1e-9 * used.cost:  # The optimum is zero.
                    attempts.reached, attempts.outcome = before
                break
        reached, outcome = attempts.reached, attempts.outcome
        if outcome.converged and outcome.may_be_saddle:
            attempts.run(sizes, nudge=1e-2)
            if attempts.reached.cost < reached.cost - 100 * settings.tolerance * sizes.cost:
                reached, outcome = attempts.reached, attempts.outcome
    history = (start.cost, *attempts.history)
    result = reached.result(method="direct", iterations=len(history) - 1, history=history)
    reason = ""
    if not outcome.converged:
        reason = _REASONS.get(outcome.status, "give a `guess`, or try method='adjoint'")
        reason = f"{reason} (IPOPT: {outcome.status})"
    elif name := _violated(reached, sizes):
        reason = (
            f"constraint {name!r} is violated where no control acts. Loosen it, or narrow its `on`"
        )
    if reason:
        raise ConvergenceError(f"The direct method did not converge: {reason}.", result)
    return result


def _from_fewer_steps(horizon: Horizon, guess: Guess, settings: Settings) -> Guess | None:
    """A large nonlinear program does its first iterations on a quarter of the steps."""
    model, problem = horizon.model, horizon.model.problem
    large = problem.steps >= 32 and horizon.count * model.current.stop > 5000
    interior = model.is_bounded or problem.constraints  # Such a method cannot use a good start.
    if (
        not large
        or interior
        or horizon.is_quadratic
        or guess.states
        or guess.x.any()
        or model.simulator
    ):
        return None
    with suppress(ConvergenceError, StepError):
        fewer = Horizon(model_of(problem.derived(_quarter)), horizon.episode.instances[0])
        found = solve_direct(
            fewer, guess_of(fewer, None), Settings(1e-4, min(50, settings.max_iterations))
        )
        return Guess(guess_of(horizon, found).x, {})
    return None


def _quarter(problem: Problem) -> Problem:
    return problem.replace(steps=problem.steps // 4)


def _start(horizon: Horizon, guess: Guess) -> tuple[Trajectory, Sizes]:
    """The guess's own states, else those it leads to, else the initial state held still."""
    model = horizon.model
    if not guess.states:
        with suppress(StepError):
            if (start := first_trajectory(horizon, guess.x)).amplification < _TAME:
                return start, expected_sizes(start)
    horizon.episode.restart(horizon.controls(guess.x)[:, :1])
    unknowns = np.repeat(horizon.episode.first[model.unknowns], horizon.count + 1, axis=1)
    for name, rows in guess.states.items():
        unknowns[model.layout.span(model.problem.variables[name]), 1:] = rows[:, 1:]
    start = Trajectory(horizon, guess.x, unknowns)
    with suppress(StepError):
        if guess.states and start.amplification < _TAME:
            return start, expected_sizes(start)
    return start, plain_sizes(start)


def _replays(reached: Trajectory, sizes: Sizes) -> bool:
    """Whether the controls lead to the states that came with them."""
    with suppress(StepError):
        drift = abs(Trajectory(reached.horizon, reached.x).unknowns - reached.unknowns)
        return bool((drift <= 1e-8 * sizes.rows[: len(drift)]).all())
    return False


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
