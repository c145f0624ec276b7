"""pdectrl beside its peers, and beside its own targets. Prints the tables of docs/speed.md.

    python validation/benchmark.py [SECTION ...] [--dolfinx PYTHON] [--controlgym PYTHON]

Each job runs in a new process, on one thread unless threads are its subject. The two options name
the interpreters of those peers' environments; without one, its rows are left out.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent / "speed"
SOLVES = [
    ("dolfinx", "adjoint", "heat2d", 64),
    ("dolfinx", "adjoint", "burgers1d", 128),
    *(("by_hand", "adjoint", "heat2d", cells) for cells in (32, 64, 128)),
    *(("by_hand", "adjoint", "burgers1d", cells) for cells in (128, 512)),
    ("by_hand", "direct", "heat2d", 24),
    ("by_hand", "direct", "heat2d", 16, 3),
    ("by_hand", "direct", "heat2d", 16, 1),
    ("by_hand", "direct", "burgers1d", 512),
]
GRADIENTS = [
    ("cart", {}),
    ("burgers1d", {"cells": 512}),
    ("kuramoto_sivashinsky", {}),
    ("heat2d", {"cells": 128}),
    ("reaction_diffusion", {"cells": 48}),
    ("heat_sink", {"refinements": 1}),
    ("navier_stokes", {"cells": 24}),
]
ONE_DIMENSIONAL = ["boundary_control", "burgers", "burgers1d", "kuramoto_sivashinsky", "wave"]
INTERFACES = [
    ("boundary_control", {}, None),
    ("wave", {"cells": 400}, None),
    ("state_constraint", {}, None),
    ("distributed_control", {"cells": 6}, "riccati"),
    ("heated_plate", {"refinements": 2}, None),
    ("heat_sink", {"steps": 10}, None),
    ("heat_sink", {"refinements": 1}, None),
    ("navier_stokes", {"cells": 5}, None),
    ("navier_stokes", {"cells": 14}, None),
    ("wavelet_heat", {"level": 5}, "riccati"),
    ("wavelet_heat", {"level": 5, "dim": 2}, "riccati"),
]
MESH_SIZES = {2: (0.0034, 0.001073), 3: (0.0313, 0.0142)}


def environment(threads=1, **more):
    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
    return os.environ | dict.fromkeys(names, str(threads)) | more


def run(script, *arguments, python=sys.executable, **settings):
    command = [python, HERE / f"{script}.py", *map(str, arguments)]
    return json.loads(
        subprocess.check_output(command, env=environment(**settings)).splitlines()[-1]
    )


def ours(job, *arguments, **settings):
    return run("jobs", job, *map(json.dumps, arguments), **settings)


def solvers(options):
    yield "Method", "Problem", "Peer", "Its time", "First", "Again", "Ratios", "Its excess cost"
    for peer, method, name, cells, *limit in SOLVES:
        if peer == "by_hand":
            theirs = run("peer_by_hand", method, name, cells, *limit)
        elif options.dolfinx:
            theirs = run("peer_dolfinx", name, cells, python=options.dolfinx)
        else:
            continue
        found = ours(
            "solve", method, name, dict(zip(("cells", "limit"), (cells, *limit), strict=False))
        )
        times = [theirs["seconds"], found["first"], found["again"]]
        yield (
            method,
            f"`{name}` {cells}" + "".join(f", limit {value}" for value in limit),
            {"dolfinx": "dolfinx-adjoint", "by_hand": "Opti" if method == "direct" else "by hand"}[
                peer
            ],
            *(f"{seconds:.2f}" for seconds in times),
            f"{times[0] / times[1]:.1f}, {times[0] / times[2]:.1f}",
            f"{theirs['cost'] / found['cost'] - 1:.0e}",
        )


def environments(options):
    yield "Equation", "Peer", "Instances", "Its steps/s", "Ours", "Ratio", "Our error"
    rows = [("forced", "PhiFlow", n, run("peer_phiflow", n)["rate"], "") for n in (1, 256)]
    for name in ("burgers", "convection_diffusion_reaction") if options.controlgym else ():
        error = f"{ours('error', name)['error']:.2%}"
        rate = run("peer_controlgym", name, python=options.controlgym)["rate"]
        rows += [(name, "controlgym", count, rate, error) for count in (1, 256)]
    for name, peer, count, theirs, error in rows:
        rate, label = ours("environment", name, count)["rate"], name.replace("forced", "burgers")
        yield (
            f"`{label}`",
            peer,
            count,
            f"{theirs:,.0f}",
            f"{rate:,.0f}",
            f"{rate / theirs:.1f}",
            error,
        )


def gradients(_):
    yield "Problem", "A cost with its gradient, in simulations"
    for name, arguments in GRADIENTS:
        yield (
            f"`{name}` {' '.join(map(str, arguments.values()))}",
            f"{ours('gradient', name, arguments)['ratio']:.1f}",
        )


def training(_):
    yield "Problem", "The environment's part of PPO's time"
    for name in ONE_DIMENSIONAL:
        yield f"`{name}`", f"{ours('training', name)['share']:.0%}"


def start(_):
    yield "Process", "Seconds to the optimum", "Functions compiled"
    runs = {
        "First ever": (32, 1, 0.1),
        "Next": (32, 1, 0.1),
        "Other mesh, horizon and parameter": (50, 2, 0.3),
    }
    with tempfile.TemporaryDirectory() as cache:
        for label, arguments in runs.items():
            found = run("first", *arguments, NUMBA_CACHE_DIR=cache)
            yield label, f"{found['seconds']:.1f}", found["compiled"]


def threads(_):
    yield "Equation", "Instances", "Steps/s on one thread", "On two", "Ratio", "Same numbers"
    for name, count in (("forced", 256), ("forced", 4096), ("burgers", 256)):
        one, two = (ours("threads", name, count, threads=k) for k in (1, 2))
        rates = f"{one['rate']:,.0f}", f"{two['rate']:,.0f}", f"{two['rate'] / one['rate']:.2f}"
        label = "Burgers, 32 cells" if name == "forced" else "controlgym's Burgers"
        yield label, count, *rates, "yes" if one["check"] == two["check"] else "no"


def memory(_):
    yield "Work", "Megabytes gained"
    found = ours("growth")
    yield "1,000 gradients", f"{found['gradients']:.1f}"
    yield "A million environment steps", f"{found['steps']:.1f}"


def auto(_):
    import pdectrl

    yield "Problem", "`auto` (s)", "Fastest method", "Its time", "Ratio"
    for name in pdectrl.gallery():
        seconds = ours("methods", name)
        own, best = seconds.pop("auto"), min(seconds, key=seconds.get)
        yield f"`{name}`", f"{own:.3f}", best, f"{seconds[best]:.3f}", f"{own / seconds[best]:.1f}"


def scale(_):
    yield "Dimension", "Unknowns a step", "Reading (s)", "Solving (s)", "Products", "Peak (GB)"
    for dim, sizes in MESH_SIZES.items():
        for size in sizes:
            ours("make_mesh", dim, size)
            found = ours("scale", dim, size)
            times = f"{found['reading']:.1f}", f"{found['seconds']:.0f}"
            yield dim, f"{found['nodes']:,}", *times, found["products"], f"{found['peak']:.1f}"


def files(_):
    ours("make_mesh", 2, MESH_SIZES[2][1])
    found = ours("files", 2, MESH_SIZES[2][1])
    yield tuple(found)
    yield tuple(f"{seconds:.1f}" for seconds in found.values())


def interfaces(_):
    for number, (name, arguments, exact) in enumerate(INTERFACES):
        found = ours("interfaces", name, arguments, exact)
        size = found.pop("size")
        if number == 0:
            yield "Problem", "Unknowns", *found
        yield f"`{name}`", f"{size:,}", *(f"{s:.2g}" if s else "" for s in found.values())


def features(_):
    yield from run("features")


SECTIONS = (
    solvers,
    environments,
    gradients,
    training,
    start,
    threads,
    memory,
    auto,
    interfaces,
    features,
    files,
    scale,
)

if __name__ == "__main__":
    known = {section.__name__: section for section in SECTIONS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(known), default=known)
    parser.add_argument("--dolfinx")
    parser.add_argument("--controlgym")
    options = parser.parse_args()
    ours("solve", "auto", "burgers1d", {"cells": 8})  # Fills the cache of compiled kernels.
    ours("solve", "auto", "heat2d", {"cells": 64})
    for name in options.sections:
        print(f"\n## {name}\n")
        for number, row in enumerate(known[name](options)):
            print("| " + " | ".join(map(str, row)) + " |", flush=True)
            print("|---" * len(row) + "|\n" if number == 0 else "", end="")
