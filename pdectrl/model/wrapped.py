"""The equations of a wrapped simulator: each state equals what the step function returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pdectrl.assembly.function import Function
from pdectrl.assembly.layout import Layout
from pdectrl.errors import InputError, SizeError
from pdectrl.forms.leaves import TIME
from pdectrl.forms.simulator import Wrapped
from pdectrl.forms.symbols import StateVariable
from pdectrl.kernels.sparse import Matrices, Pattern
from pdectrl.model.newton import Equations

_DENSE_LIMIT, _CHUNK = 2**27, 2**18


class WrappedFunction:
    """`plain` less the simulator's next states. It stands where a `Function` does.

    The simulator's second derivatives are taken as zero, so optimizers are Gauss-Newton methods.
    """

    def __init__(self, plain: Function, wrapped: Wrapped, layout: Layout, dt: float) -> None:
        self._plain, self._wrapped, self._layout, self._dt = plain, wrapped, layout, dt
        self.size, self.outputs = plain.size, plain.outputs
        self.matrix, self.hessian = plain.matrix, plain.hessian
        self._states = sorted(
            (v for v in wrapped.variables if isinstance(v, StateVariable)), key=lambda v: v.name
        )
        self.count = sum(state.size for state in self._states)
        self._rows = {
            v: layout.rows[v, "old" if v in self._states else ""] for v in wrapped.variables
        }
        self._read = np.concatenate([rows[rows >= 0] for rows in self._rows.values()])
        self.reads = plain.reads.copy()
        self.reads[self._read] = True

    def __call__(self, z: np.ndarray, matrix: Matrices | None = None) -> np.ndarray:
        out = self._plain(z, matrix)
        out[: self.count] -= self.step(z)
        return out

    def degree(self, span: slice) -> float:
        return np.inf

    def step(self, z: np.ndarray) -> np.ndarray:
        """The next states: [row, member]."""
        if not self._wrapped.differentiable:
            return np.hstack(self._call(z.T.copy(), np.asarray)).T
        import torch

        with torch.no_grad():
            return torch.hstack(self._call(torch.from_numpy(z.T.copy()), torch.as_tensor)).numpy().T

    def _call(self, rows: Any, convert: Callable) -> list[Any]:
        given = {"t": rows[:, self._layout.span(TIME, "old").start]}
        for variable, index in self._rows.items():
            value = rows[:, np.maximum(index, 0).astype(int)] * convert(index >= 0)
            given[variable.name] = value if variable.space or variable.shape else value[:, 0]
        found, parts = self._wrapped.step(given, self._dt), []
        for state in self._states:
            shape = tuple(given[state.name].shape)
            if not isinstance(found, Mapping) or np.shape(found.get(state.name, ())) != shape:
                raise InputError(
                    f"The simulator's step must return a dict with {state.name!r} in the shape "
                    f"that it was given, {shape}. The first axis is the batch."
                )
            parts.append(convert(found[state.name]).reshape(len(rows), -1))
        return parts

    def _slopes(self, z: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Of weights . step by z, for each member."""
        if not self._wrapped.differentiable:
            raise InputError(
                "This needs derivatives, and the simulator is a black box. Write its step in torch "
                "and pass differentiable=True; or use train with 'ppo' or 'sac', and compare with "
                "optimum=False."
            )
        import torch

        with torch.enable_grad():
            rows = torch.from_numpy(z.T.copy()).requires_grad_()
            following = torch.hstack(self._call(rows, torch.as_tensor))
            if not following.requires_grad:
                raise InputError(
                    "The simulator's step lost its derivatives. Keep it in torch throughout."
                )
            (slopes,) = torch.autograd.grad(following, rows, torch.from_numpy(weights.T.copy()))
        return slopes.numpy().T

    def pull_back(self, z: np.ndarray, multipliers: np.ndarray, span: slice) -> np.ndarray:
        """The transposed Jacobian's product, without forming it."""
        plain = self._plain.jacobian(span).at(z, self.matrix(z)).times(multipliers, transpose=True)
        return plain - self._slopes(z, multipliers[: self.count])[span]

    def jacobian(self, span: slice, with_value: bool = False) -> Any:
        plain = self._plain.jacobian(span, with_value)
        columns = self._read[(self._read >= span.start) & (self._read < span.stop)]
        return _Derivative(self, plain, columns, span) if len(columns) else plain

    def dense(self, z: np.ndarray) -> np.ndarray:
        """[row, column of z, member], from one backward pass over a copy of z for each row."""
        if self.count * z.size > _DENSE_LIMIT:
            raise SizeError(
                f"Solving needs the simulator's dense Jacobians, {8e-9 * self.count * z.size:.1f} "
                "GB of them. Use a coarser grid, or train(problem, 'apg'), which forms none."
            )
        last = self.__dict__.get("_last")
        if last is None or not np.array_equal(last[0], z):
            parts, members = [], max(_CHUNK // self.count**2, 1)
            for first in range(0, z.shape[1], members):
                part = z[:, first : first + members]
                weights = np.repeat(np.eye(self.count), part.shape[1], axis=1)
                slopes = self._slopes(np.tile(part, self.count), weights)
                parts.append(slopes.reshape(len(z), self.count, -1).transpose(1, 0, 2))
            last = self._last = z.copy(), np.concatenate(parts, axis=2)
        return last[1]


@dataclass(frozen=True, eq=False)
class _Derivative:
    function: WrappedFunction
    plain: Any
    columns: np.ndarray
    span: slice

    is_constant, is_zero, varies = False, False, True

    @property
    def _block(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(self.function.count)[:, None], self.columns[None] - self.span.start

    @property
    def pattern(self) -> Pattern:
        return Pattern(self.plain.pattern.shape, [self.plain.pattern.entries, self._block])

    def at(self, z: np.ndarray, matrix: Matrices) -> Matrices:
        slopes, pattern = self.function.dense(z)[:, self.columns], self.pattern
        data = np.zeros((pattern.size, z.shape[1]))
        data[pattern.find(*self.plain.pattern.entries)] = self.plain.at(z, matrix).data
        data[pattern.find(*self._block)] -= slopes
        return Matrices(pattern, data)


class WrappedEquations(Equations):
    """The states are explicit. `integrals` fills in the unknowns that follow from them."""

    function: Any

    def __init__(self, function: Any, layout: Layout, old: slice, integrals: Callable) -> None:
        super().__init__(function, layout, old)
        self._integrals = integrals

    def bound(self, z: np.ndarray) -> Any:
        return self._solve

    def _solve(self, z: np.ndarray, hasty: bool = False) -> dict[int, str]:
        states = self.function.step(z)
        z[: len(states)] = states
        self._integrals(z)
        failed = np.flatnonzero(~np.isfinite(z[self.unknowns]).all(axis=0)).tolist()
        return dict.fromkeys(failed, "the simulator returned NaN or infinity. Try more `substeps`")
