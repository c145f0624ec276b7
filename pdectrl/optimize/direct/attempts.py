"""Runs IPOPT with shortcuts that suit the program, and again without any that fail."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from pdectrl.errors import StepError
from pdectrl.interrupts import deferred_interrupt
from pdectrl.memory import room
from pdectrl.model.model import Model
from pdectrl.optimize.direct.sizes import Scales, Sizes, rounding, units
from pdectrl.optimize.direct.transcription import Transcription
from pdectrl.optimize.settings import Settings
from pdectrl.trajectory.trajectory import Trajectory

# A spring in place of a bound is this much stiffer than the cost.
_STIFF = 1e9
# A trajectory that amplifies disturbances more than this cannot be found by simulation.
TAME = 1e4


def has_few_controls(model: Model) -> bool:
    return 2 * len(model.lower) < model.unknowns.stop


class Attempts:
    """Runs IPOPT as often as it takes to trust the answer. `reached` is where it last ended."""

    def __init__(self, start: Trajectory, settings: Settings, on_step: Callable) -> None:
        self.reached, self._settings, self._on_step = start, settings, on_step
        self.history: list[float] = []
        model = start.horizon.model
        dim, few = model.space.mesh.dim if model.space else 0, has_few_controls(model)
        # Minimum degree (6) suits a block in space and time, and minimum fill (2) a strip. Few
        # controls make MUMPS put off pivots, and nested dissection (5) mostly suffers less.
        thin = few or model.problem.substeps > 4
        self._ordering = 5 if thin and dim != 2 else 6 if dim > 1 else 2
        quadratic, constrained = start.horizon.is_quadratic, bool(model.problem.constraints)
        # Shortcuts, which are dropped if they do not lead to a sound answer.
        self._hasty = True
        self._lifted = dim > 1 and few and start.horizon.count > 1
        self._sprung = quadratic and model.is_bounded and not constrained
        self._bold = quadratic and (model.is_bounded or constrained)

    def run(self, sizes: Sizes, nudge: float = 0.0, multipliers: np.ndarray | None = None) -> bool:
        """`nudge` moves the start at random, by that part of each unknown's size.

        `multipliers` are those of the equations to start from, as [row, substep].
        """
        with deferred_interrupt():  # Importing CasADi would swallow it.
            from pdectrl.optimize.direct.ipopt import INTERRUPTED, run_ipopt

        start, horizon = self.reached, self.reached.horizon
        program = Transcription(horizon, start.unknowns, start.x)
        unit, rows = units(program, sizes)
        origin = program.start + nudge * unit * np.random.default_rng(0).uniform(-1, 1, len(unit))
        stiffness = self._springs(program)
        if self._sprung and np.ptp(start.x):  # What a guess has on a bound starts stretched.
            near = 1e-5 * unit
            origin = np.where(origin > program.upper - near, program.upper + near / 1e7, origin)
            origin = np.where(origin < program.lower + near, program.lower - near / 1e7, origin)
        scales = Scales(origin, unit, rows, sizes.cost / program.size)
        options, duals = self._options(program, scales), np.zeros(len(rows))
        if multipliers is not None:
            duals[: program.states] = multipliers.T[program.free]
            options |= {"warm_start_init_point": "yes", "fast_step_computation": "yes"}
        self.outcome = found = run_ipopt(program, scales, duals, options, self._on_step, stiffness)
        self.history += found.history[1:]
        self.multipliers = np.zeros(found.unknowns.shape)
        self.multipliers.T[program.free] = found.multipliers[: program.states]
        self.reached = Trajectory(horizon, found.x, found.unknowns, found.converged)
        if found.status == INTERRUPTED:
            raise KeyboardInterrupt
        if found.converged and self._is_sound(sizes):
            if self._is_on_another_root(sizes):
                self.outcome = replace(found, status="Another_Root")
            return self.outcome.converged
        if not self._hasty or len(self.history) >= self._settings.max_iterations:
            return False
        self._hasty = self._sprung or multipliers is not None
        self._bold &= self._sprung
        self.reached, self._lifted, self._sprung = start, self._lifted and self._sprung, False
        return self.run(sizes, nudge)

    def _springs(self, program: Transcription) -> np.ndarray:
        """Full steps against stiff springs are an active-set method, which takes few iterations."""
        if self._sprung:
            upper = program.hessian(program.start, 1.0, np.zeros(len(program.low)))
            diagonal = program.hessian_sum.scipy(upper).diagonal()
            bounded = np.isfinite(program.lower) | np.isfinite(program.upper)
            self._sprung = bool((diagonal[bounded] > 0).all())
        return _STIFF * diagonal * bounded if self._sprung else np.zeros(program.size)

    def _is_on_another_root(self, sizes: Sizes) -> bool:
        """A long implicit step can have several solutions, and a simulation finds just one."""
        if (reached := self.reached).horizon.model.is_linear:
            return False
        with suppress(StepError):
            replayed = Trajectory(reached.horizon, reached.x)
            part = max(1e-6, self._settings.tolerance)
            # Either will do: a state that is zero, or a cost that is, agrees only to rounding.
            drift = abs(replayed.unknowns - reached.unknowns)
            if (drift <= 100 * part * sizes.rows[: len(drift)]).all() or all(
                abs(a - b).sum() <= 100 * part * abs(a).sum()
                for a, b in zip(replayed.values, reached.values, strict=True)
            ):
                return False
        return reached.amplification < TAME  # Otherwise no simulation could follow it.

    def _is_sound(self, sizes: Sizes) -> bool:
        """Whether the controls lead to the states that came with them."""
        if not (self._lifted or self._sprung):
            return True
        with suppress(StepError):
            replayed = Trajectory(self.reached.horizon, self.reached.x)
            drift, allowed = abs(replayed.unknowns - self.reached.unknowns), 1e-8
            if self._sprung:  # Clipping moved them a little, and the cost by its square.
                self.reached, allowed = replayed, 1e-6
            return bool((drift <= allowed * sizes.rows[: len(drift)]).all())
        return False

    def _options(self, program: Transcription, scales: Scales) -> dict[str, Any]:
        tolerance, constant = self._settings.tolerance, {True: "yes", False: "no"}
        primal, dual = rounding(program, scales)
        left = max(self._settings.max_iterations - len(self.history), 0)
        patience = 10 if program.horizon.is_quadratic and not self._bold else 150
        tolerances = {
            "tol": max(tolerance, primal, dual),
            "constr_viol_tol": max(tolerance / 100, primal),
            "compl_inf_tol": 10 * tolerance,
            "dual_inf_tol": max(1.0, dual),
        }
        options: dict[str, Any] = {
            **tolerances,
            **{f"acceptable_{name}": 100 * value for name, value in tolerances.items()},
            "acceptable_iter": 3,
            "max_iter": min(left, patience) if self._hasty else left,
            "nlp_scaling_method": "none",
            "bound_relax_factor": 1e-12,
            "mu_min": tolerance / 100,
            "mumps_pivot_order": self._ordering,
            # By default MUMPS reserves eleven times its estimate, which a cap on memory may refuse.
            "mumps_mem_percent": 1000 if room() > 10_000 * program.size else 100,
            "jac_c_constant": constant[program.is_linear],
            "jac_d_constant": constant[program.is_linear],
            "hessian_constant": constant[program.horizon.is_quadratic],
        }
        if self._hasty:  # With our own scaling, IPOPT's safeguards mostly just cost time.
            options |= {"mumps_scaling": 0, "mumps_permuting_scaling": 0, "min_refinement_steps": 0}
            options |= {"mu_strategy": "adaptive", "constr_mult_init_max": 0}
        if self._hasty and self._settings.is_near:  # A barrier would push it away.
            options |= {"mu_strategy": "monotone", "bound_mult_init_method": "mu-based"}
            options |= dict.fromkeys(("mu_init", "bound_push", "bound_frac"), 1e-6)
        if self._sprung:
            # The last step is exact, but a stiff spring's slope keeps few digits. So it also ends
            # when a step changes the cost no more.
            options |= {"tol": max(options["tol"], 1e-5), "acceptable_obj_change_tol": 1e-12}
            options |= {"acceptable_tol": 1e9, "acceptable_dual_inf_tol": 1e9, "acceptable_iter": 1}
            options |= {"accept_every_trial_step": "yes", "hessian_constant": "no"}
            options |= {"mu_strategy": "monotone", "max_iter": min(left, 12)}
        elif self._bold:  # Mehrotra's predictor and corrector, for a quadratic program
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
