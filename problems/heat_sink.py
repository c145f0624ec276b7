"""Run a fan as little as possible while a chip on a finned block stays below 70 °C."""

from importlib.resources import files

from scipy.stats import uniform

import pdectrl as pc
from pdectrl import Dt, dot, ds, dx, grad, pi, sin, t

AIR, HORIZON = 25.0, 600.0  # °C, s


def problem(refinements: int = 0, steps: int = 20) -> pc.Problem:
    mesh = pc.read_mesh(str(files("pdectrl.meshes") / "heat_sink.msh")).refined(refinements)
    watts = pc.Parameter("watts", 15.0, prior=uniform(10, 10))
    T = pc.State("T", pc.Lagrange(mesh), initial=AIR)
    fan = pc.Control("fan", lower=0, upper=1)
    v = T.test

    conductivity = pc.by_region({"chip": 130.0, "sink": 200.0})  # W/(m K)
    capacity = pc.by_region({"chip": 1.6e6, "sink": 2.4e6})  # J/(m³ K)
    load = watts * (1 + sin(pi * t / HORIZON)) / (1 * dx("chip"))
    conduction = (capacity * Dt(T) * v + conductivity * dot(grad(T), grad(v))) * dx
    chip = T * dx("chip") / (1 * dx("chip"))
    return pc.Problem(
        form=conduction + (10 + 190 * fan) * (T - AIR) * v * ds("fins") - load * v * dx("chip"),
        running_cost=fan**2 / HORIZON,
        constraints=[pc.Constraint("limit", chip, upper=70)],
        sensors={"chip": chip},
        horizon=HORIZON,
        steps=steps,
    )
