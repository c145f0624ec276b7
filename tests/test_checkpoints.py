"""A horizon in many windows, with little kept, gives what one window gives."""

import tracemalloc

import numpy as np
import pytest
from helpers import diffusion, rod

import pdectrl as pc
from pdectrl import Dt, dx
from pdectrl.trajectory import horizon, trajectory


def smooth_control():
    V = pc.Lagrange(pc.interval(6))
    u, start = pc.Control("u", V), pc.Control("start", static=True)
    y = pc.State("y", V, initial=start * V.x[0], dirichlet={"left": 0})
    return pc.Problem(
        form=diffusion(y) + (y**3 - u - 0.1 * Dt(u)) * y.test * dx,
        running_cost=((y - 1) ** 2 + 0.01 * Dt(u) ** 2 + 0.01 * u**2) * dx + start**2,
        horizon=1.0,
        steps=21,
        substeps=2,
        scheme="crank_nicolson",
    )


def limited():
    problem = rod(steps=30)
    low = pc.Constraint("low", problem["y"] * dx, lower=0.3)
    return problem.replace(constraints=[low, pc.Constraint("end", low.expr, 0.4, 0.4, final=True)])


PROBLEMS = {
    "smooth control": smooth_control,
    "constraints": limited,
    "linear": lambda: pc.load_problem("heat2d", cells=4, steps=30),
    "wide": lambda: pc.load_problem("navier_stokes", cells=7, steps=17),
    "tensor": lambda: pc.load_problem("wavelet_heat", level=3, dim=2, steps=20),
}


def squeeze(monkeypatch, states, derivatives):
    for name, value in {"_WINDOW": 1, "_STATES": states, "_DERIVATIVES": derivatives}.items():
        monkeypatch.setattr(horizon, name, value)


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("kept", ["all", "states", "checkpoints"])
def test_windows_give_the_same_derivatives_and_optimum(name, kept, monkeypatch):
    problem = PROBLEMS[name]()
    whole, best = pc.objective(problem), pc.solve(problem, "adjoint")
    x, direction = np.random.default_rng(0).uniform(0, 0.3, (2, whole.size))
    states = {"all": 2**26, "states": (whole._horizon.model.unknowns.stop) * whole._horizon.count}
    squeeze(monkeypatch, states.get(kept, 0), 2**28 * (kept == "all"))
    cut = pc.objective(problem)
    assert len(cut._horizon.windows) > 2
    assert cut._horizon.keeps_states == (kept != "checkpoints")
    assert cut._horizon.keeps_vectors == (kept == "all")
    for found, wanted in zip(
        (*cut.value_and_grad(x), cut.hessp(x, direction)),
        (*whole.value_and_grad(x), whole.hessp(x, direction)),
        strict=True,
    ):
        assert found == pytest.approx(wanted, abs=1e-10 * np.abs(wanted).max())
    again = pc.solve(problem, "adjoint")
    assert again.cost == pytest.approx(best.cost, rel=1e-7)
    rate = pc.Dt(problem[problem.states[-1].name])
    assert again[rate] == pytest.approx(pc.simulate(problem, again)[rate], abs=1e-8)


def test_checkpoints_take_a_fraction_of_the_trajectorys_memory(monkeypatch):
    squeeze(monkeypatch, 0, 0)
    f = pc.objective(rod(cells=500, steps=4000))
    f.value_and_grad(np.zeros(f.size))
    tracemalloc.start()
    f.value_and_grad(np.ones(f.size))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * 8 * 500 * 4000


def test_a_result_that_would_not_fit_keeps_some_states_and_every_control(monkeypatch):
    problem = pc.load_problem("heat2d", cells=4, steps=30)
    whole = pc.solve(problem)
    monkeypatch.setattr(trajectory, "SMALL", 0)
    monkeypatch.setattr(trajectory, "room", lambda: 1500)
    thin = pc.solve(problem)
    assert thin.times == pytest.approx([*whole.times[::4], 1.0])
    assert thin["y"][:-1] == pytest.approx(whole["y"][::4])
    assert thin["f"] == pytest.approx(whole["f"])
    assert pc.simulate(problem, thin).cost == pytest.approx(whole.cost)


def test_memory_stays_flat():
    problem = rod()
    f, env = pc.objective(problem), pc.make_vec_env(problem, 64)
    rng, actions = np.random.default_rng(0), np.zeros((64, 1))
    env.reset(seed=0)

    def held_after(rounds):
        for _ in range(rounds):
            f.hessp(*rng.uniform(0, 1, (2, f.size)))
            for _ in range(7):
                env.step(actions)
        return tracemalloc.get_traced_memory()[0]

    held_after(3)
    tracemalloc.start()
    before, after = held_after(50), held_after(200)
    tracemalloc.stop()
    assert after - before < 300_000
