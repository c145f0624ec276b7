"""The CasADi functions are the package's own discrete problem."""

import gc
import pickle

import casadi as ca
import numpy as np
import pytest

import pdectrl as pc
from pdectrl import Dt, at, dot, ds, dx, grad, sin, t


def heat(space=None, unit=1.0, **options):
    V = space or pc.Lagrange(pc.rectangle(2, 2))
    k = pc.Parameter("k", 0.1)
    y, u = pc.State("y", V, initial=unit * V.x[0], dirichlet=0), pc.Control("u", V)
    form = (Dt(y) * y.test + k * dot(grad(y), grad(y.test)) - u * y.test) * dx
    cost = ((y / unit - 1) ** 2 + 0.1 * (u / unit) ** 2) * dx
    return pc.Problem(form=form, running_cost=cost, horizon=1, steps=3, **options)


def everything(**options):
    V = pc.Lagrange(pc.interval(4), 2)
    (x,) = V.x
    q, a = pc.Control("q"), pc.Control("a", V, lower=-0.3, upper=0.3, on="right")
    y = pc.State("y", V, initial=x, dirichlet={"left": q + 0.1 * t})
    load = pc.Data(np.outer([0, 1, -1], V.points[:, 0]), V, times=[0, 0.7, 2])
    v, mean = y.test, y * dx
    inside = Dt(y) * v + (0.1 + mean**2) * dot(grad(y), grad(v)) + (y**3 - load - sin(t + x)) * v
    return pc.Problem(
        form=inside * dx - a * v * ds("right"),
        running_cost=(y - t) ** 2 * dx + 0.1 * (q**2 + Dt(q) ** 2 + a**2 * ds("right")),
        final_cost=(at(y, 0.3) - t) ** 2,
        horizon=1,
        steps=3,
        **options,
    )


def designed_start():
    c, u = pc.Control("c", static=True), pc.Control("u")
    x, w = pc.State("x", initial=c), pc.State("w")
    return pc.Problem(
        form=(Dt(x) + w - u) * x.test + (w + w**3 - x) * w.test,
        running_cost=(x - 2) ** 2 + u**2,
        final_cost=c**2,
        constraints=[pc.Constraint("low", x, upper=1), pc.Constraint("end", x, 0, 0, final=True)],
        scheme="crank_nicolson",
        horizon=1,
        steps=3,
    )


CASES = {
    "linear": (heat, {"k": 0.3}),
    "nonlinear": (everything, {"t": 0.5, "q": 0.2}),
    "substeps": (lambda: everything(scheme="crank_nicolson", substeps=2), None),
    "imex": (lambda: everything(scheme="imex").replace(horizon=0.05), None),
    "stationary": (lambda: pc.load_problem("poisson", cells=4), None),
    "static": (designed_start, None),
}


def optimum(problem, f, explicit):
    opti, total = ca.Opti(), 0
    controls = opti.variable(len(f.static), problem.steps)
    state = f.initial(controls[:, 0])

    def bound(value, bounds):
        if np.isfinite(bounds).any():
            opti.subject_to(opti.bounded(bounds[0], value, bounds[1]))

    for n, u in enumerate(ca.horzsplit(controls)):
        after = opti.variable(len(f.start), 1 if explicit else problem.substeps)
        opti.set_initial(after, np.tile(f.start[:, None], after.shape[1]))
        if explicit:
            reached, cost = f.step(state, u, n)
            opti.subject_to(after == reached)
        else:
            cost = f.cost(after, state, u, n)
            opti.subject_to(f.residual(after, state, u, n) == 0)
        bound(u, f.control_bounds)
        if f.constraint_bounds.size:
            bound(f.constraints(after, state, u, n), f.constraint_bounds)
        for row in np.flatnonzero(f.static) if n else ():
            opti.subject_to(u[row] == controls[row, 0])
        state, total = after[:, -1], total + cost
    bound(f.final_constraints(state), f.final_constraint_bounds)
    opti.minimize(total + f.final_cost(state))
    quiet = {"print_level": 0, "sb": "yes", "tol": 1e-11, "bound_relax_factor": 0}
    opti.solver("ipopt", {"print_time": False}, quiet)
    solution = opti.solve()
    assert solution.stats()["iter_count"] <= 30
    return solution.value(opti.f)


