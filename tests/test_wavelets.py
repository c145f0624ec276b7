import pickle

import numpy as np
import pytest
from helpers import check_derivatives, check_everything, diffusion
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import BSpline
from scipy.sparse.linalg import cg
from slides import condition, end_error

import pdectrl as pc
from pdectrl import Dt, at, dot, ds, dx, grad, pi, sin, t
from pdectrl.model.episode import Episode, assembled_model, model_of
from pdectrl.model.modes import is_modal

LEVELS = range(4, 9)


def test_the_functions_are_scipys_b_splines():
    V, x = pc.Wavelets(4), np.linspace(0, 1, 101)
    knots = np.concatenate([[0, 0], np.linspace(0, 1, 17), [1, 1]])
    expected = BSpline.design_matrix(x, knots, 2).toarray()[:, 1:-1]
    assert pytest.approx(expected, abs=1e-12) == V.evaluate(np.eye(16), x).T
    assert V.points[:, 0] == pytest.approx((knots[2:-3] + knots[3:-2]) / 2)


def test_condition_numbers():
    stiffness, mass = ([condition(level, order) for level in LEVELS] for order in (1, 0))
    assert stiffness == pytest.approx([12.22, 12.90, 13.21, 13.39, 13.50], abs=0.006)
    assert mass == pytest.approx([13.95, 18.82, 26.24, 32.03, 38.54], abs=0.006)


def test_errors_by_level_and_by_scheme():
    errors = [end_error(level)[0] for level in LEVELS]
    assert errors == pytest.approx([2.405e-3, 2.310e-4, 2.683e-5, 3.290e-6, 4.093e-7], rel=1e-3)
    assert end_error(9, "implicit_euler")[0] == pytest.approx(2.64e-3, rel=3e-3)
    assert end_error(9, "crank_nicolson")[0] == pytest.approx(4.4e-6, rel=2e-2)


def test_wavelets_have_three_vanishing_moments_and_duals():
    V, x = pc.Wavelets(5), (np.arange(2**14) + 0.5) / 2**14
    primal = np.array([V.primal(k, x) for k in range(32)])
    assert primal[8:] @ np.vander(x, 3) / len(x) == pytest.approx(0, abs=1e-6)
    dual = np.array([V.dual(k, x, depth=9) for k in range(32)])
    assert dual @ primal.T / len(x) == pytest.approx(np.eye(32), abs=1e-3)


@settings(max_examples=15)
@given(st.integers(3, 5), st.integers(1, 3), st.integers(0, 99))
def test_transforms(level, dim, seed):
    V, coarse, rng = pc.Wavelets(level, dim), pc.Wavelets(3, dim), np.random.default_rng(seed)
    fields = rng.normal(size=(2, V.size))
    assert abs(V.inverse_transform(V.transform(fields)) - fields).max() < 1e-11
    padded, points = np.zeros((2**level,) * dim), rng.uniform(0, 1, (20, dim))
    padded[(slice(8),) * dim] = small = rng.normal(size=(8,) * dim)
    fine = V.inverse_transform(padded.ravel())
    assert V.evaluate(fine, points) == pytest.approx(coarse.evaluate(small.ravel(), points))


@pytest.mark.parametrize(("dim", "levels", "budget"), [(1, (6, 12), 45), (2, (4, 6), 150)])
def test_the_preconditioner_bounds_the_iterations(dim, levels, budget):
    for V in (pc.Wavelets(level, dim) for level in levels):
        right = np.random.default_rng(0).normal(size=V.size)
        assert cg(V.matrix(), right, rtol=1e-8, maxiter=budget, M=V.preconditioner())[1] == 0


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_projection_keeps_what_is_in_the_space(dim):
    V, points = pc.Wavelets(3, dim), np.random.default_rng(0).uniform(0, 1, (9, dim))
    bubble = np.prod([x * (1 - x) for x in V.x])
    hidden = bubble * (pc.sin(sum(V.x)) ** 2 + pc.cos(sum(V.x)) ** 2)  # Not separable as written.
    for function in (bubble, hidden):
        assert V.evaluate(pc.project(function, V), points) == pytest.approx(
            (points * (1 - points)).prod(axis=1)
        )


