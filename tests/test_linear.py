"""Riccati, feedback, HUM, policy iteration, linearization and controllability."""

import pickle
import re

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
from helpers import diffusion, rod
from scipy.stats import norm, uniform
from slides import relative_miss

import pdectrl as pc
from pdectrl import Constraint, Control, Dt, State, at, ds, dx, pi, sin, t

V = pc.Lagrange(pc.interval(12), 2)
(X,) = V.x


def heat(source=None, dirichlet=0, initial=None, space=V, **changes):
    u = Control("u", scale=2)
    y = State(
        "y",
        space,
        sin(pi * X) if initial is None else initial,
        dirichlet(u) if callable(dirichlet) else dirichlet,
    )
    form = diffusion(y, 0.1) - (source(y, u) if source else u * X * y.test * dx)
    changes = {name: make(y, u) if callable(make) else make for name, make in changes.items()}
    settings = {"running_cost": y**2 * dx + 0.1 * u**2, "horizon": 1, "steps": 8} | changes
    return pc.Problem(form=form, **settings)


def mixed():
    y, w, u = State("y", V, X), State("w", V), Control("u", V, on="left")
    form = (
        Dt(y) * y.test - 0.01 * w.dx(0) * y.test.dx(0) + w * w.test + y.dx(0) * w.test.dx(0)
    ) * dx
    cost = (y**2 + 1e-3 * w**2) * dx + u**2 * ds
    return pc.Problem(
        form=form - u * y.test * ds, running_cost=cost, horizon=1, steps=5, scheme="crank_nicolson"
    )


LINEAR = {
    "tracking": lambda: heat(
        running_cost=lambda y, u: (y - X * sin(3 * t)) ** 2 * dx + 0.1 * u**2 + u * t,
        final_cost=lambda y, u: (y * dx - 1) ** 2,
    ),
    "Dirichlet control": lambda: heat(
        lambda y, u: 0, lambda u: {"left": u, "right": t}, 1, scheme="crank_nicolson", substeps=2
    ),
    "rates": lambda: heat(
        running_cost=lambda y, u: (y - 1) ** 2 * dx + 0.1 * Dt(u) ** 2, substeps=3
    ),
    "time-varying": lambda: heat(lambda y, u: (sin(4 * t) * y + (1 + t) * u) * y.test * dx),
    "explicit": lambda: heat(scheme="explicit_euler", horizon=0.01),
    "mixed form": mixed,
    "stationary": lambda: pc.load_problem("poisson", cells=6),
    "elements": lambda: pc.load_problem("heat2d", cells=6, steps=10),
    "wavelets": lambda: pc.load_problem("wavelet_heat", level=5, steps=20),
    "wavelets in 2D": lambda: pc.load_problem("wavelet_heat", dim=2, level=3, steps=10),
}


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


def test_hum_energy():
    problem = pc.load_problem("wavelet_heat", exact=True)
    best = pc.solve(problem, "hum")
    assert best.cost == pytest.approx(0.6359208117, rel=1e-9)
    assert relative_miss(best) < 1e-9
    (x,), y = problem["y"].space.x, problem["y"]
    goal = sin(2 * pi * x) ** 3 + 8 * x * (1 - x) ** 2
    written = problem.replace(constraints=[Constraint("c", y, goal, goal, final=True)])
    assert pc.solve(written, "hum").cost == pytest.approx(best.cost, rel=1e-9)


def test_hum_in_two_dimensions():
    problem = pc.load_problem("wavelet_heat", dim=2, level=3, steps=10, exact=True)
    best = pc.solve(problem)
    assert (best.method, best.iterations) == ("hum", 1)
    assert best.cost == pytest.approx(pc.solve(problem, "direct").cost, rel=1e-9)


def null_control(kind):
    W = pc.Lagrange(pc.interval(30))
    u = Control("u", W) if kind == "part" else Control("u")
    y = State("y", W, sin(pi * X), dirichlet={"left": 0, "right": u if kind == "boundary" else 0})
    inside = pc.conditional(X < 0.5, u, 0) if kind == "part" else 0
    return pc.Problem(
        form=diffusion(y, 0.3) - inside * y.test * dx,
        running_cost=u**2 * dx,
        constraints=[Constraint("rest", y, 0, 0, final=True)],
        horizon=0.5,
        steps=40,
    )


