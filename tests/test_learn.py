import pickle

import numpy as np
import pytest
import torch
from helpers import play, rod
from stable_baselines3 import PPO

import pdectrl as pc


def test_ppo_comes_within_two_percent_on_the_cart():
    problem = pc.load_problem("cart")
    report = pc.compare(problem, {"ppo": pc.train(problem, "ppo", seed=0)}, instances=100)
    starts = np.array([instance["start"] for instance in report.instances])
    assert report.optimal == pytest.approx(510000 / 50083 * starts**2, rel=1e-8)
    assert 0 < report["ppo"].gap < 0.02


def test_a_users_own_ppo_learns():
    problem = pc.load_problem("cart", steps=5)
    agent = PPO("MlpPolicy", pc.make_env(problem), seed=0, n_steps=500, batch_size=100)
    before = pc.compare(problem, {"ppo": agent}, optimum=False)["ppo"].costs.mean()
    agent.learn(15_000)
    assert pc.compare(problem, {"ppo": agent}, optimum=False)["ppo"].costs.mean() < before / 2


@pytest.fixture(scope="module")
def policy():
    return pc.train(rod(), "ppo", steps=2000, seed=3)


def test_a_seed_repeats_training_and_leaves_no_trace(policy, capfd):
    before = np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002
    assert pc.train(rod(), "ppo", steps=2000, seed=3).curve == policy.curve
    assert before == (np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())  # noqa: NPY002
    assert capfd.readouterr() == ("", "")


def test_a_policy_acts_alike_everywhere(policy):
    problem, params = rod(), {"size": 0.7}
    result = pc.simulate(problem, policy, params)
    plain = pc.simulate(problem, lambda obs: policy(dict(obs)), params)
    assert plain.cost == pytest.approx(result.cost, rel=1e-12)
    assert pc.simulate(problem, pickle.loads(pickle.dumps(policy)), params).cost == result.cost
    env = pc.make_env(problem)
    first = env.reset(options={"params": params})[0]
    assert 0.5 + 2.5 * policy.predict(first)[0] == pytest.approx(result["u"][:1])
    total, _ = play(env, (result["u"][:, None] - 0.5) / 2.5, options={"params": params})
    assert total == pytest.approx(-result.cost)


def test_a_policy_refuses_a_problem_that_it_does_not_fit(policy):
    with pytest.raises(pc.PdectrlError, match="trained on 9 number"):
        pc.simulate(rod(cells=12), policy)


def test_compare():
    problem = rod()
    policies = {"none": None, "seer": lambda obs: {"u": -obs.truth["size"]}}
    report = pc.compare(problem, policies, instances=5, seed=1)
    assert report["none"].costs == pytest.approx(
        [r.cost for r in pc.simulate(problem, None, report.instances)]
    )
    assert report["seer"].gap == pytest.approx(
        report["seer"].costs.mean() / report.optimal.mean() - 1
    )
    assert "seer (reads the truth)" in str(report) and not report["none"].reads_truth
    assert pc.compare(problem, policies, instances=5, seed=1, optimum=False).optimal is None


def test_compare_leaves_a_local_optimum_that_a_policy_beats():
    x, u = pc.State("x"), pc.Control("u")
    problem = pc.Problem(form=(x - u) * x.test, running_cost=1 + (x * (x - 3)) ** 2 - x / 10)
    report = pc.compare(problem, {"far": {"u": 2.9}}, instances=1)
    assert report.optimal[0] == pytest.approx(pc.solve(problem, guess={"u": 3}).cost)
