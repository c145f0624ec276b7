"""pdectrl's side of the environment benchmarks, and a spectral solution to check it against."""

import numpy as np
from scipy.stats import norm, uniform

import pdectrl as pc
from pdectrl import Dt, at, conditional, cosh, dx, pi, sin

# Diffusion, drift, growth, the weight of y y_x, and the step; then cells, degree and substeps.
CONTROLGYM = {
    "burgers": ((0.001, 0.0, 0.0, 1.0, 0.05), (160, 2, 6)),
    "convection_diffusion_reaction": ((0.002, 0.1, 0.1, 0.0, 0.1), (40, 2, 1)),
}
CENTRES = (np.arange(8) + 0.5) / 8


def forced_burgers():
    """The equation of PhiFlow's step, on as many cells."""
    V = pc.Lagrange(pc.interval(32))
    size = pc.Parameter("size", 1.0, prior=uniform(0.5, 1))
    y = pc.State("y", V, initial=size * sin(2 * pi * V.x[0]), dirichlet=0)
    a = pc.Control("a", V, lower=-2, upper=2)
    form = ((Dt(y) + y * y.dx(0) - a) * y.test + 0.003 * y.dx(0) * y.test.dx(0)) * dx
    return pc.Problem(
        form=form, running_cost=a**2 * dx, final_cost=100 * y**2 * dx, horizon=0.96, steps=32
    )


def like_controlgym(name):
    """Periodic, with eight top-hat actuators, ten noisy probes and a random pulse to start."""
    (diffusion, drift, growth, steepening, dt), (cells, degree, substeps) = CONTROLGYM[name]
    V = pc.Lagrange(pc.periodic(pc.interval(cells), "left", "right"), degree)
    height = pc.Parameter("height", 1.0, prior=uniform(0.9, 0.2))
    width = pc.Parameter("width", 0.05, prior=uniform(0.04, 0.02))
    noise = pc.Parameter("noise", np.zeros(10), prior=norm(0, 0.5), each_step=True)
    (x,), pushes = V.x, [pc.Control(f"a{k}", scale=0.1) for k in range(8)]
    y = pc.State("y", V, initial=height / cosh((x - 0.5) / width))
    force = sum(
        a * conditional(abs(x - c) < 0.05, 1, 0) for a, c in zip(pushes, CENTRES, strict=True)
    )
    rate = Dt(y) + (drift + steepening * y) * y.dx(0) - growth * y
    return pc.Problem(
        form=(rate * y.test + diffusion * y.dx(0) * y.test.dx(0)) * dx
        - force * y.test * dx(degree=40),
        running_cost=y**2 * dx + sum(a**2 for a in pushes),
        sensors={"probes": at(y, np.arange(10) / 10) + noise},
        horizon=100 * dt,
        steps=100,
        substeps=substeps,
        scheme="crank_nicolson",
    )


def spectral(name, pushes, points=2048, substeps=200):
    """Fourier modes with an integrating factor, and the classical Runge-Kutta method."""
    diffusion, drift, growth, steepening, dt = CONTROLGYM[name][0]
    k, h = 2 * np.pi * np.arange(points // 2 + 1), dt / substeps
    hats = 0.1 * points * np.sinc(0.05 * k / np.pi) * np.exp(-1j * np.outer(CENTRES, k))
    half = np.exp((growth - 1j * drift * k - diffusion * k**2) * h / 2)
    modes = np.fft.rfft(1 / np.cosh((np.arange(points) / points - 0.5) / 0.05))
    rows = [modes]

    def slope(modes, force):
        return h * (force - 0.5j * steepening * k * np.fft.rfft(np.fft.irfft(modes) ** 2))

    for force in pushes @ hats:
        for _ in range(substeps):
            a = slope(modes, force)
            b = slope(half * (modes + a / 2), force)
            c = slope(half * modes + b / 2, force)
            d = slope(half**2 * modes + half * c, force)
            modes = half**2 * (modes + a / 6) + half * (b + c) / 3 + d / 6
        rows.append(modes)
    return np.fft.irfft(rows)


def error(name):
    """The relative L² distance from the spectral solution, over an episode of random actions."""
    problem, pushes = like_controlgym(name), np.random.default_rng(0).uniform(-0.1, 0.1, (100, 8))
    exact = spectral(name, pushes)
    states = pc.simulate(problem, {f"a{k}": pushes[:, k] for k in range(8)})["y"]
    found = problem["y"].space.interpolation(np.arange(exact.shape[1]) / exact.shape[1]) @ states.T
    return float(np.linalg.norm(found.T - exact) / np.linalg.norm(exact))
