"""The discrete problem as the manual defines it, on cases that can be worked by hand."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from helpers import diffusion, rod
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

import pdectrl as pc
from pdectrl import Dt, at, dot, ds, dx, grad, t


def integrator(**changes):
    x, u = pc.State("x", initial=1), pc.Control("u", lower=-5, upper=5)
    problem = pc.Problem(form=(Dt(x) - u) * x.test, horizon=1, steps=4)
    return problem.replace(**{key: f(x, u) if callable(f) else f for key, f in changes.items()})


U = np.array([1.0, -2.0, 3.0, 0.5])
X = np.append(1, 1 + np.cumsum(U) / 4)


def test_implicit_euler_takes_the_cost_at_the_end_of_each_step():
    problem = integrator(running_cost=lambda x, u: x * u * t, final_cost=lambda x, u: x**2)
    result = pc.simulate(problem, {"u": U})
    assert result["x"] == pytest.approx(X)
    assert result["u"].tolist() == U.tolist()
    assert result.times == pytest.approx([0, 0.25, 0.5, 0.75, 1])
    assert result.cost == pytest.approx((X * result.times)[1:] @ U / 4 + X[-1] ** 2)


def test_crank_nicolson_takes_the_mean_with_the_steps_own_control():
    problem = integrator(running_cost=lambda x, u: x * u * t, scheme="crank_nicolson")
    ends = X * np.linspace(0, 1, 5)
    assert pc.simulate(problem, {"u": U}).cost == pytest.approx((ends[1:] + ends[:-1]) @ U / 8)


def test_imex_takes_nonlinear_terms_from_the_start_of_the_step():
    x = pc.State("x", initial=0.5)
    problem = pc.Problem(form=(Dt(x) + 2 * x + x**2) * x.test, horizon=0.1, steps=1, scheme="imex")
    assert pc.simulate(problem)["x"][1] == pytest.approx((0.5 - 0.1 * 0.25) / 1.2)


@pytest.mark.parametrize("scheme", ["implicit_euler", "crank_nicolson", "imex"])
def test_substeps_are_steps_with_the_control_held(scheme):
    controls = np.linspace(-1, 2, 6)
    coarse = pc.simulate(rod(substeps=3, scheme=scheme), {"u": controls})
    fine = pc.simulate(rod(steps=18, scheme=scheme), {"u": controls.repeat(3)})
    assert coarse.cost == pytest.approx(fine.cost, rel=1e-12)
    assert coarse["y"] == pytest.approx(fine["y"][::3], abs=1e-12)


@pytest.mark.parametrize("substeps", [1, 3])
def test_rate_of_a_control(substeps):
    problem = integrator(running_cost=lambda x, u: Dt(u) ** 2, substeps=substeps)
    for params, before in (({}, 0), ({"u": 2.0}, 2)):
        result, rates = pc.simulate(problem, {"u": U}, params), 4 * np.diff(U, prepend=before)
        assert result.cost == pytest.approx(rates @ rates / 4)
        assert result[Dt(problem["u"])] == pytest.approx(rates)
    seen = []
    pc.simulate(problem, lambda obs: seen.append(obs["u"]) or {"u": U[len(seen) - 1]})
    assert seen == [0, *U[:-1]]


@pytest.mark.parametrize("scheme", ["implicit_euler", "crank_nicolson"])
def test_dt_of_an_expression_is_conserved(scheme):
    V = pc.Lagrange(pc.interval(10))
    y = pc.State("y", V, initial=1 + V.x[0] ** 2)
    form = (Dt(y**3) * y.test + dot(grad(y), grad(y.test))) * dx
    result = pc.simulate(pc.Problem(form=form, horizon=1, steps=3, scheme=scheme))
    assert np.ptp(result["y"][:, 0]) > 0.1
    assert np.ptp(result[y**3 * dx]) < 1e-12


def test_dirichlet_values_come_at_the_end_of_the_step_and_the_later_entry_wins():
    V = pc.Lagrange(pc.rectangle(2, 2))
    u, m = pc.Control("u"), pc.State("m")
    y = pc.State("y", V, initial=7, dirichlet={"left": u + t, "bottom": m * (1 + V.x[0])})
    problem = pc.Problem(form=diffusion(y) + (Dt(m) - 2) * m.test, horizon=1, steps=4)
    result = pc.simulate(problem, {"u": U})
    assert result[at(y, (0, 0.5))] == pytest.approx([7, *(U + result.times[1:])])
    assert result[at(y, (0, 0))][1:] == pytest.approx(2 * result.times[1:])


def test_a_determined_state_is_solved_for_at_the_start():
    x, w = pc.State("x", initial=2), pc.State("w", initial=1)
    form = (Dt(x) + w) * x.test + (w**3 - 4 * x) * w.test
    assert pc.simulate(pc.Problem(form=form, horizon=1, steps=2))["w"][0] == pytest.approx(2)


def test_equations_may_be_tested_with_each_others_test_functions():
    x, w = pc.State("x", initial=2), pc.State("w")
    costs = [
        pc.simulate(
            pc.Problem(
                form=(Dt(x) + w) * a + (w - x**2) * b,
                running_cost=w,
                horizon=1,
                steps=5,
                scheme="crank_nicolson",
            )
        ).cost
        for a, b in ((x.test, w.test), (w.test, x.test))
    ]
    assert costs[0] == pytest.approx(costs[1], rel=1e-12)


def test_a_multiplier_is_taken_at_the_end_of_the_step():
    x, force = pc.State("x"), pc.State("force")
    form = (Dt(x) - force) * x.test + (x - 3 * t) * force.test
    result = pc.simulate(pc.Problem(form=form, horizon=1, steps=4, scheme="crank_nicolson"))
    assert result["force"][1:] == pytest.approx(3)


def test_data_enters_a_form_as_its_mean():
    pulse = pc.Data([0, 0, 100, 0, 0], times=[0, 0.30, 0.31, 0.32, 1])
    x = pc.State("x")
    problem = pc.Problem(form=(Dt(x) - pulse) * x.test, horizon=1, steps=2)
    assert pc.simulate(problem)["x"] == pytest.approx([0, 1, 1])
    with pytest.raises(pc.PdectrlError, match="Data covers the times 0 to 1"):
        pc.simulate(problem, params={"t": 0.1})


def test_data_in_space_and_time_from_another_mesh():
    other, V = pc.Lagrange(pc.rectangle(3, 5)), pc.Lagrange(pc.rectangle(4, 4), 2)
    plane = other.points @ [1, 2]
    y = pc.State("y", V, initial=pc.Data(plane, other))
    ramp = pc.Data([0 * plane, 2 * plane], other, times=[0, 1])
    problem = pc.Problem(
        form=(Dt(y) - ramp) * y.test * dx, running_cost=ramp * dx, horizon=1, steps=2
    )
    result = pc.simulate(problem)
    assert result["y"] == pytest.approx(np.outer([1, 1.25, 2], V.points @ [1, 2]))
    assert result.cost == pytest.approx(1.5 * (1 + 2) / 2)


def test_expressions_over_time():
    V = pc.Lagrange(pc.rectangle(3, 3, upper=(2, 1)), 2)
    x0, x1 = V.x
    y = pc.State("y", V, initial=x0**2 * 1.0 + x1)
    result = pc.simulate(pc.Problem(form=(Dt(y) - 1) * y.test * dx, horizon=1, steps=2))
    shift = result.times
    assert result[y * dx / (1 * dx)] == pytest.approx(4 / 3 + 1 / 2 + shift)
    assert result[dot(grad(y), V.n) * ds] == pytest.approx([4] * 3)
    assert result[at(y, [(0.3, 0.4), (2, 1)])] == pytest.approx(np.add.outer(shift, [0.49, 5]))
    assert result[grad(y)[0]][1] == pytest.approx(2 * V.points[:, 0])
    assert result[pc.div(grad(y)) * dx][0] == pytest.approx(4)
    assert result[(y - y * dx / 2) ** 2 * dx] == pytest.approx([2 * (64 / 45 + 1 / 12)] * 3)
    assert result[V.h * dx][0] == pytest.approx(2 * np.hypot(2 / 3, 1 / 3))
    assert result[Dt(y) * ds("top")] == pytest.approx([2, 2])


@settings(max_examples=25)
@given(st.floats(-3, 3), st.floats(0.1, 3))
def test_functions_agree_with_sympy(a, b):
    import sympy

    x, y = pc.State("x"), pc.State("y")
    problem = pc.Problem(form=Dt(x) * x.test + Dt(y) * y.test, horizon=1, steps=1)
    found = [
        f(x) for f in (pc.sin, pc.cos, pc.tanh, pc.sinh, pc.cosh, pc.atan, pc.erf, abs, pc.sign)
    ]
    found += [pc.ln(y), pc.sqrt(y), y**x, y**-1.5, y**0.3, 2**x, pc.atan2(x, y), pc.tan(x / 4)]
    found += [pc.asin(x / 4), pc.acos(x / 4), pc.max_value(x, y), pc.min_value(x, 1), x**7]
    found += [pc.conditional((x > 0) & ~(y <= 1) | pc.eq(x, 0), x, y), sympy.Heaviside(x)]
    found += [sympy.asinh(x), sympy.sech(x), sympy.erfc(x), sympy.floor(x), sympy.ceiling(x)]
    values = pc.simulate(problem, params={"x": a, "y": b})[pc.as_vector(found)][0]
    assert values == pytest.approx([float(e.subs({x: a, y: b})) for e in found], abs=1e-12)


def test_a_batch_gives_each_instance_what_it_gets_alone():
    problem = rod(degree=2)
    V = problem["y"].space
    instances = [{"k": 0.3}, {"y": 5 * V.x[0] * (1 - V.x[0]), "t": 2.0}, {"y": np.ones(V.size)}, {}]
    for together, instance in zip(
        pc.simulate(problem, {"u": 1}, instances), instances, strict=True
    ):
        alone = pc.simulate(problem, {"u": 1}, instance)
        assert together.cost == pytest.approx(alone.cost, rel=1e-12)
        assert together["y"] == pytest.approx(alone["y"], abs=1e-12)
        assert pc.simulate(problem, together, together.params).cost == pytest.approx(alone.cost)


def test_restart_from_a_result():
    problem = rod()
    u, y = problem["u"], problem["y"]
    problem = problem.replace(form=problem.form + t * y.test * dx, running_cost=Dt(u) ** 2)
    whole = pc.simulate(problem, {"u": np.linspace(-1, 2, 6)}, {"k": 0.2})
    half = problem.replace(horizon=0.5, steps=3)
    assert "t" not in whole.state(0.5)
    second = pc.simulate(half, whole, whole.state(0.5) | {"t": 0.5})
    assert second["y"] == pytest.approx(whole["y"][3:], abs=1e-12)
    first = pc.simulate(half.replace(final_cost=0), whole, {"k": 0.2})
    assert first.cost + second.cost == pytest.approx(whole.cost)


def test_a_result_drives_another_grid():
    source = pc.simulate(integrator(), {"u": U})
    assert pc.simulate(integrator(steps=8), source)["u"] == pytest.approx(U.repeat(2))
    assert pc.simulate(integrator(steps=3), source)["x"][-1] == pytest.approx(X[-1])


def test_keep():
    whole, kept = (pc.simulate(rod(), {"u": 1}, keep=keep) for keep in (None, [1.0, 0.5]))
    assert kept.times.tolist() == [0.5, 1.0]
    assert kept.cost == whole.cost
    assert kept["y"].tolist() == whole["y"][[3, 6]].tolist()
    assert kept[Dt(kept.problem["y"])] == pytest.approx(6 * np.diff(whole["y"], axis=0)[[2, 5]])


def test_policies_are_clipped_reset_and_shown_only_what_is_visible():
    class Policy:
        resets = 0

        def reset(self):
            self.resets += 1

        def __call__(self, obs):
            assert set(obs) == {"y", "k", "t"}
            assert obs.truth["size"] == 1
            return {"u": 100 * obs["t"]}

    policy = Policy()
    results = pc.simulate(rod(), policy, [{}, {"k": 1.0}])
    assert policy.resets == 2
    assert results[1]["u"].tolist() == [0, 3, 3, 3, 3, 3]


def test_noise_follows_the_seed_and_solve_takes_its_value():
    w = pc.Parameter("w", 0.5, prior=norm(0.5, 1), each_step=True)
    x, u = pc.State("x"), pc.Control("u")
    problem = pc.Problem(form=(Dt(x) - u - w) * x.test, running_cost=x**2, horizon=4, steps=4)
    a, b, c = (pc.simulate(problem, seed=seed) for seed in (1, 1, 2))
    assert a.cost == b.cost != c.cost
    assert np.diff(a["x"]) == pytest.approx(a["w"][1:])
    assert pc.simulate(problem, params={"w": 2.0})["x"][-1] == pytest.approx(8)
    assert pc.solve(problem)["u"] == pytest.approx(-0.5)


def test_problems_that_share_names_stay_apart_and_survive_a_pickle():
    first, second = rod(8), rod(5, degree=2, prior=lambda rng, n: [{"k": 1.0}] * n)
    assert pc.simulate(first).cost == pc.simulate(rod(8)).cost != pc.simulate(second).cost
    code = (
        "import pickle, sys, pdectrl as pc; print(pc.simulate(pickle.load(sys.stdin.buffer)).cost)"
    )
    code += "; assert not {'torch', 'casadi', 'matplotlib'} & set(sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(second), capture_output=True
    )
    assert (done.stderr, float(done.stdout)) == (b"", pc.simulate(second).cost)


def test_names_are_only_text():
    y = pc.State("__import__('os') }{ %s\n", initial=1)
    result = pc.simulate(pc.Problem(form=(Dt(y) + y) * y.test, horizon=1, steps=1))
    assert result[y.name][1] == pytest.approx(0.5)


def test_steady_finds_an_unstable_state():
    x, u = pc.State("x", initial=0.2), pc.Control("u")
    problem = pc.Problem(form=(Dt(x) - x + x**3 - u) * x.test, horizon=1, steps=10)
    assert pc.steady(problem)["x"] == pytest.approx(0, abs=1e-12)
    assert pc.steady(problem, {"u": 6}, {"x": 1.5})["x"] == pytest.approx(2)


def test_steady_keeps_what_is_conserved():
    V = pc.Lagrange(pc.interval(8))
    y, u = pc.State("y", V, initial=V.x[0]), pc.Control("u")
    problem = pc.Problem(form=diffusion(y) - u * y.test * dx, horizon=0.1, steps=10)
    assert pc.steady(problem)["y"] == pytest.approx(0.5)
    with pytest.raises(pc.PdectrlError, match="No steady state"):
        pc.steady(problem, {"u": 1})


def test_newton_recovers_from_a_poor_start():
    x = pc.State("x", initial=30)
    for residual, root in ((pc.atan(x - 1), 1), (pc.exp(x) - 1, 0), (pc.ln(x), 1)):
        assert pc.simulate(pc.Problem(form=residual * x.test))["x"] == pytest.approx(
            root, abs=1e-10
        )


def test_newton_leaves_a_start_where_the_slope_vanishes():
    V = pc.Lagrange(pc.interval(64), 2)
    y = pc.State("y", V, dirichlet={"left": 0})
    form = y.dx(0) ** 3 * y.test.dx(0) * dx - 8 * y.test * ds("right")
    assert pc.simulate(pc.Problem(form=form))["y"][-1] == pytest.approx(2 * V.points[:, 0])


def test_a_speed_has_a_slope_at_rest():
    V = pc.Lagrange(pc.interval(2), shape=(2,))
    u = pc.State("u", V)
    form = dot(Dt(u) + pc.sqrt(dot(u, u)) * u - pc.as_vector([1.2, 1.6]), u.test) * dx
    assert pc.simulate(pc.Problem(form=form, horizon=1, steps=1))["u"][1, :2] == pytest.approx(
        [0.6, 0.8]
    )


def test_arrays_and_lists_take_part_as_vectors():
    V = pc.Lagrange(pc.rectangle(2, 2), 2, shape=(2,))
    x, c = V.x, np.array([0.3, 0.6])
    u = pc.State("u", V, initial=pc.as_vector([x[0] * x[1], 3 * x[0]]))
    result = pc.simulate(pc.Problem(form=dot(Dt(u), u.test) * dx, horizon=pc.pi, steps=1))
    for square in (pc.inner(x - c, x - c), (c - x) ** 2, (x - (0.3, 0.6)) @ (x - list(c))):
        assert result[square * dx][0] == pytest.approx(2 / 3 - 0.9 + 0.45)
    assert result[(at(u, (1, 1)) - c) ** 2][0] == pytest.approx(0.49 + 5.76)
    assert result[at(np.array([[0, 1], [1, 0]]) @ u, (1, 1))][0] == pytest.approx([3, 1])
    assert result[at(dot(grad(u)[1], c) + grad(u)[0][1] + dot(c, grad(u)[1, :]), (1, 1))][
        0
    ] == pytest.approx(2.8)
    sides = ds("left") + ds("right", metadata={}, domain=V.mesh)
    assert result[pc.det(grad(u)) * sides][0] == pytest.approx(-3)
    assert list(result) == ["u"]


def test_an_algebraic_component_of_a_vector():
    y = pc.State("y", pc.Lagrange(pc.interval(2), 1, (2,)), initial=[1, 0])
    form = ((Dt(y[0]) + y[1]) * y.test[0] + (y[1] - y[0]) * y.test[1]) * dx
    result = pc.simulate(pc.Problem(form=form, horizon=1, steps=40, scheme="crank_nicolson"))
    assert result["y"][:, 1] == pytest.approx(np.exp(-result.times), abs=1e-4)


def test_an_equation_without_dt_holds_at_the_end_with_data_and_restarts_exactly():
    y, w, u = pc.State("y"), pc.State("w"), pc.Control("u")
    form = (Dt(y) - w) * y.test + (w - pc.Data([0, 1], times=[0, 1]) - u) * w.test
    problem = pc.Problem(form=form, horizon=1, steps=4, scheme="crank_nicolson")
    whole = pc.simulate(problem, {"u": 1})
    assert whole["w"][1:] == pytest.approx(whole.times[1:] + 1)
    rest = pc.simulate(problem.replace(horizon=0.5, steps=2), whole, whole.state(0.5) | {"t": 0.5})
    assert rest["y"] == pytest.approx(whole["y"][2:])


def test_a_vector_times_a_matrix_is_dot():
    w, matrix = pc.State("w", pc.Lagrange(pc.rectangle(1, 1), shape=2)), [[1, 2], [3, 4]]
    assert list(w @ pc.as_matrix(matrix)) == [w[0] + 3 * w[1], 2 * w[0] + 4 * w[1]]


def test_data_as_a_csv_reader_gives_it():
    table, y = np.float32([[0, 1], [0.35, 2], [0.7, 3]]), pc.State("y")
    load = pc.Data(table[:, 1:], times=table[:, :1])
    problem = pc.Problem(form=(Dt(y) - load) * y.test, horizon=0.7, steps=4)
    assert pc.simulate(problem)["y"][-1] == pytest.approx(1.4)


def test_a_projection_is_orthogonal():
    V = pc.Lagrange(pc.interval(1))
    assert pc.project(V.x[0] ** 2, V) == pytest.approx([-1 / 6, 5 / 6])


def test_a_table_is_read_as_numpy_reads_it():
    y, knots, heights = pc.State("y", initial=-1), [0, 1, 3], [2, 5, -1]
    result = pc.simulate(pc.Problem(form=(Dt(y) - 1) * y.test, horizon=5, steps=20))
    wanted = np.interp(result["y"], knots, heights)
    assert result[pc.interp(y, knots, heights)] == pytest.approx(wanted)


def test_a_delta_whose_factor_vanishes_is_no_source():
    space = pc.Lagrange(pc.interval(4))
    y, x = pc.State("y", space), space.x[0]
    bend = pc.div(pc.grad(abs(x - 0.5) ** 3))
    result = pc.simulate(pc.Problem(form=(y - bend) * y.test * pc.dx))
    np.testing.assert_allclose(result["y"][-1], 6 * abs(space.points[:, 0] - 0.5), atol=1e-12)
    with pytest.raises(pc.DeclarationError, match="Dirac"):
        pc.Problem(form=(y - pc.div(pc.grad(abs(x - 0.5)))) * y.test * pc.dx)
