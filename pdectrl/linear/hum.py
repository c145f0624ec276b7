"""The Hilbert uniqueness method: the control of least energy that reaches a target.

With L from controls to the final constraints and R the energy, the control is R⁻¹ L' p, where the
Gramian L R⁻¹ L' takes p to the miss. Each product with it is one sweep back and one forward.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import eigh_tridiagonal
from scipy.optimize import brentq
from scipy.sparse.linalg import LinearOperator, cg

from pdectrl.errors import ConvergenceError, InputError, carrying
from pdectrl.kernels.kronecker import along_axes
from pdectrl.linear.feedback import require_linear_quadratic
from pdectrl.linear.riccati import REMEDY, require_unbounded
from pdectrl.model.result import Result
from pdectrl.progress import progress
from pdectrl.spaces import splines
from pdectrl.trajectory.curvature import bend, is_plainly_convex
from pdectrl.trajectory.derivatives import Derivatives
from pdectrl.trajectory.horizon import Horizon
from pdectrl.trajectory.metric import Metric
from pdectrl.trajectory.trajectory import Trajectory

# Without a tolerance, the target is met to the first of these if it can be, else to the second.
_EXACT, _NEAR = 1e-10, 1e-6


class _Gramian:
    """Its rows are the constraints' over `units`, so that each constraint counts the same."""

    def __init__(self, horizon: Horizon) -> None:
        self._horizon, self.free = horizon, Trajectory(horizon, np.zeros(horizon.size))
        self._metric, self.products, model = Metric(self.free), 0, horizon.model
        read = model.running_cost.reads | model.final_cost.reads
        if (
            read[model.unknowns].any()
            or read[model.dynamics.old].any()
            or Derivatives(self.free).gradient.any()
        ):
            raise InputError(
                "HUM does not apply, since the cost is not the controls' energy, such as "
                f"u**2 * dx, alone. {REMEDY}"
            )
        self.latest: Any = 0.0  # the multipliers so far, in case of Ctrl-C
        self._is_free = not read[model.controls].any()
        free = np.ones(horizon.size, bool)
        if not is_plainly_convex(horizon) and bend(self._energy, self._metric, free) is not None:
            raise InputError(f"HUM does not apply, since the energy can be negative. {REMEDY}")
        # A constraint's unit is the size of its target or of the start, or else of what moves it.
        last, limits = self.free.vector(horizon.count - 1), model.final_limits
        sizes = []
        for unknowns in (0.0, self.free.start[model.unknowns]):
            last[model.unknowns] = unknowns
            sizes.append(horizon.value(model.terminal, last) - limits.lower)
        self.units = np.ones(model.terminal.size)
        for span in limits.spans.values():
            size = max(float(np.linalg.norm(rows[span])) for rows in sizes)
            self.units[span] = size or self._reach(span) or 1.0

    def _reach(self, span: slice) -> float:
        model = self._horizon.model
        misses = self.free.along(model.terminal) - model.final_limits.lower
        return float(np.linalg.norm(misses[span], axis=0).max())

    def miss(self, trajectory: Trajectory) -> np.ndarray:
        return (self._horizon.model.final_limits.lower - trajectory.values[-1])[:, 0] / self.units

    def _energy(self, x: np.ndarray) -> np.ndarray:
        horizon = self._horizon
        product = np.zeros(len(x))
        for piece in self.free.walk():
            rows, slopes = piece.zeros(horizon.span), piece.zeros(horizon.span)
            horizon.spread(None, horizon.controls(x, 0.0, piece.window), rows)
            for _, cost, _ in (found for found in piece.outputs() if not found[1].limits):
                curvature = horizon.cost_hessian(cost, lambda o=cost, p=piece: o.select(p.z))
                slopes[:, cost.when] += curvature.times(cost.select(rows))
            horizon.collect(slopes, piece.window, product)
        return product

    def control(self, multipliers: np.ndarray) -> np.ndarray:
        weights = (multipliers / self.units).reshape(-1, 1)
        right = Derivatives(self.free, [weights], costs=(False, False)).gradient
        if self._is_free:
            return self._metric.solve(right)
        # The metric is the energy or close to it, so this takes an iteration or two.
        R, M = (
            LinearOperator((len(right),) * 2, f, dtype=float)
            for f in (self._energy, self._metric.solve)
        )
        with np.errstate(all="ignore"):
            x, failed = cg(R, right, rtol=1e-12, maxiter=500, M=M)
        if failed or not np.isfinite(x).all():
            raise InputError(
                f"HUM does not apply, since some control that acts costs nothing. {REMEDY}"
            )
        return x

    def __call__(self, multipliers: np.ndarray) -> np.ndarray:
        self.products += 1
        return self.free.moved(self.control(multipliers), 2)[:, 0] / self.units