def test_a_nonlinear_form_converges_at_order_three():
    errors = []
    for level in (4, 5):
        V = pc.Wavelets(level, 2)
        exact = sin(pi * V.x[0]) * sin(2 * pi * V.x[1])
        y = pc.State("y", V)
        source = exact**3 + exact * exact.diff(V.x[0]) + 5 * pi**2 * exact
        form = (dot(grad(y), grad(y.test)) + (y**3 + y * y.dx(0) - source) * y.test) * dx
        result = pc.simulate(pc.Problem(form=form))
        errors.append(np.sqrt(result[(y - exact) ** 2 * dx][-1]))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(3, abs=0.1)
    assert result[at(y, (0.3, 0.2))][-1] == pytest.approx(
        V.evaluate(result["y"][-1], [0.3, 0.2])[0]
    )
    assert result[y.dx(1) * ds("top")][-1] == pytest.approx(4, rel=0.02)


def heat(V, control, cost=None, source=0, **changes):
    bump = np.prod([sin(pi * x) for x in V.x])
    y, d = pc.State("y", V, initial=bump, dirichlet=0), pc.Parameter("d", bump**2, V)
    form = diffusion(y, pc.Parameter("k", 0.1)) - (control + source) * y.test * dx
    running = ((y - d * (1 + t)) ** 2 + 0.01 * control**2) * dx + (cost(y) if cost else 0)
    return pc.Problem(
        form=form, running_cost=running, final_cost=y**2 * dx, horizon=1, steps=4
    ).replace(**changes)


