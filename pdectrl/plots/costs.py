"""Costs through an optimization, through training, and across instances."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pdectrl.errors import InputError
from pdectrl.plots.canvas import legend, plain, single


def plot_progress(runs: Mapping[str, Any], ax: Any = None, optimum: float | None = None) -> Axes:
    """Policies' learning curves, or optimizers' histories."""
    learned = all(hasattr(run, "curve") for run in runs.values())
    points = [run.curve if learned else list(enumerate(run)) for run in runs.values()]
    if not all(map(len, points)):
        raise InputError(
            "There are no costs to plot. Give a policy from train, or the history of a result "
            "from an iterative method of solve."
        )
    ax, entries = single(ax), {}
    for name, curve in zip(runs, points, strict=True):
        (entries[name],) = ax.plot(*np.transpose(curve), marker=".", label=plain(name))
    if optimum is not None:
        entries["optimum"] = ax.axhline(
            getattr(optimum, "cost", optimum), color="0.3", linestyle=":"
        )
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.set_xlabel("training steps" if learned else "iteration")
    ax.set_ylabel("mean held-out cost" if learned else "cost")
    ax.set_yscale(_spacing([cost for curve in points for _, cost in curve]))
    if named := {name: line for name, line in entries.items() if name != ""}:
        legend(ax, named)
    return ax


def plot_report(report: Any, ax: Any = None) -> Axes:
    """Each policy's cost on each instance, with its mean and its gap."""
    ax, costs = single(ax), {}
    for name, score in report.items():
        gap = "" if score.gap is None else f"\n{score.gap:+.1%}"
        costs[f"{name}{gap}"] = score.costs
    if report.optimal is not None:
        costs["optimum\n"] = report.optimal
        ax.axhline(report.optimal.mean(), color="0.5", linestyle=":", linewidth=1)
    for k, each in enumerate(costs.values()):
        spread = np.linspace(-0.25, 0.25, len(each) + 2)[1:-1]
        ax.plot(k + spread, each, ".", color=f"C{k}")
        ax.hlines(each.mean(), k - 0.35, k + 0.35, color=f"C{k}")
    ax.set_xticks(range(len(costs)), map(plain, costs))
    ax.set(ylabel="cost", yscale=_spacing([cost for each in costs.values() for cost in each]))
    return ax


def _spacing(costs: list[float]) -> str:
    costs = [cost for cost in costs if np.isfinite(cost)]
    return "log" if costs and 0 < 10 * min(costs) < max(costs) else "linear"
