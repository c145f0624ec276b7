"""One physical problem in other units, or with a part scaled, has the same control."""

from functools import cache, partial

import numpy as np
import pytest
from helpers import diffusion
from scipy.stats import uniform

import pdectrl as pc
from pdectrl import Dt, dot, ds, dx, grad


def wall(kind, metre=1.0, zero=0.0, cost=1.0, equation=1.0):
    """A steel wall, heated through one face by an element with its own mass.

    `metre` is that length in the unit used, and `zero` is 0 K on the scale used.
    """
    V = pc.Lagrange(pc.rectangle(6, 2, upper=(0.05 * metre, 0.02 * metre)))
    air, watts = 293.15 + zero, pc.Control("watts", lower=0, upper=2000 if kind != "free" else 1e9)
    T, element = pc.State("T", V, initial=air, dirichlet={"right": air}), pc.State("e", initial=air)
    film, v = 2000 / metre * (element - T), T.test
    form = (3.6e6 / metre**2 * Dt(T) * v + 45 * dot(grad(T), grad(v))) * dx - film * v * ds("left")
    form += equation * ((200 * Dt(element) - watts) + film * ds("left")) * element.test
    if kind == "radiating":
        form += 5e-7 / metre * ((T - zero) ** 4 - 293.15**4) * v * ds("top")
    limits = [pc.Constraint("hot", T, upper=air + 70)] if kind == "limited" else []
    miss = (T - air - 60) ** 2 * dx / (1 * dx)
    return pc.Problem(
        form=form,
        running_cost=cost * (miss + 1e-4 * watts**2) / 300,
        constraints=limits,
        horizon=300.0,
        steps=12,
    )


@cache
def reference(kind):
    return pc.solve(wall(kind), "direct")["watts"]


CHANGES = [
    {},
    {"metre": 1e3},
    {"zero": -273.15},
    *({name: factor} for name in ("cost", "equation") for factor in (1e-8, 1e8)),
]


@pytest.mark.parametrize("method", ["adjoint", "direct"])
@pytest.mark.parametrize("change", CHANGES, ids=str)
@pytest.mark.parametrize("kind", ["free", "bounded", "radiating", "limited"])
def test_the_control_is_the_same(kind, change, method):
    wanted = reference(kind)
    assert np.ptp(wanted) > 100
    found = pc.solve(wall(kind, **change), method)["watts"]
    assert found == pytest.approx(wanted, abs=1e-5 * wanted.max())


def two_heaters(unit):
    V, a = pc.Lagrange(pc.interval(8)), pc.Control("a", lower=0, upper=3 * unit)
    y, b = pc.State("y", V), pc.Control("b", lower=0, upper=3 / unit)
    flux = a / unit * y.test * ds("right") + b * unit * y.test * ds("left")
    return pc.Problem(
        form=diffusion(y, 0.5) + y**3 * y.test * dx - flux,
        running_cost=(y - 1) ** 2 * dx + 0.01 * ((a / unit) ** 2 + (b * unit) ** 2),
        horizon=1,
        steps=10,
    )


@pytest.mark.parametrize("method", ["adjoint", "direct"])
def test_controls_of_very_different_sizes(method):
    found = pc.solve(two_heaters(1e8), method)
    assert found["b"] * 1e8 == pytest.approx(found["a"] / 1e8, abs=1e-5)  # by symmetry
    assert found.cost == pytest.approx(pc.solve(two_heaters(1), "direct").cost, rel=1e-9)


def test_a_tiny_parameter_is_identified():
    V, current = pc.Lagrange(pc.interval(10, 0, 5e-6)), pc.Control("current")
    c, D = pc.State("c", V), pc.Parameter("D", 1e-14, prior=uniform(0.5e-14, 1.5e-14))
    form = diffusion(c, D) - current / 96485 * c.test * ds("right")
    problem = pc.Problem(form=form, horizon=1800, steps=20)
    measured = pc.simulate(problem, {"current": 2.0}, {"D": 1.3e-14})
    assert pc.identify(problem, "D", measured)["D"] == pytest.approx(1.3e-14, rel=1e-6, abs=0)


@pytest.mark.parametrize("price", [1e-8, 1e8])
def test_least_fuel_at_any_price_and_from_its_own_optimum(price):
    y, u = pc.State("y", pc.Lagrange(pc.interval(12))), pc.Control("u", lower=0, upper=3)
    problem = pc.Problem(
        form=diffusion(y) + 0.1 * y * y.test * ds("left") - u * y.test * ds("right"),
        running_cost=price * u,
        constraints=[pc.Constraint("soak", y, 1, 1.1, final=True)],
        horizon=1,
        steps=12,
    )
    best = pc.solve(problem, "direct")
    for guess in (None, best):
        assert pc.solve(problem, "adjoint", guess=guess).cost / best.cost == pytest.approx(1)


@pytest.mark.parametrize("design", [partial(pc.lqr, infinite=True), pc.policy_iteration])
def test_feedback_on_a_steel_bar(design):
    V, force = pc.Lagrange(pc.interval(10)), pc.Control("force")
    u = pc.State("u", V, dirichlet={"left": 0})
    w = pc.State("w", V, initial=0.1 * V.x[0], dirichlet={"left": 0})
    momentum = (0.785 * Dt(w) * w.test + 2e7 * u.dx(0) * w.test.dx(0)) * dx
    bar = pc.Problem(
        form=(Dt(u) - w) * u.test * dx + momentum - force * w.test * ds("right"),
        running_cost=(0.785 * w**2 + 2e7 * u.dx(0) ** 2) / 2 * dx + 1e-8 * force**2,
        horizon=2e-3,
        steps=100,
        scheme="crank_nicolson",
    )
    assert 1 <= pc.simulate(bar, design(bar)).cost / pc.solve(bar, "riccati").cost < 1.001


@pytest.mark.parametrize("algorithm", ["ppo", "apg"])
def test_policies_are_equally_good(algorithm):
    def cost(**change):
        problem = wall("bounded", **change)
        policy = pc.train(problem, algorithm, 6000, seed=0)
        return pc.simulate(problem, policy).cost / change.get("cost", 1)

    plain = cost()
    assert plain < pc.simulate(wall("bounded")).cost / 2
    assert cost(metre=1e3, zero=-273.15, cost=1e-8, equation=1e8) == pytest.approx(plain, rel=0.02)
