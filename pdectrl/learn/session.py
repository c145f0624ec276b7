"""What every learner shares: a budget, held-out instances, and the best policy so far."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from pdectrl.errors import StepError
from pdectrl.learn.policy import Policy
from pdectrl.model.episode import model_of
from pdectrl.model.instances import draw, draw_noise
from pdectrl.model.simulate import run
from pdectrl.problem import Problem

_HELD_OUT, _CHECKS = 64, 25


class Session:
    def __init__(
        self, problem: Problem, steps: int | None, rng: np.random.Generator, bar: tqdm
    ) -> None:
        self.problem, self.rng, self._steps, self._bar = problem, rng, steps, bar
        self._started = time.perf_counter()
        self._instances = draw(problem, rng, _HELD_OUT)
        self._noise = draw_noise(model_of(problem), self._instances, rng)
        self._curve: list[tuple[int, float]] = []
        self._best: tuple[float, Policy] | None = None

    def begin(self, default: int) -> int:
        """The number of environment steps to take."""
        self._bar.total = self._total = self._steps or default
        return self._total

    def offer(self, steps: int, snapshot: Callable[[], Policy]) -> None:
        """Now and then, and at the end, score the policy and keep it if it is the best."""
        self._bar.update(min(steps, self._total) - self._bar.n)
        if steps < self._total * min(len(self._curve) / _CHECKS, 1):
            return
        policy, end = snapshot(), self.problem.horizon
        keep = None if any("t" in instance for instance in self._instances) else [end]
        try:
            results = run(model_of(self.problem), policy, self._instances, self._noise, keep)
            cost = float(np.mean([result.cost for result in results]))
        except StepError:
            cost = np.inf
        self._curve.append((steps, cost))
        if self._best is None or cost <= self._best[0]:
            self._best = cost, policy
        self._bar.set_postfix(cost=self._best[0], refresh=False)

    def best(self) -> Policy:
        assert self._best is not None
        seconds = time.perf_counter() - self._started
        return replace(self._best[1], curve=self._curve, training_seconds=seconds)
