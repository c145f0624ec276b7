"""Policy iteration on quadratic Q-functions, from the model or from transitions alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pdectrl.arguments import fraction
from pdectrl.errors import InputError
from pdectrl.learn.signature import Signature
from pdectrl.linear.feedback import design
from pdectrl.linear.quadratic import Law, QFunction, evaluated, iterate_policy
from pdectrl.linear.stages import Stage
from pdectrl.model.instances import generator
from pdectrl.model.interface import interface_of
from pdectrl.problem import Problem

_LARGEST = 48


def policy_iteration(
    problem: Problem,
    params: Any = None,
    *,
    discount: float = 0.99,
    relaxation: float = 1.0,
    tolerance: float = 1e-8,
    about: Any = None,
    model_free: bool = False,
    seed: Any = None,
) -> Any:
    """The optimal discounted feedback, by improving on no control until the gain settles.

    Each Q-function moves by the fraction `relaxation` towards that of the last law. `params` and
    `about` are as for `lqr`. With `model_free`, Q-functions are fitted to random transitions of the
    environment. The policy's `.iterates` are the laws that it went through.
    """
    relaxation = fraction(relaxation, "`relaxation`")
    if not model_free:
        iterate = _FromModel(discount, relaxation, tolerance)
        return design(problem, "Policy iteration", params, discount, iterate, about)
    if about is not None or not 0 < discount < 1:
        raise InputError(
            "Without a model, policy iteration takes no `about`, and a discount below 1."
        )
    fit = _Transitions(problem, params, discount, generator(seed))
    laws = iterate_policy(fit.evaluate, fit.idle, relaxation, max(tolerance, 1e-7))
    return AffinePolicy(Signature.of(problem), [fit.on_observations(law) for law in laws])


@dataclass(frozen=True)
class _FromModel:
    discount: float
    relaxation: float
    tolerance: float

    def __call__(self, stage: Stage) -> list[Law]:
        idle = Law(0.0 * stage.N.T, 0.0 * stage.r)
        return iterate_policy(
            lambda law: evaluated(stage, law, self.discount), idle, self.relaxation, self.tolerance
        )


@dataclass(frozen=True, eq=False)
class AffinePolicy:
    """Each of `iterates` takes the environment's observation to its action. The last one acts."""

    signature: Signature
    iterates: list[Law]

    batched = True

    def __call__(self, obs: Mapping[str, Any]) -> dict[str, Any]:
        law = self.iterates[-1]
        return self.signature.act(obs, lambda vectors: vectors @ law.gain.T + law.offset)


class _Transitions:
    """Least-squares temporal differences. One set of random transitions serves every law."""

    def __init__(
        self, problem: Problem, params: Any, discount: float, rng: np.random.Generator
    ) -> None:
        from pdectrl.envs.core import Core

        interface, self._discount = interface_of(problem), discount
        size, low = interface.size + len(interface.ranges[0]), interface.ranges[0]
        if size > _LARGEST or problem.steps < 2:
            raise InputError(
                f"Model-free policy iteration takes two or more steps, and at most {_LARGEST} "
                f"observations and actions, not {size}. Use model_free=False, or `train`."
            )
        self._noisy = any(parameter.each_step for parameter in problem.parameters)
        wanted = (size + 2) ** 2 * (200 if self._noisy else 4)
        core = Core(problem, max(wanted // (problem.steps - 1), 4 * size))
        seen, rows = core.reset(rng, params), []
        for _ in range(problem.steps - 1):  # The last step holds the final cost.
            actions = rng.uniform(-1, 1, (core.count, len(low)))
            after, rewards, *_ = core.step(actions)
            rows.append((seen, actions, -rewards, after))
            seen = after
        before, self._actions, self._costs, after = (
            np.concatenate(part) for part in zip(*rows, strict=True)
        )
        self._mean, kept = before.mean(axis=0), slice(interface.size - interface.timed)
        spread = before.std(axis=0)[kept]
        spread = np.where(spread > 1e-12 * abs(before[:, kept]).max(initial=0.0), spread, np.inf)
        _, strengths, modes = np.linalg.svd(
            (before - self._mean)[:, kept] / spread, full_matrices=False
        )
        clear = strengths > 1e-9 * strengths[0]
        self._whiten = np.zeros((np.count_nonzero(clear), interface.size))
        self._whiten[:, kept] = (
            modes[clear] / spread / strengths[clear, None] * np.sqrt(len(before))
        )
        self._before, self._after = (
            (table - self._mean) @ self._whiten.T for table in (before, after)
        )
        self._features = _products(self._before, self._actions)
        none = interface.actions(interface.model.no_control)[0]
        self.idle = Law(np.zeros((len(low), len(self._whiten))), none)

    def evaluate(self, law: Law) -> QFunction | None:
        features, states = self._features, len(self._whiten)
        change = features - self._discount * _products(
            self._after, self._after @ law.gain.T + law.offset
        )
        # With noise, the next state's features are no fair regressors; the present ones are.
        if self._noisy:
            weights = np.linalg.solve(features.T @ change, features.T @ self._costs)
        else:
            weights = np.linalg.lstsq(change, self._costs)[0]
        miss = abs(change @ weights - self._costs).max()
        if not self._noisy and miss > 1e-6 * abs(self._costs).max():
            raise InputError(
                "No quadratic Q-function fits the transitions. Policy iteration needs linear "
                "equations that do not change with time, a quadratic cost, and the whole state in "
                "view. Use `train` otherwise."
            )
        matrix = np.zeros((states + len(law.offset) + 1,) * 2)
        matrix[np.triu_indices(len(matrix))] = weights / 2
        matrix, s, u = matrix + matrix.T, slice(states), slice(states, -1)
        if np.linalg.eigvalsh(matrix[u, u])[0] <= 0:
            return None
        return QFunction(matrix[s, u], matrix[u, u], matrix[u, -1])

    def on_observations(self, law: Law) -> Law:
        gain = law.gain @ self._whiten
        return Law(gain, law.offset - gain @ self._mean)


def _products(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    columns = np.column_stack([states, actions, np.ones(len(states))])
    first, second = np.triu_indices(columns.shape[1])
    return columns[:, first] * columns[:, second]
