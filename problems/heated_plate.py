"""Bring an aluminium plate with holes to 60 °C with three heaters, from an uneven random start."""

from importlib.resources import files

from scipy.stats import uniform

import pdectrl as pc
from pdectrl import Dt, dot, ds, dx, grad

CONDUCTIVITY, CAPACITY, THICKNESS = 200.0, 2.4e6, 0.004  # W/(m K), J/(m³ K), m
FILM, AIR, TARGET, HORIZON = 20.0, 20.0, 60.0, 240.0  # W/(m² K), °C, °C, s


def problem(refinements: int = 0, steps: int = 20) -> pc.Problem:
    mesh = pc.read_mesh(str(files("pdectrl.meshes") / "heated_plate.msh")).refined(refinements)
    V = pc.Lagrange(mesh)
    x, y = V.x
    mean = pc.Parameter("mean", 35.0, prior=uniform(25, 25))
    tilt = pc.Parameter("tilt", [10.0, -5.0], prior=uniform(-15, 30))
    T = pc.State("T", V, initial=mean + tilt[0] * (x / 0.15 - 1) + tilt[1] * (y / 0.1 - 1))
    watts = {side: pc.Control(side, lower=0, upper=200) for side in ("left", "middle", "right")}
    v = T.test

    inside = THICKNESS * (CAPACITY * Dt(T) * v + CONDUCTIVITY * dot(grad(T), grad(v))) * dx
    losses = 2 * FILM * (T - AIR) * v * dx + THICKNESS * FILM * (T - AIR) * v * ds
    heating = sum(q * v * dx(f"heater_{k}") / (1 * dx(f"heater_{k}")) for k, q in watts.items())
    error = (T - TARGET) ** 2 * dx / (1 * dx)
    return pc.Problem(
        form=inside + losses - heating,
        running_cost=(error + 5e-3 * sum(q**2 for q in watts.values())) / HORIZON,
        final_cost=error,
        horizon=HORIZON,
        steps=steps,
    )
