"""Terrisse's comparisons, redrawn in output/memoir.png: python validation/memoir.py

The memoir's PPO settings serve as the baseline, and get as much CPU time as ours took.
"""

import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from stable_baselines3 import PPO

import pdectrl as pc

GRID = {"x": np.linspace(-5, 4, 901), "u": np.linspace(-4, 4, 41)}
STUDY = [(0.2, 0.2, 200_000), (0.8, 0.2, 400_000), (0.8, 1.0, 200_000)]  # ε, α, episodes


def tables(axes):
    problem = pc.load_problem("cart_velocity")
    policies = {"value iteration": pc.value_iteration(problem, GRID)}
    for epsilon, alpha, episodes in STUDY:
        options = {"epsilon": epsilon, "learning_rate": alpha, "initial": (0, 10), "grid": GRID}
        policy = pc.train(problem, "q_learning", episodes * problem.steps, seed=0, **options)
        policies[f"ε = {epsilon}, α = {alpha}"] = policy
    print("| Method | Cost from x = -1 |\n|---|---|")
    for ax, (name, policy) in zip(axes, policies.items(), strict=True):
        print(f"| {name} | {pc.simulate(problem, policy).cost:.5f} |")
        ax.pcolormesh(GRID["x"][400:501], GRID["u"], policy.rule.q[0, 400:501].T, vmin=0, vmax=10)
        ax.set(title=f"Q at t = 0: {name}", xlabel="x", ylabel="u")
    return {name: policy.curve for name, policy in policies.items() if policy.curve}


def baseline(problem, seconds):
    """The memoir's settings, on the plain environment. Gives the agent and its learning curve."""
    env = pc.make_vec_env(problem, 8, api="sb3")
    agent = PPO("MlpPolicy", env, 1e-3, n_steps=50, batch_size=100, n_epochs=10, gamma=0.99, seed=0)
    curve, started = [], time.process_time()
    while time.process_time() - started < seconds:
        agent.learn(8000, reset_num_timesteps=False)
        costs = pc.compare(problem, {"it": agent}, instances=128, optimum=False)["it"].costs
        curve.append((agent.num_timesteps, costs.mean()))
    return agent, curve


def carts(axes):
    problem, started = pc.load_problem("cart"), time.process_time()
    ours = pc.train(problem, "ppo", seed=0)
    theirs, curve = baseline(problem, time.process_time() - started)
    policies = {"PPO": ours, "the memoir's PPO": theirs}
    print("\n", pc.compare(problem, policies, instances=128), sep="")
    push = {"u": np.ones(problem.steps)}
    fitted = pc.identify(problem, "mass", pc.simulate(problem, push))
    for start, colour in ((-0.9, "C0"), (-0.5, "C1")):
        runs = {"adjoint": pc.solve(problem, "adjoint", fitted | {"start": start})}
        runs |= {
            k: pc.simulate(problem, policy, {"start": start}) for k, policy in policies.items()
        }
        for (name, run), style in zip(runs.items(), ("-", "--", ":"), strict=True):
            line = {"color": colour, "linestyle": style, "label": f"{name}: {run.cost:.3f}"}
            axes[0].plot(run.times, run["x"], **line)
            axes[1].stairs(run["u"], run.times, baseline=None, **line)
    axes[0].set(title="The cart's position, with each run's cost", xlabel="t")
    axes[1].set(title="The cart's control", xlabel="t")
    axes[0].legend()
    return {"PPO": ours.curve, "the memoir's PPO": curve}


def burgers(axes):
    problem = pc.load_problem("burgers_phiflow")
    policy, x = pc.train(problem, "apg", seed=0), problem["y"].space.points[:, 0]
    runs = {
        "generating force": pc.simulate(problem, {"a": np.exp(-((x[None] - 0.5) ** 2) / 0.08)}),
        "apg": pc.simulate(problem, policy),
        "optimum": pc.solve(problem),
    }
    for ax, (name, run) in zip(axes, runs.items(), strict=False):
        ax.pcolormesh(x, run.times[1:], run["a"], cmap="RdBu_r", vmin=-1.5, vmax=1.5)
        ax.set(title=f"Burgers' control, {name}: {run.cost:.1f}", xlabel="x", ylabel="t")
    axes[3].plot(x, runs["apg"]["y"][[0, -1]].T, label=["start", "end under apg"])
    axes[3].plot(x, runs["apg"].params["target"], "k:", label="target")
    axes[3].set(title="Burgers' state", xlabel="x")
    axes[3].legend()


if __name__ == "__main__":
    figure = Figure(figsize=(17, 11), layout="constrained")
    rows = figure.subplots(3, 4)
    curves = {"Q-learning": tables(rows[0]), "The cart": carts(rows[1])}
    for ax, (title, named) in zip(rows[1, 2:], curves.items(), strict=True):
        for name, curve in named.items():
            ax.semilogy(*np.transpose(curve), label=name)
        ax.set(title=f"{title}: mean cost", xlabel="steps")
        ax.legend()
    burgers(rows[2])
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/memoir.png", dpi=80)
