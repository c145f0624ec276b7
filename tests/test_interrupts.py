"""Ctrl-C, and several threads."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import diffusion, rod

import pdectrl as pc
from pdectrl.learn import apg
from pdectrl.linear import hum
from pdectrl.optimize import adjoint, identify
from pdectrl.optimize.direct import method as direct


def interrupt(monkeypatch, module, updates):
    """A real SIGINT, after the module's progress bar has moved that often."""
    progress, calls = module.progress, iter(range(updates, -999, -1))

    def interrupting(label):
        bar = progress(label)
        bar.update = lambda: next(calls) or signal.raise_signal(signal.SIGINT)
        return bar

    monkeypatch.setattr(module, "progress", interrupting)


@pytest.fixture(autouse=True)
def usual_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.mark.parametrize(("method", "module"), [("adjoint", adjoint), ("direct", direct)])
def test_a_solve_leaves_its_last_iterate(method, module, monkeypatch):
    problem = pc.load_problem("burgers")
    best = pc.solve(problem, method)
    interrupt(monkeypatch, module, 4)
    with pytest.raises(KeyboardInterrupt) as caught:
        pc.solve(problem, method)
    monkeypatch.undo()
    last = caught.value.result
    assert best.cost < pc.simulate(problem, last).cost < pc.simulate(problem).cost / 2
    assert pc.solve(problem, method, guess=last).cost == pytest.approx(best.cost, rel=1e-8)


def test_hum_leaves_a_control_that_comes_nearer(monkeypatch):
    V, u = pc.Lagrange(pc.interval(12)), pc.Control("u")
    y = pc.State("y", V, initial=1)
    problem = pc.Problem(
        form=diffusion(y) - u * y.test * pc.ds("left"),
        running_cost=u**2,
        constraints=[pc.Constraint("target", y, 0, 0, final=True)],
        horizon=1,
        steps=40,
    )
    interrupt(monkeypatch, hum, 2)
    with pytest.raises(KeyboardInterrupt) as caught:
        pc.solve(problem, "hum")
    assert caught.value.result.violations["target"] < 0.1


def test_identify_leaves_its_last_values(monkeypatch):
    measured = pc.simulate(rod(), params={"k": 0.14})
    interrupt(monkeypatch, identify, 1)
    with pytest.raises(KeyboardInterrupt) as caught:
        pc.identify(rod(), "k", measured)
    assert caught.value.result["k"] == pytest.approx(0.14, rel=0.1)


def test_a_long_training_leaves_what_it_has_learned(monkeypatch):
    problem, loss, calls = pc.load_problem("cart", steps=10), apg._loss, iter(range(60, -1, -1))
    monkeypatch.setattr(
        apg, "_loss", lambda *given: loss(*given) if next(calls) else signal.raise_signal(2)
    )
    with pytest.warns(UserWarning, match="interrupted"):
        policy = pc.train(problem, "apg", 10**9, seed=0)
    assert pc.simulate(problem, policy).cost < pc.simulate(problem).cost / 2


@pytest.mark.parametrize("method", ["adjoint", "direct"])
def test_solves_from_several_threads(method):
    def costs(mapped, problem):
        instances = [{"k": 0.05 + k / 100, "size": 1 + k / 10} for k in range(12)]
        return list(mapped(lambda params: pc.solve(problem, method, params).cost, instances))

    with ThreadPoolExecutor(4) as pool:
        assert costs(pool.map, rod()) == costs(map, rod())
