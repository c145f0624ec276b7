"""What every learner shares: a budget, held-out instances, penalties, and the best policy."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from pdectrl.learn.features import Pilot, fly_pilot
from pdectrl.learn.policy import Policy
from pdectrl.learn.signature import Signature
from pdectrl.model.drivers import driver_of
from pdectrl.model.episode import Episode, model_of
from pdectrl.model.instances import draw, draw_noise
from pdectrl.problem import Problem

# A policy keeps a constraint if it exceeds it by less than this part of the constraint's range.
_KEPT = 3e-3
# Left to itself, training takes about this many CPU seconds at most, by an estimate of the work.
_SECONDS = 300
_CHECKS = 40


@dataclass(eq=False)
class Session:
    """With `steps` the learning rate falls to zero over them. Without, it holds until the held-out
    cost stops falling, and then falls over as many steps again."""

    problem: Problem
    algorithm: str
    steps: int | None
    start: Any
    history: int
    checkpoint: Path | None
    rng: np.random.Generator
    bar: tqdm
    device: Any = "cpu"
    taken: int = 0
    latest: Callable[[], Any] | None = None  # gives the learner's rule as it is now
    curve: list[tuple[int, float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._started, self._model = time.perf_counter(), model_of(self.problem)
        self.signature = Signature.of(self.problem)
        self._instances = draw(self.problem, self.rng, 64 if self.microseconds > 200 else 128)
        self._noise = draw_noise(self._model, self._instances, self.rng)
        self._best: tuple[tuple[float, float], Policy] | None = None
        self._stiffness, self.failure = 30.0, ""
        self._merits: list[float] = []

    def episode(self, count: int) -> Episode:
        """Of new instances, with new noise."""
        return Episode(self._model, draw(self.problem, self.rng, count), self.rng, tolerant=True)

    @cached_property
    def pilot(self) -> Pilot:
        return fly_pilot(self.problem, self.rng)

    @property
    def microseconds(self) -> float:
        """About how long one instance's step takes. A measurement would not repeat with a seed."""
        dynamics = self._model.dynamics
        if self._model.simulator:
            return 15.0  # A guess that suits a batched step on a small grid.
        constant = dynamics.derivative.is_constant
        fill = getattr(getattr(dynamics, "solver", None), "fill", 10.0)
        work = self.problem.substeps * dynamics.function.size * max(fill, 1.0)
        return work * (0.01 if constant else 0.1)

    def begin(self, usual: int, microseconds: float, passes: float = 1.0) -> None:
        """`usual` steps settle an easy problem. Each takes the learner `microseconds`."""
        most = int(_SECONDS * 1e6 / (microseconds + passes * self.microseconds))
        self._falls, self.total = (0, self.steps) if self.steps else (most // 2, most)
        self._interval = (
            min(self.total / 25, usual / 10) if self.steps else min(usual, most) / _CHECKS
        )
        self.bar.total = self.total

    @property
    def finished(self) -> bool:
        return self.taken >= self.total

    @property
    def rate(self) -> float:
        """The factor on the learning rate."""
        return float(np.clip((self.total - self.taken) / (self.total - self._falls), 0.0, 1.0))

    def penalty(self, violations: Mapping[str, Any]) -> Any:
        """For one step. It stiffens while the held-out episodes break a constraint."""
        size = self._stiffness * self.pilot.size
        steps = {c.name: 1 if c.final else self.problem.steps for c in self.problem.constraints}
        return sum(
            size / steps[k] * (excess / self.pilot.ranges[k]) ** 2
            for k, excess in violations.items()
        )

    @property
    def ruin(self) -> float:
        """What a diverging episode costs, beyond what it has run up: more than any other."""
        return 2 * float(abs(self.pilot.costs).max()) or 1.0

    def offer(self, taken: int, rule: Callable[[], Any]) -> None:
        """Now and then, and at the end, score the learner's rule and keep it if it is the best."""
        self.taken, self.latest = taken, rule
        self.bar.update(min(taken, self.total) - self.bar.n)
        due = self.curve[-1][0] + max(self._interval, taken / 25) if self.curve else 0
        if self.finished or taken >= due:
            cost, excess = self.consider(Policy(self.signature, rule(), self.algorithm))
            self.curve.append((taken, cost))
            self._merits.append(cost + excess * self.pilot.size if excess else cost)
            self._stiffness = min(self._stiffness * 1.5, 1e6) if excess > _KEPT else self._stiffness
            if taken < self._falls and excess <= 3 * _KEPT and self._has_settled():
                self._falls, self.total = taken, min(2 * taken, self.total)
                self.bar.total = self.total

    def _has_settled(self) -> bool:
        """Whether the last half of the training gained under 1%."""
        early = [
            m
            for (steps, _), m in zip(self.curve, self._merits, strict=True)
            if steps <= self.taken / 2
        ]
        gain = min(early, default=np.inf) - min(self._merits)
        return self.taken >= _CHECKS / 2 * self._interval and gain <= 0.01 * abs(min(self._merits))

    def consider(self, policy: Policy) -> tuple[float, float]:
        """Its mean cost, and its worst violation as a part of the constraint's range."""
        episode = Episode(self._model, self._instances, self._noise, tolerant=True)
        costs, excess = np.zeros(len(self._instances)), 0.0
        for part in episode.run(driver_of(policy)):
            costs += part
            excess = max(
                [excess, *(v.max() / self.pilot.ranges[k] for k, v in episode.violations.items())]
            )
        cost = float(np.mean(costs + (self.ruin * episode.failed if episode.failed.any() else 0.0)))
        rank = (episode.failed.mean() + max(excess - _KEPT, 0.0), cost)
        if self._best is None or rank <= self._best[0]:
            self._best = rank, policy
            self.failure = episode.reasons[0] if episode.failed.all() else ""
            if self.checkpoint:
                self.best().save(self.checkpoint)
        self.bar.set_postfix(cost=self._best[0][1], refresh=False)
        return cost, excess

    @property
    def best_size(self) -> float:
        """Of the best mean cost so far."""
        size = self.pilot.size
        return max(abs(self._best[0][1]), 1e-4 * size) if self._best else size

    def salvage(self) -> bool:
        """Score what was learned since the last look. Gives whether there is a policy."""
        if self.latest:
            self.consider(Policy(self.signature, self.latest(), self.algorithm))
        return self._best is not None

    def best(self) -> Policy:
        assert self._best is not None
        seconds = time.perf_counter() - self._started
        return replace(
            self._best[1],
            algorithm=self.algorithm,
            curve=list(self.curve),
            training_seconds=seconds,
        )
