"""Linearization and controllability."""

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
from helpers import rod
from linear_problems import LINEAR, heat

import pdectrl as pc
from pdectrl import Control, Dt, State, at, ds, dx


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
