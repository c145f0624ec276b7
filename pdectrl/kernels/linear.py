"""Chooses how to factorize, and checks that the factors can be trusted."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdectrl.kernels import lu
from pdectrl.kernels.sparse import Matrices, Pattern


class SingularError(ArithmeticError):
    """Matrix `member` of a batch is singular, most of all in `unknown` where that is known."""

    def __init__(self, member: int, unknown: int | None) -> None:
        self.member, self.unknown = member, unknown


@dataclass(frozen=True, eq=False)
class Separate:
    """Factors that each have their own pivots."""

    members: list[lu.Factors]

    def solve(self, right: np.ndarray, transpose: bool = False) -> np.ndarray:
        columns = np.ascontiguousarray(right.T)[:, :, None]
        return np.hstack(
            [f.solve(b, transpose) for f, b in zip(self.members, columns, strict=True)]
        )


Inverse = lu.Factors | Separate


class Solver:
    """Factorizes matrices of one pattern."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern = pattern

    @cached_property
    def _elimination(self) -> lu.Elimination:
        return lu.Elimination(self.pattern)

    @property
    def solves_per_factorization(self) -> float:
        """How many solves take as long as one factorization."""
        return self._elimination.operations / self._elimination.size

    def quick(self, matrices: Matrices) -> lu.Factors:
        """Unchecked factors, for an iteration that corrects itself."""
        return self._elimination.factorize(matrices.data)

    def checked(self, matrices: Matrices) -> Inverse:
        """Factors that solve to rounding. Raises SingularError."""
        factors = self.quick(matrices)
        good = _trial(matrices, factors)[0]
        if good.all():
            return factors
        members = [
            lu.Factors(factors.structure, factors.data[:, [k]].copy())
            if good[k]
            else _pivoted(matrices.member(k), k)
            for k in range(len(good))
        ]
        return Separate(members) if len(members) > 1 else members[0]


def _pivoted(matrix: Matrices, member: int) -> lu.Factors:
    for threshold, backward_error in ((0.01, 1e-12), (1.0, np.inf)):
        with suppress(RuntimeError):
            factors = lu.pivoted(matrix, threshold)
            if _trial(matrix, factors, backward_error)[0][0]:
                return factors
    raise SingularError(member, _loosest(matrix))


def _loosest(matrix: Matrices) -> int | None:
    """The unknown that a singular matrix does least to determine."""
    if len(empty := np.flatnonzero(abs(matrix.scipy()).sum(axis=0) == 0)):
        return int(empty[0])
    # SuperLU gives no factors if a pivot is exactly zero, so disturb the last digits.
    jitter = 1 + 1e-14 * np.random.default_rng(0).normal(size=matrix.data.shape)
    with suppress(RuntimeError):
        factors = lu.pivoted(Matrices(matrix.pattern, matrix.data * jitter), 1.0)
        return int(np.argmax(_trial(matrix, factors)[1]))
    return None


def _trial(
    matrices: Matrices, factors: lu.Factors, backward_error: float = 1e-12
) -> tuple[np.ndarray, np.ndarray]:
    """Solve for a known answer: which members recover it, and each unknown's relative error."""
    size, batch = matrices.pattern.shape[0], matrices.data.shape[1]
    magnitude = abs(matrices)
    with np.errstate(all="ignore"):
        # Balance rows and columns, so that units play no part.
        scale = np.ones((size, batch))
        for _ in range(4):
            scale = 1 / magnitude.times(1 / magnitude.times(scale), transpose=True)
        answer = scale * np.random.default_rng(0).uniform(1, 2, (size, 1))
        right = matrices.times(answer)
        found = factors.solve(right)
        stable = abs(matrices.times(found) - right) <= backward_error * magnitude.times(answer)
        error = abs(found / answer - 1)
    return (stable & (error < 1e-3)).all(axis=0), error


class Recurrence:
    """The block bidiagonal system A[n] x[n] + C[n] x[n - 1] = b[n], with time as the batch."""

    def __init__(self, inverse: Inverse, links: Matrices) -> None:
        self._links, self._inverse = links, inverse
        if isinstance(inverse, lu.Factors):
            self._arguments = (
                *inverse.structure,
                _time_first(inverse.data),
                links.pattern.starts,
                links.pattern.columns,
                _time_first(links.data),
            )
            self._inverse = None

    def solve(self, right: np.ndarray, transpose: bool = False) -> np.ndarray:
        x = _time_first(right)
        if self._inverse is None:
            lu.sweep(*self._arguments, x, transpose)
            return x[:, :, 0].T
        known = None
        for n in range(len(x))[:: -1 if transpose else 1]:
            if known is not None:
                x[n] -= self._links.member(max(n, known)).times(x[known], transpose)
            x[n], known = self._inverse.members[n].solve(x[n], transpose), n
        return x[:, :, 0].T


def _time_first(array: np.ndarray) -> np.ndarray:
    return array.T.copy().reshape(array.shape[1], -1, 1)
