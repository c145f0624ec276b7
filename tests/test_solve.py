"""Every kind of control and constraint, by both methods and as an environment."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import skfem
from helpers import check_everything, diffusion, rod
from scipy.optimize import lsq_linear, minimize

import pdectrl as pc
from pdectrl import Constraint, Dt, at, dot, ds, dx, grad, pi, sin, t

METHODS = pytest.mark.parametrize("method", ["adjoint", "direct"])
GRID = np.linspace(0, 1, 5)
MESH = skfem.MeshTri.init_tensor(GRID, GRID).with_defaults()
MESH = MESH.with_subdomains({"heater": lambda x: x[0] < 0.5, "rest": lambda x: x[0] > 0.5})
V = pc.Lagrange(MESH)
X0, X1 = V.x


def tracking(y, form, price, **changes):
    cost = (y - X0 * (1 + t)) ** 2 * dx + 1e-2 * price
    return pc.Problem(
        form=diffusion(y, 0.2) + form, running_cost=cost, horizon=1, steps=4, **changes
    )


def state(**arguments):
    y = pc.State("y", V, **arguments)
    return y, y.test


def confined():
    (y, v), u = state(), pc.Control("u", V, -1, 1, on="heater")
    return tracking(y, -u * v * dx, u**2 * dx)


def piecewise_constant():
    (y, v), u = state(dirichlet={"left": 0}), pc.Control("u", pc.Lagrange(MESH, 0), 0, 2)
    return tracking(y, (pc.by_region({"heater": y**3}, default=y) - u) * v * dx, u**2 * dx)


def dirichlet_field():
    u = pc.Control("u", V, scale=2, on="right")
    return tracking(state(dirichlet={"right": u})[0], 0, u**2 * ds)


def dirichlet_without_on():
    u = pc.Control("u", V, scale=2)
    return tracking(state(dirichlet={"right": u})[0], 0, u**2 * ds("right"))


def nonlinear_dirichlet():
    u = pc.Control("u", lower=-1, upper=1)
    return tracking(state(dirichlet={"right": pc.exp(u) * X1})[0], 0, u**2, scheme="crank_nicolson")


def robin():
    (y, v), u = state(), pc.Control("u", V, 0, 5, on="right")
    return tracking(y, u * (y - 3) * v * ds, u**2 * ds)


def bilinear():
    (y, v), u = state(initial=1), pc.Control("u", V, -2, 2)
    return tracking(y, -u * y * v * dx, (u**2 + dot(grad(u), grad(u))) * dx)


def point_and_shapes():
    (y, v), p, q = state(), pc.Control("p", scale=1), pc.Control("q", scale=1e3)
    return tracking(
        y, -p * at(v, (0.8, 0.3)) - 1e-3 * q * sin(pi * X1) * v * dx, p**2 + 1e-6 * q**2
    )


def initial_state():
    u = pc.Control("u", V, scale=1, static=True)
    y, v = state(initial=u + u**2 / 10)
    return tracking(y, y**3 * v * dx, u**2 * dx, scheme="crank_nicolson")


def coefficient_and_source():
    k, u = pc.Control("k", pc.Lagrange(MESH, 0), 0.1, 1, static=True), pc.Control("u", scale=1)
    y, v = state(dirichlet={"left": 0})
    return tracking(y, (k * dot(grad(y), grad(v)) - u * v) * dx, u**2 + k**2 * dx, substeps=2)


def rates():
    (y, v), u = state(), pc.Control("u", lower=-3, upper=3)
    limit = Constraint("rate", Dt(u), -1.5, 1.5)
    return tracking(y, -u * v * dx, Dt(u) ** 2 / 10, constraints=[limit], substeps=2)


def nonlocal_terms():
    (y, v), u, m = state(initial=X1), pc.Control("u", scale=1), pc.State("m")
    form = ((y**2 * dx) * y - at(y, (0.5, 0.5)) / 2 - m) * v * dx + (Dt(m) + y * ds - u) * m.test
    return tracking(y, form, u**2 + (y * dx("rest") - 1) ** 2, scheme="crank_nicolson")


def kinks():
    (y, v), u = state(initial=X0 - 0.31), pc.Control("u", scale=1)
    cost = u**2 + 10 * pc.max_value(y - 0.47, 0) ** 3 * dx
    return tracking(y, (y * abs(y) ** 3 - pc.conditional(X0 > 0.5, u, 0)) * v * dx, cost)


def determined_by_a_static_control():
    (y, v), w = state(), pc.State("w", V, dirichlet=0)
    k, u = pc.Control("k", lower=0.5, upper=4, static=True), pc.Control("u", scale=1)
    form = (dot(grad(w), grad(w.test)) + (w**3 - k**2 - y) * w.test - (w + u) * v) * dx
    return tracking(y, form, u**2 + (k - 1) ** 2, scheme="crank_nicolson")


def constrained(*constraints):
    (y, v), u = state(dirichlet={"left": 0}), pc.Control("u", V, scale=3)
    limits = [make(y, u) for make in constraints]
    return tracking(y, (y**3 / 5 - u) * v * dx, u**2 * dx, constraints=limits)


CONSTRAINTS = {
    "pointwise": lambda y, u: Constraint("c", y, upper=0.8),
    "on a region": lambda y, u: Constraint("c", y, upper=0.3 + t / 5, on="heater"),
    "on a boundary": lambda y, u: Constraint("c", y, lower=X1 / 2, upper=0.9, on="right"),
    "integral": lambda y, u: Constraint("c", y**2 * dx, upper=0.3),
    "mixed": lambda y, u: Constraint("c", y + u, upper=2),
    "final equality": lambda y, u: Constraint("c", y, X0**2, X0**2, final=True),
    "final points": lambda y, u: Constraint(
        "c", at(y, [(1, 0), (1, 1)]), [0, 0.5], [0, 0.5], final=True
    ),
    "budget": lambda y, u: Constraint("c", u * dx, 0.4, 0.4),
    "gradient": lambda y, u: Constraint("c", grad(y)[0], upper=1.0),
}


@pytest.mark.parametrize(
    "make",
    [
        *(confined, piecewise_constant, dirichlet_field, dirichlet_without_on, nonlinear_dirichlet),
        *(robin, bilinear, point_and_shapes, initial_state, coefficient_and_source, rates),
        *(nonlocal_terms, kinks, determined_by_a_static_control),
    ],
)
def test_controls(make):
    problem = make()
    assert check_everything(problem).cost < pc.simulate(problem).cost


@pytest.mark.parametrize("kind", CONSTRAINTS)
def test_constraints(kind):
    problem = constrained(CONSTRAINTS[kind])
    free = pc.solve(constrained())
    assert pc.simulate(problem, free).violations["c"] > 0.01
    assert check_everything(problem).violations["c"] < 1e-8
    assert pc.solve(problem, "adjoint").violations["c"] < 1e-6


def test_a_confined_control_is_zero_outside_its_group():
    problem = confined()
    result = pc.simulate(problem, {"u": 1})
    assert result["u"][0].tolist() == (V.points[:, 0] <= 0.5).tolist()
    assert result[problem["y"] * dx] == pytest.approx(result.times / 2)
    assert pc.make_env(problem).action_space.shape == (15,)


@METHODS
def test_bang_bang_against_least_squares(method):
    W = pc.Lagrange(pc.interval(16))
    y, u = pc.State("y", W), pc.Control("u", lower=0, upper=1)
    error = at(y, [0.0, 0.5]) - pc.as_vector([0.3, 0.3]) * sin(2 * pi * t) ** 2
    form = diffusion(y) + (y - u) * y.test * ds("right")
    problem = pc.Problem(form=form, running_cost=dot(error, error), horizon=1, steps=40)
    base = pc.simulate(problem)[error][1:].ravel()
    columns = [pc.simulate(problem, {"u": pulse})[error][1:].ravel() - base for pulse in np.eye(40)]
    fit = lsq_linear(np.transpose(columns), -base, (0, 1), "bvls", tol=1e-14)
    assert pc.solve(problem, method).cost == pytest.approx(2 * fit.cost / 40, rel=1e-8)


@METHODS
def test_a_linear_cost(method):
    x, u = pc.State("x"), pc.Control("u", lower=-1, upper=2)
    problem = pc.Problem(form=(Dt(x) - u) * x.test, running_cost=0.55 * u - x, horizon=1, steps=10)
    assert pc.solve(problem, method)["u"] == pytest.approx([2] * 5 + [-1] * 5, abs=1e-6)


@METHODS
def test_least_energy_to_a_target(method):
    x, v, u = pc.State("x"), pc.State("v"), pc.Control("u")
    problem = pc.Problem(
        form=(Dt(x) - v) * x.test + (Dt(v) - u) * v.test,
        running_cost=u**2,
        constraints=[Constraint("x", x, 1, 1, final=True), Constraint("v", v, 0, 0, final=True)],
        horizon=1,
        steps=20,
        scheme="crank_nicolson",
    )
    assert pc.solve(problem, method).cost == pytest.approx(12 / (1 - 1 / 400), rel=1e-6)


@METHODS
def test_an_unstable_plant(method):
    x, u = pc.State("x", initial=1), pc.Control("u")
    problem = pc.Problem(
        form=(Dt(x) - 2 * x - u) * x.test, running_cost=x**2 + u**2, horizon=5, steps=50
    )
    a, b, value = 1 / 0.8, 0.1 / 0.8, 0.0
    for _ in range(50):
        value = a * a * (value + 0.1) * 0.1 / (0.1 + b * b * (value + 0.1))
    assert pc.solve(problem, method).cost == pytest.approx(value, rel=1e-7)


@METHODS
def test_units_play_no_part(method):
    def solved(length, offset, weight):
        W = pc.Lagrange(pc.interval(12, 0, length))
        y = pc.State("y", W, offset, dirichlet={"left": offset})
        u = pc.Control("u", W, upper=3 * weight)
        form = diffusion(y, 0.1 * length**2) + ((y - offset) ** 3 - u / weight) * y.test * dx
        cost = ((y - offset - 1) ** 2 + 1e-2 * (u / weight) ** 2) * dx
        problem = pc.Problem(form=form / weight, running_cost=cost * weight, horizon=1, steps=8)
        return pc.solve(problem, method)["u"] / weight

    plain = solved(1, 0, 1)
    for units in ((1000, 273.15, 1e8), (1e-3, 0, 1e-8)):
        assert solved(*units) == pytest.approx(plain, abs=3e-5)


@METHODS
def test_a_guess_from_a_coarser_grid_saves_iterations(method):
    coarse = pc.solve(pc.load_problem("burgers1d", cells=32, steps=16))
    fine = pc.load_problem("burgers1d", cells=64, steps=32)
    cold, warm = pc.solve(fine, method), pc.solve(fine, method, guess=coarse)
    assert warm.cost == pytest.approx(cold.cost, rel=1e-9)
    assert warm.iterations < cold.iterations
    assert pc.solve(fine, method, guess=cold).cost == pytest.approx(cold.cost, rel=1e-9)


def test_objective_serves_scipy():
    problem = rod()
    f = pc.objective(problem, {"k": 0.3})
    found = minimize(
        f.value_and_grad, np.zeros(f.size), jac=True, hessp=f.hessp, method="trust-ncg", tol=1e-9
    )
    assert found.fun == pytest.approx(pc.solve(problem, params={"k": 0.3}).cost, rel=1e-9)
    assert pc.simulate(problem, f.controls(found.x), {"k": 0.3}).cost == pytest.approx(found.fun)
    assert f.flatten(f.controls(found.x)).tolist() == found.x.tolist()


def test_the_taylor_test_sees_a_wrong_derivative():
    f = pc.objective(rod())
    assert pc.taylor_test(f) == pytest.approx((2, 3), abs=0.1)
    f.hessp = lambda flat, direction: 0 * direction
    assert pc.taylor_test(f) == pytest.approx((2, 2), abs=0.1)


@METHODS
def test_solves_in_several_threads(method):
    problem, instances = rod(), [{"k": k} for k in np.linspace(0.1, 1, 8)]
    with ThreadPoolExecutor(4) as pool:
        costs = list(pool.map(lambda params: pc.solve(problem, method, params).cost, instances))
    assert costs == pytest.approx([r.cost for r in pc.solve(rod(), method, instances)], rel=1e-12)


@pytest.mark.parametrize("limit", [3, 1, 0.2])
def test_springs_end_on_the_bounds_at_the_optimum(limit):
    problem = pc.load_problem("heat2d", cells=6, steps=12, limit=limit)
    direct = pc.solve(problem, "direct")
    assert direct["f"].max() == pytest.approx(limit, rel=1e-8)
    assert direct.iterations <= (6 if limit == 3 else 20)
    assert direct.cost == pytest.approx(pc.solve(problem, "adjoint").cost, rel=1e-9)
    assert direct.cost == pytest.approx(pc.simulate(problem, direct).cost, rel=1e-10)


def test_identify_refuses_a_value_that_the_data_did_not_choose():
    from scipy.stats import uniform

    y, rate = pc.State("y", initial=1), pc.Parameter("rate", 1.0, prior=uniform(0.5, 1))
    form, price = (Dt(y) + rate * y) * y.test, pc.Parameter("price", 1.0)
    problem = pc.Problem(form=form, running_cost=price * y, horizon=1, steps=8)
    with pytest.raises(pc.ConvergenceError, match="Widen the prior"):
        pc.identify(problem, "rate", pc.simulate(problem, params={"rate": 3.0}))
    with pytest.raises(pc.InputError, match="cannot be fitted"):
        pc.identify(problem, "price", pc.simulate(problem))
    measured = pc.simulate(problem, params={"rate": 1.5})["y"]
    measured[3] = -999
    fitted = pc.identify(problem, "rate", pc.Experiment({"y": np.ma.masked_equal(measured, -999)}))
    assert fitted["rate"] == pytest.approx(1.5)


def test_identify_accepts_a_value_on_its_bound_despite_noise():
    from scipy.stats import uniform

    y, rate = pc.State("y", initial=1), pc.Parameter("rate", 0.5, prior=uniform(0, 1))
    problem = pc.Problem(form=(Dt(y) + rate * y) * y.test, horizon=1, steps=4)
    rising = pc.Experiment({"y": 1 + 0.01 * np.linspace(0, 1, 5)})
    assert pc.identify(problem, {"rate"}, rising) == {"rate": 0}
