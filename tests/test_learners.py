"""Each learner on a small budget. validation/learning.py measures them at their defaults."""

import json
import zipfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import rod
from scipy.stats import norm, uniform
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import configure
from torch._subclasses import FakeTensorMode

import pdectrl as pc
from pdectrl import Constraint, Control, Dt, Parameter, State, at, dx
from pdectrl.learn import apg, baselines, imitation, train
from pdectrl.learn.actor import Actor

CART = pc.load_problem("cart", steps=10)
VELOCITY = pc.load_problem("cart_velocity")
GRID = {"x": np.linspace(-5, 4, 901), "u": np.linspace(-4, 4, 41)}


def gap(problem, policy):
    return pc.compare(problem, {"it": policy}, instances=24)["it"].gap


def test_value_iteration_gives_the_grids_values():
    policy = pc.value_iteration(VELOCITY, GRID)
    runs = pc.simulate(VELOCITY, policy, [{"start": start} for start in (-1.0, -0.5, -0.1)])
    assert [run.cost for run in runs] == pytest.approx([3.1587333333, 0.7922666667, 0.0349333333])
    assert pc.solve(VELOCITY).cost == pytest.approx(3.1543208057)


def test_discounted_value_iteration_agrees_with_the_riccati_equation():
    x, u = State("x", initial=Parameter("start", 1.0, prior=uniform(-1, 2))), Control("u", scale=2)
    problem = pc.Problem(
        form=(Dt(x) - u) * x.test, running_cost=x**2 + u**2, horizon=2, steps=8, continuing=True
    )
    table = pc.value_iteration(problem, {"u": np.linspace(-2, 2, 401)}, discount=0.8)
    exact = pc.simulate(problem, pc.lqr(problem, discount=0.8))
    assert pc.simulate(problem, table)["u"] == pytest.approx(exact["u"], abs=0.015)
    assert table.rule.q[0].min() == pytest.approx(0, abs=1e-3)


def test_value_iteration_in_two_dimensions():
    assert (
        gap(
            CART,
            pc.value_iteration(
                CART, {"x": np.linspace(-1.2, 0.4, 81), "v": np.linspace(-1, 2, 76)}
            ),
        )
        < 0.05
    )


def test_q_learning():
    policy = pc.train(VELOCITY, "q_learning", steps=2e7, seed=0, grid=GRID)
    assert pc.simulate(VELOCITY, policy).cost == pytest.approx(3.1587333333)


@pytest.mark.parametrize(
    ("algorithm", "steps", "limit"),
    [("apg", 200_000, 0.05), ("imitation", 1500, 0.02), ("sac", 20_000, None)],
)
def test_learners_come_near_the_optimum(algorithm, steps, limit, tmp_path):
    policy = pc.train(CART, algorithm, steps=steps, seed=0)
    # SAC needs minutes to come close, so here it has only to go most of the way.
    assert gap(CART, policy) < (limit or gap(CART, None) / 3)
    policy.save(tmp_path / "policy")
    loaded = pc.load_policy(tmp_path / "policy")
    assert pc.simulate(CART, loaded).cost == pc.simulate(CART, policy).cost
    assert (loaded.curve, loaded.algorithm) == (policy.curve, algorithm)


def hard_rod():
    problem = rod(scheme="crank_nicolson", substeps=2)
    y, u = problem["y"], problem["u"]
    blur = Parameter("blur", 0.0, prior=norm(0, 0.1), each_step=True)
    return problem.replace(
        running_cost=problem.running_cost + Dt(u) ** 2 / 100 + (y**2 * dx) ** 2,
        sensors={"a": at(y, [0.3, 0.6]), "b": (y * dx) ** 2 + blur, "y": y},
        constraints=[Constraint("cap", y, upper=0.5), Constraint("end", y * dx, 1, 1, final=True)],
    )


@pytest.mark.parametrize(
    "make", [hard_rod, lambda: pc.load_problem("burgers_phiflow", cells=8, steps=3)]
)
def test_a_rollouts_gradient_is_that_of_the_closed_loop(make):
    problem = make()
    instances = pc.make_vec_env(problem, 2).reset(seed=0)[1]["params"]
    env = pc.make_env(problem)

    def loss(gain):
        rollout, total = pc.Rollout(problem, instances, seed=0), 0
        while not rollout.done:
            total = total + rollout.step(
                rollout.controls(torch.tanh(rollout.observation() @ gain) / 4)
            )
            total = total + sum((excess**2).sum(1) for excess in rollout.violations().values())
        return total + rollout["y"][:, 2]

    shape = (*env.observation_space.shape, *env.action_space.shape)
    gain = torch.tensor(np.random.default_rng(0).normal(0, 0.1, shape), requires_grad=True)
    assert torch.autograd.gradcheck(loss, gain, atol=1e-7, rtol=1e-5, fast_mode=True)


def test_a_rollout_costs_what_simulate_does():
    rollout = pc.Rollout(rod(), {"k": 0.2})
    total = sum(rollout.step(torch.ones(1, 1)) for _ in range(6))
    assert float(total[0]) == pytest.approx(pc.simulate(rod(), {"u": 1}, {"k": 0.2}).cost)


