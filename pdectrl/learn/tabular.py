"""Value iteration and Q-learning on a grid, for problems with a few numbers as their state."""

import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from pdectrl.arguments import fraction, require_known
from pdectrl.errors import ConvergenceError, InputError, SizeError
from pdectrl.forms import values
from pdectrl.forms.leaves import variables_in
from pdectrl.forms.symbols import ControlVariable, StateVariable
from pdectrl.kernels.jit import jit
from pdectrl.learn.policy import Policy
from pdectrl.learn.rules import Table, corners
from pdectrl.learn.session import Session
from pdectrl.learn.signature import Signature
from pdectrl.memory import require_memory
from pdectrl.model.episode import Episode
from pdectrl.model.instances import draw, generator
from pdectrl.model.interface import action_map, interface_of
from pdectrl.problem import Problem

_POINTS, _ACTIONS, _LARGEST = {1: 901, 2: 101, 3: 25, 4: 13}, {1: 41, 2: 11, 3: 5}, 2e8


class Grid:
    """Every action from every grid point, run once by the model. Parameters take their values.

    A state that lands between grid points is worth their weighted mean.
    """

    def __init__(
        self, problem: Problem, grid: Mapping[str, Any] | None, discount: float | None
    ) -> None:
        if not isinstance(grid, Mapping | None):
            raise InputError(f"Give `grid` as {{name: values}}, not {grid!r:.80}.")
        self.problem, self.interface = problem, interface_of(problem)
        self.signature, model, grid = Signature.of(problem), self.interface.model, dict(grid or {})
        names = list(self.interface.fields)
        controls = [control.name for control in problem.controls]
        plain = all(
            k in problem and not (problem.variables[k].space or problem.variables[k].shape)
            for k in (*names, *controls)
        )
        whole = all(
            variable.name in names for variable in model.remembered if variable.name in problem
        )
        if (
            not (plain and whole and len(names) in _POINTS and len(controls) in _ACTIONS)
            or model.static.any()
        ):
            raise InputError(
                "Tabular methods need up to 4 observed numbers, the whole state among them, and up "
                "to 3 plain controls. Use train with 'ppo' or 'apg'."
            )
        require_known(grid, [*names, *controls], "name in `grid`")
        self.discount = (0.99 if problem.continuing else 1.0) if discount is None else discount
        if fraction(self.discount, "`discount`") == 1 and problem.continuing:
            raise InputError("A problem with no end needs a `discount` below 1.")
        reach, (low, high) = self._reach(), self.interface.ranges
        self.axes = [
            _axis(grid, k, reach[0, j], reach[1, j], _POINTS[len(names)])
            for j, k in enumerate(names)
        ]
        choices = [
            _axis(grid, k, low[j, 0], high[j, 0], _ACTIONS[len(controls)])
            for j, k in enumerate(controls)
        ]
        self.steps = 1 if problem.continuing else problem.steps
        self.shape = self.steps, math.prod(map(len, self.axes)), math.prod(map(len, choices))
        if np.prod(self.shape, dtype=float) > _LARGEST:
            raise SizeError(f"A table of shape {self.shape} is too large. Give a coarser `grid`.")
        numbers = self.shape[1] * self.shape[2] * (4 * self.steps + 8 * 2 ** len(names))
        require_memory(numbers, f"A table of shape {self.shape}", "Give a coarser `grid`")
        self._points, self._controls = _every(self.axes), np.clip(_every(choices), low, high)
        self.actions = self.interface.actions(self._controls)

    def _reach(self) -> np.ndarray:
        """The least and the most of each observed number, under extreme constant controls."""
        interface, rng = self.interface, np.random.default_rng(0)
        episode = Episode(interface.model, draw(self.problem, rng, 2000), tolerant=True)
        self.starts = interface.vectors(episode)
        extremes = rng.choice([-1.0, 1.0], (len(interface.ranges[0]), 2000))
        controls = action_map(extremes.T, *interface.ranges)
        seen = [self.starts, *(interface.vectors(episode) for _ in episode.run(lambda _: controls))]
        return np.array([np.min(seen, axis=(0, 1)), np.max(seen, axis=(0, 1))])

    def transitions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Each step's kind, and by [kind, point, action] the costs, corners and weights."""
        problem, model, (steps, points, actions) = self.problem, self.interface.model, self.shape
        timed = any(
            v.changes
            and not isinstance(v, StateVariable | ControlVariable)
            and not getattr(v, "each_step", False)
            for _, expression in problem.expressions()
            for v in variables_in(expression)
        )
        kinds = (
            np.arange(steps) if timed else np.append(np.zeros(steps - 1, int), min(steps - 1, 1))
        )
        columns = dict(zip(self.interface.fields, self._points.tolist(), strict=True))
        instances = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        episode, tables = Episode(model, instances, tolerant=True), []
        for step in np.unique(kinds, return_index=True)[1]:
            costs, ends = np.empty((points, actions)), np.empty((points, actions, len(self.axes)))
            broken = np.zeros((points, actions), bool)
            for k in range(actions):
                episode.restart()
                episode.steps = step
                costs[:, k] = episode.step(np.repeat(self._controls[:, [k]], points, axis=1))
                ends[:, k] = self.interface.vectors(episode)[:, : len(self.axes)]
                broken[:, k] = np.any(
                    [episode.failed, *(v > 1e-9 for v in episode.violations.values())], axis=0
                )
            costs += broken * 10 * problem.steps * (abs(costs).max() or 1.0)
            index, weights = corners(self.axes, ends.reshape(-1, len(self.axes)))
            tables.append((costs, *(a.reshape(points, actions, -1) for a in (index, weights))))
        return kinds, *(np.array(part) for part in zip(*tables, strict=True))  # type: ignore[return-value]


