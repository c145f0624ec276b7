"""Environments from a problem."""

from typing import Any

from pdectrl.arguments import count, require_known
from pdectrl.envs.gym import Env, VectorEnv
from pdectrl.loader import load_problem
from pdectrl.problem import Problem


def make_env(problem: Problem, render_mode: str | None = None) -> Env:
    """A `gymnasium.Env`, in which an episode's return is minus the cost that `simulate` gives."""
    return Env(problem, render_mode)


def make_vec_env(
    problem: Problem, n: int, api: str = "gymnasium", render_mode: str | None = None
) -> Any:
    """`n` instances that step as one batch: Gymnasium's `VectorEnv`, or SB3's with `api="sb3"`."""
    n = count(n, "The number of environments")
    require_known([api], ["gymnasium", "sb3"], "api")
    if api == "gymnasium":
        return VectorEnv(problem, n, render_mode)
    from pdectrl.envs.sb3 import VecEnv

    return VecEnv(problem, n, render_mode=render_mode)


def gallery_env(source: str, render_mode: str | None = None, **arguments: Any) -> Env:
    """What `gymnasium.make` calls."""
    return make_env(load_problem(source, **arguments), render_mode)


# Gymnasium reads this to offer "human" and "rgb_array_list" by its own wrappers.
gallery_env.metadata = Env.metadata  # type: ignore[attr-defined]


def gallery_vec_env(
    source: str, num_envs: int, render_mode: str | None = None, **arguments: Any
) -> VectorEnv:
    """What `gymnasium.make_vec` calls."""
    return make_vec_env(load_problem(source, **arguments), num_envs, render_mode=render_mode)