V1, V2 = pc.Wavelets(5), pc.Wavelets(4, 2)
PROBLEMS = {
    "coarse control": lambda: heat(V1, pc.Control("u", pc.Wavelets(3), -1, 1)),
    "piecewise constant control": lambda: heat(
        V1, pc.Control("u", pc.Lagrange(V1.mesh, 0), scale=1)
    ),
    "tensor": lambda: heat(V2, pc.Control("u", V2, -1, 1), scheme="crank_nicolson"),
    "tensor, coarse control": lambda: heat(
        V2, pc.Control("u", pc.Wavelets(3, 2), scale=1), substeps=2
    ),
    "tensor, amplitude": lambda: heat(
        V2, pc.Control("u", scale=1) * pc.exp(-V2.x[0] - V2.x[1] ** 2), source=t * V2.x[1]
    ),
    "tensor, quartic cost": lambda: heat(V2, pc.Control("u", V2, scale=1), lambda y: y**4 * dx),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_wavelets_stand_where_elements_do(name):
    problem = PROBLEMS[name]()
    assert model_of(problem).is_tensor == name.startswith("tensor")
    best = check_everything(problem)
    assert pc.simulate(pickle.loads(pickle.dumps(problem)), best).cost == pytest.approx(best.cost)


def test_a_static_control_and_a_bound_on_the_state():
    u = pc.Control("u", V1, scale=1, static=True)
    y = pc.State("y", V1, initial=u)
    problem = pc.Problem(
        form=diffusion(y, 0.1) + y**3 * y.test * dx,
        running_cost=((y - 1) ** 2 + 0.01 * u**2) * dx,
        constraints=[pc.Constraint("cap", y, upper=0.8)],
        horizon=0.2,
        steps=3,
    )
    assert check_everything(problem)["y"][1:].max() == pytest.approx(0.8)


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("scheme", ["implicit_euler", "crank_nicolson"])
def test_modes_and_tensor_products_agree_with_assembled_matrices(dim, scheme):
    V = pc.Wavelets(3, dim)
    problem = heat(
        V, pc.Control("u", V), lambda y: dot(grad(y), grad(y)) * dx, sin(t) * V.x[0], scheme=scheme
    )
    assert is_modal(model_of(problem))
    check_derivatives(problem)
    best = pc.solve(problem, "riccati", {"k": 0.3})
    episode = Episode(assembled_model(problem), [{"k": 0.3}])
    cost = sum(episode.step(row[:, None].copy())[0] for row in best["u"])
    assert best.cost == pytest.approx(cost, rel=1e-10)
    assert best["y"][-1] == pytest.approx(episode.z[: V.size, 0], abs=1e-10)
    assert pc.solve(problem, "adjoint", {"k": 0.3}).cost == pytest.approx(cost, rel=1e-9)
    by_modes, by_steps = (pc.simulate(problem, none, keep=[0.5]) for none in (None, {}))
    assert by_modes.cost == pytest.approx(by_steps.cost, rel=1e-11)
    assert by_modes[Dt(problem["y"])] == pytest.approx(by_steps[Dt(problem["y"])], abs=1e-10)


def test_a_large_problem_needs_no_mesh():
    problem = pc.load_problem("wavelet_heat", dim=3, level=6)
    y, target = problem["y"], problem["target"]
    policy = pc.policy_iteration(problem, about={"y": target})
    result = pc.simulate(problem, policy, keep=[1.0])
    assert result[(y - target) ** 2 * dx / (target**2 * dx)][0] < 1e-6
    assert "built" not in vars(problem.mesh)


def test_a_coarse_sensor():
    problem = heat(V2, pc.Control("u", V2, scale=1))
    problem = problem.replace(sensors={"low": pc.coarse(problem["y"], 3)})
    result = pc.simulate(problem)
    expected = V2.transform(result["y"]).reshape(5, 16, 16)[:, :8, :8].reshape(5, 64)
    assert result["low"] == pytest.approx(expected)
    assert pc.make_env(problem).reset()[0][:-1] == pytest.approx(expected[0])


def test_a_result_moves_between_levels_and_to_elements():
    coarse = pc.solve(heat(pc.Wavelets(3), pc.Control("u", pc.Wavelets(3))))
    points, W = np.linspace(0, 1, 17), pc.Lagrange(pc.interval(8), 2)
    values = pc.Wavelets(3).evaluate(coarse["u"], points)
    assert V1.evaluate(
        pc.simulate(heat(V1, pc.Control("u", V1)), coarse)["u"], points
    ) == pytest.approx(values)
    moved = pc.simulate(heat(W, pc.Control("u", W)), coarse)
    assert moved[at(moved.problem["u"], points)] == pytest.approx(values)


def test_mistakes():
    y = pc.State("y", V1)
    for mistake, message in (
        (lambda: pc.Wavelets(2), "from 3"),
        (lambda: pc.Wavelets(9, 3), "to 8"),
        (lambda: pc.State("y", V1, dirichlet=1), "zero on the boundary"),
        (lambda: pc.State("y", V1, dirichlet={"left": 0}), "zero on the boundary"),
        (lambda: pc.Problem(form=(y - pc.coarse(y, 3)) * y.test * dx), "only in a sensor"),
        (lambda: V1.transform(np.ones(5)), "32 coefficients"),
    ):
        with pytest.raises(pc.PdectrlError, match=message):
            mistake()


def test_data_over_time_and_a_free_control_in_two_dimensions():
    V = pc.Wavelets(3, 2)
    shape, u = pc.project(V.x[0] * V.x[1], V), pc.Control("u", V)
    problem = heat(V, u, source=pc.Data([0 * shape, 3 * shape], V, times=[0, 1]))
    assert pc.simulate(problem).cost == pytest.approx(pc.simulate(problem, {}).cost)
    for each in (problem, heat(V, u, running_cost=0)):
        assert pc.solve(each).cost == pytest.approx(pc.solve(each, "direct").cost, abs=1e-10)


def test_a_stationary_problem_needs_no_mesh():
    V = pc.Wavelets(5, 3)
    y, bubble = pc.State("y", V), np.prod([x * (1 - x) for x in V.x])
    source = sum(bubble.diff(x, 2) for x in V.x)
    problem = pc.Problem(form=(dot(grad(y), grad(y.test)) + source * y.test) * dx)
    assert abs(pc.simulate(problem)["y"] - pc.project(bubble, V)).max() < 1e-12
    assert "built" not in vars(problem.mesh)