@pytest.mark.parametrize("kind", ["part", "boundary"])
def test_hum_gives_the_least_energy_within_its_tolerance(kind):
    problem = null_control(kind)
    free = np.linalg.norm(pc.simulate(problem)["y"][-1])
    assert np.linalg.norm(pc.solve(problem, "hum")["y"][-1]) <= 1.01e-6 * free
    near, y = pc.solve(problem, "hum", tolerance=1e-2), problem["y"]
    assert np.linalg.norm(near["y"][-1]) == pytest.approx(1e-2 * free, rel=1e-3)
    ball = Constraint(
        "ball", at(y, y.space.points) ** 2, upper=np.sum(near["y"][-1] ** 2), final=True
    )
    assert near.cost == pytest.approx(
        pc.solve(problem.replace(constraints=[ball]), "direct").cost, rel=1e-5
    )


@pytest.mark.parametrize(
    "name", ["tracking", "Dirichlet control", "rates", "mixed form", "stationary"]
)
def test_linearize_reproduces_differences_between_simulations(name):
    problem = LINEAR[name]()
    y, control = problem["y"], problem.controls[0]
    sensors = {"a": y * dx, "b": Dt(y) * ds, "c": control.symbol() * ds + (y * dx) * 2}
    for variant in (problem, problem.replace(sensors=sensors)):
        linear, f = pc.linearize(variant), pc.objective(variant.replace(final_cost=0))
        inputs = np.random.default_rng(0).normal(size=(problem.steps, linear.B.shape[1]))
        system = (linear.A, linear.B, linear.C, linear.D, linear.dt)
        _, sensed, x = scipy.signal.dlsim(system, np.vstack([inputs, inputs[:1]]))
        moved, still = (pc.simulate(variant, f.controls(k * inputs.ravel())) for k in (1, 0))
        names = variant.sensors or [state.name for state in problem.states]
        assert sensed == pytest.approx(
            np.column_stack([moved[k] - still[k] for k in names]), abs=1e-9
        )
        x = x[:-1]
        cost = (
            np.sum(x @ linear.Q * x)
            + 2 * np.sum(x @ linear.N * inputs)
            + np.sum(inputs @ linear.R * inputs)
        )
        assert cost == pytest.approx(
            inputs.ravel() @ f.hessp(0 * inputs.ravel(), inputs.ravel()) / 2
        )


def test_linearize_a_nonlinear_problem():
    problem = rod()
    about = pc.steady(problem, {"u": 2.0})
    linear = pc.linearize(problem, about)
    assert linear.A.shape == (7, 7) and linear.states["y"].tolist() == list(range(1, 8))
    push = 1e-6 * np.cos(np.arange(7))
    ends = [
        pc.simulate(problem, {"u": 2 + k * 1e-6}, {"y": about["y"] + k * np.pad(push, 1)})["y"][1]
        for k in (1, -1)
    ]
    assert (ends[0] - ends[1])[1:-1] / 2 == pytest.approx(
        linear.A @ push + 1e-6 * linear.B[:, 0], abs=1e-13
    )
    assert scipy.linalg.solve_discrete_are(
        linear.A, linear.B, linear.Q, linear.R, s=linear.N
    ).shape == (7, 7)


