"""Estimates the state from sensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.linalg

from pdectrl.errors import InputError
from pdectrl.forms.leaves import Variable
from pdectrl.forms.symbols import ParameterVariable
from pdectrl.linear.stages import Stages
from pdectrl.model.episode import Episode, guess_integrals
from pdectrl.model.instances import Instance, draw
from pdectrl.problem import Problem

# Beside the prior's spread, every part of the start is uncertain by this fraction of it.
_FLOOR = 1e-2
# Where the model is known to be inexact, each step adds this fraction of the start's covariance.
_DOUBT = 1e-2


class Filter:
    """The time-varying Kalman filter of `stages`, whose constraint rows are the sensors.

    It starts from the prior's mean and covariance. Noise comes from the `each_step` parameters.
    """

    def __init__(self, problem: Problem, stages: Stages, known: Instance, steady: bool) -> None:
        self._stages, self._steady, model = stages, steady, stages.model
        self._names = list(model.path_limits.spans)
        self._rows = np.append(stages.memory, model.current.stop + np.arange(model.path.size))
        noisy = [p for p in problem.parameters if p.each_step]
        self._noise = scipy.linalg.block_diag(
            np.zeros((0, 0)), *(noise_moments(p)[1] for p in noisy)
        )
        samples = _first_samples(problem, stages, known)
        self._first = samples.mean(axis=1), np.atleast_2d(np.cov(samples))
        inexact = not model.is_linear or any(p.hidden and p.prior for p in problem.parameters)
        size = len(stages.memory)
        self._doubt = np.zeros(self._first[1].shape)
        self._doubt[:size, :size] = self._first[1][:size, :size] * (_DOUBT if inexact else 1e-12)
        self._maps: dict[int, np.ndarray] = {}
        self._gains: list[np.ndarray] = []
        self._covariance, self._step, self._state = self._first[1], -1, np.zeros(size)

    def estimate(self, step: int, obs: Mapping[str, Any], control: np.ndarray | None) -> np.ndarray:
        """Call it at steps 0, 1, 2 ... in turn, with the control that led to each."""
        stages, size = self._stages, len(self._stages.memory)
        if step and step == self._step:
            return self._state
        if step not in (0, self._step + 1) or not obs.keys() >= {*self._names}:
            raise InputError(
                f"LQG needs the sensors {self._names} at every step from the start, to keep its "
                "estimate. Call it at each one."
            )
        if step == 0 or control is None:
            expected = self._first[0]
        else:
            given = np.concatenate([self._state, control, np.zeros(len(self._noise)), [1.0]])
            expected = self._map(step - 1) @ given
        if step == len(self._gains):
            joint = self._covariance
            if step:
                by_state, by_noise = (self._map(step - 1)[:, part] for part in (stages.s, stages.w))
                joint = by_state @ (joint + self._doubt[:size, :size]) @ by_state.T
                joint += by_noise @ self._noise @ by_noise.T
            spread = np.sqrt(np.where(joint.diagonal()[size:] > 0, joint.diagonal()[size:], np.inf))
            correlation = joint[size:, size:] / spread / spread[:, None]
            gain = (
                joint[:size, size:] / spread @ scipy.linalg.pinvh(correlation, rtol=1e-10) / spread
            )
            rest = np.hstack([np.eye(size), -gain])
            self._covariance = rest @ joint @ rest.T
            self._gains.append(gain)
        sensed = np.concatenate([np.ravel(obs[name]) for name in self._names])
        self._step = step
        self._state = expected[:size] + self._gains[step] @ (sensed - expected[size:])
        return self._state

    def _map(self, step: int) -> np.ndarray:
        step = 0 if self._steady else min(step, self._stages.horizon.steps - 1)
        if step not in self._maps:
            self._maps = {step: self._stages.ends(step)[self._rows]}
        return self._maps[step]


def noise_moments(parameter: ParameterVariable) -> tuple[np.ndarray, np.ndarray]:
    """Its prior's mean and covariance."""
    prior, size = parameter.prior, parameter.size
    if hasattr(prior, "dist"):
        return np.full(size, prior.mean()), np.diag(np.full(size, prior.var()))
    samples = prior.rvs(size=100_000, random_state=0).reshape(-1, size)
    return samples.mean(axis=0), np.atleast_2d(np.cov(samples.T))


def _first_samples(problem: Problem, stages: Stages, known: Instance) -> np.ndarray:
    """Columns of (s, sensors) at the start, over the prior."""
    model, rng = stages.model, np.random.default_rng(0)
    count = 256 + 2 * (len(stages.memory) + model.path.size)
    noisy = {parameter.name for parameter in problem.parameters if parameter.each_step}
    known = {name: value for name, value in known.items() if name not in noisy}
    instances = [{**drawn, **known} for drawn in draw(problem, rng, count)]
    episode = Episode(model, instances, rng, tolerant=True)
    z = episode.first
    # A state that starts from zero has its size only after a few steps.
    for _ in range(min(len(problem.states), model.problem.steps)):
        episode.step(np.repeat(model.no_control, count, axis=1))
    is_certain = (z[model.unknowns] == z[model.unknowns, :1]).all()
    for state in problem.states:
        rows, later = (vectors[model.layout.span(state)] for vectors in (z, episode.z))
        size = max(abs(rows).max(), abs(later).max()) or float(is_certain and not noisy)
        spread = (
            size if is_certain else _FLOOR * max(rows.std(axis=1).max(), later.std(axis=1).max())
        )
        rows += spread * _random_fields(state, count, rng)
    z[model.earlier] = z[model.current]
    guess_integrals(model, z)
    return np.vstack([z[stages.memory], model.path(z)])


def _random_fields(state: Variable, count: int, rng: np.random.Generator) -> np.ndarray:
    """Of size one, and mostly smooth: noise at the nodes says nothing of a field's shape."""
    fields = rng.normal(size=(state.size, count))
    if state.space is None:
        return fields
    points = state.space.points / np.ptp(state.space.points, axis=0)
    waves = np.cos(
        points @ rng.normal(0, 3, (points.shape[1], count)) + rng.uniform(0, 2 * np.pi, count)
    )
    signs = np.tile(rng.normal(size=(state.components, count)), (state.space.nodes, 1))
    return waves * signs + _FLOOR * fields
