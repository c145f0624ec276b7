"""Trains a policy, by any algorithm."""

from __future__ import annotations

import inspect
import math
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pdectrl.arguments import count, positive, require_known
from pdectrl.atomic import as_path
from pdectrl.errors import InputError, StepError
from pdectrl.learn.apg import train_apg
from pdectrl.learn.baselines import train_ppo, train_sac
from pdectrl.learn.imitation import train_imitation
from pdectrl.learn.policy import Policy, load_policy
from pdectrl.learn.session import Session
from pdectrl.learn.tabular import train_q_learning
from pdectrl.memory import within_memory
from pdectrl.model.instances import generator
from pdectrl.model.interface import interface_of
from pdectrl.problem import Problem
from pdectrl.progress import progress
from pdectrl.runs.parcels import among_many

ALGORITHMS: dict[str, Callable[..., None]] = {
    "ppo": train_ppo,
    "sac": train_sac,
    "apg": train_apg,
    "imitation": train_imitation,
    "q_learning": train_q_learning,
}


@within_memory("Train on a coarser mesh, with sensors, or with fewer episodes at a time")
def train(
    problem: Problem,
    algorithm: str,
    steps: int | None = None,
    seed: Any = None,
    start: Any = None,
    history: int = 1,
    *,
    checkpoint: str | Path | None = None,
    device: str | torch.device = "cpu",
    **options: Any,
) -> Policy:
    """The best policy found in `steps` environment steps, or else by the time it stops improving.

    `start` is any policy to go on from, and `history` is how many observations are remembered.
    The best so far is saved at `checkpoint`, and a run resumes from the one that is there. Ctrl-C
    returns it. The network learns on `device`, and comes back on the CPU. `options` go to the
    learner.
    """
    interface_of(problem)
    require_known([algorithm], ALGORITHMS, "algorithm")
    steps = None if steps is None else math.ceil(positive(steps, "`steps`"))
    history = count(history, "`history`")
    learner = ALGORITHMS[algorithm]
    known = list(inspect.signature(learner).parameters)[1:]
    if known != ["options"]:
        require_known(options, known, f"option of {algorithm!r}")
    device = _available(device)
    path = None if checkpoint is None else as_path(checkpoint)
    start = load_policy(path) if path and path.exists() else start
    # A child stream, so that `compare` with the same seed meets other instances.
    rng = generator(seed).spawn(1)[0]
    with _isolated(int(rng.integers(2**31)), device), progress(algorithm, unit="step") as bar:
        session = Session(problem, algorithm, steps, start, history, path, rng, bar, device)
        try:
            learner(session, **options)
        except KeyboardInterrupt:
            if among_many.get() or not session.salvage():
                raise
            warnings.warn("Training was interrupted. This is its best policy so far.", stacklevel=2)
    if session.failure:
        raise StepError(f"Even the best policy fails on every instance. {session.failure}")
    return session.best()


def _available(device: Any) -> torch.device:
    try:
        torch.zeros(1, device=(found := torch.device(device))).cpu()
    except Exception as error:  # Each of torch's backends has its own kind.
        cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise InputError(
            f"The device {device!r} is not available: {cause}. Use 'cpu', or a device such as "
            "'cuda' with a build of torch for it."
        ) from None
    return found


@contextmanager
def _isolated(seed: int, device: torch.device) -> Iterator[None]:
    """SB3 reseeds the global generators, and networks this small are slower on several threads."""
    states, threads = (random.getstate(), np.random.get_state()), torch.get_num_threads()  # noqa: NPY002
    precision = torch.get_default_dtype()
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float32)  # SB3 takes it for granted.
    devices = [] if device.type == "cpu" else [device]
    try:
        with torch.random.fork_rng(devices, device_type=device.type), torch.enable_grad():
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_default_dtype(precision)
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
