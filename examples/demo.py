"""The main job: solve a problem, train PPO on its environment, and compare the two."""

from pathlib import Path

from matplotlib.figure import Figure

import pdectrl as pc

problem = pc.load_problem("heated_plate")
print(problem, "\nSolving by the direct method ...", flush=True)
best = pc.solve(problem, method="direct")
print("Training PPO ...", flush=True)
policy = pc.train(problem, "ppo", seed=0)

runs = {"no control": pc.simulate(problem), "PPO": pc.simulate(problem, policy), "optimum": best}
print("\nCosts from the default start")
for name, run in runs.items():
    print(f"{name:12}{run.cost:10.3f}")
print("\nFrom random starts")
print(pc.compare(problem, {"no control": None, "PPO": policy}))

figure = Figure(figsize=(11, 6), layout="constrained")
axes = figure.subplot_mosaic([["start", "PPO", "optimum"], ["mean", "power", "power"]])
T, mesh = problem["T"], problem.mesh
fields = {"start": best["T"][0], "PPO": runs["PPO"]["T"][-1], "optimum": best["T"][-1]}
ends = [fields["PPO"], fields["optimum"]]
limits = {"vmin": min(map(min, ends)), "vmax": max(map(max, ends))}
for name, field in fields.items():
    options = {"cmap": "inferno", "shading": "gouraud"} | ({} if name == "start" else limits)
    colours = axes[name].tripcolor(*mesh.points, mesh.cell_nodes.T, field, **options)
    axes[name].set(title=name if name == "start" else f"{name}, at the end", aspect="equal")
    figure.colorbar(colours, label="°C", shrink=0.7)
for name, run in runs.items():
    axes["mean"].plot(run.times, run[T * pc.dx / (1 * pc.dx)], label=name)
axes["mean"].set(xlabel="time (s)", ylabel="mean temperature (°C)")
for k, control in enumerate(problem.controls):
    for name, style in (("optimum", "-"), ("PPO", "--")):
        line = {"color": f"C{k + 3}", "linestyle": style, "label": f"{control.name}, {name}"}
        axes["power"].stairs(runs[name][control.name], best.times, baseline=None, **line)
axes["power"].set(xlabel="time (s)", ylabel="heater power (W)")
axes["mean"].legend()
axes["power"].legend(ncols=3)

path = Path("output/heated_plate.png")
path.parent.mkdir(exist_ok=True)
figure.savefig(path, dpi=110)
print(f"\nThe figure is in {path}")
