"""A whole step of a narrow system in one call, for a block of instances at a time."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from pdectrl.kernels import linking, machine
from pdectrl.kernels.jit import jit, part, with_compiled_methods
from pdectrl.kernels.stepping import FAST, FULL_STEPS, hold, iterate

# A sparse matrix with its data as [block, entry, member], then a program's four arrays.
Assembly = tuple[np.ndarray, ...]


@with_compiled_methods
class _Block(NamedTuple):
    """Some members of a batch, few enough to stay in the cache through a whole step."""

    number: int
    equations: Assembly  # the program gives the residual, then the Jacobian laid out as its factors
    short: np.ndarray  # the program's segments for the residual alone
    running_cost: Assembly
    base: np.ndarray  # the Jacobian's linear part; empty if `factors` is constant
    structure: tuple  # the elimination's shape, then the factors' structure
    factors: np.ndarray
    states: np.ndarray  # where each starts
    old: np.ndarray
    values: np.ndarray
    work: np.ndarray
    progress: np.ndarray
    cost: np.ndarray  # empty if it is not wanted
    trace: np.ndarray  # of every substep, or only of the last
    is_linear: bool

    def solve_substep(self, z: np.ndarray, left: int) -> bool:
        linking.clear(self.progress)
        solved = iterate(self, z, FULL_STEPS)
        if len(self.cost):
            _assemble(self.running_cost, self.running_cost[3], self.number, z, self.cost)
        if left < len(self.trace):
            _store(self.trace[len(self.trace) - 1 - left], z, self.number)
        return solved

    def newton_direction(self, z: np.ndarray, count: int, rate: float) -> tuple:
        step = self.values[: len(self.work)]
        starts, columns, strips, rows, order, given = self.structure
        fresh = len(self.base) > 0 and not (count > 0 and self.is_linear or 0 < rate < FAST)
        linking.clear(step)
        if fresh:
            linking.copy(self.factors, self.base, 0)
        segments = self.equations[3] if fresh else self.short
        _assemble(self.equations, segments, self.number, z, self.values)
        if fresh:
            linking.factorize(starts, columns, self.factors)
        linking.solve(strips, rows, order, given, self.factors, step, self.work, False)
        return step, 2.0 if fresh else 1.0 if len(self.base) else np.inf

    def newton_update(self, z: np.ndarray, step: np.ndarray, order: float) -> tuple:
        return linking.update(z, step, self.old, self.states, order, self.progress)

    def copy_into_block(self, target: np.ndarray, source: np.ndarray, first: int) -> None:
        linking.copy(target, source, first)


@part
def _assemble(
    assembly: Assembly, segments: np.ndarray, number: int, z: np.ndarray, out: np.ndarray
) -> None:
    starts, columns, data, _, code, integers, reals = assembly
    linking.accumulate(starts, columns, data[number % len(data)], z, out, 1.0, False)
    linking.run(segments, code, integers, reals, z, z, out)


@part
def _store(target: np.ndarray, block: np.ndarray, number: int) -> None:
    first = uint64(number * block.shape[1])
    count = min(uint64(block.shape[1]), uint64(target.shape[1]) - first)
    for i in range(len(block)):
        if count == 1:
            target[i, first] = block[i, 0]
            continue
        for k in range(count):
            target[i, first + k] = block[i, k]


@jit
def step_blocks(
    system: tuple,
    given: np.ndarray,
    inputs: tuple,
    trace: np.ndarray,
    costs: np.ndarray,
    first: int,
    stop: int,
) -> bool:
    """One step from `given` into `trace`, for a range of blocks. Gives whether it succeeded."""
    equations, short, running_cost, base, structure, factors, states, rows, lanes, linear = system
    size = rows[0]
    count = len(given) + 2 * size + base.shape[1] + 4
    rest = machine.aligned(count * lanes).reshape(count, lanes)
    z, rest = rest[: len(given)], rest[len(given) :]
    work, progress, cost = rest[:size], rest[size : size + 3], rest[size + 3 :][: len(costs)]
    values = rest[size + 4 :]
    for number in range(first, stop):
        own = factors[number % len(factors)] if len(factors) else values[size:]
        block = _Block(
            number, equations, short, running_cost, base[number % len(base)], structure, own,
            states, z[rows[1] :], values, work, progress, cost, trace, linear,
        )  # fmt: skip
        linking.copy(z, given, number * lanes)
        linking.clear(cost)
        if not hold(block, z, rows, inputs, number * lanes):
            return False
        _store(costs, cost, number)
    return True
