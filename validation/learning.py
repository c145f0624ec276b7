"""Gaps to the optimum at default settings, on instances that are not seen in training.

    python validation/learning.py [--seeds N] [PROBLEM:ALGORITHM ...]

"Saving" is the part of the way from no control to the optimum.
"""

import argparse
import time

import numpy as np
from pdectrl.problems import burgers

import pdectrl as pc

RUNS = [
    *("cart_velocity:q_learning", "cart:ppo", "cart:sac", "cart:apg"),
    *("heated_plate:ppo", "heated_plate:apg", "heat_sink:apg"),
    *("burgers:apg", "burgers:imitation", "burgers:ppo", "burgers_phiflow:apg"),
    *("navier_stokes:apg", "kuramoto_sivashinsky:apg"),
]


def rivals(name, problem, instances):
    """What a learner on this problem is measured against, beside the optimum."""
    if name == "kuramoto_sivashinsky":
        return {"LQG": pc.lqr(problem, about={"y": 0.0})}
    if name == "burgers_phiflow":
        bumps = np.random.default_rng(7).uniform(burgers.LOW, burgers.HIGH, (len(instances), 3, 3))
        starts, force = burgers.fields(problem, bumps)
        assert np.array_equal(starts[0], instances[0]["y"])
        return {"generating force": force}
    if name == "navier_stokes":
        speeds = np.linspace(-0.5, 0.5, 3)
        constants = {(a, b): {"lid": a, "floor": b} for a in speeds for b in speeds}
        scores = pc.compare(problem, constants, instances, optimum=False)
        return {"best constant": constants[min(scores, key=lambda key: scores[key].costs.mean())]}
    return {}


def measure(name, algorithm, seeds):
    problem, started = pc.load_problem(name), time.process_time()
    history = 6 if name == "kuramoto_sivashinsky" else 1
    policies = {k: pc.train(problem, algorithm, seed=k, history=history) for k in range(seeds)}
    seconds = (time.process_time() - started) / seeds
    count = 16 if name in ("navier_stokes", "kuramoto_sivashinsky", "heat_sink") else 64
    instances = pc.make_vec_env(problem, count).reset(seed=7)[1]["params"]
    others = rivals(name, problem, instances)
    report = pc.compare(problem, {**policies, **others, "none": None}, instances)
    gaps = [report[k].gap for k in policies]
    notes = (
        [f"saving {1 - np.median(gaps) / report['none'].gap:.1%}"] if report["none"].gap > 0 else []
    )
    notes += [f"{other} {report[other].gap:.0%}" for other in others]
    if problem.constraints:
        notes.append(f"violation {max(report[k].violations.max() for k in policies):.2g}")
    each = ", ".join(f"{gap:.2%}" for gap in gaps)
    cells = [f"`{name}`", algorithm, f"{np.median(gaps):.2%}", each, f"{seconds:.0f}"]
    return "| " + " | ".join([*cells, "; ".join(notes)]) + " |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=RUNS)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print("| Problem | Algorithm | Median gap | Each seed | CPU seconds a run | Notes |")
    print("|---|---|---|---|---|---|")
    for run in arguments.runs:
        print(measure(*run.split(":"), arguments.seeds), flush=True)
