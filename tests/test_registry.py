"""Gymnasium ids, copies of running environments, and rendering."""

import pickle
import subprocess
import sys
from copy import deepcopy
from functools import partial

import gymnasium
import numpy as np
import pytest
from scipy.stats import norm, uniform
from stable_baselines3.common.vec_env import SubprocVecEnv

import pdectrl as pc
from pdectrl.envs.gym import VectorEnv
from pdectrl.model.model import Model

CART = "pdectrl:pdectrl/cart-v0"


def noisy(scheme):
    start = pc.Parameter("start", 1.0, prior=uniform(0, 1))
    gust = pc.Parameter("gust", 0.0, prior=norm(), each_step=True, hidden=True)
    x, u = pc.State("x", initial=start), pc.Control("u", scale=1)
    form = (pc.Dt(x) + x**3 - u - gust) * x.test
    return pc.Problem(form=form, running_cost=x**2, horizon=0.4, steps=4, scheme=scheme)


def test_every_gallery_problem_has_an_id():
    ids = {name for name in gymnasium.registry if name.startswith("pdectrl/")}
    assert ids == {f"pdectrl/{name}-v0" for name in pc.gallery()}


def test_arguments_reach_the_problem():
    env, own = gymnasium.make(CART, steps=2), pc.make_env(pc.load_problem("cart", steps=2))
    np.testing.assert_equal(env.reset(seed=1), own.reset(seed=1))
    for _ in range(2):
        np.testing.assert_equal(last := env.step([0.5]), own.step([0.5]))
    assert last[2]
    envs = gymnasium.make_vec(CART, num_envs=3, steps=2)
    assert isinstance(envs, VectorEnv) and (envs.num_envs, envs.problem.steps) == (3, 2)
    with pytest.raises(pc.InputError, match="Did you mean 'steps'"):
        gymnasium.make(CART, step=2)


def test_an_id_works_in_a_new_process():
    script = f"import gymnasium; print(gymnasium.make({CART!r}).action_space.shape)"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"(1,)"


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_subprocesses(method):
    make = partial(gymnasium.make, CART, steps=2)
    own = make()
    own.reset(seed=3)
    expected = own.step([0.5])[0]
    envs = SubprocVecEnv([make], method)
    try:
        envs.seed(3)
        envs.reset()
        np.testing.assert_array_equal(envs.step(np.array([[0.5]]))[0][0], expected)
    finally:
        envs.close()


def course(env, steps):
    """What random actions lead to, through the ends of episodes."""
    seen = []
    for _ in range(steps):
        if hasattr(env, "step_async"):
            seen.append(env.step(np.array([env.action_space.sample() for _ in range(2)])))
            continue
        seen.append(env.step(env.action_space.sample()))
        if seen[-1][2] is True:
            seen.append(env.reset())
    return seen


@pytest.mark.parametrize("clone", [deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("scheme", ["implicit_euler", "explicit_euler"])
@pytest.mark.parametrize("api", [None, "gymnasium", "sb3"])
def test_a_copy_goes_on_as_the_original_does(api, scheme, clone):
    env = pc.make_vec_env(noisy(scheme), 2, api) if api else pc.make_env(noisy(scheme))
    env.reset()
    course(env, 2)
    np.testing.assert_equal(course(clone(env), 9), course(env, 9))


def test_a_deep_copy_builds_nothing(monkeypatch):
    env = gymnasium.make("pdectrl/burgers1d-v0", cells=8, steps=4)
    env.reset(seed=0)
    course(env, 1)
    monkeypatch.setattr(Model, "__init__", None)
    monkeypatch.setattr(type(env.unwrapped._core.episode), "_bind", None)
    other = deepcopy(env)
    assert other.unwrapped._core.episode.timetable is env.unwrapped._core.episode.timetable
    np.testing.assert_equal(course(other, 2), course(env, 2))


def test_frames():
    env = gymnasium.make("pdectrl/burgers1d-v0", cells=8, steps=2, render_mode="rgb_array_list")
    env.reset(seed=0)
    env.step(env.action_space.sample())
    first, second = env.render()
    assert first.dtype == np.uint8 and first.shape[2] == 3 and first.shape == second.shape
    assert (first != second).any()
    assert pickle.loads(pickle.dumps(env.unwrapped)).render().shape == first.shape


def test_frames_of_a_batch():
    problem = pc.load_problem("cart", steps=2)
    envs = pc.make_vec_env(problem, 2, render_mode="rgb_array")
    with pytest.raises(pc.InputError, match="reset"):
        envs.render()
    envs.reset(seed=0)
    first, second = envs.render()
    assert (first != second).any()
    envs = pc.make_vec_env(problem, 2, "sb3", render_mode="rgb_array")
    envs.reset()
    assert envs.render().size == 2 * first.size
    with pytest.raises(pc.InputError, match="rgb_array"):
        pc.make_env(problem, render_mode="human")


def test_video(tmp_path):
    pytest.importorskip("moviepy")
    env = gymnasium.make(CART, steps=3, render_mode="rgb_array")
    with gymnasium.wrappers.RecordVideo(env, str(tmp_path / "videos")) as recorded:
        recorded.reset(seed=0)
        course(recorded, 3)
    assert (tmp_path / "videos" / "rl-video-episode-0.mp4").stat().st_size
