"""Exact control by HUM."""

import numpy as np
import pytest
from helpers import diffusion
from linear_problems import null_control
from slides import relative_miss

import pdectrl as pc
from pdectrl import Constraint, Control, Dt, State, at, dx, pi, sin, t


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
