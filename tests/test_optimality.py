"""What is returned as an optimum is one: saddles are left, and what has none is refused."""

import numpy as np
import pytest
from helpers import diffusion
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

import pdectrl as pc
from pdectrl import Constraint, Control, Dt, State, dx

V = pc.Lagrange(pc.rectangle(3, 3))
m, q, rest = State("m", initial=1), Control("q"), State("rest")


def problem(**changes):
    return pc.Problem(**{"horizon": 1, "steps": 4} | changes)


def ode(right, state=m, **changes):
    return problem(form=(Dt(state) - right) * state.test, **changes)


COLD = State("z", V, dirichlet=0)
HARD = {
    "no lower bound": ode(q, running_cost=m),
    "[Ll]oosen": ode(
        Control("q", lower=0, upper=1), running_cost=m, constraints=[Constraint("c", m, 5)]
    ),
    "'hot'": problem(
        form=diffusion(COLD) - q * COLD.test * dx,
        running_cost=q**2,
        constraints=[Constraint("hot", COLD, 1)],
    ),
}


@pytest.mark.parametrize("method", ["adjoint", "direct"])
@pytest.mark.parametrize("message", HARD)
def test_a_problem_without_a_solution(method, message, capfd):
    with pytest.raises(pc.ConvergenceError, match=message):
        pc.solve(HARD[message], method)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("method", ["adjoint", "direct"])
def test_an_unconverged_solve_raises_with_its_last_iterate(method):
    burgers = pc.load_problem("burgers1d", cells=16, steps=8)
    with pytest.raises(pc.ConvergenceError, match="max_iterations") as caught:
        pc.solve(burgers, method, max_iterations=2)
    assert caught.value.result.cost < pc.simulate(burgers).cost


@pytest.mark.parametrize("method", ["adjoint", "direct"])
def test_a_saddle_is_not_taken_for_the_optimum(method):
    found = pc.solve(ode(q, running_cost=q**2, final_cost=((m - 1) ** 2 - 2) ** 2), method)
    assert found.cost == pytest.approx(1.75)


PLUS, BOTH = Control("q", lower=0, upper=2), Control("q", lower=-1, upper=1)
SADDLES = {
    "at a cost of zero": (ode(BOTH, rest, running_cost=BOTH**2 / 10, final_cost=-(rest**2)), -0.9),
    "in tiny units": (
        ode(q, rest, running_cost=1e-9 * q**2, final_cost=1e-8 * (rest**4 - 2 * rest**2)),
        -0.9025e-8,
    ),
    "on a bound": (
        ode(PLUS, rest, running_cost=PLUS**2 / 10, final_cost=(rest**2 - 1) ** 2),
        0.0975,
    ),
    "through the equation": (
        ode(q**2, rest, running_cost=q**2 / 10, final_cost=(rest - 1) ** 2),
        0.0975,
    ),
    "in one control of two": (
        problem(
            form=(Dt(m) - Control("u")) * m.test + (Dt(rest) - BOTH) * rest.test,
            running_cost=BOTH**2 / 10,
            final_cost=m**2 - rest**2,
        ),
        -0.9,
    ),
}


@pytest.mark.parametrize("method", ["adjoint", "direct"])
@pytest.mark.parametrize("where", SADDLES)
def test_a_start_on_a_saddle(where, method):
    declared, optimum = SADDLES[where]
    assert pc.solve(declared, method).cost / optimum == pytest.approx(1)


@pytest.mark.parametrize("method", ["adjoint", "direct", "riccati"])
@pytest.mark.parametrize(
    "costs",
    [
        {"final_cost": rest},
        {"running_cost": 0.7 * rest, "final_cost": 1.3 * rest**2},
        {"running_cost": q**2 - 20 * rest**2},
    ],
    ids=["linear", "valley", "indefinite"],
)
def test_an_unbounded_quadratic_is_named(costs, method):
    with pytest.raises(pc.ConvergenceError, match="no lower bound"):
        pc.solve(ode(q + 0.3 * rest, rest, **costs), method)


@pytest.mark.parametrize("rate", [-1.87, -0.7, 0, 0.3])
@pytest.mark.parametrize("steps", [3, 5, 12])
def test_rounding_gives_a_valley_no_floor(rate, steps):
    costs = {"running_cost": 0.7 * m, "final_cost": 1.3 * m**2}
    with pytest.raises(pc.ConvergenceError, match="no lower bound"):
        pc.solve(ode(q + rate * m, steps=steps, **costs), "adjoint")


@pytest.mark.parametrize("price", [1e-4, 1e-8])
def test_a_valley_with_a_far_floor(price):
    deep = ode(q, running_cost=0.7 * m + price * q**2, final_cost=1.3 * m**2)
    assert pc.solve(deep, "adjoint").cost == pytest.approx(pc.solve(deep, "riccati").cost)


