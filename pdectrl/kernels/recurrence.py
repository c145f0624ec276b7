"""The block bidiagonal systems of linearized time stepping."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pdectrl.kernels import linking
from pdectrl.kernels.jit import jit
from pdectrl.kernels.linear import Inverse, for_series, member_of
from pdectrl.kernels.multigrid import TOLERANCE, Series
from pdectrl.kernels.sparse import Matrices
from pdectrl.kernels.triangular import Factors, Structure


class Recurrence:
    """A[n] x[n] + C[n] x[n - 1] = b[n], with time as the batch. `links` add up to C."""

    def __init__(self, inverse: Inverse | Drifting, links: list[Matrices]) -> None:
        self._links, self._inverse = links, inverse
        self._series: dict[bool, Inverse | Drifting] = {}
        self._compiled: tuple = ()
        if isinstance(inverse, Factors):
            parts = [(m.pattern.starts, m.pattern.columns, _time_first(m.data)) for m in links]
            # Always two parts, so that there is one kernel to compile.
            self._compiled = (
                inverse.structure,
                _time_first(inverse.data),
                (parts[0], parts[-1]),
                len(parts),
            )

    def linked(self, n: int, x: np.ndarray, transpose: bool = False) -> np.ndarray:
        """C[n] x"""
        return np.sum([part.member(n).times(x, transpose) for part in self._links], axis=0)

    def solve(self, right: np.ndarray, transpose: bool = False, error: float = 0.0) -> np.ndarray:
        """`error` is the relative one at which an iterative solver may stop."""
        x, known = right.T.copy()[:, :, None], None
        if self._compiled:
            linking.link(linking.accumulate, linking.solve)
            _sweep(*self._compiled, x, transpose)
            return x[:, :, 0].T
        if transpose not in self._series:
            self._series[transpose] = for_series(self._inverse)
        inverse, error = self._series[transpose], max(error, TOLERANCE)
        for n in range(len(x))[:: -1 if transpose else 1]:
            if known is not None:
                x[n] -= self.linked(max(n, known), x[known], transpose)
            if isinstance(inverse, Drifting):
                x[n] = inverse.solve(n, x[n], transpose, error)
            elif isinstance(inverse, Series):
                x[n] = inverse.solve(x[n], transpose, error)
            else:
                x[n] = member_of(inverse, n).solve(x[n], transpose)
            known = n
        return x[:, :, 0].T


class Drifting:
    """Solves with matrices that change slowly, by refining with the factors of an earlier one.

    `last` is a list that holds those factors, so that several users may share them.
    """

    def __init__(
        self,
        matrices: Matrices,
        invert: Callable[[Matrices], Inverse],
        last: list,
        kinds: np.ndarray,
    ) -> None:
        self._matrices, self._invert, self._last, self._kinds = matrices, invert, last, kinds

    def solve(self, n: int, right: np.ndarray, transpose: bool, tolerance: float) -> np.ndarray:
        matrix, before = self._matrices.member(n), 1.0
        x = self._last[0].solve(right, transpose) if self._last else right
        while self._last:
            x += (change := self._last[0].solve(right - matrix.times(x, transpose), transpose))
            moved, sizes = (np.bincount(self._kinds, part[:, 0] ** 2) for part in (change, x))
            error = np.sqrt((moved / np.maximum(sizes, 1e-300)).max())
            if error * min(error / before, 1.0) <= tolerance:
                return x
            if not error < 0.1 * before:
                break
            before = error
        self._last[:] = [self._invert(matrix)]
        return self._last[0].solve(right, transpose)


def _time_first(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array.T)[:, :, None]


@jit
def _sweep(
    structure: Structure,
    factors: np.ndarray,
    links: tuple,
    parts: int,
    x: np.ndarray,
    transpose: bool,
) -> None:
    """Solve A[n] x[n] + C[n] x[n - 1] = b[n] or its transpose in place. Time is the first axis."""
    strips, rows, order, given = structure
    steps, work = len(x), np.empty(x.shape[1:])
    for count in range(steps):
        n = steps - 1 - count if transpose else count
        known = n + 1 if transpose else n - 1
        for part in range(parts if count else 0):
            starts, columns, data = links[part]
            link = data[max(n, known) % len(data)]
            linking.accumulate(starts, columns, link, x[known], x[n], -1.0, transpose)
        linking.solve(strips, rows, order, given, factors[n % len(factors)], x[n], work, transpose)
