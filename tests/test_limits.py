"""Work that cannot fit, that is interrupted, or that fails for one instance of many."""

import pytest

import pdectrl as pc
from pdectrl import Dt, memory
from pdectrl.optimize import adjoint
from pdectrl.optimize.direct import method as direct


def heat(**arguments):
    return pc.load_problem("heat2d", **arguments)


@pytest.mark.parametrize(
    ("job", "remedy"),
    [
        (lambda: pc.box(1000, 1000, 1000), "fewer cells"),
        (lambda: pc.rectangle(9, 9).refined(400), "fewer cells"),
        (lambda: pc.simulate(heat(cells=600)), "coarser mesh"),
        (lambda: pc.simulate(pc.load_problem("cart", steps=10**9)), "fewer steps"),
        (lambda: pc.simulate(heat(steps=10**5)), "`keep`"),
        (lambda: pc.simulate(heat(), params=[{}] * 10**4), "fewer at a time"),
        (lambda: pc.solve(heat(steps=10**4)), "`substeps`"),
        (lambda: pc.solve(heat(cells=64), "direct"), "method='adjoint'"),
    ],
)
def test_work_that_cannot_fit_is_refused(job, remedy, monkeypatch):
    monkeypatch.setattr(memory, "room", lambda: 5e7)
    with pytest.raises(pc.SizeError, match=f"needs about .* GB .* 0.4 GB are free.*{remedy}"):
        job()


@pytest.mark.parametrize(("method", "module"), [("adjoint", adjoint), ("direct", direct)])
def test_an_interrupted_solve_leaves_its_last_iterate(method, module, monkeypatch):
    problem, progress, calls = pc.load_problem("burgers"), module.progress, iter(range(4))

    def interrupting(label):
        def update():
            if next(calls, None) is None:
                raise KeyboardInterrupt

        bar = progress(label)
        bar.update = update
        return bar

    best = pc.solve(problem, method)
    monkeypatch.setattr(module, "progress", interrupting)
    with pytest.raises(KeyboardInterrupt) as caught:
        pc.solve(problem, method)
    monkeypatch.undo()
    last = caught.value.result
    assert best.cost < pc.simulate(problem, last).cost < pc.simulate(problem).cost / 2
    assert pc.solve(problem, method, guess=last).cost == pytest.approx(best.cost, rel=1e-8)


@pytest.mark.parametrize("controls", [None, lambda obs: {"u": 0.0}])
def test_one_diverging_instance_does_not_spoil_its_batch(controls):
    y, u = pc.State("y"), pc.Control("u")
    problem = pc.Problem(form=(Dt(y) - y**2 - u) * y.test, final_cost=y, horizon=1, steps=100)
    first, failed, last = pc.simulate(problem, controls, [{"y": 0.5}, {"y": 3.0}, {"y": -1.0}])
    assert [first.cost, last.cost] == pytest.approx([1.0, -0.5], rel=0.02)
    assert first["y"] == pytest.approx(pc.simulate(problem, params={"y": 0.5})["y"], rel=1e-10)
    assert first and not failed
    for use in (lambda: failed.cost, lambda: failed["y"]):
        with pytest.raises(pc.StepError, match="In step .* blow up"):
            use()