def test_hum_refuses_an_energy_that_can_be_negative():
    target = [Constraint("target", m, 0, 0, final=True)]
    with pytest.raises(pc.InputError, match="can be negative"):
        pc.solve(ode(q, running_cost=(pc.t - 0.3) * q**2, constraints=target), "hum")


def test_riccati_names_a_singular_step():
    with pytest.raises(pc.StepError, match="singular"):
        pc.solve(ode(4 * m + q, running_cost=q**2 + m**2), "riccati")


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(-8, 8), min_size=4, max_size=4), st.sampled_from(["adjoint", "direct"]))
def test_nothing_nearby_is_lower(numbers, method):
    start, rate, running, final = np.array(numbers) / 4
    costs = {"running_cost": running * rest**2 + BOTH**2 / 8, "final_cost": final * rest**2}
    found = pc.solve(ode(rate * rest + BOTH, rest, **costs), method, {"rest": start})

    def by_hand(controls):
        y, total = start, 0.0
        for u in controls:
            y = (y + u / 4) / (1 - rate / 4)
            total += (running * y**2 + u**2 / 8) / 4
        return total + final * y**2

    near = np.clip(found["q"][:, None] + [-0.02, 0.02], -1, 1)
    lowest = minimize(by_hand, near @ [0.3, 0.7], bounds=near).fun
    assert found.cost <= lowest + 1e-8 * (1 + abs(lowest))


@pytest.mark.parametrize("method", ["adjoint", "direct", "riccati"])
def test_a_cost_that_falls_below_zero_is_not_unbounded(method):
    found = pc.solve(ode(q, rest, running_cost=q**2, final_cost=1e6 * rest), method)
    assert found.cost == pytest.approx(-2.5e11)


@pytest.mark.parametrize("method", ["adjoint", "direct"])
def test_an_unstable_plant_meets_its_target(method):
    line = pc.Lagrange(pc.interval(30))
    y, u = State("y", line, initial=pc.sin(pc.pi * line.x[0]), dirichlet=0), Control("u", line)
    unstable = problem(
        form=diffusion(y) - (25 * y + u) * y.test * dx,
        running_cost=u**2 * dx,
        constraints=[Constraint("target", y, 0, 0, final=True)],
        steps=40,
    )
    found = pc.solve(unstable, method)
    assert abs(found["y"][-1]).max() < 1e-6
    # The start is the first mode alone, so the least energy is that of a scalar recurrence.
    cosine = np.cos(np.pi / 30)
    growth = 1 / (1 - (25 - 5400 * (1 - cosine) / (2 + cosine)) / 40)
    energy = 40 * growth**80 / (growth ** np.arange(2, 81, 2)).sum()
    assert found.cost == pytest.approx(energy * (2 + cosine) / 6)


def test_an_unstable_plant_does_not_hide_a_contradiction():
    both = [Constraint("low", m, upper=0, final=True), Constraint("high", m, 0.01, final=True)]
    with pytest.raises(pc.ConvergenceError, match="no control meets"):
        pc.solve(ode(12 * m + q, running_cost=q**2, constraints=both, steps=100))


@pytest.mark.parametrize("method", ["adjoint", "direct"])
def test_a_constraint_with_no_slope_at_the_start(method):
    away = [Constraint("away", rest**2, 1, final=True)]
    found = pc.solve(ode(q, rest, running_cost=q**2, constraints=away), method)
    assert found.cost == pytest.approx(1)


def test_a_constraint_without_a_value_is_violated():
    falling = ode(-2, constraints=[Constraint("root", pc.sqrt(m), 0.1)])
    assert pc.simulate(falling).violations == {"root": np.inf}


def test_a_cost_that_falls_to_a_stiff_wall_is_not_unbounded():
    z, u = State("z", initial=0.01), Control("u", lower=0, upper=1e4)
    cost = 1 - pc.exp(z / 20) + 1e8 * pc.max_value(u - 100, 0) ** 2 + 1e-4 * u**2
    walled = ode(u - z, z, running_cost=cost, steps=5)
    # The wall stands for a bound.
    bounded = Control("u", lower=0, upper=100)
    cost = 1 - pc.exp(z / 20) + 1e-4 * bounded**2
    reference = pc.solve(ode(bounded - z, z, running_cost=cost, steps=5), "direct")
    assert pc.solve(walled, "adjoint").cost == pytest.approx(reference.cost, rel=1e-6)


def test_a_loose_tolerance_still_keeps_constraints():
    z, u = State("z", initial=0.01), Control("u", lower=-1e3, upper=1e3)
    kept = ode(u - z, z, running_cost=-(z**4), constraints=[Constraint("c", z, -10, 10)])
    assert abs(pc.solve(kept, "adjoint", tolerance=1e-3)["z"]).max() < 10.02
