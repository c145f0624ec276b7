"""PPO from stable-baselines3, with settings that come from the problem."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize

from pdectrl.envs.sb3 import VecEnv
from pdectrl.errors import InputError
from pdectrl.learn.features import Features, fit_features
from pdectrl.learn.policy import Policy
from pdectrl.learn.session import Session
from pdectrl.learn.signature import Signature
from pdectrl.problem import unknown

_STEPS, _ROLLOUT, _BATCHES = 1_000_000, 6400, 8


def train_ppo(session: Session, options: dict[str, Any]) -> None:
    """`options` are those of SB3's PPO, and `n_envs` and `callback`."""
    problem, options = session.problem, dict(options)
    known = {*inspect.signature(PPO).parameters, "n_envs", "callback"} - {"policy", "env"}
    for name in options.keys() - known:
        raise InputError(unknown(name, sorted(known), "option of PPO"))
    total = session.begin(_STEPS)
    # Whole episodes make a rollout, and a short run still gets a few dozen updates.
    rollout = min(_ROLLOUT, max(total // 32, 256))
    count = options.pop("n_envs", int(np.clip(rollout // problem.steps, 4, 1024)))
    length = options.get("n_steps", problem.steps * max(rollout // (count * problem.steps), 1))
    callback = options.pop("callback", [])
    settings: dict[str, Any] = {
        "n_steps": length,
        "batch_size": _divisor_near(count * length, count * length // _BATCHES),
        "n_epochs": 6,
        "gamma": 1 - 1 / max(problem.steps / 2, 10) if problem.continuing else 1.0,
        # Bootstrapping from the value network biases the policy by more than it saves in variance.
        "gae_lambda": 0.95 if problem.continuing else 1.0,
        "learning_rate": lambda remaining: 3e-3 * max(remaining, 0.0),
        "device": "cpu",
    } | options
    settings["policy_kwargs"] = {"log_std_init": -1.0} | (options.get("policy_kwargs") or {})
    features, signature = fit_features(problem, session.rng), Signature.of(problem)
    env = VecNormalize(_Featured(VecEnv(problem, count), features), gamma=settings["gamma"])
    agent = PPO("MlpPolicy", env, seed=int(session.rng.integers(2**31)), **settings)

    def report() -> None:
        session.offer(agent.num_timesteps, lambda: _policy(agent, env, features, signature))

    callbacks = callback if isinstance(callback, list) else [callback]
    agent.learn(total, callback=[_Reporter(report), *map(agent._init_callback, callbacks)])


def _divisor_near(total: int, wanted: int) -> int:
    return min((d for d in range(2, total + 1) if total % d == 0), key=lambda d: abs(d - wanted))


def _policy(agent: PPO, env: VecNormalize, features: Features, signature: Signature) -> Policy:
    """The mean action, with the running normalization folded into the features."""
    statistics, actor = env.obs_rms, agent.policy
    assert not isinstance(statistics, dict)
    scale = 1 / np.sqrt(statistics.var + env.epsilon)
    layers = [
        _Shift(torch.from_numpy(statistics.mean * scale)),
        torch.nn.Hardtanh(-env.clip_obs, env.clip_obs),
        _Rows(actor.pi_features_extractor),
        actor.mlp_extractor.policy_net,
        actor.action_net,
    ]
    network = copy.deepcopy(torch.nn.Sequential(*layers)).cpu().double().eval()
    return Policy(signature, Features(features.mean, features.matrix * scale), network)


class _Shift(torch.nn.Module):
    shift: torch.Tensor

    def __init__(self, shift: torch.Tensor) -> None:
        super().__init__()
        self.register_buffer("shift", shift)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x - self.shift


class _Rows(torch.nn.Module):
    """Lets a module that needs a batch take one vector too."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.module(x) if x.ndim > 1 else self.module(x[None])[0]


class _Featured(VecEnvWrapper):
    def __init__(self, env: VecEnv, features: Features) -> None:
        shape = features.matrix.shape[1:]
        super().__init__(env, gymnasium.spaces.Box(-np.inf, np.inf, shape, np.float64))
        self._features = features

    def reset(self) -> np.ndarray:
        return self._features(np.asarray(self.venv.reset()))

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict]]:
        seen, rewards, done, infos = self.venv.step_wait()
        for info in infos if done[0] else ():
            info["terminal_observation"] = self._features(info["terminal_observation"])
        return self._features(np.asarray(seen)), rewards, done, infos


class _Reporter(BaseCallback):
    def __init__(self, report: Callable[[], None]) -> None:
        super().__init__()
        self._on_rollout_start = self._on_training_end = report  # type: ignore[method-assign]

    def _on_step(self) -> bool:
        return True
