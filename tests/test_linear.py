"""Riccati, feedback, policy iteration, and the problems that linear methods refuse."""

import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
from helpers import rod
from linear_problems import LINEAR, X, heat, null_control
from scipy.stats import norm, uniform
from slides import relative_miss

import pdectrl as pc
from pdectrl import Constraint, Control, Dt, State, at, dx, pi, sin, t


@pytest.mark.parametrize("name", LINEAR)
def test_riccati_agrees_with_both_methods_and_its_feedback_is_optimal(name):
    problem = LINEAR[name]()
    best = pc.solve(problem, "riccati")
    for method in ("adjoint", "direct"):
        assert pc.solve(problem, method).cost == pytest.approx(best.cost, rel=1e-9)
    assert pc.simulate(problem, best).cost == pytest.approx(best.cost, rel=1e-10)
    policy = pickle.loads(pickle.dumps(pc.lqr(problem)))
    assert pc.simulate(problem, policy).cost == pytest.approx(best.cost, rel=1e-10)


def test_feedback_follows_each_instance():
    size, goal = (pc.Parameter(name, 1.0, prior=uniform(0, 2)) for name in ("size", "goal"))
    problem = heat(
        initial=size * X, running_cost=lambda y, u: (y - goal * t) ** 2 * dx + 0.1 * u**2
    )
    report = pc.compare(
        problem, {"lqr": pc.lqr(problem)}, instances=[{"size": 2.0}, {"goal": 3.0, "t": 1.0}]
    )
    assert report["lqr"].costs == pytest.approx(report.optimal, rel=1e-9)
    assert not report["lqr"].reads_truth


@pytest.mark.parametrize("discount", [1.0, 0.9])
def test_an_infinite_law_is_the_limit_of_finite_ones(discount):
    problem = heat(running_cost=lambda y, u: (y - 1) ** 2 * dx + 0.1 * u**2)
    forever = pc.simulate(problem, pc.lqr(problem, infinite=True, discount=discount))
    long = problem.replace(horizon=25, steps=200)
    assert forever["u"] == pytest.approx(
        pc.simulate(long, pc.lqr(long, discount=discount))["u"][:8]
    )


def test_lqr_balances_a_pendulum():
    angle, speed, u = State("angle", initial=3.0), State("speed"), Control("u", lower=-5, upper=5)
    form = (Dt(angle) - speed) * angle.test + (Dt(speed) + 10 * sin(angle) - u) * speed.test
    problem = pc.Problem(form=form, running_cost=(angle - 3) ** 2 + u**2, horizon=8, steps=400)
    policy = pc.lqr(problem, infinite=True, about=pc.steady(problem))
    assert pc.simulate(problem, policy)["angle"][-1] == pytest.approx(np.pi, abs=1e-5)


def test_lqg_is_the_textbook_filter_and_gain():
    push, blur = (
        pc.Parameter(n, 0.0, prior=norm(0, s), each_step=True)
        for n, s in (("push", 1), ("blur", 0.5))
    )
    x, u = State("x", initial=pc.Parameter("start", 0.0, prior=norm(0, 1))), Control("u")
    problem = pc.Problem(
        form=(Dt(x) - u - push) * x.test,
        running_cost=x**2 + u**2,
        sensors={"seen": x + blur},
        horizon=60,
        steps=60,
        continuing=True,
    )
    result = pc.simulate(problem, pc.lqr(problem), seed=0)
    ahead, value = (1 + np.sqrt(2)) / 2, (1 + np.sqrt(5)) / 2
    estimate, expected = 0.0, []
    for seen, before in zip(result["seen"], [0, *result["u"]], strict=True):
        estimate += before + ahead / (ahead + 0.25) * (seen - estimate - before)
        expected.append(-value / (1 + value) * estimate)
    assert result["u"][20:] == pytest.approx(expected[20:-1], abs=1e-8)