@pytest.mark.parametrize("algorithm", ["apg", "ppo"])
def test_fine_tuning_beats_starting_afresh(algorithm):
    heavier = CART.replace(prior=[{"mass": 1.2}])
    start = pc.train(CART, "imitation", steps=1000, seed=0)
    tuned, fresh = (pc.train(heavier, algorithm, 20_000, 0, first) for first in (start, None))
    assert gap(heavier, tuned) < min(gap(heavier, start), gap(heavier, fresh))


def test_any_policy_can_be_a_start_or_a_guess():
    problem = CART.replace(final_cost=CART.final_cost / 10)

    def teacher(obs):
        return {"u": -3 * obs["x"] - 2 * obs["v"]}

    cloned = pc.train(problem, "apg", steps=1, seed=0, start=teacher)
    assert pc.simulate(problem, cloned).cost == pytest.approx(
        pc.simulate(problem, teacher).cost, rel=0.02
    )
    assert pc.solve(problem, guess=cloned).cost == pytest.approx(pc.solve(problem).cost)


def test_a_history_reveals_what_one_observation_hides():
    mass = CART["mass"]
    speed = Parameter("speed", 0.0, prior=uniform(-2, 4))
    x, v, u = State("x", initial=-0.5), State("v", initial=speed), Control("u", scale=10)
    problem = pc.Problem(
        form=(Dt(x) - v) * x.test + (mass * Dt(v) - u) * v.test,
        running_cost=v**2 + 0.01 * u**2,
        sensors={"position": x},
        horizon=2,
        steps=10,
        continuing=True,
    )
    short, long = (pc.train(problem, "apg", 100_000, 0, history=k) for k in (1, 3))
    report = pc.compare(problem, {"short": short, "long": long})
    assert report["long"].costs.mean() < 0.8 * report["short"].costs.mean()
    assert "knows ['v', 'x']" in str(report)
    alone = pc.simulate(problem, long, report.instances[3]).cost
    assert alone == pytest.approx(report["long"].costs[3])


def test_a_policy_on_sensors_runs_on_a_finer_mesh():
    coarse, fine = (
        p.replace(sensors={"probes": at(p["y"], [0.25, 0.5])}) for p in (rod(16), rod(64))
    )
    policy = pc.train(coarse, "apg", steps=60_000, seed=0)
    assert gap(fine, policy) < 0.02


def test_a_limit_is_kept_when_only_energy_costs():
    load = Parameter("load", 1.0, prior=uniform(0.8, 0.4))
    T, fan = State("T"), Control("fan", lower=0, upper=3)
    problem = pc.Problem(
        form=(Dt(T) - load + fan * T) * T.test,
        running_cost=fan**2,
        constraints=[Constraint("limit", T, upper=1)],
        horizon=2,
        steps=10,
    )
    score = pc.compare(problem, {"it": pc.train(problem, "apg", steps=400_000, seed=0)})["it"]
    assert score.violations.max() < 0.01 and score.gap < 0.1


@pytest.mark.parametrize("algorithm", ["ppo", "apg"])
def test_diverging_never_pays(algorithm):
    x, u = State("x", initial=1), Control("u", lower=-3, upper=3)
    problem = pc.Problem(
        form=(Dt(x) - x**2 - u) * x.test, running_cost=1 + u**2 / 100, horizon=0.6, steps=6
    )
    with pytest.raises(pc.StepError):
        pc.simulate(problem, {"u": 2})
    assert pc.simulate(problem, pc.train(problem, algorithm, steps=4000, seed=0)).cost < 0.7


class Interrupt(BaseCallback):
    def _on_step(self):
        if self.num_timesteps > 10_000:
            raise KeyboardInterrupt
        return True


def test_interrupted_training_keeps_its_best_and_resumes(tmp_path):
    path, logger = tmp_path / "best.npz", configure(str(tmp_path), ["csv"])
    with pytest.warns(UserWarning, match="interrupted"):
        first = pc.train(
            CART, "ppo", 30_000, 0, checkpoint=path, callback=Interrupt(), logger=logger
        )
    assert "total_timesteps" in (tmp_path / "progress.csv").read_text()
    assert pc.simulate(CART, pc.load_policy(path)).cost == pc.simulate(CART, first).cost
    resumed = pc.train(CART, "ppo", 20_000, 0, checkpoint=path)
    assert resumed.curve[0][1] == pytest.approx(min(cost for _, cost in first.curve), rel=1e-4)
    assert gap(CART, resumed) < gap(CART, first)


def test_training_stops_by_itself():
    x, u = State("x"), Control("u", scale=1)
    problem = pc.Problem(form=(x - u) * x.test, running_cost=1 + (x - 0.3) ** 2)
    policy = pc.train(problem, "apg", seed=0)
    assert policy.curve[-1][0] < 40_000
    assert pc.simulate(problem, policy)["u"] == pytest.approx(0.3, abs=1e-3)


