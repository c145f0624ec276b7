"""The linear solvers, against dense algebra and against each other."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import diffusion
from hypothesis import given, settings
from hypothesis import strategies as st

import pdectrl as pc
from pdectrl import Dt, div, dot, dx, grad, inner, sym
from pdectrl.kernels import linear, ordering
from pdectrl.kernels.chebyshev import chebyshev
from pdectrl.kernels.sparse import Matrices, Pattern
from pdectrl.model.episode import model_of


@given(
    seed=st.integers(0, 999),
    size=st.integers(1, 150),
    density=st.sampled_from([0.01, 0.05, 0.4]),
    symmetric=st.booleans(),
    width=st.sampled_from([1, 3, 9]),
    shared=st.booleans(),
    transpose=st.booleans(),
)
@settings(max_examples=150)
def test_factors_agree_with_dense_solves(seed, size, density, symmetric, width, shared, transpose):
    rng = np.random.default_rng(seed)
    mask = rng.random((size, size)) < density
    dense = rng.normal(size=(1 if shared else width, size, size)) * mask
    dense = dense + dense.transpose(0, 2, 1) if symmetric else dense
    dense[:, rng.random(size) < 0.2] = 0.0  # Rows like a Dirichlet value's.
    dense += np.eye(size) * (1 + abs(dense).sum(axis=2, keepdims=True))
    pattern = Pattern((size, size), [np.nonzero(dense[0])])
    matrices = Matrices(pattern, dense[:, *pattern.entries].T.copy())
    right = rng.normal(size=(size, width))
    found = linear.Solver(pattern, 2).quick(matrices).solve(right, transpose)
    wanted = np.linalg.solve(dense.transpose(0, 2, 1) if transpose else dense, right.T[:, :, None])
    assert found == pytest.approx(wanted[:, :, 0].T, abs=1e-12)


def test_nested_dissection_fills_in_less_than_minimum_degree():
    pattern = model_of(pc.load_problem("heated_plate", refinements=3)).dynamics.derivative.pattern
    assert ordering.Ordering(pattern, 2).entries < 0.95 * ordering.Ordering(pattern, 1).entries


def test_chebyshev_inverts_a_mass_matrix_and_declines_a_stiffness_matrix():
    mass, stiffness = (
        sp.diags_array([side, middle, side], offsets=[-1, 0, 1], shape=(500, 500)).tocsr()
        for side, middle in ((1.0, 4.0), (-1.0, 2.0))
    )
    wanted = np.random.default_rng(0).normal(size=(500, 40))
    assert chebyshev(mass).solve(mass @ wanted) == pytest.approx(wanted, abs=1e-4)
    assert chebyshev(stiffness) is None


def heat(V):
    y, u = pc.State("y", V, dirichlet={"left": pc.t}), pc.Control("u", V)
    return diffusion(y, 0.1) - u * y.test * dx, (y - V.x[1]) ** 2 * dx + 0.01 * u**2 * dx


def transport(V):
    y, u = pc.State("y", V, initial=V.x[0], dirichlet=0), pc.Control("u")
    form = diffusion(y, 0.05) + (y.dx(0) + y**3 - u) * y.test * dx
    return -form, (y - 1) ** 2 * dx + 0.01 * u**2


def two_units(V):
    y, c, u = pc.State("y", V, 1), pc.State("c", V, 1e-9 * V.x[0]), pc.Control("u")
    first = diffusion(y) + (1e9 * c - u) * y.test * dx
    return first + 1e-4 * (diffusion(c) - 2e-9 * y * c.test * dx), (1e9 * c) ** 2 * dx + u**2


def solid(V):
    w = pc.State("w", pc.Lagrange(V.mesh, shape=3), dirichlet={"left": 0})
    u, strain = pc.Control("u"), sym(grad(w))
    form = dot(Dt(w), w.test) + inner(strain, grad(w.test)) + div(w) * div(w.test) - u * w.test[1]
    return form * dx, (w[1] - 1) ** 2 * dx + 0.01 * u**2


def indefinite(V):
    """Multigrid stalls on Helmholtz's equation, so the factors take over."""
    y, u = pc.State("y", V, dirichlet=0), pc.Control("u")
    form = (dot(grad(y), grad(y.test)) - 777 * y * y.test - u * V.x[0] * y.test) * dx
    return form, (y - 1) ** 2 * dx + 1e-6 * u**2


@pytest.mark.parametrize("declare", [heat, transport, two_units, solid, indefinite])
def test_multigrid_gives_what_the_factors_give(declare, monkeypatch):
    form, cost = declare(pc.Lagrange(pc.box(9, 9, 9)))
    problem = pc.Problem(form=form, running_cost=cost, horizon=1.0, steps=5)
    run, best = pc.simulate(problem, {"u": 1}), pc.solve(problem, "adjoint")
    monkeypatch.setattr(linear, "_SMALL", 0)
    monkeypatch.setattr(linear, "_FILL_IN", 0)
    problem = problem.replace()
    assert model_of(problem).dynamics.solver.is_iterative
    for state in problem.states:
        wanted = run[state.name]
        found = pc.simulate(problem, {"u": 1})[state.name]
        assert found == pytest.approx(wanted, abs=1e-10 * abs(wanted).max())
    assert pc.solve(problem, "adjoint").cost == pytest.approx(best.cost, rel=1e-9)


def test_multigrid_names_a_singular_system(monkeypatch):
    monkeypatch.setattr(linear, "_SMALL", 0)
    monkeypatch.setattr(linear, "_FILL_IN", 0)
    y = pc.State("y", pc.Lagrange(pc.box(8, 8, 8)))
    with pytest.raises(pc.StepError, match="singular in 'y'"):
        pc.simulate(pc.Problem(form=(dot(grad(y), grad(y.test)) - y.test) * dx))
