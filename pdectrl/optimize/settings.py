"""What every method of `solve` is given, beside the problem."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from pdectrl.arguments import count
from pdectrl.assembly.clock import transferred
from pdectrl.errors import InputError
from pdectrl.model.drivers import Schedule, driver_of
from pdectrl.model.episode import Episode
from pdectrl.model.result import Result
from pdectrl.trajectory.horizon import Horizon


@dataclass(frozen=True)
class Settings:
    tolerance: float
    max_iterations: int
    is_near: bool = False  # whether the guess is known to be close to the optimum

    def __post_init__(self) -> None:
        if not isinstance(self.tolerance, Real) or not 0 < float(self.tolerance) < 1:
            raise InputError(f"`tolerance` must lie between 0 and 1, not {self.tolerance!r}.")
        count(self.max_iterations, "`max_iterations`")


@dataclass(frozen=True, eq=False)
class Guess:
    """Controls to start from and, where a result gave them, its states on this grid."""

    x: np.ndarray
    states: dict[str, np.ndarray]


def guess_of(horizon: Horizon, guess: Any) -> Guess:
    model = horizon.model
    if guess is None and not (model.no_control.any() or model.static.any()):
        return Guess(np.zeros(horizon.size), {})  # These take no memory until they are written.
    driver = Schedule(guess, extend=True) if isinstance(guess, Result) else driver_of(guess)
    episode = Episode(model, horizon.episode.instances)
    if isinstance(driver, Schedule):
        controls = driver.in_advance(episode)
    else:
        controls = np.hstack([episode.z[model.controls].copy() for _ in episode.run(driver)])
    return Guess(
        horizon.flatten(controls), _states(horizon, guess) if isinstance(guess, Result) else {}
    )


def _states(horizon: Horizon, result: Result) -> dict[str, np.ndarray]:
    """[row, substep], linear in time."""
    times = result.times
    position = np.interp(horizon.episode.timetable[:, 1, 0], times, np.arange(len(times)))
    before = np.floor(position).astype(int)
    after, part = np.minimum(before + 1, len(times) - 1), position - before
    states = {}
    for state in horizon.model.problem.states:
        other = result.problem.variables.get(state.name)
        if other in result.problem.states and other.shape == state.shape:
            rows = result[state.name].reshape(len(times), -1)
            if state.space and other.space:
                rows = transferred(rows, other.space, state.space)
            if rows.shape[1] == state.size:
                states[state.name] = rows[before].T * (1 - part) + rows[after].T * part
    return states
