"""One physical problem in other units, or with a part scaled, has the same control."""

from functools import cache

import numpy as np
import pytest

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
