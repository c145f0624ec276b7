import copy
import pickle
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env as check_gymnasium
from helpers import play, rod
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.env_checker import check_env as check_sb3

import pdectrl as pc
from pdectrl import at, ds, dx

ACTIONS = np.random.default_rng(0).uniform(-1, 1, (6, 3, 1))
INSTANCES = [{"size": 0.5}, {"k": 0.2}, {"size": 2.0, "k": 0.05}]


@pytest.mark.parametrize("name", ["cart", "heated_plate", "kuramoto_sivashinsky", "heat_sink"])
@pytest.mark.parametrize("check", [check_gymnasium, check_sb3])
def test_checkers_pass_without_warnings(name, check):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check(pc.make_env(pc.load_problem(name)))
    assert [str(warning.message) for warning in caught] == []


@settings(max_examples=20)
@given(st.lists(st.floats(-1, 1), min_size=6, max_size=6), st.integers(0, 99))
def test_the_return_is_minus_the_cost(actions, seed):
    problem = rod(scheme="crank_nicolson", substeps=2)
    env = pc.make_env(problem)
    params = env.reset(seed=seed)[1]["params"]
    total, seen = play(env, np.reshape(actions, (6, 1)), seed=seed)
    result = pc.simulate(problem, {"u": 0.5 + 2.5 * np.array(actions)}, params)
    assert total == pytest.approx(-result.cost, rel=1e-12)
    # The state, the parameter that varies after the start, and the elapsed fraction.
    expected = np.column_stack([result["y"], np.full(7, params["k"]), result.times])
    assert seen == pytest.approx(expected, abs=1e-12)


def alone():
    runs = zip(ACTIONS.transpose(1, 0, 2), INSTANCES, strict=True)
    return [play(pc.make_env(rod()), actions, options={"params": p}) for actions, p in runs]


def test_gymnasium_batch():
    env = pc.make_vec_env(rod(), 3)
    assert isinstance(env, gymnasium.vector.VectorEnv)
    env.reset(options={"params": INSTANCES})
    steps = [env.step(actions) for actions in ACTIONS]
    for k, (total, seen) in enumerate(alone()):
        assert sum(step[1][k] for step in steps) == pytest.approx(total, rel=1e-12)
        assert np.array([step[0][k] for step in steps]) == pytest.approx(seen[1:], abs=1e-12)
    assert [step[2].all() for step in steps] == [False] * 5 + [True]
    seen, rewards, terminated, *_ = env.step(ACTIONS[0])
    assert (seen[:, -1] == 0).all() and not rewards.any() and not terminated.any()


def test_sb3_batch():
    env = pc.make_vec_env(rod(), 3, api="sb3")
    env.set_options([{"params": params} for params in INSTANCES])
    env.reset()
    steps = [env.step(actions) for actions in ACTIONS]
    for k, (total, seen) in enumerate(alone()):
        assert sum(step[1][k] for step in steps) == pytest.approx(total, rel=1e-12)
        assert steps[-1][3][k]["terminal_observation"] == pytest.approx(seen[-1], abs=1e-12)
    assert steps[-1][2].all() and (steps[-1][0][:, -1] == 0).all()


def test_a_seed_repeats_a_run():
    env = pc.make_vec_env(rod(), 4)
    a, b, c = (env.reset(seed=seed)[0] for seed in (1, 1, 2))
    assert a.tolist() == b.tolist() != c.tolist()
    assert len(set(a[:, -2])) == 4


def test_sensors_and_a_continuing_task():
    problem = rod(final_cost=0, continuing=True)
    y, u = problem["y"], problem["u"]
    sensors = {
        "points": at(y, [0.25, 0.5]),
        "mean": y * dx,
        "power": u**2,
        "flux": y.dx(0) * ds("left"),
    }
    problem = problem.replace(sensors=sensors)
    env = pc.make_env(problem)
    _, seen = play(env, ACTIONS[:, 0], options={"params": {}})
    result = pc.simulate(problem, {"u": 0.5 + 2.5 * ACTIONS[:, 0, 0]})
    assert seen == pytest.approx(np.column_stack([*(result[k] for k in sensors), np.full(7, 0.1)]))
    env.reset()
    assert [env.step([0.0])[2:4] for _ in range(6)][-1] == (False, True)


def test_priors_as_a_list_and_as_a_function():
    for prior in (
        [{"size": 3.0}, {"size": 4.0}],
        lambda rng, n: [{"size": 3.0 + k % 2} for k in range(n)],
    ):
        drawn = pc.make_vec_env(rod(prior=prior), 20).reset(seed=0)[1]["params"]
        assert {params["size"] for params in drawn} == {3.0, 4.0}
        assert len({params["k"] for params in drawn}) == 20


def test_violations_are_reported():
    problem = rod()
    problem = problem.replace(constraints=[pc.Constraint("cap", problem["u"], upper=2)])
    env, batch = pc.make_env(problem), pc.make_vec_env(problem, 2)
    env.reset(), batch.reset()
    assert env.step([1.0])[4]["violations"] == {"cap": 1.0}
    assert batch.step([[1.0], [0.0]])[4]["violations"]["cap"].tolist() == [1.0, 0.0]
    report = pc.compare(problem, {"high": {"u": 2.5}, "low": None}, instances=2)
    assert report["high"].violations.tolist() == [0.5, 0.5]
    assert not report["low"].violations.any()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_its_own_way(clone):
    env = pc.make_env(rod())
    env.reset(seed=0)
    env.step([0.3])
    other = clone(env)
    ahead = other.step([1.0])[1]
    other.step([-1.0])
    assert env.step([1.0])[1] == ahead


def test_misuse():
    env = pc.make_env(rod())
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step([0.0])
    env.reset()
    for action, message in (
        ([0.0, 0.0], "Expected 1 action"),
        ([np.nan], "NaN"),
        ("up", "Expected"),
    ):
        with pytest.raises(pc.PdectrlError, match=message):
            env.step(action)
    assert env.step([0.0])[0][-1] == pytest.approx(1 / 6)


def test_vector_infos_split_into_one_for_each():
    env = gymnasium.wrappers.vector.DictInfoToList(pc.make_vec_env(pc.load_problem("cart"), 2))
    infos = env.reset(seed=0, options={"params": [{"mass": 1.0}, {"mass": 2.0}]})[1]
    assert [info["params"]["mass"] for info in infos] == [1, 2]
