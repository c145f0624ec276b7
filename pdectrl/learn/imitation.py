"""Imitates optimal trajectories, and then the optimum from the states that the learner visits."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from operator import call

import numpy as np
import torch

from pdectrl import arguments
from pdectrl.errors import ConvergenceError, InputError, StepError
from pdectrl.learn.cloning import first_actor, fit, record
from pdectrl.learn.policy import Policy
from pdectrl.learn.rules import Network
from pdectrl.learn.session import Session
from pdectrl.model.drivers import Schedule, driver_of
from pdectrl.model.episode import Episode, model_of
from pdectrl.model.instances import Instance
from pdectrl.model.interface import interface_of
from pdectrl.model.result import Result
from pdectrl.optimize.solve import solve
from pdectrl.problem import Problem
from pdectrl.runs.spread import spread


def train_imitation(session: Session, rounds: int = 6, updates: int | None = None) -> None:
    """A step is one optimal action that is shown to the learner."""
    problem, rounds = session.problem, arguments.count(rounds, "`rounds`")
    updates = None if updates is None else arguments.count(updates, "`updates`")
    if model_of(problem).static.any():
        raise InputError("Imitation needs controls that can change at each step. Use 'ppo'.")
    actor = first_actor(session, detailed=True)
    wide = len(actor.basis) > 8
    episodes = min(1500 if wide else 500, 2e8 / _work(session))
    session.steps = session.steps or int(episodes * problem.steps)
    session.begin(session.steps, 0.0)
    tails: dict[int, Problem] = {0: problem}
    shown: list[tuple[torch.Tensor, torch.Tensor]] = []
    batch = int(np.clip((session.steps / rounds) // (4 * problem.steps), 1, 16))
    for done in range(rounds):
        policy = Policy(session.signature, Network(actor))
        wanted, failures = session.steps * (done + 1) / rounds, 0
        while (count := sum(len(seen) for seen, _ in shown)) < wanted:
            # What the round lacks is solved together, so that workers can share it. The first
            # batch goes alone, so that a problem with no optimum fails soon.
            later = bool(done or session.start)
            starts = _starts(session, policy, tails, batch, later)
            while shown and count + sum(start.length for start in starts) < wanted:
                if not (more := _starts(session, policy, tails, batch, later)):
                    break
                starts += more
            solves = [partial(solve, s.tail, params=s.instance, tolerance=1e-6) for s in starts]
            found = {}
            for k, best, error in spread(call, solves, "optima"):
                if error is None:
                    found[k] = best
                elif not isinstance(error, ConvergenceError | StepError):
                    raise error
            failures = 0 if found else failures + 1
            if failures == 5:
                raise ConvergenceError(
                    "No optimum was found to imitate. See what solve(problem) says."
                )
            shown += [_lesson(session, starts[k], found[k]) for k in sorted(found)]
            session.bar.update(min(count, session.total) - session.bar.n)
        seen, actions = (torch.cat(part) for part in zip(*shown, strict=True))
        passes = int(np.clip(count // (10 if wide else 5), 300, 12_000))
        session.latest = lambda: Network(actor)
        fit(actor, seen, actions, updates or passes * (2 if done == rounds - 1 else 1))
        session.offer(count, session.latest)


def _work(session: Session) -> float:
    """About the microseconds of one solve."""
    return session.problem.steps * (500 + 50 * session.microseconds)


@dataclass(frozen=True)
class _Start:
    """Where the policy was after `first` steps, with what it remembered and the problem left."""

    tail: Problem
    instance: Instance
    first: int
    past: torch.Tensor | None

    @property
    def length(self) -> int:
        """With no end, the last steps of a finite optimum are short-sighted."""
        return (self.tail.steps + 1) // 2 if self.tail.continuing else self.tail.steps


def _starts(session: Session, policy: Policy, tails: dict, count: int, later: bool) -> list[_Start]:
    """From the beginning at first. Later, from wherever the learner is after some steps."""
    problem, interface, rng = session.problem, interface_of(session.problem), session.rng
    first = int(rng.integers(8) * problem.steps // 8) if later else 0
    first = 0 if rng.random() < 0.2 else first
    if first not in tails:
        left = problem.steps - (0 if problem.continuing else first)
        tails[first] = problem.replace(horizon=left * problem.dt, steps=left)
    episode = session.episode(count)
    past = record(episode, driver_of(policy), session.history, first)[0][-1] if first else None
    truth = interface.observation(episode, batched=True).truth
    return [
        _Start(
            tails[first],
            {name: value[member] for name, value in truth.items()},
            first,
            None if past is None else past[member],
        )
        for member in np.flatnonzero(~episode.failed)
    ]


def _lesson(session: Session, start: _Start, best: Result) -> tuple[torch.Tensor, torch.Tensor]:
    """What is seen and done along the optimum."""
    tail, history = start.tail, session.history
    episode = Episode(model_of(tail), [start.instance], session.rng, tolerant=True)
    seen, actions = (part[:, 0].clone() for part in record(episode, Schedule(best), history))
    if interface_of(session.problem).timed:
        seen[..., -1] = (start.first + seen[..., -1] * tail.steps) / session.problem.steps
    if start.past is not None:
        for step in range(min(history - 1, len(seen))):
            seen[step, step + 1 :] = start.past[: history - step - 1]
    return seen[: start.length], actions[: start.length]
