"""Gaps to the optimum at default settings: python validation/learning.py [PROBLEM:ALGORITHM ...]"""

import sys
import time

import numpy as np

import pdectrl as pc

RUNS = ["cart:ppo", "heated_plate:ppo"]

if __name__ == "__main__":
    print("| Problem | Algorithm | Median gap | Seeds 0, 1, 2 | CPU seconds a run |")
    print("|---|---|---|---|---|")
    for run in sys.argv[1:] or RUNS:
        name, algorithm = run.split(":")
        problem, started = pc.load_problem(name), time.process_time()
        policies = {seed: pc.train(problem, algorithm, seed=seed) for seed in range(3)}
        seconds = (time.process_time() - started) / 3
        gaps = [score.gap for score in pc.compare(problem, policies, instances=128).values()]
        each = ", ".join(f"{gap:.2%}" for gap in gaps)
        print(
            f"| `{name}` | {algorithm} | {np.median(gaps):.2%} | {each} | {seconds:.0f} |",
            flush=True,
        )
