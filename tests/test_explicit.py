"""Explicit Euler and its stability check."""

import re

import numpy as np
import pytest
from helpers import diffusion
from linear_problems import X

import pdectrl as pc
from pdectrl import Control, Dt, State, dx, pi, sin, t


@pytest.mark.parametrize("level", [5, 9])
def test_explicit_euler_names_the_largest_stable_step(level):
    problem = pc.load_problem("wavelet_heat", level=level).replace(scheme="explicit_euler")
    with pytest.raises(pc.PdectrlError, match="unstable") as caught:
        pc.simulate(problem)
    limit = float(re.search(r"largest stable step is (\S+):", str(caught.value))[1])
    assert limit == pytest.approx(2 / (10 * 4**level / (4 * np.pi**2)), rel=1e-3)
    assert np.abs(pc.simulate(problem.replace(horizon=99.9 * limit))["y"]).max() < 5


def test_explicit_euler():
    x = State("x", initial=1)
    problem = pc.Problem(
        form=(Dt(x) + x - t) * x.test, running_cost=x, horizon=1, steps=2, scheme="explicit_euler"
    )
    result = pc.simulate(problem)
    assert (result["x"].tolist(), result.cost) == ([1, 0.5, 0.5], 0.75)
    stiffening = problem.replace(form=(Dt(x) + 30 * t * x) * x.test, steps=10)
    with pytest.raises(pc.PdectrlError, match="unstable"):
        pc.simulate(stiffening)


@pytest.mark.parametrize("cells", [400, 1500])
def test_explicit_euler_refuses_unstable_convection(cells):
    y = State("y", pc.Lagrange(pc.periodic(pc.interval(cells), "left", "right")), sin(2 * pi * X))
    form = diffusion(y, 1e-4) + (y.dx(0) - Control("u")) * y.test * dx
    problem = pc.Problem(form=form, horizon=1, steps=10, substeps=100, scheme="explicit_euler")
    for run in (pc.simulate, pc.solve):
        with pytest.raises(pc.PdectrlError, match="unstable"):
            run(problem)
