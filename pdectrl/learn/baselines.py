"""PPO and SAC from stable-baselines3, with settings that come from the problem."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize

from pdectrl import arguments
from pdectrl.envs.sb3 import VecEnv
from pdectrl.errors import InputError
from pdectrl.learn.actor import CLIP, Actor, History
from pdectrl.learn.cloning import first_actor
from pdectrl.learn.rules import Network
from pdectrl.learn.session import Session
from pdectrl.memory import require_memory

_ROLLOUT, _BATCHES = 6400, 8


def train_ppo(session: Session, **options: Any) -> None:
    """`options` are those of SB3's PPO, and `n_envs`, `callback` and `logger`."""
    problem, warm = session.problem, session.start is not None
    extra = _split_off(PPO, options)
    actor = first_actor(session, detailed=False)
    session.begin(1_000_000, 25.0)
    # Whole episodes make a rollout, and a short run still gets a few dozen updates.
    rollout = min(_ROLLOUT, max(session.total // 48, 256))
    count = extra.get("n_envs", int(np.clip(rollout // problem.steps, 4, 1024)))
    length = options.get("n_steps", problem.steps * max(rollout // (count * problem.steps), 1))
    settings: dict[str, Any] = {
        "n_steps": length,
        "batch_size": _divisor_near(count * length, count * length // _BATCHES),
        "n_epochs": 6,
        "gamma": _discount(session),
        # Bootstrapping from the value network biases the policy by more than it saves in variance.
        "gae_lambda": 0.95 if problem.continuing else 1.0,
        "learning_rate": lambda _: (1e-3 if warm or len(actor.local) else 3e-3) * session.rate,
        "device": session.device,
    } | options
    settings["policy_kwargs"] = {"log_std_init": -2.0 if warm else -1.0} | (
        options.get("policy_kwargs") or {}
    )
    wrapped = _Training(session, actor, count)
    env = VecNormalize(wrapped, norm_obs=not warm, clip_obs=CLIP, gamma=settings["gamma"])
    agent = _agent(PPO, session, env, settings)
    policy = agent.policy
    layers = [policy.pi_features_extractor, *policy.mlp_extractor.policy_net, policy.action_net]
    layers += [torch.nn.Tanh()] * policy.squash_output
    if len(actor.local) and not agent.use_sde:
        # Noise in a field costs at once, while a gain shows its worth only if it varies widely.
        policy.log_std.data[: len(actor.basis)] -= 2.0
    if warm:
        _copy_weights(actor, layers)
    _learn(session, agent, extra, lambda: _network(actor, layers, env))


def train_sac(session: Session, **options: Any) -> None:
    """`options` are those of SB3's SAC, and `n_envs`, `callback` and `logger`."""
    if session.start is not None:
        raise InputError(
            "SAC cannot start from a policy. Fine-tune with 'ppo' or 'apg', or leave out `start` "
            "and give a `checkpoint` that does not exist yet."
        )
    extra = _split_off(SAC, options)
    actor = first_actor(session, detailed=False)
    count = extra.get("n_envs", 32)
    session.begin(400_000, 2500.0 / count * 4)
    settings: dict[str, Any] = {
        "learning_rate": lambda _: 2e-3 * max(session.rate, 0.02),
        "learning_starts": min(session.total // 10, 4 * count * session.problem.steps),
        "buffer_size": max(40_000, 4 * count * session.problem.steps),
        "gamma": _discount(session),
        "n_steps": 3,
        "tau": 0.05,
        "gradient_steps": 4,
        "ent_coef": "auto_0.01",
        "target_entropy": -1.0 * actor.outputs,
        "device": session.device,
    } | options
    network = {"net_arch": [64, 64], "activation_fn": torch.nn.SiLU}
    settings["policy_kwargs"] = network | (options.get("policy_kwargs") or {})
    env = _Training(session, actor, count, compressed=True)
    numbers = settings["buffer_size"] * (len(actor.shift) + actor.outputs + 2)
    require_memory(numbers, "SAC's replay buffer", "Lower `buffer_size`")
    agent = _agent(SAC, session, env, settings)
    layers = [
        agent.actor.features_extractor,
        *agent.actor.latent_pi,
        agent.actor.mu,
        torch.nn.Tanh(),
    ]
    _learn(session, agent, extra, lambda: _network(actor, layers, None))


def _split_off(algorithm: type, options: dict[str, Any]) -> dict[str, Any]:
    own = ("n_envs", "callback", "logger")
    known = {*inspect.signature(algorithm).parameters, *own} - {"policy", "env", "seed"}
    arguments.require_known(options, sorted(known), f"option of {algorithm.__name__}")
    for name in options.keys() & {"n_envs", "n_steps", "batch_size", "n_epochs", "buffer_size"}:
        arguments.count(options[name], f"`{name}`")
    arguments.fraction(options.get("gamma", 1), "`gamma`")
    if not callable(rate := options.get("learning_rate", 1)):
        arguments.positive(rate, "`learning_rate`")
    return {name: options.pop(name) for name in own if name in options}


def _agent(algorithm: type, session: Session, env: Any, settings: dict[str, Any]) -> Any:
    try:
        return algorithm("MlpPolicy", env, seed=int(session.rng.integers(2**31)), **settings)
    except (AssertionError, TypeError, ValueError) as error:
        raise InputError(
            f"{algorithm.__name__} refuses its options: {error}. Check them."
        ) from error


def _discount(session: Session) -> float:
    return 1 - 1 / max(session.problem.steps / 2, 10) if session.problem.continuing else 1.0


def _divisor_near(total: int, wanted: int) -> int:
    return min((d for d in range(2, total + 1) if total % d == 0), key=lambda d: abs(d - wanted))


def _learn(
    session: Session, agent: Any, extra: dict[str, Any], rule: Callable[[], Network]
) -> None:
    if "logger" in extra:
        agent.set_logger(extra["logger"])
    elif not (agent.verbose or agent.tensorboard_log):
        agent.set_logger(Logger(None, []))  # SB3's own would leave a folder behind.
    given = extra.get("callback") or []
    theirs = [agent._init_callback(c) for c in (given if isinstance(given, list) else [given])]
    agent.learn(session.total, callback=[_Reporter(session, rule), *theirs])
    if not session.curve or session.curve[-1][0] < session.total:
        session.total = session.taken = agent.num_timesteps
        session.offer(agent.num_timesteps, rule)


def _kept(layers: list) -> list:
    """A feature extractor that only flattens does nothing to a batch of vectors."""
    flat = (
        part
        for layer in layers
        for part in (layer if isinstance(layer, torch.nn.Sequential) else [layer])
    )
    return [layer for layer in flat if type(layer).__name__ != "FlattenExtractor"]


def _copy_weights(actor: Actor, layers: list) -> None:
    try:
        torch.nn.Sequential(*_kept(layers)).load_state_dict(actor.layers[:5].state_dict())
    except RuntimeError:
        raise InputError(
            "With `start`, the network keeps its shape. Leave out `net_arch`."
        ) from None


def _network(actor: Actor, layers: list, env: VecNormalize | None) -> Network:
    """The mean action, with the running normalization."""
    snapshot = copy.deepcopy(actor)
    snapshot.layers = torch.nn.Sequential(*_kept(layers), torch.nn.Hardtanh())
    if env is not None and env.norm_obs and not isinstance(statistics := env.obs_rms, dict):
        snapshot.shift = torch.from_numpy(statistics.mean.copy())
        snapshot.scale = torch.from_numpy(1 / np.sqrt(statistics.var + env.epsilon))
    return Network(snapshot)


class _Training(VecEnvWrapper):
    """Features for observations, a basis for actions, and penalties in the reward."""

    def __init__(
        self, session: Session, actor: Actor, count: int, compressed: bool = False
    ) -> None:
        self._env = VecEnv(session.problem, count, tolerant=True)
        seen = gymnasium.spaces.Box(-np.inf, np.inf, (len(actor.shift),), np.float32)
        super().__init__(self._env, seen, gymnasium.spaces.Box(-1, 1, (actor.outputs,), np.float32))
        self._session, self._actor, self._compressed = session, actor, compressed

    def _features(self, seen: np.ndarray, anew: bool = False) -> np.ndarray:
        self._now = torch.from_numpy(seen)
        if anew:
            self._memory, self._failed = History(self._actor.history), np.zeros(self.num_envs, bool)
        features = self._actor.features(self._memory.push(seen)) - self._actor.shift
        return (features * self._actor.scale).clamp(-1e3, 1e3).numpy()

    def reset(self) -> np.ndarray:
        return self._features(self._env.reset(), anew=True)

    def step_async(self, actions: np.ndarray) -> None:
        with torch.no_grad():
            spread = self._actor.spread(torch.from_numpy(actions).double(), self._now)
        self._env.step_async(spread.numpy())

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict]]:
        episode, session = self._env.core.episode, self._session
        assert episode is not None
        seen, rewards, done, infos = self._env.step_wait()
        rewards -= session.penalty(episode.violations)
        rewards -= session.ruin * (episode.failed > self._failed)
        self._failed = episode.failed.copy()
        if self._compressed:
            # A critic that must fit the costs of poor episodes has no digits left for good ones.
            rewards = 3 * np.arcsinh(rewards / session.best_size)
        else:
            rewards = rewards / session.pilot.size  # VecNormalize has absolute floors.
        if done[0]:
            last = self._features(np.array([info["terminal_observation"] for info in infos]))
            for info, features in zip(infos, last, strict=True):
                info["terminal_observation"] = features
        return self._features(seen, anew=done[0]), rewards.clip(-1e30), done, infos


class _Reporter(BaseCallback):
    def __init__(self, session: Session, rule: Callable[[], Network]) -> None:
        super().__init__()
        self._session, self._rule = session, rule

    def _on_rollout_start(self) -> None:
        self._session.offer(self.model.num_timesteps, self._rule)

    def _on_step(self) -> bool:
        return not self._session.finished
