"""Suppress the chaos of y_t + y y_x + y_xx + y_xxxx = f, with four actuators and noisy sensors."""

import numpy as np
from scipy.stats import norm

import pdectrl as pc
from pdectrl import Dt, at, cos, dot, dx, exp, grad, pi, sin

LENGTH = 22.0


def problem(cells: int = 32, steps: int = 40, horizon: float = 20.0) -> pc.Problem:
    V = pc.Lagrange(pc.periodic(pc.interval(cells, 0, LENGTH), "left", "right"), 2)
    angle = 2 * pi * V.x[0] / LENGTH
    modes = pc.Parameter("modes", [0.6, -0.3, 0.5, 0.4, -0.4, 0.3], prior=norm(0, 0.4))
    waves = [f(k * angle) for k in (1, 2, 3) for f in (sin, cos)]
    y = pc.State("y", V, initial=dot(modes, waves))
    w = pc.State("w", V)  # y_xx, since these elements have only one derivative
    forces = [pc.Control(f"u{k}", lower=-2, upper=2) for k in range(4)]
    noise = pc.Parameter("noise", np.zeros(8), prior=norm(0, 0.02), each_step=True)
    v = y.test

    # Unevenly placed, since a regular array cannot reach the mode that has its nodes there.
    f = sum(
        u * exp(12 * (cos(angle - c) - 1)) for u, c in zip(forces, (0, 1.3, 3, 4.9), strict=True)
    )
    evolution = (Dt(y) + y * y.dx(0) + w - f) * v - w.dx(0) * v.dx(0)
    return pc.Problem(
        form=(evolution + w * w.test + dot(grad(y), grad(w.test))) * dx,
        running_cost=y**2 / LENGTH * dx + 0.1 * sum(u**2 for u in forces),
        sensors={"probes": at(y, LENGTH * (np.arange(8) + 0.5) / 8) + noise},
        horizon=horizon,
        steps=steps,
        scheme="crank_nicolson",
    )
