"""Wrapped simulators, identification and MPC."""

import pickle

import numpy as np
import pytest
import torch
from helpers import diffusion, play, rod
from scipy.stats import norm, uniform

import pdectrl as pc
from pdectrl import Control, Parameter, State, at, dx, pi, sin


def test_phiflow_gives_the_reference_values():
    problem = pc.load_problem("burgers_phiflow")
    idle, x = pc.simulate(problem), problem["y"].space.points[:, 0]
    assert idle.params["target"][[8, 16, 24]] == pytest.approx(
        [0.3621617414, 0.7583356347, 0.1246587816], abs=1e-9
    )
    assert idle.cost == pytest.approx(243181.989, rel=1e-8)
    force = np.exp(-((x - 0.5) ** 2) / 0.08)
    assert pc.simulate(problem, {"a": force[None]}).cost == pytest.approx(362.854793, rel=1e-8)
    assert pc.solve(problem, "adjoint").cost == pytest.approx(238.193023, rel=1e-8)


def test_a_trace_of_phiflow_is_phiflow():
    from pdectrl.problems.burgers_phiflow import advance, step

    y, a = torch.tensor(np.random.default_rng(0).normal(0, 2, (2, 5, 32)))
    assert step({"y": y, "a": a}, 0.03)["y"] == pytest.approx(advance(y, a, 0.03), abs=1e-13)


def pendulum(library=None):
    k = Parameter("k", 1.0, prior=uniform(0.5, 1))
    x, u = State("x", initial=1), Control("u", lower=-2, upper=2)

    def step(values, dt):
        rate = values["u"] + values["t"] - values["k"] * library.sin(values["x"])
        return {"x": values["x"] + dt * rate}

    form = (
        pc.Simulator(step, [x, u, k], library is torch)
        if library
        else (pc.Dt(x) - u - pc.t + k * sin(x)) * x.test
    )
    return pc.Problem(
        form=form, running_cost=x**2 + u**2, horizon=1, steps=5, substeps=2, scheme="explicit_euler"
    )


@pytest.mark.parametrize("library", [np, torch])
def test_a_simulator_stands_where_a_form_does(library):
    wrapped = pickle.loads(pickle.dumps(pendulum(torch))) if library is torch else pendulum(np)
    plain = pendulum()
    params = {"k": 1.3}
    expected = pc.simulate(plain, {"u": 1}, params).cost
    assert pc.simulate(wrapped, {"u": 1}, params).cost == pytest.approx(expected, rel=1e-12)
    total, _ = play(pc.make_env(wrapped), np.full((5, 1), 0.5), options={"params": params})
    assert total == pytest.approx(-expected, rel=1e-12)
    policy = pc.train(wrapped, "apg" if library is torch else "ppo", steps=30_000, seed=0)
    assert pc.compare(plain, {"it": policy}, instances=8)["it"].gap < 0.02
    if library is torch:
        for method in ("adjoint", "direct"):
            assert pc.solve(wrapped, method).cost == pytest.approx(pc.solve(plain).cost, rel=1e-8)
    else:
        with pytest.raises(pc.PdectrlError, match="black box"):
            pc.solve(wrapped)


def test_a_simulator_that_misbehaves():
    x = State("x")
    for step, message in (
        (lambda v, dt: v["x"], "must return a dict"),
        (lambda v, dt: {"x": v["x"] + np.nan}, "NaN"),
    ):
        with pytest.raises(pc.PdectrlError, match=message):
            pc.simulate(pc.Problem(form=pc.Simulator(step, [x]), horizon=1, steps=2))
    with pytest.raises(pc.PdectrlError, match="whole form"):
        pc.simulate(pc.Problem(form=pc.Simulator(step, [x]) + x * x.test, horizon=1, steps=2))


def test_a_policy_on_sensors_runs_on_a_finer_mesh_and_on_the_other_simulator(tmp_path):
    def sensed(name, cells):
        problem = pc.load_problem(name, cells=cells, steps=8)
        return problem.replace(sensors={"probes": at(problem["y"], (np.arange(16) + 0.6) / 16)})

    pc.train(sensed("burgers", 32), "apg", steps=60_000, seed=0).save(tmp_path / "policy")
    policies = {"it": pc.load_policy(tmp_path / "policy"), "none": None}
    for plant in (sensed("burgers", 64), sensed("burgers_phiflow", 32)):
        report = pc.compare(plant, policies, optimum=False)
        assert report["it"].costs.mean() < report["none"].costs.mean() / 2


def test_identify_the_carts_mass_and_then_control_it():
    problem, true = pc.load_problem("cart"), {"mass": 1.7}
    push = {"u": np.sin(np.linspace(0, 6, 50))}
    positions = pc.simulate(problem, push, true)["x"]
    positions[10:20] = np.nan
    found = pc.identify(problem, "mass", pc.Experiment({"x": positions}, push))
    assert found["mass"] == pytest.approx(1.7, rel=1e-6)
    assert pc.identify(problem, "mass", pc.simulate(problem, push)) == pytest.approx({"mass": 1.0})
    plan = pc.solve(problem, params=found)
    assert pc.simulate(problem, plan, true).cost == pytest.approx(
        pc.solve(problem, params=true).cost
    )


def test_identify_from_several_noisy_results():
    problem = rod()
    blur = Parameter("blur", 0.0, prior=norm(0, 1e-3), each_step=True)
    problem = problem.replace(sensors={"mean": problem["y"] * dx + blur})
    runs = [
        pc.simulate(problem, {"u": u}, {"k": 0.13, "size": 1.2}, seed=k)
        for k, u in enumerate((-1, 2))
    ]
    assert pc.identify(problem, ["k", "size"], runs) == pytest.approx(
        {"k": 0.13, "size": 1.2}, rel=0.01
    )


def test_identify_a_field():
    V = pc.Lagrange(pc.interval(20))
    (x,) = V.x
    k, u = Parameter("k", 0.1, V, prior=uniform(0.01, 1)), Control("u")
    y = State("y", V, sin(2 * pi * x), dirichlet={"left": u, "right": 0})
    problem = pc.Problem(form=diffusion(y, k), horizon=1, steps=10)
    run = pc.simulate(problem, {"u": 1}, {"k": 0.1 + 0.2 * sin(pi * x)})
    assert pc.identify(problem, "k", run, smoothing=1e-9)["k"] == pytest.approx(
        run.params["k"], abs=2e-3
    )


def test_mpc_over_the_whole_horizon_is_optimal():
    problem = rod()
    report = pc.compare(
        problem, {"mpc": pc.mpc(problem, 6)}, instances=[{"k": 0.2}, {"size": 2.0, "t": 1.0}]
    )
    assert report["mpc"].costs == pytest.approx(report.optimal, rel=1e-7)
    assert report["mpc"].reads_truth and "local" in str(report)


def test_mpc_on_a_coarser_and_wrong_model():
    plant = pc.load_problem("burgers1d", cells=64, steps=16)
    model = pc.load_problem("burgers1d", cells=32, steps=8)
    model = model.replace(form=model.form + 0.3 * model["y"] * model["y"].test * dx)
    report = pc.compare(plant, {"mpc": pc.mpc(model, 8), "plan": pc.solve(model)}, instances=1)
    assert report["mpc"].gap < report["plan"].gap / 5
