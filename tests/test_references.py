"""Costs that other tools and closed forms give."""

import numpy as np
import pytest
from pdectrl.problems import burgers1d, cart, heat2d

import pdectrl as pc

HEAT = {16: 0.00194774846634, 32: 0.00195906506196, 64: 0.00196190308385}
BURGERS = {128: 0.176254371538, 512: 0.17626522897}


def test_costs_with_no_control():
    assert pc.simulate(heat2d.problem(32)).cost == pytest.approx(0.141760004582, rel=1e-10)
    assert pc.simulate(heat2d.problem(64)).cost == pytest.approx(0.142106528095, rel=1e-10)
    assert pc.simulate(burgers1d.problem(128)).cost == pytest.approx(17.219058886, rel=1e-10)


@pytest.mark.parametrize(
    ("method", "cells"), [*(("adjoint", n) for n in HEAT), ("direct", 16), ("direct", 32)]
)
def test_heat(method, cells):
    assert pc.solve(heat2d.problem(cells), method).cost == pytest.approx(HEAT[cells], rel=1e-8)


@pytest.mark.parametrize("method", ["adjoint", "direct"])
def test_bounded_heat(method):
    best = pc.solve(heat2d.problem(16, limit=3), method)
    assert best.cost == pytest.approx(0.0019575987, rel=1e-7)
    assert 3 - 1e-6 < best["f"].max() <= 3


@pytest.mark.parametrize("method", ["adjoint", "direct"])
@pytest.mark.parametrize("cells", BURGERS)
def test_burgers(method, cells):
    assert pc.solve(burgers1d.problem(cells), method).cost == pytest.approx(
        BURGERS[cells], rel=1e-8
    )


@pytest.mark.parametrize("method", ["auto", "adjoint", "direct"])
def test_cart(method):
    starts = np.array([-0.9, -0.5])
    results = pc.solve(cart.problem(), method, [{"start": start} for start in starts])
    assert [r.cost for r in results] == pytest.approx(510000 / 50083 * starts**2, rel=1e-9)
    middles = np.arange(0.01, 1, 0.02)
    assert results[0]["u"] == pytest.approx(-0.9 * (1700 * middles / 167 - 2600 / 501), abs=5e-3)


@pytest.mark.parametrize(
    ("make", "sizes"), [(heat2d.problem, (16, 32, 64)), (burgers1d.problem, (128, 256, 512))]
)
def test_work_does_not_grow_with_the_mesh(make, sizes):
    coarse, *finer = (pc.solve(make(cells), "adjoint") for cells in sizes)
    for result in finer:
        assert result.iterations <= coarse.iterations + 1
        assert result.products <= 1.15 * coarse.products


@pytest.mark.parametrize("factor", [1e-6, 1e6])
@pytest.mark.parametrize("method", ["adjoint", "direct"])
@pytest.mark.parametrize("problem", [heat2d.problem(6, 3, 10), burgers1d.problem(32, 16)])
def test_the_scale_of_the_cost_plays_no_part(problem, method, factor):
    scaled = problem.replace(
        running_cost=factor * problem.running_cost, final_cost=factor * problem.final_cost
    )
    plain, other = pc.solve(problem, method), pc.solve(scaled, method)
    assert other.cost == pytest.approx(factor * plain.cost, rel=1e-8)
    assert other.iterations == plain.iterations


def test_mittelmann():
    for steps, error in ((30, 7.2e-5), (60, 1.8e-5), (120, 4.5e-6)):
        cost = pc.solve(pc.load_problem("boundary_control", steps=steps)).cost
        assert abs(cost - 2.71979880) == pytest.approx(error, rel=0.02)


def test_distributed_control():
    sizes = [{"cells": 24, "steps": steps, "degree": 3} for steps in (20, 40)]
    coarse, fine = (pc.solve(pc.load_problem("distributed_control", **s)).cost for s in sizes)
    assert (4 * fine - coarse) / 3 == pytest.approx(36.42579814, rel=1e-6)


@pytest.mark.parametrize("method", ["adjoint", "direct"])
def test_betts(method):
    best = pc.solve(pc.load_problem("state_constraint", steps=1000), method)
    assert best.cost == pytest.approx(0.468163, abs=1e-6)
    assert best.violations["floor"] < 1e-6


def test_cylinder():
    flow = pc.simulate(pc.load_problem("cylinder", refinements=1))
    assert flow["drag"][-1] == pytest.approx(5.57953523384, rel=5e-3)
    assert flow["drop"][-1] == pytest.approx(0.11752016697, rel=5e-3)


def test_poisson():
    problem = pc.load_problem("poisson")
    shape = np.sin(np.pi * problem["f"].space.points).prod(axis=1)
    exact = 2 * np.pi**2 * shape / (1 + 4e-4 * np.pi**4)
    assert pc.solve(problem)["f"][0] == pytest.approx(exact, abs=0.1)
