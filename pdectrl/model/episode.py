"""The time loop: a batch of instances, advanced one step at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cached_property

import numpy as np

from pdectrl.errors import InputError, PdectrlError, StepError
from pdectrl.kernels.linear import SingularError
from pdectrl.kernels.stepping import copy_rows, hold
from pdectrl.memory import require_memory
from pdectrl.model import equations
from pdectrl.model.compiled import CompiledStep, compiled_step
from pdectrl.model.instances import Instance, draw_noise, first_vectors, start_times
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
    """`z` always holds the last substep. `noise` is from `draw_noise`, or a generator for it.

    Unless it is `started`, it only holds what the instances give. If it is `tolerant`, a member
    whose step fails stands still from then on, and shows in `failed` and `reasons`. Newton's
    method then gives up early, unless the episode is `patient`.
    """

    def __init__(
        self,
        model: Model,
        instances: Sequence[Instance],
        noise: np.ndarray | np.random.Generator | None = None,
        started: bool = True,
        tolerant: bool = False,
        patient: bool = False,
    ) -> None:
        self.model, self.instances, self._tolerant = model, instances, tolerant
        self._hasty = tolerant and not patient
        self.starts = start_times(instances)
        self.timetable = model.timetable(self.starts)
        self.given = first_vectors(model, instances, self.timetable[0])
        guess_integrals(model, self.given)
        if isinstance(noise, np.random.Generator):
            noise = draw_noise(model, instances, noise)
        fixed = self.given[model.noise]
        self.noise = None if noise is None else np.where(np.isnan(noise), fixed, noise)
        self._static, self._misses = model.static, 0
        self._has_static, self._has_limits = bool(self._static.any()), bool(model.path.size)
        traced = 3 * model.problem.substeps * self.given.size * self._has_limits
        require_memory(traced, "Checking constraints at every substep", "Take fewer `substeps`")
        self._bind()
        if started:
            self.restart()

    def _bind(self) -> None:
        model = self.model
        self._newton = model.dynamics.bound(self.given)
        self._stability = Stability(model) if model.is_explicit else None
        self._matrices = {f: f.matrix(self.given) for f in (model.running_cost, model.path)}

    @cached_property
    def _compiled(self) -> CompiledStep | None:
        if self._stability and not self._stability.is_constant:
            return None
        return compiled_step(self.model, self.first)

    def __deepcopy__(self, memo: dict) -> Episode:
        """It shares the model, its matrices, the timetable and the noise, which no step changes."""
        other = object.__new__(Episode)
        changing = ("z", "failed", "reasons", "_newton", "_stability")
        vars(other).update(vars(self) | {name: copy(getattr(self, name)) for name in changing})
        return other

    def __getstate__(self) -> dict:
        """A pickle takes the state, and finds the matrices again through the problem."""
        bound = ("_newton", "_stability", "_matrices", "_compiled")
        state = {name: value for name, value in self.__dict__.items() if name not in bound}
        return state | {"model": self.model.problem}

    def __setstate__(self, state: dict) -> None:
        self.__dict__.update(state, model=model_of(state["model"]))
        self._bind()

    def restart(self, controls: np.ndarray | None = None) -> None:
        """Go back to the start, with the static ones among `controls`."""
        model = self.model
        self.z = z = self.given.copy()
        self.steps = 0
        self.failed = np.zeros(z.shape[1], bool)
        self.reasons: dict[int, str] = {}
        self.violations: dict[str, np.ndarray] = {}
        if controls is not None:
            z[model.controls][self._static] = controls[self._static]
        if self.noise is not None:
            z[model.noise] = self.noise[0]
        if model.start:
            self.fail(model.start.bound(z)(z))
        self.first = z.copy()

    @property
    def done(self) -> bool:
        return self.steps == self.model.problem.steps

    def run(self, driver: Callable[[Episode], np.ndarray]) -> Iterator[np.ndarray]:
        """The rollout: a driver chooses each step's controls. Gives each step's cost in turn."""
        while not self.done:
            yield self.step(driver(self))

    def step(self, controls: np.ndarray, traced: bool = False) -> np.ndarray:
        """Hold the controls over one step, and give its cost. The first step fixes static ones.

        If it is `traced`, `trace` then has each substep's z.
        """
        model = self.model
        if self._has_static and self.steps == 0:
            self.restart(controls)
        elif self._has_static:
            controls = np.where(self._static[:, None], self.z[model.controls], controls)
        cost = self.advance(controls, traced or self._has_limits, priced=True)
        self.violations = {}
        if self._has_limits:
            rows = [model.path(z, self._matrices[model.path]) for z in self.trace]
            self.violations = model.path_limits.violations(np.array(rows))
        if self.done:
            cost += model.final_cost(self.z)[0]
            if model.terminal.size:
                self.violations |= model.final_limits.violations(model.terminal(self.z)[None])
        if not math.isfinite(cost[0] if len(cost) == 1 else np.abs(cost).max()):
            reason = (
                "the cost is NaN or infinite. The solution may have blown up, or a root, logarithm "
                "or division in the cost has left its domain"
            )
            self.fail(dict.fromkeys(np.flatnonzero(~np.isfinite(cost)).tolist(), reason))
        if self.reasons:
            cost[self.failed & ~np.isfinite(cost)] = 0.0
        return cost

    def advance(self, controls: np.ndarray, traced: bool, priced: bool = False) -> np.ndarray:
        """One step of the equations. Gives the running cost if it is `priced`."""
        z, count = self.z, self.model.problem.substeps
        first, self.steps = self.steps * count + 1, self.steps + 1
        noise = z[:0] if self.noise is None else self.noise[self.steps]
        inputs = np.array(controls, float, order="C"), noise, self.timetable[first : first + count]
        self._cost = np.zeros((int(priced), z.shape[1]))
        # Some systems always need a safeguard, as a state that stays zero does. An explicit
        # scheme's first step is checked for stability.
        careful = self.reasons or self._misses > 1 or (self._stability and first == 1)
        if not careful and self._compiled:
            self.trace = np.empty((count if traced else 1, *z.shape))
            if self._compiled(z, inputs, self.trace, self._cost):
                self.z, self._misses = self.trace[-1], 0
                return self._cost.ravel()
            self._cost[:], self._misses = 0.0, self._misses + 1
        self.z, self.trace = z.copy(), np.empty((count * traced, *z.shape))
        hold(self, self.z, self.model.rows, inputs, 0)
        return self._cost.ravel()

    copy_into_block = staticmethod(copy_rows)

    def solve_substep(self, z: np.ndarray, left: int) -> bool:
        """With every safeguard. `left` more follow in this step."""
        model = self.model
        if self._stability and (unstable := self._stability.check(z, self.failed)):
            if self._hasty:  # No learner could mend that.
                raise StepError(f"For some episodes, {next(iter(unstable.values()))}.")
            self.fail(unstable)
        if self.reasons:
            # A member that has failed would fail again, slowly. It takes its first step instead.
            frozen = z[:, self.failed]
            z[: model.earlier.stop, self.failed] = self.first[: model.earlier.stop, self.failed]
        failures = self._newton(z, self._hasty)
        if self.reasons:
            z[:, self.failed] = frozen
        if failures:
            self.fail(failures)
        if len(self._cost):
            self._cost += model.running_cost(z, self._matrices[model.running_cost])
        if len(self.trace):
            self.trace[-1 - left] = z
        return True

    def fail(self, failures: dict[int, str]) -> None:
        for member, reason in failures.items():
            time = self.z[self.model.moment][1, member]
            when = f"In step {self.steps}, to t = {time:g}" if self.steps else "At the start"
            which = f" of instance {member}" if len(self.instances) > 1 else ""
            message = self.reasons.setdefault(member, f"{when}{which}, {reason}.")
            if not self._tolerant or (self._hasty and not self.steps):
                raise StepError(message)
            self.failed[member] = True
            self.z[self.model.unknowns, member] = self.z[self.model.dynamics.old, member]
