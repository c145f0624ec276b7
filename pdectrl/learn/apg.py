"""Trains a policy on the exact gradient of its episodes' cost."""

from typing import Any

import torch

from pdectrl.arguments import count, positive
from pdectrl.learn.actor import Actor, History
from pdectrl.learn.cloning import first_actor, optimizer_of
from pdectrl.learn.rollout import Rollout
from pdectrl.learn.rules import Network
from pdectrl.learn.session import Session
from pdectrl.model.instances import draw


def train_apg(
    session: Session, learning_rate: float | None = None, episodes: int | None = None
) -> None:
    problem = session.problem
    learning_rate = None if learning_rate is None else positive(learning_rate, "`learning_rate`")
    episodes = None if episodes is None else count(episodes, "`episodes`")
    actor = first_actor(session, detailed=True)
    wide = len(actor.basis) > 8
    optimizer, scale = optimizer_of(actor, learning_rate or (2e-3 if session.start else 5e-3))
    episodes = episodes or (32 if session.microseconds <= 100 else 8)
    each = episodes * problem.steps
    session.begin(1000 * each, (900 if wide else 600) / episodes, passes=2.5)
    waiting: list = []
    typical, updates = 0.0, 0
    while True:
        session.offer(updates * each, lambda: Network(actor))
        if session.finished:
            return
        # A prior may simulate, and that is cheaper for many instances at once.
        waiting = waiting or draw(problem, session.rng, 8 * episodes)
        loss, waiting = _loss(session, actor, waiting[:episodes]), waiting[episodes:]
        optimizer.zero_grad()
        loss.backward()
        updates += 1
        # A chaotic or diverging episode gives a gradient far above the usual, which says little.
        size = float(
            torch.nn.utils.clip_grad_norm_(actor.parameters(), 2 * typical or float("inf"))
        )
        if size < float("inf"):
            typical = 0.95 * typical + 0.05 * min(size, 2 * typical) if typical else size
            scale(session.rate * min(updates / 20, 1.0))
            optimizer.step()


def _loss(session: Session, actor: Actor, instances: list) -> torch.Tensor:
    rollout = Rollout(session.problem, instances, session.rng, tolerant=True)
    memory, total = History(session.history), torch.zeros(len(instances), dtype=torch.float64)
    while not rollout.done:
        seen, failed = memory.push(rollout.observation()), rollout.failed.copy()
        total = total + rollout.step(rollout.controls(_Clip.apply(actor(seen))))
        if (lost := rollout.failed > failed).any():
            # Ruin itself has no gradient, so charge for how far out the last good state was.
            distance = actor.features(seen).square().mean(dim=1).log1p()
            total = total + session.ruin * torch.from_numpy(lost) * (1 + distance)
        if session.problem.constraints:
            total = total + session.penalty(
                {k: v.amax(dim=1) for k, v in rollout.violations().items()}
            )
    return total.mean() / session.pilot.size


class _Clip(torch.autograd.Function):
    """Clips to [-1, 1], but lets through a gradient that would bring an action back inside."""

    @staticmethod
    def forward(ctx: Any, actions: torch.Tensor) -> torch.Tensor:
        clipped = actions.clamp(-1.0, 1.0)
        ctx.beyond = actions - clipped
        return clipped

    @staticmethod
    def backward(ctx: Any, slope: torch.Tensor) -> torch.Tensor:
        return slope * (slope * ctx.beyond >= 0)