def _axis(grid: Mapping[str, Any], name: str, low: float, high: float, count: int) -> np.ndarray:
    if name not in grid:
        return np.linspace(low, high if high > low else low + 1, count)
    axis = values.numbers(grid[name], f"the grid of {name!r}", InputError)
    if axis.ndim != 1 or len(axis) < 2 or (np.diff(axis) <= 0).any():
        raise InputError(f"The grid of {name!r} must be two or more increasing numbers.")
    return axis


def _every(axes: list[np.ndarray]) -> np.ndarray:
    return np.array(np.meshgrid(*axes, indexing="ij")).reshape(len(axes), -1)


def value_iteration(problem: Problem, grid: Any = None, discount: float | None = None) -> Policy:
    """The optimal policy on a grid: backwards in time, or with no end until it settles.

    `grid` has the values to use for any of the states and controls, by name. `policy.rule.q` is the
    table of costs to go.
    """
    started, table = time.perf_counter(), Grid(problem, grid, discount)
    kinds, costs, index, weights = table.transitions()
    q, value = np.empty(table.shape), np.zeros(table.shape[1])
    for step in range(table.steps)[::-1] if not problem.continuing else [0] * 1_000_000:
        kind = kinds[step]
        q[step] = costs[kind] + table.discount * np.einsum(
            "pac,pac->pa", weights[kind], value[index[kind]]
        )
        before, value = value, q[step].min(axis=1)
        enough = 1e-10 * (1 - table.discount) * abs(value).max()
        if problem.continuing and np.ptp(value - before) <= enough:
            # What is left to gain is the same in every state, and falls as a geometric series.
            q += table.discount / (1 - table.discount) * np.mean(value - before)
            break
    else:
        if problem.continuing:
            raise ConvergenceError("Value iteration did not settle. Lower `discount`.")
    rule = Table(table.axes, table.actions, q)
    return Policy(table.signature, rule, "value_iteration", [], time.perf_counter() - started)


def train_q_learning(
    session: Session,
    grid: Any = None,
    epsilon: float = 0.8,
    learning_rate: float = 1.0,
    discount: float | None = None,
    initial: tuple[float, float] = (0.0, 0.0),
) -> None:
    """Episodes start from the prior, and take a random action with probability `epsilon`.

    The table starts uniform on `initial`, in costs. A hopeful one makes it try everything.
    """
    if session.start is not None or session.history != 1 or session.device.type != "cpu":
        raise InputError(
            "Q-learning fills a new table on the CPU. Leave out `start`, `history` and `device`, "
            "and give a `checkpoint` that does not exist yet."
        )
    epsilon = epsilon and fraction(epsilon, "`epsilon`")
    learning_rate = fraction(learning_rate, "`learning_rate`")
    problem, table = session.problem, Grid(session.problem, grid, discount)
    transitions, rng = table.transitions(), session.rng
    q = rng.uniform(*initial, table.shape)
    index, weights = corners(table.axes, table.starts[:, : len(table.axes)])
    starts, value = index[np.arange(len(index)), weights.argmax(axis=1)], q.min(axis=2)
    session.begin(100 * q.size, 0.1 - session.microseconds)
    episodes, taken = max(min(session.total, 100 * q.size) // (100 * problem.steps), 1), 0
    while True:
        session.offer(taken, lambda: Table(table.axes, table.actions, q.copy()))
        if session.finished:
            return
        settings = (epsilon, learning_rate, table.discount, problem.steps, problem.continuing)
        _episodes(q, value, *transitions, rng.choice(starts, episodes), generator(rng), *settings)
        taken += episodes * problem.steps


@jit
def _episodes(
    q: np.ndarray,
    value: np.ndarray,
    kinds: np.ndarray,
    costs: np.ndarray,
    index: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    rng: np.random.Generator,
    epsilon: float,
    rate: float,
    discount: float,
    steps: int,
    endless: bool,
) -> None:
    for point in starts:
        for count in range(steps):
            now, then = (0, 0) if endless else (count, count + 1)
            row, kind, chance = q[now, point], kinds[now], rng.random()
            action = int(chance / epsilon * len(row)) if chance < epsilon else np.argmin(row)
            target, chance, following = costs[kind, point, action], rng.random(), point
            for corner in range(index.shape[3]):
                weight = weights[kind, point, action, corner]
                other = index[kind, point, action, corner]
                if then < len(q):
                    target += discount * weight * value[then, other]
                if 0 <= chance < weight:
                    following = other
                chance -= weight
            row[action] += rate * (target - row[action])
            value[now, point], point = row.min(), following
