"""Published optima under refinement: python validation/published.py"""

import numpy as np

import pdectrl as pc


def study(title, exact, sizes, value):
    """`sizes` lists the gallery arguments of each run, each twice as fine as the one before."""
    print(f"\n{title}: {exact}\n\n| Size | Value | Error | Order |\n|---|---|---|---|")
    before = np.nan
    for size in sizes:
        found = value(**size)
        order, before = np.log2(before / abs(found - exact)), abs(found - exact)
        label = ", ".join(f"{name} {number}" for name, number in size.items())
        print(f"| {label} | {found:.8f} | {before:.1e} | {order:.2f} |".replace("nan", ""))


def optimum(name):
    def cost(**size):
        problem = pc.load_problem(name, **size)
        adjoint, direct = (pc.solve(problem, method).cost for method in ("adjoint", "direct"))
        assert abs(adjoint / direct - 1) < 1e-6, (adjoint, direct)
        return direct

    return cost


def sensor(name):
    return lambda **size: pc.simulate(pc.load_problem("cylinder", **size))[name][-1]


if __name__ == "__main__":
    steps = [{"steps": n} for n in (30, 60, 120)]
    study("Mittelmann's boundary control", 2.71979880, steps, optimum("boundary_control"))
    sizes = [{"cells": n, "steps": 2 * n, "degree": 1} for n in (8, 16, 32)]
    study("OPTPDE's mpdist2", 36.42579814, sizes, optimum("distributed_control"))
    steps = [{"steps": n} for n in (250, 500, 1000)]
    study("Betts's state constraint", 0.468159793, steps, optimum("state_constraint"))
    meshes = [{"refinements": k} for k in (0, 1, 2)]
    study("The cylinder's drag", 5.57953523384, meshes, sensor("drag"))
    study("The cylinder's pressure drop", 0.11752016697, meshes, sensor("drop"))
