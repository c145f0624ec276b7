"""The time loop: a batch of instances, advanced one step at a time."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pdectrl.errors import InputError, PdectrlError, StepError
from pdectrl.kernels.linear import SingularError
from pdectrl.model import equations
from pdectrl.model.instances import Instance, first_vectors, start_times
from pdectrl.model.model import Model
from pdectrl.model.stability import Stability
from pdectrl.problem import Problem


def model_of(problem: Problem) -> Model:
    if not isinstance(problem, Problem):
        raise InputError(f"Expected a pdectrl.Problem as the first argument, not {problem!r:.80}.")
    return problem.derived(_model)


def assembled_model(problem: Problem) -> Model:
    """With sparse matrices even where tensor products would do. The layout is the same."""
    return problem.derived(_assembled) if model_of(problem).is_tensor else model_of(problem)


def _assembled(problem: Problem) -> Model:
    return Model(problem, model_of(problem).determined, tensor=False)


def _model(problem: Problem) -> Model:
    model = Model(problem, equations.determined_components(problem))
    # Equations without Dt can name a state and still leave it open, as a stabilized pressure is.
    return Model(problem, {}) if model.determined and _start_is_singular(model) else model


def _start_is_singular(model: Model) -> bool:
    start = model.start
    assert start is not None
    try:
        z = first_vectors(model, [{}], model.timetable(np.zeros(1))[0])
        guess_integrals(model, z)
        start.inverse(start.derivative.at(z, start.function.matrix(z)))
    except SingularError:
        return True
    except PdectrlError:
        pass  # The default instance is unusable, and will say so if it is ever run.
    return False


def guess_integrals(model: Model, z: np.ndarray) -> None:
    if model.integrals:
        model.fill_integrals(z)
        np.nan_to_num(z[model.unknowns], copy=False, nan=1.0, posinf=1.0, neginf=1.0)
        z[model.earlier] = z[model.current]


class Episode:
    """`z` always holds the last substep. `noise` comes from `draw_noise`; None means none.

    Unless it is `started`, it only holds what the instances give. If it is `tolerant`, a member
    whose step fails stands still from then on, and shows in `failed`.
    """

    def __init__(
        self,
        model: Model,
        instances: Sequence[Instance],
        noise: np.ndarray | None = None,
        started: bool = True,
        tolerant: bool = False,
    ) -> None:
        self.model, self.instances, self._tolerant = model, instances, tolerant
        self.starts = start_times(instances)
        self.timetable = model.timetable(self.starts)
        self.given = first_vectors(model, instances, self.timetable[0])
        guess_integrals(model, self.given)
        fixed = self.given[model.noise]
        self.noise = None if noise is None else np.where(np.isnan(noise), fixed, noise)
        self._static = model.static
        self._has_static = bool(self._static.any())
        self._bind()
        if started:
            self.restart()

    def _bind(self) -> None:
        model = self.model
        self._newton = model.dynamics.bound(self.given)
        self._stability = Stability(model) if model.is_explicit else None
        self._matrices = {f: f.matrix(self.given) for f in (model.running_cost, model.path)}

    def __getstate__(self) -> dict:
        """A copy takes the state, and finds the matrices again through the problem."""
        return (
            self.__dict__
            | dict.fromkeys(["_newton", "_stability", "_matrices"])
            | {"model": self.model.problem}
        )

    def __setstate__(self, state: dict) -> None:
        self.__dict__.update(state, model=model_of(state["model"]))
        self._bind()

    def restart(self, controls: np.ndarray | None = None) -> None:
        """Go back to the start, with the static ones among `controls`."""
        model = self.model
        self.z = z = self.given.copy()
        self.substeps = self.steps = 0
        self.failed, self._any_failed = np.zeros(z.shape[1], bool), False
        self.violations: dict[str, np.ndarray] = {}
        if controls is not None:
            z[model.controls][self._static] = controls[self._static]
        if self.noise is not None:
            z[model.noise] = self.noise[0]
        if model.start:
            self._require(model.start.bound(z)(z))
        self.first = z.copy()

    @property
    def done(self) -> bool:
        return self.steps == self.model.problem.steps

    def step(self, controls: np.ndarray, trace: list[np.ndarray] | None = None) -> np.ndarray:
        """Hold the controls over one step, and give its cost. The first step fixes static ones.

        Each substep's z is added to `trace`.
        """
        model, cost = self.model, np.zeros(controls.shape[1])
        if self._has_static and self.steps == 0:
            self.restart(controls)
        elif self._has_static:
            controls = np.where(self._static[:, None], self.z[model.controls], controls)
        z, self.violations = self.z, {}
        for _ in range(model.problem.substeps):
            self.substep(controls)
            if trace is not None:
                trace.append(z.copy())
            cost += model.running_cost(z, self._matrices[model.running_cost])[0]
            if model.path.size:
                rows = model.path(z, self._matrices[model.path])
                for name, excess in model.path_limits.violations(rows).items():
                    self.violations[name] = np.maximum(excess, self.violations.get(name, 0.0))
        if self.done:
            cost += model.final_cost(z)[0]
            self.violations |= model.final_limits.violations(model.terminal(z))
        if not np.isfinite(cost).all():
            reason = (
                "the cost is NaN or infinite. The solution may have blown up, or a root, logarithm "
                "or division in the cost has left its domain"
            )
            self._require(dict.fromkeys(np.flatnonzero(~np.isfinite(cost)).tolist(), reason))
            cost[self.failed] = 0.0
        return cost

    def substep(self, controls: np.ndarray) -> None:
        model, z = self.model, self.z
        if self.substeps % model.problem.substeps == 0:
            z[model.earlier] = z[model.current]
            z[model.controls] = controls
            self.steps += 1
            if self.noise is not None:
                z[model.noise] = self.noise[self.steps]
        else:
            z[model.dynamics.old] = z[model.unknowns]
        self.substeps += 1
        z[model.moment.start :] = self.timetable[self.substeps]
        if self._stability:
            self._stability.check(z)
        if self._any_failed:
            # A member that has failed would fail again, slowly. It takes its first step instead.
            frozen = z[:, self.failed]
            z[: model.earlier.stop, self.failed] = self.first[: model.earlier.stop, self.failed]
        failures = self._newton(z, self._tolerant)
        if self._any_failed:
            z[:, self.failed] = frozen
        if failures:
            self._require(failures)

    def _require(self, failures: dict[int, str]) -> None:
        if self._tolerant and self.steps and failures:
            members = list(failures)
            self.failed[members], self._any_failed = True, True
            self.z[self.model.unknowns, members] = self.z[self.model.dynamics.old, members]
            return
        for member, reason in failures.items():
            time = self.z[self.model.moment][1, member]
            when = f"In step {self.steps}, to t = {time:g}" if self.steps else "At the start"
            which = f" of instance {member}" if len(self.instances) > 1 else ""
            raise StepError(f"{when}{which}, {reason}.")
