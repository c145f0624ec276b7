"""Environments from a problem."""

from __future__ import annotations

from numbers import Integral
from typing import Any

from pdectrl.envs.gym import Env, VectorEnv
from pdectrl.errors import InputError
from pdectrl.problem import Problem, unknown


def make_env(problem: Problem) -> Env:
    """A `gymnasium.Env`, in which an episode's return is minus the cost that `simulate` gives."""
    return Env(problem)


def make_vec_env(problem: Problem, n: int, api: str = "gymnasium") -> Any:
    """`n` instances that step as one batch: Gymnasium's `VectorEnv`, or SB3's with `api="sb3"`."""
    if not isinstance(n, Integral) or n < 1:
        raise InputError(f"The number of environments must be a positive integer, not {n!r}.")
    if api == "sb3":
        from pdectrl.envs.sb3 import VecEnv

        return VecEnv(problem, int(n))
    if api != "gymnasium":
        raise InputError(unknown(api, ["gymnasium", "sb3"], "api"))
    return VectorEnv(problem, int(n))
