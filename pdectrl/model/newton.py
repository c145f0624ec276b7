"""Newton's method for the unknowns of a step, for a batch at once."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
from numba import uint64

from pdectrl.assembly.function import Function
from pdectrl.assembly.layout import Layout
from pdectrl.kernels.jit import jit
from pdectrl.kernels.linear import Inverse, SingularError, Solver
from pdectrl.kernels.sparse import Matrices

# The estimated error at which to stop, relative to each state's size.
_TOLERANCE = 1e-12
_FULL_STEPS, _DAMPED_STEPS, _HASTY_STEPS = 25, 200, 8
# From this fill on, the old factors serve while they converge fast.
_WORTH_REUSING = 12
RUNNING, DONE, FAILED = 0, 1, 2


class Equations:
    """F(z) = 0 for the first rows of z. `old` is where their values a step earlier lie."""

    def __init__(self, function: Function, layout: Layout, old: slice) -> None:
        self.function, self.layout, self.old = function, layout, old
        self.unknowns = slice(0, function.size)
        self.derivative = function.jacobian(self.unknowns, with_value=True)
        self.is_linear = function.degree(self.unknowns) <= 1
        self.solver = Solver(self.derivative.pattern)
        ends = {span.stop for span in layout.spans.values() if span.stop <= function.size}
        self.blocks = np.array([0, *sorted(ends)], np.uint64)
        self._last: tuple[np.ndarray, Inverse] | None = None

    def bound(self, z: np.ndarray) -> Newton:
        """The solver for the parameters that `z` holds."""
        return Newton(self, z)

    def inverse(self, jacobian: Matrices) -> Inverse:
        """Checked factors. Those of a constant Jacobian are kept until its parameters change."""
        if not self.derivative.is_constant:
            return self.solver.checked(jacobian)
        last = self._last
        if last is None or not np.array_equal(last[0], jacobian.data):
            last = self._last = jacobian.data, self.solver.checked(jacobian)
        return last[1]

    def singular(self, error: SingularError) -> str:
        name = "" if error.unknown is None else f" in {self.layout.owner(error.unknown).name!r}"
        return (
            f"the system is singular{name}. A state may lack a boundary condition (a stationary "
            "field or a pressure needs one value fixed), a coefficient may be zero, or the "
            "elements may be an unstable pair (use degree 2 for velocity and 1 for pressure)"
        )


class Newton:
    """Solves the equations for the parameters that `z` holds now."""

    def __init__(self, equations: Equations, z: np.ndarray) -> None:
        self._equations = equations
        self._matrix = equations.function.matrix(z)
        self._base = equations.derivative.base(self._matrix)
        self._factors: Inverse | None = None
        constant = equations.derivative.is_constant
        self._reuses = constant or equations.solver.fill > _WORTH_REUSING
        self._checked, self._first = False, z

    def __call__(self, z: np.ndarray, hasty: bool = False) -> dict[int, str]:
        """Replace the guess in `z` with the solution. Gives the reason for each failure."""
        equations, guess = self._equations, z[self._equations.unknowns].copy()
        try:
            status = self._iterate(z, _FULL_STEPS, damped=False)
        except SingularError:
            status = np.full(z.shape[1], FAILED)
        if status is None:
            return {}
        self._factors = None
        failures = {}
        for member in np.flatnonzero(status != DONE).tolist():
            alone = z[:, [member]].copy()
            alone[equations.unknowns, 0] = guess[:, member]
            if reason := Newton(equations, alone)._with_care(
                alone, self._first[:, [member]], hasty
            ):
                failures[member] = reason
            z[equations.unknowns, member] = (
                guess[:, member] if reason else alone[equations.unknowns, 0]
            )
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
            return self._equations.singular(error)
        return ""

    def _linearize(self, z: np.ndarray) -> tuple[np.ndarray, Matrices]:
        return self._equations.derivative.with_value(z, self._base, self._matrix)

    def _iterate(self, z: np.ndarray, limit: int, damped: bool) -> np.ndarray | None:
        """None if every member converged, else the status of each."""
        equations = self._equations
        function, constant = equations.function, equations.derivative.is_constant
        status, sizes = np.zeros(z.shape[1], np.int8), np.zeros(z.shape[1])
        fresh, stalled = self._factors is None or not self._reuses, False
        judge: Any = None
        for count in range(limit):
            if fresh and constant:
                self._factors = equations.inverse(
                    Matrices(equations.derivative.pattern, self._base)
                )
            if constant or not fresh:
                residual = function(z, self._matrix)
            else:
                residual, jacobian = self._linearize(z)
                if stalled:
                    status[(status == RUNNING) & self._at_rounding(z, residual, jacobian)] = DONE
                if damped or not self._checked:
                    self._factors, self._checked = equations.inverse(jacobian), True
                else:
                    self._factors = equations.solver.quick(jacobian)
            assert self._factors is not None
            step = self._factors.solve(residual)
            # Each step is judged in its own norm at first. That is faster, but can go in circles.
            judge = self._factors if count <= _FULL_STEPS else judge
            if (
                damped
                and not constant
                and status[0] == RUNNING
                and self._shortened(z, residual, step, judge)
            ):
                sizes[:], fresh, stalled = 0.0, True, True
                continue
            # A Newton step's error is far below the estimate, which assumes linear convergence.
            tolerance = np.inf if constant else _TOLERANCE * (10 if fresh else 0.1)
            running, failed, rate = _update(
                z, step, z[equations.old], equations.blocks, tolerance, status, sizes
            )
            if not running:
                return status if failed else None
            fresh = damped or not (self._reuses or equations.is_linear) or rate > 0.15
            stalled = rate > 0.5
        return status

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
            scales = (
                self._scales(z)
                + self._scales(z[self._equations.old])
                + self._scales(step)
                + np.finfo(float).tiny
            )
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


@jit
def _update(
    z: np.ndarray,
    step: np.ndarray,
    old: np.ndarray,
    blocks: np.ndarray,
    tolerance: float,
    status: np.ndarray,
    sizes: np.ndarray,
) -> tuple[int, int, float]:
    """Step the running members. Gives how many still run, how many failed, and the worst rate."""
    width = uint64(z.shape[1])
    work = np.zeros((4, z.shape[1]))
    for block in range(len(blocks) - 1):
        for i in range(blocks[block], blocks[block + 1]):
            for k in range(width):
                change = step[i, k] if status[k] == RUNNING else 0.0
                value = z[i, k] - change
                z[i, k] = value
                work[0, k] = max(work[0, k], abs(change))
                work[1, k] = max(work[1, k], max(abs(value), abs(old[i, k])))
                work[2, k] += 0.0 * value  # NaN unless every value is finite
        for k in range(width):
            work[3, k] = max(work[3, k], work[0, k] / max(work[1, k], work[0, k], 1e-300))
            work[0, k] = work[1, k] = 0.0
    running, failed, worst = 0, 0, 0.0
    for k in range(width):
        if status[k] == RUNNING:
            size, known = work[3, k], sizes[k] > 0
            rate = size / sizes[k] if known else 1.0
            sizes[k] = size
            if work[2, k] != 0:
                status[k] = FAILED
            elif size * min(rate, 1.0) <= tolerance:
                status[k] = DONE
            else:
                running += 1
                worst = max(worst, rate if known else 0.0)
        failed += status[k] == FAILED
    return running, failed, worst