def test_lqg_on_two_probes_is_near_the_optimum():
    modes = pc.Parameter("modes", [1.0, 0.0], prior=norm(0, 1))
    problem = heat(
        initial=modes[0] * sin(pi * X) + modes[1] * sin(2 * pi * X),
        sensors=lambda y, u: {"p": at(y, [0.3, 0.6]), "q": y * dx + u},
    )
    assert 0 < pc.compare(problem, {"lqg": pc.lqr(problem)}, instances=8)["lqg"].gap < 1e-3


def test_policy_iteration_on_the_slides_problem():
    problem = pc.load_problem("wavelet_heat")
    # The slides weigh the state at a step's start, which is this at its end.
    y, v, target = problem["y"], problem["v"], problem["target"]
    assert relative_miss(
        pc.simulate(problem.replace(substeps=50, scheme="crank_nicolson"))
    ) == pytest.approx(0.265981, abs=1e-6)
    problem = problem.replace(running_cost=(0.99 * (y - target) ** 2 + 0.01 * v**2) * dx)
    policy, exact = pc.policy_iteration(problem), pc.lqr(problem, infinite=True, discount=0.99)
    gain = exact.iterates[-1].gain
    assert abs(policy.iterates[8].gain - gain).max() < 1e-8 * abs(gain).max()
    held = pc.policy_iteration(problem, about={"y": target})
    assert relative_miss(pc.simulate(problem, held)) == pytest.approx(6.0e-5, abs=5e-7)
    without = pc.simulate(problem, lambda obs: {"v": gain @ (obs["y"] - obs["target"])})
    assert relative_miss(without) == pytest.approx(0.134, abs=5e-4)
    assert relative_miss(pc.simulate(problem, lambda obs: {"v": gain @ obs["y"]})) == pytest.approx(
        0.9999, abs=1e-4
    )
    relaxed = pc.policy_iteration(problem, relaxation=0.5)
    assert len(relaxed.iterates) > len(policy.iterates)
    assert relaxed.iterates[-1].gain == pytest.approx(gain, abs=1e-6)


@pytest.mark.parametrize("dim", [1, 2])
def test_every_way_to_the_discounted_law_agrees(dim):
    problem = pc.load_problem("wavelet_heat", dim=dim, level=3, steps=20)
    exact = pc.lqr(problem, infinite=True, discount=0.99)
    others = [pc.policy_iteration(problem), lambda obs: exact(obs)]
    others += [pc.policy_iteration(problem, model_free=True, seed=0)] if dim == 1 else []
    others += [
        pc.lqr(
            problem.replace(constraints=[Constraint("dense", problem["y"], -1e9)]),
            infinite=True,
            discount=0.99,
        )
    ]
    start = {"y": 0.9 * pc.simulate(problem).params["target"]}
    expected = pc.simulate(problem, exact, start)["v"]
    for policy in others:
        assert pc.simulate(problem, policy, start)["v"] == pytest.approx(expected, abs=1e-5)


REFUSALS = [
    (lambda: pc.solve(pc.load_problem("burgers1d"), "riccati"), "nonlinear.*adjoint"),
    (lambda: pc.solve(pc.load_problem("cart"), "riccati"), "bounds.*adjoint"),
    (lambda: pc.solve(heat(running_cost=lambda y, u: abs(u)), "riccati"), "not quadratic"),
    (lambda: pc.solve(null_control("part"), "riccati"), "constraints.*adjoint"),
    (lambda: pc.solve(pc.load_problem("heat2d", cells=300), "riccati"), "dense.*adjoint"),
    (lambda: pc.linearize(pc.load_problem("heat2d", cells=100)), "dense"),
    (lambda: pc.solve(heat(), "hum"), "needs a target"),
    (
        lambda: pc.solve(
            heat(constraints=lambda y, u: [Constraint("c", y, 0, 0, final=True)]), "hum"
        ),
        "energy",
    ),
    (
        lambda: pc.solve(
            heat(
                lambda y, u: u * y.test * dx,
                running_cost=lambda y, u: u**2,
                constraints=lambda y, u: [Constraint("c", y - sin(2 * pi * X), 0, 0, final=True)],
            ),
            "hum",
        ),
        "out of reach.*adjoint",
    ),
    (lambda: pc.lqr(rod()), "nonlinear.*about"),
    (lambda: pc.lqr(LINEAR["tracking"](), infinite=True), "change with time"),
    (lambda: pc.lqr(LINEAR["time-varying"](), infinite=True), "change with time"),
    (lambda: pc.lqr(heat(lambda y, u: (10 * y + u) * y.test * dx), infinite=True), "unstable mode"),
    (lambda: pc.solve(heat(running_cost=lambda y, u: -(u**2)), "riccati"), "no lower bound"),
    (lambda: pc.policy_iteration(rod(), model_free=True), "No quadratic"),
    (lambda: pc.policy_iteration(pc.load_problem("wavelet_heat"), model_free=True), "at most 48"),
]


