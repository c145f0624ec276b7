"""How far policies are from optimal."""

import reprlib
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import stdtrit

from pdectrl.arguments import require_known
from pdectrl.errors import InputError, PdectrlError
from pdectrl.model.drivers import driver_of
from pdectrl.model.episode import model_of
from pdectrl.model.instances import Instance, as_list, draw, draw_noise, generator
from pdectrl.model.interface import varying_parameters
from pdectrl.model.simulate import run
from pdectrl.optimize.solve import solve
from pdectrl.problem import Problem


@dataclass(frozen=True, eq=False)
class Score:
    """One policy on each instance. `violations` has the most by which a constraint was exceeded.

    Both are infinite for an instance on which a step failed, and `failures` has the reason.
    """

    costs: np.ndarray
    violations: np.ndarray
    failures: dict[int, str]
    optimal: np.ndarray | None
    reads_truth: bool
    training_seconds: float | None
    acting_seconds: float  # for one step of one instance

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
            require_known([str(name)], map(str, self.scores), "policy")
        return self.scores[name]

    def __contains__(self, name: object) -> bool:
        return name in self.scores

    def __iter__(self) -> Iterator[str]:
        return iter(self.scores)

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def notes(self) -> list[str]:
        """What to bear in mind about the figures."""
        problem, model = self.problem, model_of(self.problem)
        notes = [
            f"{name!r} failed on {len(s.failures)} instance(s). {next(iter(s.failures.values()))}"
            for name, s in self.scores.items()
            if s.failures
        ]
        if self.optimal is None:
            return notes
        linear = all(
            f.degree(slice(0, model.earlier.stop)) <= 1 for f in (model.path, model.terminal)
        )
        if not (model.is_linear_quadratic and linear):
            notes.append("The optimum is local: the problem is not linear with a quadratic cost.")
        unseen = [p.name for p in varying_parameters(problem) if p.hidden]
        unseen += [state.name for state in problem.unobserved]
        if unseen:
            notes.append(f"The optimum knows {sorted(unseen)}, which a policy does not observe.")
        if any(parameter.each_step for parameter in problem.parameters):
            notes.append("The optimum is that of the problem without its noise.")
        return notes

    def __repr__(self) -> str:
        scores = self.scores.values()
        names = [
            f"{name}" + " (reads the truth)" * s.reads_truth for name, s in self.scores.items()
        ]
        columns = {
            f"{len(self.instances)} instances": names,
            "mean cost": [f"{s.costs.mean():.6g}" for s in scores],
        }
        if self.optimal is not None:
            columns["gap"] = [f"{s.gap:.2%}" for s in scores]
            columns["95% interval"] = [
                "{:.2%} to {:.2%}".format(*s.interval) if s.interval else "" for s in scores
            ]
            names.append("optimum")
            columns["mean cost"].append(f"{self.optimal.mean():.6g}")
        if self.problem.constraints:
            columns["violation"] = [f"{s.violations.max():.3g}" for s in scores]
        if any(s.training_seconds for s in scores):
            columns["to train"] = [
                f"{s.training_seconds:.3g} s" if s.training_seconds else "" for s in scores
            ]
        columns["to act"] = [f"{1e3 * s.acting_seconds:.2g} ms" for s in scores]
        table = list(
            zip_longest(*([title, *cells] for title, cells in columns.items()), fillvalue="")
        )
        first, *others = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = [
            "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]).rstrip()
            for row in table
        ]
        return "\n".join([*lines, *self.notes])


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
    noise, scores = draw_noise(model, instances, rng), {}
    keep = None if any("t" in instance for instance in instances) else [problem.horizon]
    for name, policy in policies.items():
        timed = _Timed(driver_of(policy))
        results = run(model, timed, instances, noise, keep)
        scores[name] = Score(
            np.array([r.cost if r else np.inf for r in results]),
            np.array([max(r.violations.values(), default=0.0) if r else np.inf for r in results]),
            {k: r.reason for k, r in enumerate(results) if not r},
            None,
            timed.driver.read_truth,
            getattr(policy, "training_seconds", None),
            timed.seconds / (len(instances) * problem.steps),
        )
    if not optimum:
        return Report(problem, instances, None, scores)
    # A prior that is a list, or no prior at all, gives the same instance many times.
    firsts: dict[tuple, int] = {}
    same = [
        firsts.setdefault(tuple((name, id(value)) for name, value in instance.items()), k)
        for k, instance in enumerate(instances)
    ]
    optimal = np.array(_optima(problem, instances, dict.fromkeys(same)))
    optimal = optimal[np.unique(same, return_inverse=True)[1]]
    for name, score in scores.items() if noise is None else ():
        # A policy that does better shows that the optimum was a local one, and the way to a lower.
        better = (score.costs < optimal - 1e-6 * abs(optimal)) & (score.violations == 0)
        guesses = dict.fromkeys(np.flatnonzero(better).tolist(), policies[name])
        optimal[better] = np.minimum(score.costs[better], _optima(problem, instances, guesses))
    return Report(
        problem, instances, optimal, {k: replace(s, optimal=optimal) for k, s in scores.items()}
    )


class _Timed:
    """A driver that counts the time it takes."""

    def __init__(self, driver: Any) -> None:
        self.driver, self.batched, self.seconds = driver, driver.batched, 0.0

    def __call__(self, episode: Any) -> np.ndarray:
        started = time.perf_counter()
        controls = self.driver(episode)
        self.seconds += time.perf_counter() - started
        return controls


def _optima(problem: Problem, instances: Sequence[Instance], guesses: dict[int, Any]) -> list:
    """The optimal cost of each instance that has an entry in `guesses`."""
    from pdectrl.runs.spread import gather  # joblib is slow to import.

    items = [(k, instances[k], guess) for k, guess in guesses.items()]
    return gather(partial(_optimum, problem), items, "optima") if items else []


def _optimum(problem: Problem, item: tuple[int, Instance, Any]) -> float:
    index, instance, guess = item
    try:
        return solve(problem, "auto", instance, guess).cost
    except PdectrlError as error:
        error.args = (
            f"No optimum for instance {index}, {reprlib.repr(dict(instance))}. {error} To compare "
            "without the optima, pass optimum=False.",
        )
        raise
