"""The additions that CONTRIBUTING.md shows do work, with no change to any other file."""

import re
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import pdectrl as pc
from pdectrl import Dt, dot, dx, grad, pi, sin
from pdectrl.forms.schemes import SCHEMES
from pdectrl.learn.train import ALGORITHMS
from pdectrl.optimize.solve import METHODS


@pytest.fixture(scope="module")
def added():
    page, names = (Path(__file__).parents[1] / "CONTRIBUTING.md").read_text("utf-8"), {}
    with patch.dict(SCHEMES), patch.dict(METHODS), patch.dict(ALGORITHMS):
        exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
        yield names


def test_a_scheme(added):
    y = pc.State("y", initial=1)
    problem = pc.Problem(form=(Dt(y) + y) * y.test, horizon=3, steps=3, scheme="galerkin")
    assert pc.simulate(problem)["y"] == pytest.approx(0.4 ** np.arange(4))


def test_an_element(added, tmp_path):
    def solved(cells):
        V = added["CrouzeixRaviart"](pc.rectangle(cells, cells))
        y, exact = pc.State("y", V, dirichlet=0), sin(pi * V.x[0]) * sin(pi * V.x[1])
        form = (dot(grad(y), grad(y.test)) - 2 * pi**2 * exact * y.test) * dx
        assert V.size == 3 * cells**2 + 2 * cells
        return pc.simulate(pc.Problem(form=form, final_cost=(y - exact) ** 2 * dx))

    coarse, fine = solved(8), solved(16)
    assert np.log2(coarse.cost / fine.cost) / 2 == pytest.approx(2, abs=0.1)
    fine.save(tmp_path / "result.h5")
    assert pc.simulate(pc.load(tmp_path / "result.h5").problem).cost == pytest.approx(fine.cost)


def test_an_optimizer(added):
    cart = pc.load_problem("cart", steps=10)
    assert pc.solve(cart, "lbfgs").cost == pytest.approx(pc.solve(cart, "direct").cost)


def test_a_learner(added, tmp_path):
    y, u = pc.State("y"), pc.Control("u", lower=-1, upper=1)
    problem = pc.Problem(form=(Dt(y) - u) * y.test, final_cost=(y - 0.5) ** 2, horizon=1, steps=2)
    pc.train(problem, "constants", 50, seed=0, spread=0.5).save(tmp_path / "policy.npz")
    assert pc.simulate(problem, pc.load_policy(tmp_path / "policy.npz")).cost < 0.02
