"""The safeguards of Newton's method: checked and reused factors, damping, and diagnoses."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

import numpy as np

from pdectrl.assembly.function import Function
from pdectrl.assembly.layout import Layout
from pdectrl.kernels.linear import WIDE, Inverse, SingularError, Solver, for_series
from pdectrl.kernels.sparse import Matrices
from pdectrl.kernels.stepping import DONE, FAILED, FAST, FULL_STEPS, RUNNING, iterate, update

_DAMPED_STEPS, _HASTY_STEPS = 200, 8


class Equations:
    """F(z) = 0 for the first rows of z. `old` is where their values a step earlier lie."""

    def __init__(self, function: Function, layout: Layout, old: slice) -> None:
        self.function, self.layout, self.old = function, layout, old
        self.unknowns = slice(0, function.size)
        self.derivative = function.jacobian(self.unknowns, with_value=True)
        self.is_linear = function.degree(self.unknowns) <= 1
        dim = max(v.space.mesh.dim if v.space else 0 for v, _ in layout.spans)
        self.kinds = layout.kinds(self.unknowns)
        self.solver = Solver(self.derivative.pattern, dim, self.kinds)
        ends = {span.stop for span in layout.spans.values() if span.stop <= function.size}
        self.blocks = np.array([0, *sorted(ends)], np.uint64)
        self._last: tuple[np.ndarray, Inverse] | None = None

    @property
    def reuses_factors(self) -> bool:
        """Whether an old Jacobian's factors should serve for as long as they converge fast."""
        return not self.derivative.is_constant and self.solver.fill >= WIDE

    @cached_property
    def program_for_factors(self) -> tuple[np.ndarray, ...]:
        return self.derivative.program.relocated(self.function.size, self.solver.elimination.places)

    def bound(self, z: np.ndarray) -> Newton:
        """The solver for the parameters that `z` holds."""
        return Newton(self, z)

    def inverse(self, jacobian: Matrices) -> Inverse:
        """Checked factors. Those of a constant Jacobian are kept until its parameters change."""
        if not self.derivative.is_constant:
            return self._checked(jacobian)
        last = self._last
        if last is None or not (last[0] is jacobian.data or np.array_equal(last[0], jacobian.data)):
            last = self._last = jacobian.data, self._checked(jacobian)
        return last[1]

    def _checked(self, jacobian: Matrices) -> Inverse:
        try:
            return self.solver.checked(jacobian)
        except SingularError as error:
            name = "" if error.unknown is None else f" in {self.layout.owner(error.unknown).name!r}"
            raise SingularError(
                error.member,
                error.unknown,
                f"the system is singular{name}. A state may lack a boundary condition (a "
                "stationary field or a pressure needs one value fixed), a coefficient may be zero, "
                "or the elements may be an unstable pair (use degree 2 for velocity and 1 for "
                "pressure)",
            ) from None


