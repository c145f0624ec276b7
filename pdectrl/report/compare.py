"""How far policies are from optimal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import stdtrit

from pdectrl.errors import InputError, StepError
from pdectrl.model.drivers import driver_of
from pdectrl.model.episode import model_of
from pdectrl.model.instances import Instance, as_list, draw, draw_noise, generator
from pdectrl.model.simulate import run
from pdectrl.optimize.solve import solve
from pdectrl.problem import Problem, unknown
from pdectrl.progress import progress


@dataclass(frozen=True, eq=False)
class Score:
    """One policy on each instance. `violations` has the most by which a constraint was exceeded."""

    costs: np.ndarray
    violations: np.ndarray
    optimal: np.ndarray | None
    reads_truth: bool

    @property
    def gap(self) -> float | None:
        """The mean cost over the mean optimum, less one. None without the optima."""
        if self.optimal is None:
            return None
        with np.errstate(all="ignore"):
            return float((self.costs.mean() - self.optimal.mean()) / abs(self.optimal.mean()))

    @property
    def interval(self) -> tuple[float, float] | None:
        """A 95% confidence interval of the gap over the prior, by the delta method."""
        count, gap = len(self.costs), self.gap
        if self.optimal is None or gap is None or count < 2 or not np.isfinite(gap):
            return None
        residuals = self.costs - self.optimal * (self.costs.mean() / self.optimal.mean())
        error = residuals.std(ddof=1) / np.sqrt(count) / abs(self.optimal.mean())
        half = float(stdtrit(count - 1, 0.975) * error)
        return gap - half, gap + half


@dataclass(frozen=True, eq=False, repr=False)
class Report(Mapping[str, Score]):
    """A score for each name. `optimal` has the optimal cost of each of `instances`."""

    problem: Problem
    instances: Sequence[Instance]
    optimal: np.ndarray | None
    scores: dict[str, Score]

    def __getitem__(self, name: str) -> Score:
        if name not in self.scores:
            raise InputError(unknown(name, self.scores, "policy"))
        return self.scores[name]

    def __contains__(self, name: object) -> bool:
        return name in self.scores

    def __iter__(self) -> Iterator[str]:
        return iter(self.scores)

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        rows = [
            [f"{len(self.instances)} instances", "mean cost", "gap", "95% interval", "violation"]
        ]
        for name, score in self.scores.items():
            gap = "" if score.gap is None else f"{score.gap:.2%}"
            interval = "{:.2%} to {:.2%}".format(*score.interval) if score.interval else ""
            label = f"{name} (reads the truth)" if score.reads_truth else str(name)
            rows.append(
                [label, f"{score.costs.mean():.6g}", gap, interval, f"{score.violations.max():.3g}"]
            )
        shown = [0, 1] + [4] * bool(self.problem.constraints)
        if self.optimal is not None:
            rows.append(["optimum", f"{self.optimal.mean():.6g}", "", "", ""])
            shown[2:2] = [2, 3]
        widths = [max(len(row[k]) for row in rows) for k in range(5)]
        lines = (
            [row[0].ljust(widths[0]), *(row[k].rjust(widths[k]) for k in shown[1:])] for row in rows
        )
        return "\n".join("  ".join(line).rstrip() for line in lines)


def compare(
    problem: Problem,
    policies: Mapping[str, Any],
    instances: Any = 32,
    seed: Any = 0,
    optimum: bool = True,
) -> Report:
    """Run each policy on the same instances, with the same noise, beside each one's optimum.

    A policy is anything that `simulate` takes as controls. `instances` is a list, or how many to
    draw from the prior.
    """
    model, rng = model_of(problem), generator(seed)
    if not isinstance(policies, Mapping):
        raise InputError("Give the policies by name, as in compare(problem, {'ppo': policy}).")
    if isinstance(instances, Integral) and int(instances) > 0:
        instances = draw(problem, rng, int(instances))
    instances = as_list(instances)
    noise, runs = draw_noise(model, instances, rng), {}
    keep = None if any("t" in instance for instance in instances) else [problem.horizon]
    for name, policy in policies.items():
        driver = driver_of(policy)
        try:
            results = run(model, driver, instances, noise, keep)
        except StepError as error:
            raise StepError(f"Policy {name!r} failed. {error}") from None
        worst = np.array([max(result.violations.values(), default=0.0) for result in results])
        runs[name] = (
            np.array([result.cost for result in results]),
            worst,
            driver.read_truth,
        )
    optimal = _optima(problem, instances) if optimum else None
    for name, (costs, worst, _) in runs.items() if optimal is not None and noise is None else ():
        assert optimal is not None
        # A policy that does better shows that the optimum was a local one, and the way to a lower.
        for k in np.flatnonzero((costs < optimal - 1e-6 * abs(optimal)) & (worst == 0)):
            optimal[k] = min(costs[k], solve(problem, "auto", instances[k], policies[name]).cost)
    scores = {
        name: Score(costs, worst, optimal, truth) for name, (costs, worst, truth) in runs.items()
    }
    return Report(problem, instances, optimal, scores)


def _optima(problem: Problem, instances: Sequence[Instance]) -> np.ndarray:
    solved: dict[tuple, float] = {}
    keys = [tuple((name, id(value)) for name, value in instance.items()) for instance in instances]
    with progress("optima", len(set(keys)), "solve") as bar:
        for key, instance in zip(keys, instances, strict=True):
            # A prior that is a list, or no prior at all, gives the same instance many times.
            if key not in solved:
                solved[key] = solve(problem, params=instance).cost
                bar.update()
    return np.array([solved[key] for key in keys])
