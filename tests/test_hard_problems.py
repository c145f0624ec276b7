"""Well-posed problems that are badly scaled, unstable, degenerate or not smooth."""

import numpy as np
import pytest
from helpers import diffusion

import pdectrl as pc
from pdectrl import Constraint, Control, Dt, State, div, dot, ds, dx, grad, inner, pi, sin, sym, t

METHODS = pytest.mark.parametrize("method", ["adjoint", "direct"])
V = pc.Lagrange(pc.interval(20))
(X,) = V.x


def agreed(problem, rel=1e-7):
    adjoint, direct = (pc.solve(problem, method) for method in ("adjoint", "direct"))
    assert adjoint.cost == pytest.approx(direct.cost, rel=rel)
    assert pc.simulate(problem, direct).cost == pytest.approx(direct.cost, rel=rel)
    return direct


def poisson(source, cost, **changes):
    y = State("y", V, dirichlet=0)
    form = (dot(grad(y), grad(y.test)) - source * y.test) * dx
    return pc.Problem(form=form, running_cost=cost(y), **{k: f(y) for k, f in changes.items()})


def integrator(u, cost, right=None, **changes):
    s = State("s")
    form = (Dt(s) - (u if right is None else right(s))) * s.test
    changes = {name: make(s) for name, make in changes.items()}
    return pc.Problem(form=form, running_cost=(s - 1) ** 2 + cost, horizon=1, steps=10, **changes)


@pytest.mark.parametrize("inertia", [0, 1e-6])
def test_a_long_cantilever(inertia):
    W = pc.Lagrange(pc.rectangle(20, 2, upper=(10, 1)), 2, (2,))
    u, f = State("u", W, dirichlet={"left": 0}), Control("f", W, on="top")
    w = u.test
    inside = inertia * dot(Dt(u), w) + 2 * inner(sym(grad(u)), grad(w)) + div(u) * div(w) + w[1]
    cost = u**2 * dx + 1e-2 * f**2 * ds("top")
    agreed(pc.Problem(form=inside * dx - dot(f, w) * ds, running_cost=cost, horizon=1, steps=2))


@pytest.mark.parametrize("horizon", [3, 5])
def test_an_unstable_equation(horizon):
    y, u = State("y", V, initial=0.1 * sin(pi * X), dirichlet=0), Control("u", V)
    form = diffusion(y) - (20 * y + u) * y.test * dx
    problem = pc.Problem(
        form=form, running_cost=(y**2 + u**2) * dx, horizon=horizon, steps=50 * horizon
    )
    assert pc.solve(problem).cost == pytest.approx(0.09068036, rel=1e-6)
    with pytest.raises(pc.ConvergenceError, match="amplify"):
        pc.solve(problem, "adjoint")


@METHODS
@pytest.mark.parametrize("loose", [1e3, 1e10])
def test_a_bound_that_is_loose_in_some_rows(method, loose):
    u = Control("u", V)

    def solved(bound):
        upper = np.where(V.points[:, 0] > 0.5, 0.5, bound)
        problem = poisson(
            u,
            lambda y: ((y - 1) ** 2 + 1e-3 * u**2) * dx,
            constraints=lambda y: [Constraint("c", y, upper=upper)],
        )
        return pc.solve(problem, method).cost

    assert solved(loose) == pytest.approx(solved(np.inf), rel=1e-6)
    g = Control("g")
    late = [
        integrator(
            g,
            g**2,
            constraints=lambda s, b=b: [Constraint("c", s, upper=pc.conditional(t > 0.55, 0.1, b))],
        )
        for b in (1, loose)
    ]
    assert pc.solve(late[1], method).cost == pytest.approx(pc.solve(late[0], method).cost, rel=1e-6)


def test_a_linear_program():
    u = Control("u", V, 0, 30)
    floor = 0.2 - 4 * (X - 0.5) ** 2
    agreed(poisson(u, lambda y: u * dx, constraints=lambda y: [Constraint("c", y, floor)]), 1e-6)


@METHODS
def test_a_sparse_control(method):
    """|f| as it is, against the same with f split into two positive parts."""
    f, up, down = Control("f", V), Control("up", V, 0), Control("down", V, 0)

    def problem(source, size):
        price = 1e-5 * source**2 * dx + 2e-3 * size * dx(scheme="nodal")
        return poisson(source, lambda y: (y - sin(3 * pi * X)) ** 2 * dx + price)

    split = pc.solve(problem(up - down, up + down), method).cost
    assert split == pytest.approx(0.13083993, rel=1e-7)
    assert pc.solve(problem(f, abs(f)), method).cost == pytest.approx(split, rel=1e-6)


@METHODS
def test_a_cost_with_max(method):
    u, positive = Control("u"), Control("u", lower=0)
    smooth = pc.solve(integrator(positive, 0.3 * positive + 0.1 * positive**2), method).cost
    kinked = integrator(u, 0.3 * pc.max_value(u, -2 * u) + 0.1 * u**2)
    assert pc.solve(kinked, method).cost == pytest.approx(smooth, rel=1e-6)


def test_infinite_derivatives_at_a_bound():
    q = Control("q", lower=0, upper=1)
    agreed(integrator(q, q**1.5))
    agreed(integrator(q, q, lambda s: pc.sqrt(q)))
    agreed(integrator(q, q, lambda s: 2 + pc.ln(q)))


