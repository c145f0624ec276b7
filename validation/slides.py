"""Kadri Harouna's figures and tables, redrawn: python validation/slides.py [HIGHEST_3D_LEVEL]

The figure goes to output/slides.png.
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
import scipy.linalg
from matplotlib.figure import Figure

import pdectrl as pc
from pdectrl import Dt, dot, dx, exp, grad, pi, sin, t

NU = 1 / (4 * pi**2)


def condition(level, order):
    """Of the mass (0) or stiffness (1) matrix in the wavelet basis, scaled to a unit diagonal."""
    V = pc.Wavelets(level)
    basis = V.inverse_transform(np.eye(V.size))
    matrix = basis @ V.matrix(1 - order, order) @ basis.T
    scale = matrix.diagonal() ** -0.5
    return np.linalg.cond(scale * matrix * scale[:, None])


def end_error(level, scheme=None):
    """At T = 1, to the solution and to its projection. Without a scheme it is exact in time."""
    V = pc.Wavelets(level)
    (x,) = V.x
    ripple, rest = sin(2 * pi * x) ** 3, 8 * x * (1 - x) ** 2
    fading, steady = -2 * sin(6 * pi * x), NU * (32 - 48 * x)
    y = pc.State("y", V, initial=exp(1) * ripple + rest)
    form = (Dt(y) - exp(1 - t) * fading - steady) * y.test + NU * dot(grad(y), grad(y.test))
    problem = pc.Problem(form=form * dx, horizon=1, steps=100, scheme=scheme or "implicit_euler")
    result = pc.simulate(problem)
    end = result["y"][-1]
    if scheme is None:
        mass = V.matrix(1, 0).toarray()
        rates, modes = scipy.linalg.eigh(float(NU) * V.matrix().toarray(), mass)
        start, a, b = (modes.T @ mass @ pc.project(f, V) for f in (y.initial, fading, steady))
        faded = np.exp(1 - rates) * np.expm1(np.minimum(rates - 1, 700)) / (rates - 1)
        faded = np.where(rates < 700, faded, 1 / (rates - 1))
        end = modes @ (np.exp(-rates) * start + faded * a - np.expm1(-rates) / rates * b)
    fields = (ripple + rest, pc.Data(pc.project(ripple + rest, V), V))
    return [np.sqrt(result[(pc.Data(end, V) - field) ** 2 * dx][0]) for field in fields]


def relative_miss(result, row=-1):
    """The L² distance to the target, over the target's norm."""
    y, target = result.problem["y"], result.problem["target"]
    return np.sqrt(result[(y - target) ** 2 * dx][row] / result[target**2 * dx][row])


def steer(dim, level, keep=None):
    problem = pc.load_problem("wavelet_heat", dim=dim, level=level)
    return pc.simulate(
        problem, pc.policy_iteration(problem, about={"y": problem["target"]}), keep=keep
    )


def floor(dim, level):
    """CPU seconds for one transform in, 100 multiply-adds in place, and one transform out."""
    size, rng = 2**level, np.random.default_rng(0)
    matrix, (field, factor, shift) = rng.random((size, size)) / size, rng.random((3, size**dim))

    def transform(x):
        for _ in range(dim):
            x = x.reshape(size, -1).T @ matrix
        return x.ravel()

    started = time.process_time()
    field = transform(field)
    for _ in range(100):
        field *= factor
        field += shift
    transform(field)
    return time.process_time() - started


def tables(highest):
    print("| Level | Stiffness condition | Mass condition | L² error | To the projection |")
    print("|---|---|---|---|---|")
    for level in range(4, 11):
        conditions = f"{condition(level, 1):.2f} | {condition(level, 0):.2f}"
        print(f"| {level} | {conditions} | " + "{:.3e} | {:.1e} |".format(*end_error(level)))
    print(
        "\n| Dimension | Level | Unknowns | Miss at T | CPU (s) | Floor (s) | Ratio | Peak (GB) |"
    )
    print("|---|---|---|---|---|---|---|---|")
    steer(2, 4)  # Loads the compiled loops.
    for dim, level in [(2, 6), (2, 7), (2, 8), *((3, j) for j in range(6, highest + 1))]:
        least, started = floor(dim, level), time.process_time()
        result = steer(dim, level, keep=[1.0])
        seconds = time.process_time() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        end, target = result["y"][0], result.params["target"]
        miss = np.linalg.norm(end - target) / np.linalg.norm(target)
        times = f"{seconds:.2f} | {least:.3f} | {seconds / least:.1f} | {peak:.1f}"
        print(f"| {dim} | {level} | {2 ** (dim * level):,} | {miss:.2e} | {times} |", flush=True)
        del result, end, target


def figure():
    picture = Figure(figsize=(15, 10), layout="constrained")
    axes = iter(picture.subplots(3, 4).ravel())
    V, x = pc.Wavelets(5), np.linspace(0, 1, 2049)
    for name, indices in (("scaling functions", (0, 1, 4)), ("wavelets", (16, 17, 24))):
        for side, function in (("Primal", V.primal), ("Dual", V.dual)):
            ax = next(axes)
            for index, label in zip(indices, ("edge 0", "edge 1", "interior"), strict=True):
                ax.plot(x, function(index, x), linewidth=1, label=label)
            ax.set(title=f"{side} {name}", xlabel="x")
            ax.legend()
    levels, ax = range(4, 10), next(axes)
    ax.semilogy(
        levels, [end_error(level) for level in levels], "o-", label=["solution", "projection"]
    )
    ax.set(title="Galerkin error at T, exact in time", xlabel="level")
    ax.legend()
    exact = pc.load_problem("wavelet_heat", exact=True)
    runs = {"policy iteration": steer(1, 7), "HUM": pc.solve(exact, "hum")}
    V, ends, errors, ratios = pc.Wavelets(7), next(axes), next(axes), next(axes)
    target = runs["HUM"].params["target"]
    ends.plot(x, V.evaluate(target, x), "k", linewidth=4, alpha=0.25, label="target")
    for name, run in runs.items():
        coefficients, wanted = V.transform(run["y"]), V.transform(target)
        size = np.linalg.norm(wanted)
        ends.plot(x, V.evaluate(run["y"][-1], x), linewidth=1, label=name)
        errors.semilogy(np.linalg.norm(coefficients - wanted, axis=1) / size, label=name)
        ratios.plot(np.linalg.norm(coefficients, axis=1) / size, label=name)
        ax = next(axes)
        picture.colorbar(
            ax.pcolormesh(x, run.times, V.evaluate(run["y"], x), cmap="RdBu_r", vmin=-4, vmax=4)
        )
        ax.set(title=f"State under {name}", xlabel="x", ylabel="t")
        ax = next(axes)
        picture.colorbar(ax.pcolormesh(x, run.times[1:], V.evaluate(run["v"], x), cmap="PuOr_r"))
        ax.set(title=f"Control of {name}", xlabel="x", ylabel="t")
    ends.set(title="States at T", xlabel="x")
    errors.set(title="Relative error of the wavelet coefficients", xlabel="step")
    ratios.set(title="Convergence ratio", xlabel="step")
    for ax in (ends, errors, ratios):
        ax.legend()
    Path("output").mkdir(exist_ok=True)
    picture.savefig("output/slides.png", dpi=90)


if __name__ == "__main__":
    tables(int(sys.argv[1]) if len(sys.argv) > 1 else 8)
    figure()
