"""Clean a channel of a leak's pollutant with two point injectors, seeing only three probes."""

from scipy.stats import uniform

import pdectrl as pc
from pdectrl import Dt, at, dot, ds, dx, exp, grad, sqrt


def problem(cells: int = 12, steps: int = 30) -> pc.Problem:
    V = pc.Lagrange(pc.rectangle(3 * cells, cells, upper=(3, 1)))
    x, y = V.x
    leak = pc.Parameter("leak", [3.0, 1.0], prior=uniform(0, 4), hidden=True)
    c = pc.State("c", V, dirichlet={"left": 0})
    low, high = pc.Control("low", lower=0, upper=0.5), pc.Control("high", lower=0, upper=0.5)

    flow = pc.as_vector([0.5 + 4 * y * (1 - y), 0])
    source = sum(leak[k] * exp(-((x - 0.4) ** 2 + (y - 0.3 - 0.4 * k) ** 2) / 0.02) for k in (0, 1))
    v = c.test + V.h / (4 * sqrt(dot(flow, flow))) * dot(flow, grad(c.test))  # streamline upwinding
    transport = (Dt(c) + dot(flow, grad(c)) - source) * v + 0.02 * dot(grad(c), grad(c.test))
    return pc.Problem(
        form=transport * dx + low * at(c.test, (1.5, 0.3)) + high * at(c.test, (1.5, 0.7)),
        running_cost=c**2 * ds("right") + 0.1 * (low**2 + high**2),
        sensors={"probes": at(c, [(0.9, 0.3), (0.9, 0.7), (2.5, 0.5)])},
        horizon=3.0,
        steps=steps,
    )