def solve_hum(horizon: Horizon, tolerance: float | None, limit: int) -> Result:
    """`tolerance` is the miss that is allowed, as a fraction of the miss with no control."""
    model, limits = horizon.model, horizon.model.final_limits
    if model.path.size or not model.terminal.size or (limits.lower != limits.upper).any():
        raise InputError(
            "HUM needs a target and no other constraints: Constraint(name, y - target, 0, 0, "
            f"final=True). {REMEDY}"
        )
    require_unbounded(model, "HUM")
    require_linear_quadratic(model, "HUM", REMEDY)
    if not horizon.is_quadratic:
        raise InputError(
            f"HUM does not apply, since the target's constraint is nonlinear. {REMEDY}"
        )
    gramian = _Gramian(horizon)
    miss = gramian.miss(gramian.free)
    size = float(np.linalg.norm(miss))
    # A miss that the equations amplify is no measure of what is near.
    best, reached, near = gramian.free, 0.0, min(size, 1.0)
    attempts: list[Callable[..., np.ndarray]] = [_by_lanczos]
    if model.is_tensor and tolerance is None and len(miss) == model.unknowns.stop:
        attempts.insert(0, _by_modes)
    for attempt in attempts if size > 1e-13 else ():
        try:
            multipliers = attempt(gramian, miss, tolerance, near / size, limit)
        except KeyboardInterrupt as interrupt:
            best = Trajectory(horizon, gramian.control(gramian.latest + 0 * miss))
            raise carrying(interrupt, best.result(method="hum")) from None
        best = Trajectory(horizon, gramian.control(multipliers))
        if (reached := float(np.linalg.norm(gramian.miss(best))) / near) <= _EXACT:
            break
    result = best.result(method="hum", iterations=gramian.products)
    if not reached <= 1.01 * (tolerance or _NEAR):
        raise ConvergenceError(
            f"The target is out of reach: the nearest state found misses it by {reached:.1e} of "
            "the miss with no control. Pass a larger `tolerance`, or make the miss a final cost "
            "and use method='adjoint'. `controllability` names the modes that no control moves. "
            "If the equations are unstable, use method='direct'.",
            result,
        )
    return result


def _by_modes(gramian: _Gramian, miss: np.ndarray, *_: object) -> np.ndarray:
    """If the Gramian is diagonal in the wavelets' eigenbasis, one product shows its diagonal."""
    mesh = gramian.free.horizon.model.problem.mesh
    inverse = splines.eigenbasis(mesh.level)[2]

    def apply(matrix: np.ndarray, x: np.ndarray) -> np.ndarray:
        return along_axes([matrix] * mesh.dim, x.reshape(-1, 1))[:, 0]

    diagonal = apply(inverse, gramian(apply(inverse.T, np.ones(len(miss)))))
    return apply(inverse.T, apply(inverse, miss) / np.where(diagonal > 0, diagonal, np.inf))


def _by_lanczos(
    gramian: _Gramian, miss: np.ndarray, tolerance: float | None, part: float, limit: int
) -> np.ndarray:
    """Solves (G + shift) p = miss, with the largest shift that meets `part` of the tolerance."""
    size, steps = np.linalg.norm(miss), min(limit, len(miss))
    basis, diagonal = [miss / size], []
    beside: list[float] = []
    with progress("hum") as bar:
        for count in range(1, steps + 1):
            vector, rows = gramian(basis[-1]), np.array(basis)
            diagonal.append(vector @ basis[-1])
            for _ in range(2):
                vector -= (rows @ vector) @ rows
            length = float(np.linalg.norm(vector))
            spent = count == steps or length <= 1e-15 * max(diagonal)
            if spent or count < 20 or count % 5 == 0:
                small = _Projected(np.array(diagonal), np.array(beside), length)
                exact = not tolerance and small.inside(small.floor) < _EXACT * part
                shift = small.floor if exact else small.shift((tolerance or _NEAR) * part)
                gramian.latest = size * small.solution(shift) @ rows
                enough = max(1e-3 * small.inside(shift), _EXACT * part / 10)
                if spent or small.outside(shift) <= enough:
                    break
            basis.append(vector / length)
            beside.append(length)
            bar.update()
    return gramian.latest


class _Projected:
    """The Gramian on the Krylov space. A shift leaves a miss inside that space and one outside."""

    def __init__(self, diagonal: np.ndarray, beside: np.ndarray, length: float) -> None:
        values, self._vectors = eigh_tridiagonal(diagonal, beside)
        self._values, self._length = np.maximum(values, 0.0), length
        self.floor = 1e-16 * values[-1] or 1e-300

    def solution(self, shift: float) -> np.ndarray:
        return self._vectors @ (self._vectors[0] / (self._values + shift))

    def inside(self, shift: float) -> float:
        return float(np.linalg.norm(self._vectors[0] * (shift / (self._values + shift))))

    def outside(self, shift: float) -> float:
        return abs(self._length * self.solution(shift)[-1])

    def shift(self, miss: float) -> float:
        if self.inside(self.floor) >= miss:
            return self.floor
        return self.floor * 10 ** brentq(lambda k: self.inside(self.floor * 10**k) - miss, 0, 40)