class Newton:
    """Solves the equations for the parameters that `z` holds now."""

    def __init__(self, equations: Equations, z: np.ndarray) -> None:
        self._equations = equations
        self._matrix = equations.function.matrix(z)
        self._base = equations.derivative.base(self._matrix)
        self._factors: Inverse | None = None
        self._checked, self._first = False, z

    def __call__(self, z: np.ndarray, hasty: bool = False) -> dict[int, str]:
        """Replace the guess in `z` with the solution. Gives the reason for each failure."""
        equations, guess = self._equations, z[self._equations.unknowns].copy()
        try:
            status = self._iterate(z, FULL_STEPS, damped=False)
        except SingularError:
            status = np.full(z.shape[1], FAILED)
        if status is None:
            return {}
        self._factors = None
        failures = {}
        for member in np.flatnonzero(status != DONE).tolist():
            alone = z[:, [member]].copy()
            alone[equations.unknowns, 0] = guess[:, member]
            first = self._first[:, [member]]
            if reason := Newton(equations, alone)._with_care(alone, first, hasty):
                failures[member], alone[equations.unknowns, 0] = reason, guess[:, member]
            z[equations.unknowns, member] = alone[equations.unknowns, 0]
        return failures

    def _with_care(self, z: np.ndarray, first: np.ndarray, hasty: bool) -> str:
        residual, jacobian = self._linearize(z)
        if not np.isfinite(residual).all():
            return (
                "the form is NaN or infinite. The solution may have blown up, or a "
                "root, logarithm or division has left its domain; check the start and controls"
            )
        if reason := self._singularity(jacobian):
            # It may be singular only at this guess, as the slopes of y**3 and sqrt(y) are at zero.
            unknowns = z[self._equations.unknowns]
            scales = np.where((scales := self._scales(z)) > 0, scales, 1.0)
            unknowns += scales * np.random.default_rng(0).uniform(0.05, 0.1, unknowns.shape)
            if self._equations.derivative.is_constant or self._singularity(self._linearize(z)[1]):
                return reason
        with suppress(SingularError):
            if self._iterate(z, _HASTY_STEPS if hasty else _DAMPED_STEPS, damped=True) is None:
                return ""
            # A state that has died out, as a tank runs dry, has no digits left to settle.
            assert self._factors is not None
            step = self._factors.solve(self._equations.function(z, self._matrix))
            if (abs(step) + self._scales(z) <= 1e-15 * self._scales(first)).all():
                return ""
        return (
            "Newton's method did not converge. The solution may blow up there, or the step may be "
            "too long: raise `steps` or `substeps`, bound the controls, or start nearer a solution"
        )

    def _singularity(self, jacobian: Matrices) -> str:
        if not np.isfinite(jacobian.data).all():
            return "the form has an infinite slope. Keep roots and logarithms away from zero"
        try:
            self._equations.inverse(jacobian)
        except SingularError as error:
            return error.reason
        return ""

    def _linearize(self, z: np.ndarray) -> tuple[np.ndarray, Matrices]:
        return self._equations.derivative.with_value(z, self._base, self._matrix)

    def _iterate(self, z: np.ndarray, limit: int, damped: bool) -> np.ndarray | None:
        """None if every member converged, else the status of each."""
        self._progress, self._damped, self._cut_short = np.zeros((3, z.shape[1])), damped, False
        return None if iterate(self, z, limit) else self._progress[0]

    def newton_update(
        self, z: np.ndarray, step: np.ndarray, order: float
    ) -> tuple[int, int, float]:
        equations = self._equations
        return update(z, step, z[equations.old], equations.blocks, order, self._progress)

    def newton_direction(self, z: np.ndarray, count: int, rate: float) -> tuple[np.ndarray, float]:
        """The step to subtract, and its order of convergence."""
        equations, damped, status = self._equations, self._damped, self._progress[0]
        if equations.derivative.is_constant:
            jacobian = Matrices(equations.derivative.pattern, self._base)
            self._factors = self._factors or for_series(equations.inverse(jacobian))
            return self._factors.solve(equations.function(z, self._matrix)), np.inf
        serves = equations.reuses_factors or (count > 0 and equations.is_linear) or 0 < rate < FAST
        if self._factors and serves and not damped and rate <= 0.15:
            return self._factors.solve(equations.function(z, self._matrix)), 1.0
        residual, jacobian = self._linearize(z)
        if stalled := rate > 0.5 or self._cut_short:
            noise = self._at_rounding(z, residual, jacobian)
            status[(status == RUNNING) & noise] = DONE
        if damped or stalled or not self._checked:
            self._factors, self._checked = equations.inverse(jacobian), True
        else:
            self._factors = equations.solver.quick(jacobian)
        step = self._factors.solve(residual)
        if count <= FULL_STEPS:
            # Each step is judged in its own norm at first. That is faster, but can go in circles.
            self._judge = self._factors
        running = damped and status[0] == RUNNING
        self._cut_short = running and self._shortened(z, residual, step, self._judge)
        return (0.0 * step, 0.0) if self._cut_short else (step, 2.0)

    def _at_rounding(self, z: np.ndarray, residual: np.ndarray, jacobian: Matrices) -> np.ndarray:
        """Whether the residual is noise. A state that is zero never settles in relative terms."""
        with np.errstate(all="ignore"):
            terms = abs(jacobian).times(self._scales(z)) + abs(self._matrix).times(abs(z))
            return (abs(residual) <= 1e-14 * terms).all(axis=0) & np.isfinite(terms).all(axis=0)

    def _scales(self, z: np.ndarray) -> np.ndarray:
        """For each unknown, the size of its state."""
        blocks = self._equations.blocks.astype(int)
        largest = np.maximum.reduceat(abs(z[: blocks[-1]]), blocks[:-1])
        return np.repeat(largest, np.diff(blocks), axis=0)

    def _shortened(
        self, z: np.ndarray, residual: np.ndarray, step: np.ndarray, judge: Inverse
    ) -> bool:
        """Take a part of the step if the whole would not shrink the residual for `judge`."""
        unknowns, trial = self._equations.unknowns, z.copy()
        with np.errstate(all="ignore"):
            scales = sum(map(self._scales, (z, z[self._equations.old], step)), np.finfo(float).tiny)
            length = np.linalg.norm(judge.solve(residual) / scales)
            for part in 0.5 ** np.arange(60):
                trial[unknowns] = z[unknowns] - part * step
                following = judge.solve(self._equations.function(trial, self._matrix))
                if np.linalg.norm(following / scales) <= (1 - part / 4) * length + 1e-13:
                    break
            else:
                return False
        if part < 1:
            z[unknowns] = trial[unknowns]
        return part < 1
