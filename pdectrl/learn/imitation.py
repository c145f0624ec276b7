"""Imitates optimal trajectories, and then the optimum from the states that the learner visits."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import torch

from pdectrl.errors import ConvergenceError, InputError, StepError
from pdectrl.learn.actor import History
from pdectrl.learn.cloning import first_actor, fit, record
from pdectrl.learn.policy import Policy
from pdectrl.learn.rules import Network
from pdectrl.learn.session import Session
from pdectrl.model.drivers import Schedule, driver_of
from pdectrl.model.episode import Episode, model_of
from pdectrl.model.instances import Instance, draw, draw_noise
from pdectrl.model.interface import interface_of
from pdectrl.optimize.solve import solve
from pdectrl.problem import Problem


def train_imitation(session: Session, rounds: int = 6, updates: int | None = None) -> None:
    """A step is one optimal action that is shown to the learner."""
    problem = session.problem
    if model_of(problem).static.any():
        raise InputError("Imitation needs controls that can change at each step. Use 'ppo'.")
    actor = first_actor(session, detailed=True)
    wide = len(actor.basis) > 8
    session.steps = session.steps or int(
        min(1500 if wide else 500, 2e8 / _work(session)) * problem.steps
    )
    session.begin(session.steps, 0.0)
    tails: dict[int, Problem] = {0: problem}
    shown: list[tuple[torch.Tensor, torch.Tensor]] = []
    for done in range(rounds):
        policy = Policy(session.signature, Network(actor))
        failures = 0
        while (count := sum(len(seen) for seen, _ in shown)) < session.steps * (done + 1) / rounds:
            # From the start at first. Later, from wherever the learner is after some steps.
            first = (
                int(session.rng.integers(8) * problem.steps // 8) if done or session.start else 0
            )
            first = 0 if session.rng.random() < 0.2 else first
            if first not in tails:
                left = problem.steps - (0 if problem.continuing else first)
                tails[first] = problem.replace(horizon=left * problem.dt, steps=left)
            batch = int(np.clip((session.steps / rounds) // (4 * problem.steps), 1, 16))
            found = _lessons(session, policy, tails[first], first, batch)
            failures = 0 if found else failures + 1
            if failures == 5:
                raise ConvergenceError(
                    "No optimum was found to imitate. See what solve(problem) says."
                )
            shown += found
            session.bar.update(min(count, session.total) - session.bar.n)
        seen, actions = (torch.cat(part) for part in zip(*shown, strict=True))
        passes = int(np.clip(count // (10 if wide else 5), 300, 12_000))
        fit(actor, seen, actions, updates or passes * (2 if done == rounds - 1 else 1))
        session.offer(count, lambda: Network(actor))


def _work(session: Session) -> float:
    """About the microseconds of one solve."""
    return session.problem.steps * (500 + 50 * session.microseconds)


def _lessons(session: Session, policy: Policy, tail: Problem, first: int, count: int) -> list:
    """Follow the policy for `first` steps, and the optimum from there. Gives (seen, actions)."""
    problem, interface = session.problem, interface_of(session.problem)
    model, instances = interface.model, draw(problem, session.rng, count)
    episode = Episode(model, instances, draw_noise(model, instances, session.rng), tolerant=True)
    driver, memory, past = driver_of(policy), History(session.history), []
    for _ in range(first):
        past.append(memory.push(interface.vectors(episode)))
        episode.step(driver(episode))
    truth, lessons = interface.observation(episode, batched=True).truth, []
    for member in np.flatnonzero(~episode.failed):
        start: Instance = {name: value[member] for name, value in truth.items()}
        with suppress(ConvergenceError, StepError):
            best = solve(tail, params=start, tolerance=1e-6)
            seen, actions = (
                part[:, 0].clone()
                for part in record(tail, [start], Schedule(best), session.history, session.rng)
            )
            if interface.timed:
                seen[..., -1] = (first + seen[..., -1] * tail.steps) / problem.steps
            for step in range(min(session.history - 1, len(seen)) if past else 0):
                seen[step, step + 1 :] = past[-1][member, : session.history - step - 1]
            # With no end, the last steps of a finite optimum are short-sighted.
            kept = slice((len(seen) + 1) // 2 if problem.continuing else None)
            lessons.append((seen[kept], actions[kept]))
    return lessons
