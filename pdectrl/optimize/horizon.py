"""One instance over its whole horizon. The model's batch axis runs over the substeps."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pdectrl.assembly.function import Function
from pdectrl.errors import DeclarationError, StepError
from pdectrl.kernels.linear import Recurrence, SingularError
from pdectrl.kernels.sparse import Matrices
from pdectrl.model.episode import Episode, assembled_model
from pdectrl.model.instances import Instance
from pdectrl.model.limits import Limits
from pdectrl.model.model import Model

EVERY, LAST = slice(None), slice(-1, None)


@dataclass(frozen=True, eq=False)
class Output:
    """A cost or, with `limits`, constraints; and the substeps at which it counts."""

    function: Function
    when: slice
    limits: Limits | None = None

    def select(self, z: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(z[:, self.when])


class Horizon:
    """`x` is the flat vector of choices: the controls as [row, step], then the static ones.

    `unknowns` is [row, substep] and `controls` is [row, step]. Both have a first column for the
    start.
    """

    def __init__(self, model: Model, instance: Instance) -> None:
        problem = model.problem
        if not problem.controls:
            raise DeclarationError("The problem has no Control to optimize. Put one in the form.")
        self.model, self.episode = model, Episode(model, [instance])
        self.steps, self.count = problem.steps, problem.steps * problem.substeps
        self.static = model.static
        self.variables = slice(0, model.earlier.stop)
        self.lower, self.upper = (self.flatten(bound) for bound in (model.lower, model.upper))
        self.size = len(self.lower)
        self.start = self.episode.first
        if model.is_explicit:
            self.episode.advance(self.start[model.controls], False)  # It refuses an unstable step.
        outputs = [
            Output(model.running_cost, EVERY),
            Output(model.final_cost, LAST),
            Output(model.path, EVERY, model.path_limits),
            Output(model.terminal, LAST, model.final_limits),
        ]
        self.outputs = [output for output in outputs if output.function.size]
        self.start_varies = model.start is not None and self.static.any()
        self._links = model.dynamics.function.jacobian(model.dynamics.old)
        self.is_linear = model.dynamics.derivative.is_constant and self._links.is_constant

    @property
    def is_quadratic(self) -> bool:
        """Whether the equations and the constraints are linear, and the costs at most quadratic."""
        return self.model.is_linear_quadratic and all(
            output.function.degree(self.variables) <= 1 for output in self.outputs[2:]
        )

    def assembled(self) -> Horizon:
        """The same with sparse matrices, if it has tensor products in their place."""
        model = assembled_model(self.model.problem)
        return self if model is self.model else Horizon(model, self.episode.instances[0])

    def flatten(self, controls: np.ndarray) -> np.ndarray:
        """From [row, step], or one column for all steps."""
        moving = controls[~self.static]
        moving = np.broadcast_to(moving, (len(moving), self.steps))
        return np.concatenate([moving.ravel(), controls[self.static, 0]])

    def controls(self, x: np.ndarray, before: Any = None) -> np.ndarray:
        """`before` is the control before the start, by default the instance's."""
        controls = np.empty((len(self.static), self.steps + 1), x.dtype)
        split = len(x) - np.count_nonzero(self.static)
        controls[:, :1] = self.start[self.model.controls] if before is None else before
        controls[~self.static, 1:] = x[:split].reshape(-1, self.steps)
        controls[self.static] = x[split:, None]
        return controls

    def spread(self, unknowns: np.ndarray | None, controls: np.ndarray, out: np.ndarray) -> None:
        """Write the rows of each substep's z that an optimizer varies."""
        model, k = self.model, self.model.problem.substeps
        if unknowns is not None:
            out[model.unknowns], out[model.dynamics.old] = unknowns[:, 1:], unknowns[:, :-1]
        now, before = out[model.controls], out[model.dynamics.old.stop : model.earlier.stop]
        now.reshape(-1, self.steps, k)[:] = controls[:, 1:, None]
        before.reshape(-1, self.steps, k)[:] = controls[:, :-1, None]

    def collect(self, rows: np.ndarray) -> np.ndarray:
        """The transpose of going from x to the controls' rows of each substep's z."""
        model, k = self.model, self.model.problem.substeps
        now, before = rows[model.controls], rows[model.dynamics.old.stop : model.earlier.stop]
        if k > 1:
            now, before = (part.reshape(-1, self.steps, k).sum(axis=2) for part in (now, before))
        total = now.copy()
        if model.remembered.intersection(model.problem.controls):
            total[:, :-1] += before[:, 1:]
        if not self.static.any():
            return total.ravel()
        return np.concatenate([total[~self.static].ravel(), total[self.static].sum(axis=1)])

    def vectors(self, unknowns: np.ndarray, controls: np.ndarray) -> np.ndarray:
        """Each substep's z."""
        model, z = self.model, np.empty((self.model.layout.size, self.count))
        z[model.earlier.stop :] = self.start[model.earlier.stop :]
        z[model.moment.start :] = self.episode.timetable[1:, :, 0].T
        self.spread(unknowns, controls, z)
        return z

    def start_vector(self, unknowns: np.ndarray, controls: np.ndarray) -> np.ndarray:
        z = self.start.copy()
        z[self.model.unknowns], z[self.model.controls] = unknowns[:, :1], controls[:, :1]
        return z

    def jacobian(self, function: Function, span: slice, z: np.ndarray) -> Matrices:
        return function.jacobian(span).at(z, function.matrix(self.start))

    def value(self, function: Function, z: np.ndarray) -> np.ndarray:
        return function(z, function.matrix(self.start))

    def recurrence(self, z: np.ndarray) -> Recurrence:
        """The linearized dynamics along a trajectory."""
        return self._constant_recurrence if self.is_linear else self._recurrence(z)

    @cached_property
    def _constant_recurrence(self) -> Recurrence:
        return self._recurrence(self.start)

    def _recurrence(self, z: np.ndarray) -> Recurrence:
        dynamics = self.model.dynamics
        try:
            inverse = dynamics.inverse(self.jacobian(dynamics.function, dynamics.unknowns, z))
        except SingularError as error:
            raise StepError(f"In substep {error.member + 1}, {dynamics.singular(error)}.") from None
        return Recurrence(inverse, self.jacobian(dynamics.function, dynamics.old, z))

    def simulate(self, controls: np.ndarray) -> np.ndarray:
        """The unknowns that the controls lead to. Raises StepError."""
        model, episode = self.model, self.episode
        episode.restart(controls[:, :1])
        unknowns = np.zeros((model.unknowns.stop, self.count + 1))
        unknowns[:, :1] = episode.z[model.unknowns]
        if self.is_linear:
            residual = self.value(model.dynamics.function, self.vectors(unknowns, controls))
            np.negative(self._constant_recurrence.solve(residual), out=unknowns[:, 1:])
            if np.isfinite(unknowns).all():
                return unknowns
        k = model.problem.substeps
        for n in range(self.steps):
            episode.advance(controls[:, n + 1 : n + 2], traced=True)
            unknowns[:, n * k + 1 : n * k + k + 1] = episode.trace[:, model.unknowns, 0].T
        return unknowns
