"""Turns observations into a few numbers of size one, whatever the mesh and the units."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from pdectrl.envs.core import Core
from pdectrl.problem import Problem

# A field keeps its leading modes: at most this many, and none weaker than this part of the first.
_MODES, _WEAKEST = 24, 0.02
_EPISODES, _SAMPLES = 64, 1024


@dataclass(frozen=True, eq=False)
class Features:
    mean: np.ndarray
    matrix: np.ndarray

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return (vectors - self.mean) @ self.matrix


def fit_features(problem: Problem, rng: np.random.Generator) -> Features:
    """From episodes under random actions. A field becomes the amplitudes of its principal modes."""
    core = Core(problem, _EPISODES)
    samples, shape = [core.reset(rng)], (_EPISODES, *(core.action_space.shape or ()))
    stride, drift = max(problem.steps * _EPISODES // _SAMPLES, 1), rng.normal(0, 0.25, shape)
    for step in range(1, problem.steps + 1):
        seen = core.step(drift + rng.normal(0, 0.25, shape))[0]
        samples += [seen] if step % stride == 0 else []
    table = np.vstack(samples)
    mean, sizes = table.mean(axis=0), [len(e) for e in core.interface.fields.values()]
    groups = np.split(table - mean, np.cumsum(sizes), axis=1)
    # What varies by less than rounding is constant.
    floors = np.split(1e-10 * abs(mean), np.cumsum(sizes))
    blocks = [
        _modes(group, floor) for group, floor in zip(groups, floors, strict=True) if group.size
    ]
    return Features(mean, block_diag(*blocks))


def _modes(deviations: np.ndarray, floor: np.ndarray) -> np.ndarray:
    spread = deviations.std(axis=0)
    if deviations.shape[1] <= 8 or not (spread > floor).any():
        return np.diag(np.divide(1.0, spread, out=np.zeros(len(spread)), where=spread > floor))[
            :, :8
        ]
    _, strengths, modes = np.linalg.svd(deviations, full_matrices=False)
    kept = min(np.count_nonzero(strengths > _WEAKEST * strengths[0]), _MODES)
    return modes[:kept].T * (np.sqrt(len(deviations)) / strengths[:kept])
