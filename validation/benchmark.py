"""pdectrl beside the same work by hand: python validation/benchmark.py [--peer SCRIPT] [METHOD]

Each job runs in a new process on one thread, and is timed from declaration to answer. For pdectrl
that includes loading its compiled loops from their cache.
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
started = time.process_time()
problem = pc.load_problem(name, cells=int(cells), **({"limit": float(limit[0])} if limit else {}))
print(json.dumps({"cost": pc.solve(problem, method).cost, "cpu_s": time.process_time() - started}))
"""


def best_of(runs, *command):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-B", *map(str, command)]
    found = [json.loads(subprocess.check_output(command, env=environment)) for _ in range(runs)]
    return min(found, key=lambda run: run["cpu_s"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", nargs="?", choices=["adjoint", "direct"])
    parser.add_argument("--peer", default=Path(__file__).parent / "peers" / "by_hand.py")
    arguments = parser.parse_args()
    print("| Method | Problem | pdectrl (s) | By hand (s) | Ratio | Difference in cost |")
    print("|---|---|---|---|---|---|")
    for method, *job in (job for job in JOBS if arguments.method in (None, job[0])):
        ours = best_of(2, "-c", OURS, method, *job)
        peer = best_of(2, arguments.peer, "opti" if method == "direct" else method, *job)
        label = "`{}` {}".format(*job) + (f", limit {job[2]}" if len(job) > 2 else "")
        times = f"{ours['cpu_s']:.2f} | {peer['cpu_s']:.2f} | {peer['cpu_s'] / ours['cpu_s']:.1f}"
        print(
            f"| {method} | {label} | {times} | {peer['cost'] / ours['cost'] - 1:.0e} |", flush=True
        )
