"""The units in which IPOPT sees a problem, so that the user's own play no part."""

from dataclasses import dataclass

import numpy as np

from pdectrl.optimize.direct.transcription import Transcription
from pdectrl.optimize.penalty import Augmented, first_penalties
from pdectrl.trajectory.horizon import Horizon
from pdectrl.trajectory.metric import Metric
from pdectrl.trajectory.trajectory import Trajectory


@dataclass(frozen=True, eq=False)
class Sizes:
    """Typical sizes: of each row of the unknowns and the controls, and of a change in the cost."""

    rows: np.ndarray
    cost: float


@dataclass(frozen=True, eq=False)
class Scales:
    """IPOPT sees (unknowns - origin) / unit, each constraint over `rows`, and cost / `cost`."""

    origin: np.ndarray
    unit: np.ndarray
    rows: np.ndarray
    cost: float


def plain_sizes(start: Trajectory) -> Sizes:
    """From the trajectory alone."""
    rows = _by_variable(start.horizon, _magnitudes(start))
    return Sizes(np.where(rows > 0, rows, 1.0), abs(start.cost) or 1.0)


def expected_sizes(start: Trajectory) -> Sizes:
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
            moves = np.maximum(moves, start.reach(part * direction)[:, None])
            gain = gain + part * slope
    rows = np.maximum(_by_variable(horizon, moves), _by_variable(horizon, _ranges(start)))
    moving = rows > 1e-9 * _by_variable(horizon, _magnitudes(start))
    plain = plain_sizes(start).rows
    if not moving[horizon.model.unknowns].any():
        # The start is at rest at an optimum, so only the cost's curvature gives a scale.
        unit = horizon.flatten(plain[horizon.model.controls])
        return Sizes(plain, max(abs(unit @ merit.hessp(unit)), abs(start.cost)) or 1.0)
    return Sizes(np.where(moving, rows, plain), max(gain, 1e-4 * abs(start.cost)) or 1.0)


def found_sizes(start: Trajectory, end: Trajectory, expected: Sizes) -> Sizes:
    moved = np.zeros(expected.rows.shape)
    moved[end.horizon.model.controls, 0] = abs(end.controls - start.controls).max(axis=1)
    rows = _by_variable(end.horizon, np.maximum(_ranges(end), moved))
    gained = abs(start.cost - end.cost)
    cost = max(abs(end.cost), 1e-20 * gained)
    return Sizes(np.where(rows > 1e-9 * expected.rows, rows, expected.rows), cost or expected.cost)


def _ranges(trajectory: Trajectory) -> np.ndarray:
    """How far each row moves in time, where that is more than rounding."""
    parts = (trajectory.unknowns, trajectory.controls)
    spread = np.concatenate([np.ptp(part, axis=1) for part in parts])[:, None]
    return np.where(spread > 1e-10 * _magnitudes(trajectory), spread, 0.0)


def _magnitudes(trajectory: Trajectory) -> np.ndarray:
    parts = (trajectory.unknowns, trajectory.controls)
    return np.concatenate([abs(part).max(axis=1) for part in parts])[:, None]


def _by_variable(horizon: Horizon, rows: np.ndarray) -> np.ndarray:
    largest = np.empty(rows.shape)
    for span in horizon.model.layout.spans.values():
        if span.stop <= len(rows):
            largest[span] = rows[span].max()
    return largest


def units(program: Transcription, sizes: Sizes) -> tuple[np.ndarray, np.ndarray]:
    """The unit of each unknown, and of each constraint: the most that a unit change moves it."""
    horizon, model = program.horizon, program.horizon.model
    states = np.repeat(sizes.rows[model.unknowns], horizon.count + 1, axis=1)
    unit = program.pack(states, horizon.flatten(sizes.rows[model.controls]))
    matrix, rows = program.jacobian_sum, np.zeros(len(program.low))
    np.maximum.at(rows, matrix.rows, abs(program.jacobian(program.start)) * unit[matrix.columns])
    values = program.constraints(program.start)
    slack = np.minimum(values - program.low, program.high - values)
    for limit in program.limit_rows.values():
        shared = rows[limit].max(initial=0) or abs(slack[limit]).min(initial=np.inf)
        rows[limit] = np.maximum(shared, slack[limit])
    return unit, np.where(rows > 0, rows, 1.0)


def rounding(program: Transcription, scales: Scales) -> tuple[float, float]:
    """How small the scaled equations and slopes can be made, given the digits of the unknowns."""
    noise = 4 * np.finfo(float).eps * (abs(scales.origin) + scales.unit)
    jacobian = abs(program.jacobian_sum.scipy(program.jacobian(program.start)))
    upper = program.hessian(program.start, 1 / scales.cost, np.zeros(len(scales.rows)))
    hessian = abs(program.hessian_sum.scipy(upper))
    slopes = (hessian @ noise + noise @ hessian) * scales.unit
    return (jacobian @ noise / scales.rows).max(initial=0.0), slopes.max(initial=0.0)
