"""pdectrl beside the same work by hand: python validation/benchmark.py [--peer SCRIPT] [METHOD]

Each job runs in a new process on one thread, and is timed from declaration to answer. pdectrl does
it twice, from a new declaration each time: the first includes loading its compiled loops.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

JOBS = [
    ("adjoint", "heat2d", 32),
    ("adjoint", "heat2d", 64),
    ("adjoint", "heat2d", 128),
    ("adjoint", "burgers1d", 128),
    ("adjoint", "burgers1d", 512),
    ("direct", "heat2d", 24),
    ("direct", "heat2d", 16, 3),
    ("direct", "burgers1d", 512),
]
OURS = """
import json, sys, time
import casadi, pdectrl as pc
method, name, cells, *limit = sys.argv[1:]
arguments, seconds = {"cells": int(cells)} | ({"limit": float(limit[0])} if limit else {}), []
for _ in range(2):
    started = time.process_time()
    cost = pc.solve(pc.load_problem(name, **arguments), method).cost
    seconds.append(time.process_time() - started)
print(json.dumps({"cost": cost, "first_s": seconds[0], "cpu_s": seconds[1]}))
"""


def run(*command):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return json.loads(
        subprocess.check_output([sys.executable, "-B", *map(str, command)], env=environment)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", nargs="?", choices=["adjoint", "direct"])
    parser.add_argument("--peer", default=Path(__file__).parent / "peers" / "by_hand.py")
    arguments = parser.parse_args()
    print("| Method | Problem | First (s) | Again (s) | By hand (s) | Ratios | Its excess cost |")
    print("|---|---|---|---|---|---|---|")
    for method, *job in (job for job in JOBS if arguments.method in (None, job[0])):
        ours = run("-c", OURS, method, *job)
        peer = run(arguments.peer, "opti" if method == "direct" else method, *job)
        label = "`{}` {}".format(*job) + (f", limit {job[2]}" if len(job) > 2 else "")
        first, again, theirs = ours["first_s"], ours["cpu_s"], peer["cpu_s"]
        times = (
            f"{first:.2f} | {again:.2f} | {theirs:.2f} | {theirs / first:.1f}, {theirs / again:.1f}"
        )
        print(
            f"| {method} | {label} | {times} | {peer['cost'] / ours['cost'] - 1:.0e} |", flush=True
        )