@pytest.mark.parametrize(("call", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_a_method_that_does_not_apply_says_so(call, message):
    with pytest.raises(pc.PdectrlError, match=message):
        call()


def test_a_feedback_goes_by_the_time_and_the_parameters_that_it_is_shown():
    goal = pc.Parameter("goal", 1.0)
    problem = heat(final_cost=lambda y, u: 10 * (y - goal) ** 2 * dx)
    policy, instances = pc.lqr(problem), [{}, {"goal": 5.0}, {}]
    wrapped = pc.simulate(problem, lambda obs: policy(dict(obs)), instances)
    assert [r.cost for r in wrapped] == pytest.approx(
        [r.cost for r in pc.solve(problem, params=instances)]
    )
    assert pc.compare(problem.replace(steps=32), {"it": policy}, instances=1)["it"].gap < 0.1


def test_lqg_on_coarse_wavelets_and_from_an_unexpected_start():
    W = pc.Wavelets(5)
    problem = heat(space=W, sensors=lambda y, u: {"low": pc.coarse(y, 3)})
    result, linear = pc.simulate(problem), pc.linearize(problem)
    assert result["y"] @ linear.C.T == pytest.approx(result["low"])
    assert pc.compare(problem, {"it": pc.lqr(problem)}, [{"y": -3 * sin(pi * X)}])["it"].gap < 1e-3


def test_lqg_does_not_depend_on_units():
    def gap(unit):
        start = pc.Parameter("start", 0.0, prior=norm(0, unit))
        blur = pc.Parameter("blur", 0.0, prior=norm(0.3 * unit, 0.1 * unit), each_step=True)
        x, v, u = State("x", initial=start), State("v"), Control("u")
        form = (Dt(x) - v) * x.test + (Dt(v) - u) * v.test
        problem = pc.Problem(
            form=form, running_cost=x**2 + u**2, horizon=5, steps=20, sensors={"s": x + blur}
        )
        return pc.compare(problem, {"it": pc.lqr(problem)})["it"].gap

    assert gap(1e-6) == pytest.approx(gap(1e3), rel=1e-4)
    assert gap(1) < 0.02


def test_infinite_laws_with_modes_that_the_cost_does_not_see():
    unstable = heat(lambda y, u: (2 * y + u * X) * y.test * dx, running_cost=lambda y, u: u**2)
    linear = pc.linearize(unstable)
    value = scipy.linalg.solve_discrete_are(linear.A, linear.B, linear.Q, linear.R)
    gain = -np.linalg.solve(linear.R + linear.B.T @ value @ linear.B, linear.B.T @ value @ linear.A)
    assert pc.lqr(unstable, infinite=True).iterates[-1].gain[
        :, linear.states["y"]
    ] == pytest.approx(gain, abs=1e-7)
    insulated = heat(dirichlet=None, initial=X, running_cost=lambda y, u: y.dx(0) ** 2 * dx + u**2)
    assert (
        pc.simulate(insulated, pc.lqr(insulated, infinite=True)).cost < pc.simulate(insulated).cost
    )
