"""The inner product that controls are optimized in. It makes iteration counts blind to the mesh."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import solve_banded

from pdectrl.assembly.projection import mass_matrix, solve_mass
from pdectrl.forms.leaves import variables_in
from pdectrl.forms.measures import Functional, ds, dx
from pdectrl.forms.symbols import ControlVariable
from pdectrl.kernels.chebyshev import chebyshev
from pdectrl.kernels.linear import Solver, for_series
from pdectrl.kernels.sparse import Matrices, Pattern
from pdectrl.model.model import Model
from pdectrl.spaces.wavelets import Wavelets
from pdectrl.trajectory.horizon import Horizon
from pdectrl.trajectory.trajectory import Trajectory


class Metric:
    """For each control, the norm in which the cost charges for it, and otherwise the L² norm.

    The Hessian is then the identity plus a compact part, whatever the controls' units are.
    """

    def __init__(self, trajectory: Trajectory) -> None:
        horizon, model = trajectory.horizon, trajectory.horizon.model
        self.used = used_controls(horizon)
        curvature = None if model.is_tensor else _curvature(trajectory)
        self.blocks: list[_Block | _MassBlock] = []
        for control in sorted(model.problem.controls, key=lambda control: control.static):
            rows = model.control_rows(control)
            first = self.blocks[-1].span.stop if self.blocks else 0
            count = (rows.stop - rows.start) * (1 if control.static else horizon.steps)
            span = slice(first, first + count)
            self.blocks.append(
                _MassBlock(control, span)
                if curvature is None
                else _Block(control, span, curvature, horizon, self.used[rows])
            )
        # Where the cost charges for every control, no curvature of a convex problem is below one.
        self.floor = 1.0 if all(block.is_charged for block in self.blocks) else np.inf

    @property
    def diagonal(self) -> np.ndarray:
        return _joined([block.diagonal() for block in self.blocks])

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return _joined([block.solve(gradient[block.span]) for block in self.blocks])

    def balance(self, gradient: np.ndarray, hessp: Callable[[np.ndarray], np.ndarray]) -> None:
        """Give each control that costs nothing the weight of the curvature that it meets."""
        for block in self.blocks if len(self.blocks) > 1 else ():
            if not block.is_charged and gradient[block.span].any():
                direction = np.zeros(len(gradient))
                direction[block.span] = block.solve(gradient[block.span])
                if curvature := abs(direction @ hessp(direction)) / (direction @ gradient):
                    block.weight *= curvature


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


class _Block:
    """A matrix in space times a tridiagonal one in time, which is not the identity only for Dt."""

    def __init__(
        self,
        control: ControlVariable,
        span: slice,
        curvature: sp.csr_array,
        horizon: Horizon,
        used: np.ndarray,
    ) -> None:
        model = horizon.model
        now, old = model.layout.span(control), model.layout.span(control, "old")
        matrix, steps = curvature[now, now], 1 if control.static else horizon.steps
        self.span, self.weight, self._bands = span, 1.0, None
        self.is_charged = bool(used.any() and (matrix.diagonal()[used] > 0).all())
        self._in_time = np.ones(steps)
        linked = self.is_charged and horizon.remembers
        if linked and (link := curvature[now, old].trace() / matrix.trace()) < 0:
            self._in_time[:-1] += max(curvature[old, old].trace() / matrix.trace(), link**2)
            self._bands = np.vstack([np.full(steps, link), self._in_time, np.full(steps, link)])
        if not self.is_charged:
            matrix = _mass(model, control)
        elif control.space and matrix.sum() < 0.1 * matrix.trace():
            # The cost is on the gradient, and may let a constant go free.
            mass = _mass(model, control)
            smallest = used.sum() ** (-2 / control.space.mesh.dim)
            matrix = matrix + mass * (smallest * matrix.trace() / mass.trace())
        diagonal = matrix.diagonal()
        # The slight lift keeps the matrix definite where quadrature or the cost leaves it singular.
        lift = np.where(diagonal > 0, 1e-9 * diagonal, diagonal.max() or 1.0)
        matrix = sp.coo_array(matrix + sp.diags_array(lift))
        matrix.sum_duplicates()
        dim = control.space.mesh.dim if control.space else 0
        self._inverse = _inverse(matrix, dim, model.layout.kinds(now))
        self._in_space = diagonal + lift

    def diagonal(self) -> np.ndarray:
        return np.outer(self._in_space, self.weight * self._in_time).ravel()

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        solved = self._inverse.solve(gradient.reshape(len(self._in_space), -1))
        if self._bands is not None:
            solved = solve_banded((1, 1), self._bands, solved.T, check_finite=False).T
        return solved.ravel() if self.weight == 1 else solved.ravel() / self.weight


def _inverse(matrix: sp.coo_array, dim: int, kinds: np.ndarray) -> Any:
    """Of the matrix if it is definite, or else of its diagonal."""
    solver = Solver(Pattern(matrix.shape, [matrix.coords]), dim, kinds)
    if solver.is_iterative and (polynomial := chebyshev(matrix.tocsr())):
        return polynomial
    inverse: Any = solver.quick(Matrices(solver.pattern, matrix.data[:, None]))
    if not solver.is_iterative and (inverse.data[-len(kinds) :] <= 0).any():
        return solver.elimination.factorize_alone(matrix.data * (matrix.row == matrix.col))
    return for_series(inverse)


class _MassBlock:
    """The L² product of a control in a problem that forms no matrices."""

    is_charged = False

    def __init__(self, control: ControlVariable, span: slice) -> None:
        self.span, self.weight, self._space = span, 1.0, control.space
        self._size = control.size

    def diagonal(self) -> np.ndarray:
        return np.full(self.span.stop - self.span.start, self.weight / self._size)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        if isinstance(self._space, Wavelets):
            gradient = solve_mass(self._space, gradient.reshape(self._space.size, -1)).ravel()
        return gradient / self.weight


def used_controls(horizon: Horizon) -> np.ndarray:
    """The rows of the controls that anything depends on."""
    model = horizon.model
    functions = [model.dynamics.function, *(output.function for output in horizon.outputs)]
    functions += [model.start.function] if model.start else []
    used = np.any([function.reads for function in functions], axis=0)
    return used[model.controls] | used[model.dynamics.old.stop : model.earlier.stop]


def _curvature(trajectory: Trajectory) -> sp.csr_array:
    """The cost's Hessian: that of a typical step, and for static controls that of all steps."""
    horizon, model = trajectory.horizon, trajectory.horizon.model
    middle, last = (partial(trajectory.vector, k) for k in (horizon.count // 2, horizon.count - 1))
    running = horizon.cost_hessian(horizon.outputs[0], middle).scipy()
    final = horizon.cost_hessian(horizon.outputs[1], last).scipy()
    static = np.zeros(horizon.span.stop)
    static[model.controls] = horizon.static
    counts = sp.diags_array(np.where(static, horizon.count, model.problem.substeps).astype(float))
    total = counts @ running + sp.diags_array(static + (horizon.steps == 1) * (1 - static)) @ final
    total.data[~np.isfinite(total.data)] = 0.0
    return total.tocsr()


def _mass(model: Model, control: ControlVariable) -> sp.csr_array:
    """The L² product over the cells on which a control acts, or else over the facets."""
    if control.space is None:
        return sp.eye_array(1, format="csr")
    problem = model.problem
    inside = [
        functional.measure.kind
        for _, expression in problem.expressions()
        for functional in expression.atoms(Functional)
        if control in variables_in(functional)
    ]
    on_facets = "dx" not in inside and ("ds" in inside or any(s.dirichlet for s in problem.states))
    return mass_matrix(control, control.on or (ds if on_facets else dx), problem.mesh)
