"""Hands a narrow system to the compiled step, in blocks of instances."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pdectrl.assembly.function import Function
from pdectrl.kernels import blocks, linking, threads
from pdectrl.kernels.linear import SingularError
from pdectrl.kernels.sparse import Matrices
from pdectrl.kernels.triangular import Factors
from pdectrl.model.model import Model
from pdectrl.model.newton import Equations

# A block holds about this many numbers, within these counts of members.
_NUMBERS, _FEWEST, _MOST = 2**16, 16, 128


class CompiledStep:
    """For the parameters in z. `factors` are the Jacobian's, if that is constant."""

    def __init__(self, model: Model, z: np.ndarray, base: np.ndarray, factors: Any) -> None:
        linking.link()
        dynamics, batch = model.dynamics, z.shape[1]
        elimination = dynamics.solver.elimination
        each = len(z) + (0 if factors else elimination.size)
        self._blocks = -(-batch // min(max(_NUMBERS // each // 8 * 8, _FEWEST), _MOST))
        self._lanes = -(-batch // self._blocks)
        self._lanes += -self._lanes % 8 if self._lanes > 8 else 0
        self._blocks = -(-batch // self._lanes)
        self._work = batch * model.problem.substeps * (elimination.size + len(z))
        self._work *= 4 if factors else 24
        cost, (*program, short) = model.running_cost, dynamics.program_for_factors
        self._system = (
            self._assembly(dynamics.function.matrix(z), program),
            short,
            self._assembly(cost.matrix(z), cost.remainder.arrays),
            self._blocked(base[:0] if factors else elimination.placed(base)),
            (*elimination.shape, *(factors.structure if factors else elimination.by_columns)),
            self._blocked(factors.data) if factors else np.empty((0, 0, 0)),
            dynamics.blocks,
            model.rows,
            self._lanes,
            dynamics.is_linear,
        )

    def _assembly(self, matrix: Matrices, program: Sequence[np.ndarray]) -> blocks.Assembly:
        pattern = matrix.pattern
        return pattern.starts, pattern.columns, self._blocked(matrix.data), *program

    def _blocked(self, data: np.ndarray) -> np.ndarray:
        if data.shape[1] == 1:
            return data[None]
        members = np.arange(self._blocks * self._lanes).reshape(self._blocks, -1)
        return data.take(members, axis=1, mode="clip").transpose(1, 0, 2).copy()

    def __call__(self, z: np.ndarray, inputs: tuple, trace: np.ndarray, cost: np.ndarray) -> bool:
        """Fills `trace` and `cost`, and leaves z alone. Gives whether every member converged."""
        if self._blocks == 1:
            return blocks.step_blocks(self._system, z, inputs, trace, cost, 0, 1)

        def share(first: int, stop: int) -> bool:
            return blocks.step_blocks(self._system, z, inputs, trace, cost, first, stop)

        return all(threads.in_shares(share, self._blocks, self._work))


def compiled_step(model: Model, z: np.ndarray) -> CompiledStep | None:
    """None if the system needs pivoting, or is so wide that Python's share does not matter."""
    dynamics = model.dynamics
    if type(dynamics) is not Equations or not isinstance(model.running_cost, Function):
        return None
    derivative, matrix = dynamics.derivative, dynamics.function.matrix(z)
    if dynamics.solver.is_iterative or not (
        derivative.is_constant or dynamics.solver.in_step(z.shape[1])
    ):
        return None
    base = derivative.base(matrix)
    # A system that is singular by its form shows that in any one member.
    sample = z if base.shape[1] > 1 else z[:, :1].copy()
    with suppress(SingularError):
        inverse = dynamics.inverse(derivative.at(sample, matrix))
        if isinstance(inverse, Factors):
            return CompiledStep(model, z, base, inverse if derivative.is_constant else None)
    return None