def test_bad_policy_files(tmp_path):
    path, policy = tmp_path / "p.npz", pc.value_iteration(VELOCITY)
    policy.save(path)
    assert pc.simulate(VELOCITY, pc.load_policy(path)).cost == pc.simulate(VELOCITY, policy).cost
    with zipfile.ZipFile(path) as archive:
        assert all(name.endswith(".npy") for name in archive.namelist())
    entries, whole = dict(np.load(path)), path.read_bytes()
    newer = json.dumps(json.loads(str(entries["description"])) | {"version": 99})
    for write, message in (
        (lambda: path.write_bytes(whole[:500]), "damaged"),
        (lambda: path.write_text("hello"), "damaged"),
        (lambda: np.savez(path, description=np.array([{}])), "damaged"),
        (lambda: np.savez(path, **entries | {"description": newer}), "newer"),
        (path.unlink, "Cannot read"),
    ):
        write()
        with pytest.raises(pc.PdectrlError, match=message):
            pc.load_policy(path)
    with pytest.raises(pc.PdectrlError, match="Cannot write"):
        policy.save(tmp_path / "missing" / "p.npz")


@pytest.mark.parametrize(
    ("kind", "actions"),
    [("network", [2.6760423737597274, 0.4148577766430961]), ("table", [2.0, 1.0])],
)
def test_policies_of_the_first_format_still_open(kind, actions):
    policy = pc.load_policy(Path(__file__).parent / "saved" / f"policy-1-{kind}.npz")
    seen = [{"x": -1.0, "v": 0.2, "t": 0.0}, {"x": -0.4, "v": 0.5, "t": 0.5}]
    assert [policy(obs)["u"] for obs in seen] == pytest.approx(actions, rel=1e-12)


@pytest.mark.filterwarnings("ignore:You are trying to run PPO on the GPU")
@pytest.mark.parametrize("algorithm", ["ppo", "sac", "apg", "imitation"])
def test_the_device_reaches_each_learner(algorithm, monkeypatch):
    options = {"rounds": 1, "updates": 5} if algorithm == "imitation" else {}
    first, second = (
        pc.train(CART, algorithm, 300, 0, device=device, **options)
        for device in ("cpu", torch.device("cpu"))
    )
    assert first.curve == second.curve

    def placed(network, *_):
        weights = getattr(network, "policy", network).parameters()
        raise LookupError({weight.device.type for weight in weights})

    # "meta" holds no numbers, so each learner is stopped where it would begin to compute.
    monkeypatch.setattr(train, "_available", torch.device)
    monkeypatch.setattr(train, "_isolated", lambda *_: nullcontext())  # It has no generator either.
    monkeypatch.setattr(baselines, "_learn", lambda session, agent, *_: placed(agent))
    monkeypatch.setattr(apg, "optimizer_of", placed)
    monkeypatch.setattr(imitation, "Network", placed)
    with pytest.raises(LookupError, match="{'meta'}"):
        pc.train(CART, algorithm, 300, 0, device="meta", **options)


def test_an_actor_on_a_device_serves_a_simulator_on_the_cpu():
    problem = pc.load_problem("burgers1d")
    names, arrays = pc.train(problem, "apg", steps=1, seed=0).rule.saved()
    actor = Actor.restored(names, arrays).in_single_precision().learning_on("meta")
    assert len(actor.local)
    # Fake tensors refuse to mix devices, as real ones do.
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        weights = {name: mode.from_tensor(weight) for name, weight in actor.named_parameters()}
        seen = torch.zeros(2, 1, len(actor.mean), dtype=torch.float64)
        actions = torch.func.functional_call(actor, weights, seen)
        actions.sum().backward()
    assert actions.device.type == "cpu"
    assert {weight.grad.device.type for weight in weights.values()} == {"meta"}


@pytest.mark.parametrize("device", ["cuda:99", "gpu", "meta", None])
def test_an_unavailable_device_is_refused(device):
    with pytest.raises(pc.InputError, match="is not available"):
        pc.train(CART, "apg", device=device)


@pytest.mark.parametrize(
    "layer", [torch.nn.LeakyReLU(0.3), torch.nn.ELU(2.0), torch.nn.Hardtanh(-0.2, 0.1)]
)
def test_a_layers_settings_are_saved(tmp_path, layer):
    options = {"policy_kwargs": {"activation_fn": lambda: layer}}
    policy = pc.train(CART, "ppo", 300, 0, **options)
    policy.save(tmp_path / "policy.npz")
    loaded = pc.load_policy(tmp_path / "policy.npz")
    assert pc.simulate(CART, loaded).cost == pc.simulate(CART, policy).cost


def test_training_leaves_torch_and_the_temporary_folder_as_they_were(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    expected = pc.train(CART, "ppo", 300, 0).curve
    torch.set_default_dtype(torch.float64)
    try:
        assert pc.train(CART, "ppo", 300, 0).curve == expected
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert not list(tmp_path.glob("SB3*"))


def test_predict_forgets_its_history_when_an_episode_starts():
    policy = pc.train(CART, "apg", 2000, 0, history=3)
    seen = pc.make_env(CART).reset(seed=0)[0]
    first = policy.predict(seen, episode_start=[True])[0]
    policy.predict(seen + 1)
    assert np.array_equal(policy.predict(seen, episode_start=[True])[0], first)