@pytest.mark.parametrize("explicit", [False, True], ids=["residual", "step"])
@pytest.mark.parametrize("case", CASES)
def test_opti_reaches_the_optimum(case, explicit):
    make, params = CASES[case]
    problem = make()
    found = optimum(problem, pc.casadi_step(problem, params), explicit)
    assert found == pytest.approx(pc.solve(problem, params=params).cost, rel=1e-8)


@pytest.mark.parametrize(
    "make",
    [lambda: heat(unit=1e-12), lambda: heat(pc.Wavelets(3, dim=2)), CASES["substeps"][0]],
    ids=["tiny", "wavelets", "substeps"],
)
def test_a_pickled_step_repeats_a_simulation(make):
    problem = make()
    run = pc.simulate(problem)
    f = pickle.loads(pickle.dumps(pc.casadi_step(problem)))
    step, final_cost, state, total, rows = f.step, f.final_cost, f.start, 0, f.states["y"]
    del f
    gc.collect()
    for n in range(problem.steps):
        out = step(state=state, control=0, n=n)
        state, total = out["next"], total + out["cost"]
    np.testing.assert_allclose(state.full()[rows, 0], run["y"][-1], atol=1e-11 * run["y"].max())
    assert float(total + final_cost(state)) == pytest.approx(run.cost, rel=1e-11)


def test_every_function_has_the_adjoints_derivatives():
    x, u = pc.State("x", initial=0.4), pc.Control("u")
    names = "sqrt exp ln sin cos tan sinh cosh tanh asin acos atan erf sign"
    cost = sum(getattr(pc, name)(x) for name in names.split())
    cost += pc.atan2(x, u) + x**u + abs(x - 1) * u + pc.max_value(x, u) ** 2 + 1 / x
    problem = pc.Problem(form=(Dt(x) + x**2 - u) * x.test, running_cost=cost, horizon=1, steps=1)
    f, ours, control = pc.casadi_step(problem), pc.objective(problem), ca.MX.sym("u")
    total = f.step(f.start, control, 0)[1]
    theirs = ca.Function("f", [control], [total, *ca.hessian(total, control)])(0.3)
    value, gradient = ours.value_and_grad([0.3])
    expected = [value, ours.hessp([0.3], [1.0])[0], gradient[0]]
    np.testing.assert_allclose([float(part) for part in theirs], expected, rtol=1e-10)


def test_derivatives_are_sparse():
    f = pc.casadi_step(pc.load_problem("burgers1d", cells=64))
    after, multipliers = ca.SX.sym("y", 65), ca.SX.sym("p", 65)
    residual = f.residual(after, f.start, 0, 0)
    assert 65 < ca.jacobian(residual, after).nnz() <= 3 * 65
    assert 65 < ca.hessian(ca.dot(multipliers, residual), after)[0].nnz() <= 3 * 65


def test_a_step_beyond_the_clock_is_not_a_number():
    f = pc.casadi_step(everything())
    assert np.isnan(f.residual(f.start, f.start, 0, 3).full()).any()


def test_refusals():
    x, u = pc.State("x"), pc.Control("u")
    wrapped = pc.Simulator(lambda values, dt: {"x": values["u"]}, [x, u])
    with pytest.raises(pc.InputError, match="weak form"):
        pc.casadi_step(pc.Problem(form=wrapped, running_cost=x**2, horizon=1, steps=2))
    with pytest.raises(pc.InputError, match="one instance"):
        pc.casadi_step(heat(), [{}, {}])
    moving = pc.Problem(form=(Dt(x) - u) * x.test, final_cost=Dt(x) ** 2, horizon=1, steps=2)
    with pytest.raises(pc.InputError, match="State of its own"):
        pc.casadi_step(moving)