def test_a_power_that_is_a_parameter():
    u, k = Control("u"), pc.Parameter("k", 1.0)
    assert agreed(integrator(u, u**2, lambda s: u - s**k)).cost == pytest.approx(
        pc.solve(integrator(u, u**2, lambda s: u - s)).cost
    )


def test_a_tank_that_fills_from_empty_and_drains_dry():
    h, q = State("h"), Control("q")
    form = (Dt(h) + pc.sqrt(pc.max_value(h, 0)) - q) * h.test
    problem = pc.Problem(form=form, horizon=3, steps=30)
    assert pc.simulate(problem, params={"h": 1.0})["h"][-1] == pytest.approx(0, abs=1e-12)
    filled = pc.simulate(problem.replace(form=(Dt(h) + pc.sqrt(h) - q) * h.test), {"q": 1})["h"][1]
    assert 10 * filled + np.sqrt(filled) == pytest.approx(1)


def test_a_large_offset():
    u = Control("u")
    y = State("y", V, initial=101325, dirichlet={"left": 101325 + u})
    problem = pc.Problem(
        form=diffusion(y),
        running_cost=(y - 101325.01) ** 2 * dx + 1e-3 * u**2,
        constraints=[Constraint("c", y, upper=101325.011)],
        horizon=1,
        steps=10,
    )
    agreed(problem, 1e-6)


@pytest.mark.parametrize("weight", [1e8, 1e16])
def test_weights_far_apart(weight):
    a, b, u, w = State("a"), State("b"), Control("u"), Control("w")
    problem = pc.Problem(
        form=(Dt(a) - u) * a.test + (Dt(b) - w) * b.test,
        running_cost=u**2 + w**2,
        final_cost=weight * (a - 1) ** 2 + (b - 1) ** 2,
        horizon=1,
        steps=10,
    )
    assert agreed(problem).cost == pytest.approx(1.5)


@METHODS
@pytest.mark.parametrize("limit", [np.inf, 10])
def test_an_optimum_of_zero(method, limit):
    u = Control("u", lower=-limit, upper=limit)
    assert pc.solve(integrator(u, 0, lambda s: u + u**3 / 100), method).cost < 1e-12


def test_a_jump_in_a_state_is_implicit():
    s = State("s", initial=-0.05)
    form = (Dt(s) - 1 - pc.conditional(s > 0, 1, 0)) * s.test
    assert pc.simulate(pc.Problem(form=form, horizon=0.1, steps=1))["s"][1] == pytest.approx(0.15)


def test_a_constraint_that_the_start_already_meets():
    u = Control("u", V)
    agreed(
        poisson(
            u,
            lambda y: ((y - X) ** 2 + 1e-3 * u**2) * dx,
            constraints=lambda y: [Constraint("c", u * dx, 0, 0)],
        ),
        1e-6,
    )


def test_a_kink_in_any_unit():
    u = Control("u")
    plain, large = (
        pc.solve(
            integrator(u, 0.3 * abs(u / k) + 0.1 * (u / k) ** 2, lambda s, k=k: u / k), "adjoint"
        )
        for k in (1, 1e6)
    )
    assert large.cost == pytest.approx(plain.cost, rel=1e-6)


@METHODS
@pytest.mark.parametrize("level", [0.7, 293.15])
def test_a_start_that_is_already_at_a_cost_of_zero(method, level):
    y, u = State("y", V, level, dirichlet=level), Control("u", lower=-1, upper=1)
    form = diffusion(y) + (y**2 - level**2 - u) * y.test * dx
    problem = pc.Problem(form=form, running_cost=(y - level) ** 2 * dx + u**2, horizon=1, steps=7)
    assert pc.solve(problem, method).cost < 1e-20


@pytest.mark.parametrize("stiffness", 10.0 ** np.arange(14))
def test_newton_does_not_stop_on_a_stiff_kink(stiffness):
    y = State("y", initial=2)
    form = (Dt(y) + stiffness * pc.max_value(y - 1, 0) + y**3 + 4) * y.test
    assert pc.simulate(pc.Problem(form=form, horizon=1, steps=1))["y"][1] == pytest.approx(
        -1, 1e-11
    )


def test_a_system_that_turns_singular_later_is_named():
    y, u = State("y", V), Control("u")
    form = (dot(grad(y), grad(y.test)) + (u * y - 1) * y.test) * dx
    with pytest.raises(pc.StepError, match="step 2.*singular"):
        pc.simulate(pc.Problem(form=form, horizon=1, steps=3), {"u": [1, 0, 1]})


def test_direct_returns_no_states_that_its_controls_do_not_lead_to():
    W = pc.Lagrange(pc.interval(12))
    s, a, b = Control("s", static=True), Control("a", W), Control("b", W, on="right")
    y = State("y", W, initial=sin(pi * X) * (1 + s), dirichlet={"left": 0})
    source = (y * y.dx(0) - a - pc.cos(t)) * y.test * dx - b * y.test * ds("right")
    problem = pc.Problem(
        form=diffusion(y, 0.1) + source,
        running_cost=(y**2 + 0.1 * a**2 + 0.001 * Dt(a) ** 2 + t * y) * dx + b**2 * ds("right"),
        final_cost=y**2 * dx + s**2,
        horizon=1,
        steps=7,
    )
    params = {"t": 0.3, "a": 0.2}
    with pytest.raises(pc.ConvergenceError, match="not those that a simulation"):
        pc.solve(problem, "direct", params)
    best = pc.solve(finer := problem.replace(steps=28), "direct", params)
    assert pc.simulate(finer, best, params).cost == pytest.approx(best.cost, rel=1e-8)
