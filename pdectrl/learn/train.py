"""Trains a policy, by any algorithm."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np
import torch

from pdectrl.errors import InputError
from pdectrl.learn.policy import Policy
from pdectrl.learn.ppo import train_ppo
from pdectrl.learn.session import Session
from pdectrl.model.instances import generator
from pdectrl.model.interface import interface_of
from pdectrl.problem import Problem, unknown
from pdectrl.progress import progress

ALGORITHMS = {"ppo": train_ppo}


def train(
    problem: Problem, algorithm: str, steps: int | None = None, seed: Any = None, **options: Any
) -> Policy:
    """The best policy found in `steps` environment steps. `options` go to the learner."""
    interface_of(problem)
    if not isinstance(algorithm, str) or algorithm not in ALGORITHMS:
        raise InputError(unknown(algorithm, ALGORITHMS, "algorithm"))
    if steps is not None and not (isinstance(steps, Real) and 1 <= float(steps) < np.inf):
        raise InputError(f"`steps` must be a positive number, not {steps!r}.")
    # A child stream, so that `compare` with the same seed meets other instances.
    rng = generator(seed).spawn(1)[0]
    with _isolated(), progress(algorithm, unit="step") as bar:
        session = Session(problem, steps and int(steps), rng, bar)
        ALGORITHMS[algorithm](session, options)
    return session.best()


@contextmanager
def _isolated() -> Iterator[None]:
    """SB3 reseeds the global generators, and networks this small are slower on several threads."""
    states, threads = (random.getstate(), np.random.get_state()), torch.get_num_threads()  # noqa: NPY002
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(threads)
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
