"""Fits an actor to the actions of another policy."""

import copy
from collections.abc import Callable
from itertools import islice

import numpy as np
import torch

from pdectrl.learn.actor import Actor, History
from pdectrl.learn.policy import Policy
from pdectrl.learn.rules import Network
from pdectrl.learn.session import Session
from pdectrl.model.drivers import Driver, driver_of
from pdectrl.model.episode import Episode
from pdectrl.model.interface import interface_of


def optimizer_of(
    actor: Actor, rate: float
) -> tuple[torch.optim.Optimizer, Callable[[float], None]]:
    """Adam, and a function that sets the factor on its rate. The few gains must travel far."""
    rates = (rate, 30 * rate)
    groups: list[dict] = [{"params": actor.layers.parameters()}, {"params": [actor.gains]}]
    optimizer = torch.optim.Adam(groups, rate, betas=(0.9, 0.99), fused=True)

    def scale(factor: float) -> None:
        for group, full in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = full * factor

    return optimizer, scale


def record(
    episode: Episode, driver: Driver, history: int, steps: int | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """What a driver sees and does for some steps, by default all, as [step, instance, ...]."""
    interface = interface_of(episode.model.problem)
    memory, seen, actions = History(history), [], []

    def watched(episode: Episode) -> np.ndarray:
        seen.append(memory.push(interface.vectors(episode)))
        controls = driver(episode)
        actions.append(torch.from_numpy(interface.actions(controls)))
        return controls

    list(islice(episode.run(watched), steps))
    return torch.stack(seen), torch.stack(actions)


def fit(
    actor: Actor, seen: torch.Tensor, actions: torch.Tensor, updates: int, rate: float = 2e-3
) -> None:
    optimizer, scale = optimizer_of(actor, rate)
    size = actions.std(dim=0).mean().clamp(min=1e-3)
    for update in range(updates):
        scale(1 - update / updates)
        batch = torch.randint(len(seen), (256,))
        wanted, found = actions[batch], actor(seen[batch])
        # Past a bound, every action is as good as the bound.
        found = torch.where(found * wanted.round() * (wanted.abs() >= 1) > 1, wanted, found)
        optimizer.zero_grad()
        torch.nn.functional.smooth_l1_loss(found / size, wanted / size, beta=0.05).backward()
        optimizer.step()


def first_actor(session: Session, detailed: bool) -> Actor:
    """A new one, or the start's own network if that fits, or else a copy of its actions."""
    start, problem = session.start, session.problem
    if isinstance(start, Policy) and start.signature == session.signature:
        session.consider(start)
        if isinstance(start.rule, Network) and start.rule.actor.history == session.history:
            actor = start.rule.actor
            if detailed == isinstance(actor.layers[1], torch.nn.SiLU) and start.algorithm != "sac":
                actor = copy.deepcopy(actor).requires_grad_().train().in_single_precision()
                return actor.learning_on(session.device)
    actor = Actor.fresh(problem, session.pilot, session.history, detailed)
    actor = actor.learning_on(session.device)
    if start is not None:
        driver = driver_of(start)
        count = 256 if driver.batched else int(np.clip(2000 // problem.steps, 8, 128))
        sizes = [count] if driver.batched else [1] * count
        runs = [record(session.episode(size), driver, session.history) for size in sizes]
        seen, actions = (torch.cat(part, dim=1).flatten(0, 1) for part in zip(*runs, strict=True))
        fit(actor, seen, actions, 3000, 5e-3)
    return actor
