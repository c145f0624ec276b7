"""One instance over its whole horizon. The model's batch axis runs over the substeps."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pdectrl.assembly.function import Function
from pdectrl.errors import DeclarationError, StepError
from pdectrl.kernels.linear import Inverse, SingularError
from pdectrl.kernels.recurrence import Drifting, Recurrence
from pdectrl.kernels.sparse import Matrices
from pdectrl.memory import SMALL, require_memory, room
from pdectrl.model.episode import Episode, assembled_model
from pdectrl.model.instances import Instance
from pdectrl.model.limits import Limits
from pdectrl.model.model import Model

EVERY, LAST = slice(None), slice(-1, None)
# A window's z holds about this many numbers.
_WINDOW = 2**22
# The most numbers to keep of a trajectory's states, and of its derivatives.
_STATES, _DERIVATIVES = 2**26, 2**28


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

    `unknowns` is [row, substep] and `controls` is [row, step], for a window of steps or for all.
    Both have a first column for what came before. If it is `whole`, there is one window.
    """

    def __init__(self, model: Model, instance: Instance, whole: bool = False) -> None:
        problem = model.problem
        if not problem.controls:
            raise DeclarationError("The problem has no Control to optimize. Put one in the form.")
        self.steps, self.count = problem.steps, problem.steps * problem.substeps
        self.static = model.static
        self._moving: Any = ~self.static if self.static.any() else EVERY
        self._split = int((~self.static).sum()) * self.steps
        self.size = self._split + int(self.static.sum())
        self.require_vectors(4)
        what, remedy = "Optimizing with a constraint at every node and step", "Narrow its `on`"
        require_memory(10 * model.path.size * self.count, what, remedy)
        self.model, self.episode = model, Episode(model, [instance])
        self.variables = slice(0, model.earlier.stop)
        self.lower, self.upper = (
            self.flatten(bound) if model.is_bounded else np.broadcast_to(bound[0], self.size)
            for bound in (model.lower, model.upper)
        )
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
        links = model.dynamics.function.jacobian(model.dynamics.old)
        self.is_linear = model.dynamics.derivative.is_constant and links.is_constant
        self.remembers = bool(model.remembered.intersection(problem.controls))
        looks_back = any(output.function.reads[model.earlier].any() for output in self.outputs)
        # The rows of z in which anything has a slope or a curvature that the recurrence lacks.
        short = model.is_linear and not (looks_back or self.remembers or self.start_varies)
        self.span = model.current if short else self.variables
        self._cost_hessians: dict[Output, Matrices] = {}
        self._last_factors: list[Inverse] = []
        self._plan(whole)

    def require_vectors(self, count: int) -> None:
        remedy = "Take fewer `steps` with more `substeps`, or give the control fewer nodes"
        require_memory(count * self.size, f"Optimizing {self.size:,} control values", remedy)

    def _plan(self, whole: bool) -> None:
        """Cut the steps into windows, and decide what is kept and what is computed again."""
        model, substeps = self.model, self.model.problem.substeps
        each = model.layout.size
        if not self.is_linear:
            each += 3 * model.dynamics.derivative.pattern.size
        left = room() if each * self.count > SMALL else math.inf
        factors = 0 if self.is_linear else model.dynamics.solver.size * self.count
        self.keeps_states = whole or model.unknowns.stop * self.count <= min(_STATES, left / 12)
        self.keeps_factors = whole or factors <= min(_DERIVATIVES, left / 4)
        self.keeps_vectors = self.keeps_states and 3 * each * self.count <= min(_STATES, left / 8)
        self.keeps_vectors |= whole
        columns = max(_WINDOW // each, 8, 0 if self.keeps_states else math.isqrt(self.count) // 2)
        # Whole vector registers make a product with a window much the faster.
        length = self.steps if whole else max(columns // 8 * 8 // substeps, 1)
        self.windows = [slice(a, min(a + length, self.steps)) for a in range(0, self.steps, length)]

    @property
    def is_quadratic(self) -> bool:
        """Whether the equations and the constraints are linear, and the costs at most quadratic."""
        return self.model.is_linear_quadratic and all(
            output.function.degree(self.variables) <= 1 for output in self.outputs[2:]
        )

    def assembled(self) -> Horizon:
        """The same in one window, and with sparse matrices where it has tensor products."""
        model = assembled_model(self.model.problem)
        same = model is self.model and len(self.windows) == 1 and self.keeps_vectors
        return self if same else Horizon(model, self.episode.instances[0], whole=True)

    def flatten(self, controls: np.ndarray) -> np.ndarray:
        """From [row, step], or one column for all steps."""
        x = np.empty(self.size, controls.dtype)
        moving, static = self.parts(x)
        moving[:], static[:] = controls[self._moving], controls[self.static, 0]
        return x

    def parts(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Views of the controls that change, as [row, step], and of the static ones."""
        return x[: self._split].reshape(-1, self.steps), x[self._split :]

    def controls(self, x: np.ndarray, before: Any = None, window: slice = EVERY) -> np.ndarray:
        """`before` is the control before the start, by default the instance's."""
        (moving, static), (first, stop, _) = self.parts(x), window.indices(self.steps)
        controls = np.empty((len(self.static), stop - first + 1), x.dtype)
        controls[:, :1] = self.start[self.model.controls] if before is None else before
        controls[self._moving, int(first == 0) :] = moving[:, max(first - 1, 0) : stop]
        controls[self.static] = static[:, None]
        return controls

    def spread(self, unknowns: np.ndarray | None, controls: np.ndarray, out: np.ndarray) -> None:
        """Write the rows of each substep's z that an optimizer varies, as far as `out` has them."""
        model, shape = self.model, (-1, controls.shape[1] - 1, self.model.problem.substeps)
        out[model.controls].reshape(shape)[:] = controls[:, 1:, None]
        if unknowns is not None:
            out[model.unknowns] = unknowns[:, 1:]
        if len(out) > model.current.stop:
            out[model.old_controls].reshape(shape)[:] = controls[:, :-1, None]
            if unknowns is not None:
                out[model.dynamics.old] = unknowns[:, :-1]

    def collect(self, rows: np.ndarray, window: slice, out: np.ndarray) -> None:
        """Add to `out` the transpose of going from x to the controls' rows of each substep's z."""
        model, k, (moving, static) = self.model, self.model.problem.substeps, self.parts(out)

        def by_step(span: slice) -> np.ndarray:
            return rows[span].reshape(len(self.static), -1, k).sum(axis=2) if k > 1 else rows[span]

        now = by_step(model.controls)
        moving[:, window] += now[self._moving]
        static += now[self.static].sum(axis=1)
        if self.remembers:
            before = by_step(model.old_controls)[self._moving, int(window.start == 0) :]
            moving[:, max(window.start - 1, 0) : window.stop - 1] += before

    def vectors(self, unknowns: np.ndarray, controls: np.ndarray, first: int = 0) -> np.ndarray:
        """Each substep's z, from step `first` on."""
        model, z = self.model, np.empty((self.model.layout.size, unknowns.shape[1] - 1))
        z[model.earlier.stop :] = self.start[model.earlier.stop :]
        table = self.episode.timetable[first * model.problem.substeps + 1 :]
        z[model.moment.start :] = table[: z.shape[1], :, 0].T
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

    def cost_hessian(self, cost: Output, vectors: Any) -> Matrices:
        """`vectors()` gives z, which a constant Hessian needs only once."""
        if cost in self._cost_hessians:
            return self._cost_hessians[cost]
        hessian, z = cost.function.hessian(self.span), vectors()
        found = hessian.weighted(z, np.ones((1, z.shape[1])))
        return found if hessian.varies else self._cost_hessians.setdefault(cost, found)

    @cached_property
    def constant_recurrence(self) -> Recurrence:
        return self.recurrence(self.start, 0)

    def recurrence(self, z: np.ndarray, first: int, drifting: bool = False) -> Recurrence:
        """The dynamics, linearized from step `first` on. If `drifting`, few are factorized."""
        dynamics = self.model.dynamics

        def invert(matrices: Matrices) -> Inverse:
            try:
                return dynamics.inverse(matrices)
            except SingularError as error:
                step = first + error.member // self.model.problem.substeps + 1
                raise StepError(f"From step {step} on, {error.reason}.") from None

        steps = self.jacobian(dynamics.function, dynamics.unknowns, z)
        last = self._last_factors
        inverse = Drifting(steps, invert, last, dynamics.kinds) if drifting else invert(steps)
        function, old = dynamics.function, dynamics.old
        if not isinstance(function, Function) or function.jacobian(old).is_constant:
            return Recurrence(inverse, [self.jacobian(function, old, z)])
        # What is the same in every substep is stored once.
        whole, matrix = function.jacobian(old), function.matrix(self.start)
        rest = function.jacobian(old, whole=False).at(z, matrix)
        return Recurrence(inverse, [Matrices(whole.pattern, whole.base(matrix)), rest])

    def simulate(self, before: np.ndarray, controls: np.ndarray, first: int) -> np.ndarray:
        """The unknowns that the controls lead to, from step `first` on. Raises StepError."""
        model, episode, k = self.model, self.episode, self.model.problem.substeps
        unknowns = np.zeros((model.unknowns.stop, (controls.shape[1] - 1) * k + 1))
        unknowns[:, :1] = before
        if self.is_linear:
            residual = self.value(model.dynamics.function, self.vectors(unknowns, controls, first))
            np.negative(self.constant_recurrence.solve(residual), out=unknowns[:, 1:])
            if np.isfinite(unknowns).all():
                return unknowns
        episode.z, episode.steps = self.start_vector(unknowns, controls), first
        for n in range(controls.shape[1] - 1):
            episode.advance(controls[:, n + 1 : n + 2], traced=True)
            unknowns[:, n * k + 1 : n * k + k + 1] = episode.trace[:, model.unknowns, 0].T
        return unknowns