@pytest.mark.parametrize("cells", [12, 60, 180])
def test_a_point_actuator_misses_the_modes_with_a_node_there(cells):
    W = pc.Lagrange(pc.interval(cells))
    for place, period in ((1 / 2, 2), (1 / 3, 3), (1 / cells, cells)):
        found = pc.controllability(heat(lambda y, u, p=place: u * at(y.test, p), space=W))
        assert (found.size, found.rank) == (cells - 1, cells - cells // period)
        if found.unreachable:
            assert abs(found.unreachable[0].shape["y"]) == pytest.approx(
                abs(wave := np.sin(period * np.pi * W.points[:, 0])) / wave.max(), abs=1e-6
            )
        assert found.stabilizable and bool(found) == (period == cells)


def test_controllability_of_chains_and_of_repeated_eigenvalues():
    assert pc.controllability(pc.load_problem("cart"))
    x, v, u = State("x"), State("v"), Control("u")
    wrong_end = pc.Problem(form=(Dt(x) - v - u) * x.test + Dt(v) * v.test, horizon=1, steps=10)
    found = pc.controllability(wrong_end)
    assert (found.rank, found.stabilizable) == (1, False)
    assert "rank 1 of 2" in repr(found)
    W = pc.Lagrange(pc.periodic(pc.interval(16), "left", "right"))
    ring = heat(lambda y, u: u * at(y.test, 0.25), None, space=W)
    assert pc.controllability(ring).rank == 9
    assert pc.controllability(pc.load_problem("wavelet_heat"))


@pytest.mark.parametrize("level", [5, 9])
def test_explicit_euler_names_the_largest_stable_step(level):
    problem = pc.load_problem("wavelet_heat", level=level).replace(scheme="explicit_euler")
    with pytest.raises(pc.PdectrlError, match="unstable") as caught:
        pc.simulate(problem)
    limit = float(re.search(r"largest stable step is (\S+):", str(caught.value))[1])
    assert limit == pytest.approx(2 / (10 * 4**level / (4 * np.pi**2)), rel=1e-3)
    assert np.abs(pc.simulate(problem.replace(horizon=99.9 * limit))["y"]).max() < 5


def test_explicit_euler():
    x = State("x", initial=1)
    problem = pc.Problem(
        form=(Dt(x) + x - t) * x.test, running_cost=x, horizon=1, steps=2, scheme="explicit_euler"
    )
    result = pc.simulate(problem)
    assert (result["x"].tolist(), result.cost) == ([1, 0.5, 0.5], 0.75)
    stiffening = problem.replace(form=(Dt(x) + 30 * t * x) * x.test, steps=10)
    with pytest.raises(pc.PdectrlError, match="unstable"):
        pc.simulate(stiffening)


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


def test_hum_with_unlike_units_weights_and_a_target_that_is_already_met():
    a, b, u, w = State("a"), State("b", initial=300), Control("u"), Control("w")
    problem = pc.Problem(
        form=(Dt(a) - 1e-9 * u) * a.test + (Dt(b) - w) * b.test,
        running_cost=(1 + t) * u**2 + w**2 + Dt(w) ** 2,
        constraints=[
            Constraint("a", a, 1e-9, 1e-9, final=True),
            Constraint("b", b, 301, 301, final=True),
        ],
        horizon=1,
        steps=10,
    )
    assert pc.solve(problem, "hum").cost == pytest.approx(
        pc.solve(problem, "direct").cost, rel=1e-8
    )
    assert pc.solve(problem, "hum", {"a": 1e-9, "b": 301}).cost == 0
    assert pc.controllability(problem.replace(running_cost=0))


def test_hum_never_returns_a_miss_that_instability_hides():
    W = pc.Wavelets(3, 2)
    y, u = State("y", W, sin(pi * W.x[0]) * W.x[1]), Control("u", W)
    problem = pc.Problem(
        form=diffusion(y, 0.1) - (u + 30 * y) * y.test * dx,
        running_cost=u**2 * dx,
        constraints=[Constraint("c", y - W.x[0], 0, 0, final=True)],
        horizon=1,
        steps=100,
    )
    with pytest.raises(pc.ConvergenceError, match="unstable"):
        pc.solve(problem, "hum")


@pytest.mark.parametrize("cells", [400, 1500])
def test_explicit_euler_refuses_unstable_convection(cells):
    y = State("y", pc.Lagrange(pc.periodic(pc.interval(cells), "left", "right")), sin(2 * pi * X))
    form = diffusion(y, 1e-4) + (y.dx(0) - Control("u")) * y.test * dx
    problem = pc.Problem(form=form, horizon=1, steps=10, substeps=100, scheme="explicit_euler")
    for run in (pc.simulate, pc.solve):
        with pytest.raises(pc.PdectrlError, match="unstable"):
            run(problem)
