"""One instance that fails does not spoil the others."""

import numpy as np
import pytest
from helpers import diffusion

import pdectrl as pc
from pdectrl import Dt, dx

y, u = pc.State("y", initial=0.1), pc.Control("u", lower=-1, upper=1)
RUNAWAY = pc.Problem(
    form=(Dt(y) - y**2 - u) * y.test, running_cost=y**2 + u**2, horizon=1, steps=20
)
STARTS = [{"y": 0.1}, {"y": 3.0}, {"y": 0.3}]
ALONE = [pc.simulate(RUNAWAY, params=STARTS[k]).cost for k in (0, 2)]


@pytest.mark.parametrize("api", ["gymnasium", "sb3"])
def test_an_environment_goes_on(api):
    env = pc.make_vec_env(RUNAWAY, 3, api)
    if api == "sb3":
        env.set_options({"params": STARTS})
    env.reset(**({} if api == "sb3" else {"options": {"params": STARTS}}))
    with pytest.warns(UserWarning, match="stands still"):
        steps = [env.step(np.zeros((3, 1))) for _ in range(20)]
    rewards, info = np.array([step[1] for step in steps]), steps[-1][-1]
    assert -rewards.sum(axis=0)[[0, 2]] == pytest.approx(ALONE, rel=1e-10)
    assert np.isfinite([step[0] for step in steps]).all() and np.isfinite(rewards).all()
    assert (np.diff(rewards[:, 1]) <= 0).all()  # Diverging never pays.
    if api == "sb3":
        assert ["failure" in each for each in info] == [False, True, False]
    else:
        assert info["_failure"].tolist() == [False, True, False]
        assert "did not converge" in info["failure"][1]


def test_an_environment_raises_if_all_fail():
    env = pc.make_vec_env(RUNAWAY, 2)
    env.reset(options={"params": {"y": 30.0}})
    with pytest.raises(pc.StepError, match="In step 1"):
        env.step(np.zeros((2, 1)))


def test_compare_scores_the_others():
    report = pc.compare(RUNAWAY, {"none": None}, STARTS, optimum=False)
    assert report["none"].costs == pytest.approx([ALONE[0], np.inf, ALONE[1]])
    assert list(report["none"].failures) == [1] and "failed on 1 instance" in str(report)


def test_solve_keeps_the_other_optima():
    with pytest.raises(pc.PdectrlError) as caught:
        pc.solve(RUNAWAY, "adjoint", STARTS)
    first, failed, last = caught.value.results
    assert failed is None and "instance 1" in "".join(caught.value.__notes__)
    assert [first.cost, last.cost] == [pc.solve(RUNAWAY, "adjoint", s).cost for s in STARTS[::2]]


def test_steady_goes_on():
    source = pc.Parameter("source", 0.0)
    problem = pc.Problem(form=(Dt(y) + y**2 - source) * y.test, horizon=1, steps=10)
    found, missing = pc.steady(problem, params=[{"source": 4.0}, {"source": -1.0}])
    assert found["y"] == pytest.approx(2) and not missing


def test_an_unstable_explicit_step_fails_alone():
    V, k = pc.Lagrange(pc.interval(8)), pc.Parameter("k", 0.01)
    heat = pc.State("heat", V, initial=V.x[0])
    problem = pc.Problem(
        form=diffusion(heat, k),
        final_cost=heat**2 * dx,
        horizon=1,
        steps=10,
        scheme="explicit_euler",
    )
    unstable, stable = pc.simulate(problem, params=[{"k": 1.0}, {}])
    assert stable.cost == pytest.approx(pc.simulate(problem).cost)
    with pytest.raises(pc.StepError, match="largest stable step"):
        unstable["heat"]


def test_training_that_never_works_is_an_error():
    with pytest.raises(pc.StepError, match="Even the best policy fails"):
        pc.train(RUNAWAY.replace(prior=[{"y": 3.0}]), "apg", 640, seed=0)


@pytest.mark.parametrize("controls", [None, lambda obs: {"u": 0.0}])
def test_one_diverging_instance_does_not_spoil_its_batch(controls):
    y, u = pc.State("y"), pc.Control("u")
    problem = pc.Problem(form=(Dt(y) - y**2 - u) * y.test, final_cost=y, horizon=1, steps=100)
    first, failed, last = pc.simulate(problem, controls, [{"y": 0.5}, {"y": 3.0}, {"y": -1.0}])
    assert [first.cost, last.cost] == pytest.approx([1.0, -0.5], rel=0.02)
    assert first["y"] == pytest.approx(pc.simulate(problem, params={"y": 0.5})["y"], rel=1e-10)
    assert first and not failed
    for use in (lambda: failed.cost, lambda: failed["y"]):
        with pytest.raises(pc.StepError, match="In step .* blow up"):
            use()
