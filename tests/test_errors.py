"""Mistakes that users make. Each raises a PdectrlError that names the cause."""

import math

import numpy as np
import pytest
import scipy.stats
import sympy
from helpers import diffusion, rod

import pdectrl as pc
from pdectrl import Constraint, Control, Dt, Parameter, State, at, div, dot, ds, dx, grad, t

V = pc.Lagrange(pc.rectangle(3, 3))
W = pc.Lagrange(V.mesh, 2, shape=(2,))
y, u, w, m = State("y", V), Control("u", V), State("w", W), State("m", initial=1)
q, k = Control("q"), Parameter("k", 1.0)
v, FORM = y.test, diffusion(y, k) - u * y.test * dx


def problem(**changes):
    return pc.Problem(**{"form": FORM, "horizon": 1, "steps": 4} | changes)


def ode(right, **changes):
    return problem(form=(Dt(m) - right) * m.test, **changes)


def with_state(**arguments):
    return problem(form=diffusion(State("z", V, **arguments)))


def simulate(*arguments, **named):
    return pc.simulate(problem(), *arguments, **named)


MISTAKES = [
    (lambda: State(V), "name first"),
    (lambda: State("t"), "taken by time"),
    (lambda: State("y", V.mesh), "Lagrange"),
    (lambda: State("y", V, initial="sin(x)"), "Expected real numbers"),
    (lambda: State("y", V, initial=lambda x: x), "Expected real numbers"),
    (lambda: State("y", V, initial=np.ones(5)), "16 number"),
    (lambda: State("y", V, initial=np.nan), "NaN"),
    (lambda: State("y", W, initial=V.x[0]), "2 component"),
    (lambda: State("y", V, dirichlet={"lft": 0}), "left"),
    (lambda: State("y", dirichlet=0), "takes no `dirichlet`"),
    (lambda: Control("u", lower=1, upper=0), "No value lies between"),
    (lambda: Control("u", on="left"), "has no space"),
    (lambda: Control("u", V, on="heater"), "right"),
    (lambda: Control("u", scale=0), "positive"),
    (lambda: Parameter("k", 1, prior=(0, 1)), "frozen"),
    (lambda: Parameter("k", 1, prior=scipy.stats.norm), "frozen"),
    (lambda: Parameter("k", 1, each_step=True), "give it a prior"),
    (lambda: pc.Data([1, 2]), "needs a `space`"),
    (lambda: pc.Data([1, 2, 3], times=[0, 1]), "one row for each"),
    (lambda: pc.Data([1, 2], times=[1, 0]), "increasing"),
    (lambda: Constraint("c", y), "has no bound"),
    (lambda: Constraint("c", y <= 1), "Expected a number or an expression"),
    (lambda: u.test, "not a State"),
    (lambda: Dt(Dt(y)), "first-order system"),
    (lambda: grad(m), "does not vary in space"),
    (lambda: div(y), "needs a vector"),
    (lambda: grad(y) * grad(v), "Use dot or inner"),
    (lambda: y + grad(y), "Shapes differ"),
    (lambda: dot(y, grad(v)), "equal shapes"),
    (lambda: dx * y, "goes last"),
    (lambda: y * v + u * v * dx + dx, "goes last"),
    (lambda: at(y, 0.5), "2 coordinate"),
    (lambda: pc.conditional(y == 0, 1, 2), "use eq"),
    (lambda: problem(form=0), "no test function"),
    (lambda: problem(form=FORM == 0), "one residual"),
    (lambda: problem(form=FORM - u * dx), "no test function"),
    (lambda: problem(form=FORM + v**2 * dx), "not linear"),
    (lambda: problem(form=FORM + y * v), "outside every integral"),
    (lambda: problem(form=w * v * dx), "Expected a scalar"),
    (lambda: problem(form=(Dt(y) - div(grad(y))) * v * dx), "Integrate by parts"),
    (lambda: problem(form=FORM + m * v * dx), "m has no equation"),
    (lambda: problem(form=FORM + y * m.test * dx), "does not appear"),
    (lambda: problem(form=FORM + v * ds("lft")), "left"),
    (lambda: problem(form=FORM + v * dx("left")), "boundary"),
    (lambda: problem(form=FORM + V.n[0] * v * dx), "outside ds"),
    (lambda: problem(form=FORM + at(v, (2, 0))), "outside"),
    (lambda: problem(form=FORM + sympy.Symbol("a") * v * dx), "not declared"),
    (lambda: problem(form=FORM + v / 0 * dx), "division by zero"),
    (lambda: problem(form=FORM + Control("u") * v * dx), "Two different symbols"),
    (lambda: problem(form=FORM + Control("f", pc.Lagrange(pc.rectangle(2, 2))) * v * dx), "meshes"),
    (lambda: problem(form=Dt(m) * m.test * dx), "takes no dx"),
    (lambda: problem(running_cost=y**2), "outside every integral"),
    (lambda: problem(running_cost=y * v * dx), "only the form"),
    (lambda: problem(horizon=None), "give both"),
    (lambda: problem(horizon=-1), "positive number"),
    (lambda: problem(steps=2.5), "positive integer"),
    (lambda: problem(scheme="crank-nicolson"), "Did you mean 'crank_nicolson'"),
    (lambda: problem(continuing=True, final_cost=y * dx), "has no end"),
    (lambda: problem(sensors=[y]), "as a dict"),
    (lambda: problem(constraints=[y <= 1]), "list of Constraint"),
    (lambda: problem(prior=[{"kk": 1}]), "Did you mean 'k'"),
    (lambda: problem(prior=scipy.stats.norm(0, 1)), "goes on its Parameter"),
    (lambda: problem().replace(step=3), "Did you mean 'steps'"),
    (lambda: problem()["Y"], "Unknown"),
    (lambda: with_state(initial=q), "static controls"),
    (lambda: problem(running_cost=Parameter("p", t) * y * dx), "varies in time"),
    (lambda: problem(running_cost=Control("c", upper=k)), "use a Constraint"),
    (lambda: pc.simulate(with_state(initial=1 / V.x[0])), "NaN or infinite"),
    (lambda: ode(sympy.gamma(m)), "gamma"),
    (lambda: pc.simulate(FORM), "Expected a pdectrl.Problem"),
    (lambda: simulate({"f": 1}), "Unknown control"),
    (lambda: simulate({"u": np.ones((5, 16))}), r"shape \(4, 16\)"),
    (lambda: simulate({"u": np.nan}), "NaN"),
    (lambda: simulate(np.ones((4, 16))), "Give a dict"),
    (lambda: simulate(lambda obs: 0.0), "must return a dict"),
    (lambda: simulate(lambda obs: {"u": obs["z"]}), "observes only"),
    (lambda: simulate(params={"kappa": 1}), "Unknown name"),
    (lambda: simulate(params={"y": np.ones(3)}), "does not fit"),
    (lambda: simulate(params={"k": k + 1}), "depends on itself"),
    (lambda: simulate(params={"k": float("nan")}), "NaN"),
    (lambda: simulate(keep=[0.3]), "at which a step ends"),
    (lambda: simulate(seed=-1), "seed"),
    (lambda: simulate()[State("y", V)], "not this problem's"),
    (lambda: simulate().state(0.3), "nearest is at 0.25"),
    (lambda: pc.simulate(problem(horizon=2), simulate()), "Match the horizon"),
    (lambda: pc.simulate(ode(m**2, horizon=2)), "In step 1, to t = 0.5, Newton's method did not"),
    (lambda: pc.simulate(ode(pc.sqrt(-m))), "NaN or infinite"),
    (lambda: pc.simulate(ode(0, running_cost=pc.ln(m - 1))), "cost is NaN or infinite"),
    (lambda: pc.simulate(pc.Problem(form=(dot(grad(y), grad(v)) - v) * dx)), "singular in 'y'"),
    (lambda: pc.simulate(pc.Problem(form=dot(grad(y), grad(v)) * dx)), "singular in 'y'"),
    (lambda: pc.solve(ode(0)), "no Control"),
    (lambda: pc.solve(problem(), "ipopt"), "Unknown method"),
    (lambda: pc.make_env(problem()), "or a `scale`"),
    (lambda: pc.make_vec_env(rod(), 2, api="gym"), "Unknown api"),
    (lambda: pc.make_env(rod()).reset(options={"k": 1}), "An instance goes in"),
    (lambda: pc.make_env(rod(prior=lambda rng, n: {"k": 1})), "list of n dicts"),
    (lambda: pc.train(rod(), "PPO"), "Unknown algorithm"),
    (lambda: pc.train(rod(), "ppo", learningrate=1), "Did you mean 'learning_rate'"),
    (lambda: pc.compare(rod(), [None]), "by name"),
    # Habits from Python, NumPy and SymPy
    (lambda: np.sin(V.x[0]), "pdectrl's sin"),
    (lambda: math.exp(t), "not those of math"),
    (lambda: max(y, 0), "max_value"),
    (lambda: 0.2 < V.x[0] < 0.5, "join conditions"),
    (lambda: 1 if t < 1 else 0, "Use conditional"),
    (lambda: (V.x[0] < 0.5) * v, "is no number"),
    (lambda: y ^ 2, r"with \*\*"),
    (lambda: y(0.5, 0.5), "is no function"),
    (lambda: y[0], "is a scalar"),
    (lambda: V.x[2], "Count from 0"),
    (lambda: w > 0, "Take a component"),
    (lambda: pc.sqrt(w), "Expected a scalar"),
    (lambda: pc.sin("x"), "Expected a number or an expression"),
    (lambda: pc.And(y > 0, 1), "Expected a comparison"),
    (lambda: y.subs(t, 1), "cannot be substituted"),
    (lambda: problem(running_cost=(y - np.ones(16)) ** 2 * dx), r"Data\(values, V\)"),
    (lambda: problem(form=FORM + sympy.DiracDelta(V.x[0] - 0.5) * v * dx), "point source"),
    (lambda: ode(sympy.Function("f")(t)), "cannot be evaluated"),
    # What would otherwise vanish, or mean something else
    (lambda: dx(2, 3), "one tuple"),
    (lambda: y**2 * dx * dx, "Remove one measure"),
    (lambda: problem(form=FORM + y * (v * dx) * dx), "two measures"),
    (lambda: y * Dt(v), "Put Dt on the state"),
    (lambda: problem(form=FORM + Control("c", V, on="left") * v * dx), "where it is zero"),
    (lambda: problem(form=FORM + Control("c", V, on="left") * v * ds("top")), "where it is zero"),
    (lambda: Control("c", static="False"), "True or False"),
    (lambda: pc.Data(np.ma.masked_equal([1, -999], -999), times=[0, 1]), "masked"),
    (lambda: simulate(params={"y": np.ma.masked_less(np.arange(16.0), 1)}), "masked"),
    (lambda: pc.Data([1, 2], times=np.array([0, 60], "timedelta64[s]")), "timedelta64"),
    (lambda: problem(horizon=np.timedelta64(60, "ns")), "positive number"),
    (lambda: simulate(keep=True), "at which a step ends"),
    # Functions and options
    (lambda: problem(prior=[{"y": np.ones(3)}]), "does not fit 'y' in the prior"),
    (lambda: Parameter("k", 1, prior=scipy.stats.norm(0, -1)), "cannot give"),
    (lambda: problem(prior=lambda rng: {}), r"function of \(rng, n\)"),
    (lambda: simulate(lambda t, y: {}), r"function of \(obs\)"),
    (lambda: pc.Simulator([m], lambda values, dt: values), "first argument"),
    (lambda: pc.mpc(rod(), 2, "ipopt"), "Unknown method"),
    (lambda: pc.lqr(problem(running_cost=u**2 * dx))(np.ones(16)), "takes a dict"),
    (lambda: pc.make_env(rod()).reset(seed=-1), "whole number"),
    (lambda: pc.train(rod(), "ppo", learning_rate="3e-4"), "positive number"),
    (lambda: pc.train(rod(), "ppo", policy_kwargs={"layers": 2}), "refuses its options"),
    (lambda: pc.train(rod(), "apg", episodes=0), "positive integer"),
    (lambda: pc.identify(problem(), k, simulate()), "as text"),
    (lambda: pc.identify(problem(), "k", pc.Experiment(np.ones((5, 16)))), "Give each experiment"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES, ids=[m for _, m in MISTAKES])
def test_mistake(mistake, message, capfd):
    with pytest.raises(pc.PdectrlError, match=message):
        mistake()
    assert capfd.readouterr() == ("", "")
