"""The main job: solve a problem, train PPO on its environment, and compare the two."""

from pathlib import Path

import pdectrl as pc

problem = pc.load_problem("heated_plate")
print(problem, "\nSolving by the direct method ...", flush=True)
best = pc.solve(problem, method="direct")
print("Training PPO ...", flush=True)
policy = pc.train(problem, "ppo", seed=0)

runs = {"optimum": best, "PPO": pc.simulate(problem, policy)}
print("\nCosts from the default start")
for name, run in {"no control": pc.simulate(problem), **runs}.items():
    print(f"{name:12}{run.cost:10.3f}")
print("\nFrom random starts")
print(pc.compare(problem, {"no control": None, "PPO": policy}))

path = Path("output/heated_plate.png")
path.parent.mkdir(exist_ok=True)
pc.plot(runs, cmap="inferno")[0].figure.savefig(path, dpi=110)
print(f"\nThe figure is in {path}")
