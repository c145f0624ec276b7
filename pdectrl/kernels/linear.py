"""Chooses how to factorize, and checks that the factors can be trusted."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse.linalg import splu

from pdectrl.kernels import lu
from pdectrl.kernels.sparse import Matrices, Pattern


class SingularError(ArithmeticError):
    """Matrix `member` of a batch is singular, most of all in `unknown` where that is known."""

    def __init__(self, member: int, unknown: int | None) -> None:
        self.member, self.unknown = member, unknown


class Pivoted:
    """SuperLU's factors of one matrix. Raises RuntimeError if it is exactly singular."""

    def __init__(self, matrix: Matrices, threshold: float = 1.0) -> None:
        symmetric = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
        settings = symmetric if threshold < 1 else {}
        self._lu = splu(matrix.scipy().tocsc(), diag_pivot_thresh=threshold, **settings)

    def solve(self, right: np.ndarray, transpose: bool = False) -> np.ndarray:
        return np.ascontiguousarray(self._lu.solve(right, "T" if transpose else "N"))


@dataclass(frozen=True, eq=False)
class Separate:
    """The factors of a batch, each on its own."""

    members: list[lu.Factors | Pivoted]

    def solve(self, right: np.ndarray, transpose: bool = False) -> np.ndarray:
        columns = zip(self.members, _time_first(right), strict=True)
        return np.hstack([member.solve(column, transpose) for member, column in columns])


Inverse = lu.Factors | Pivoted | Separate


class Solver:
    """Factorizes matrices of one pattern."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern = pattern

    @cached_property
    def _elimination(self) -> lu.Elimination:
        return lu.Elimination(self.pattern)

    @property
    def fill(self) -> float:
        """The operations of a factorization, over those of a solve."""
        return self._elimination.fill

    def quick(self, matrices: Matrices) -> lu.Factors | Separate:
        """Unchecked factors, for an iteration that corrects itself."""
        elimination, data = self._elimination, matrices.data
        if self.fill < lu.PANELS_PAY * (1 if data.shape[1] < 8 else 2):
            return elimination.factorize(data)
        members = [elimination.factorize_alone(column) for column in data.T]
        return Separate([*members]) if len(members) > 1 else members[0]

    def checked(self, matrices: Matrices) -> Inverse:
        """Factors that solve to rounding. Raises SingularError."""
        factors = self.quick(matrices)
        good = _trial(matrices, factors)[0]
        if good.all():
            return factors
        members = [
            _member(factors, k) if good[k] else _pivoted(matrices.member(k), k)
            for k in range(len(good))
        ]
        return Separate(members) if len(members) > 1 else members[0]


def _member(factors: Inverse, index: int) -> lu.Factors | Pivoted:
    if isinstance(factors, Separate):
        return factors.members[index]
    if not isinstance(factors, lu.Factors) or factors.data.shape[1] == 1:
        return factors
    return lu.Factors(factors.structure, factors.data[:, [index]].copy())


def _pivoted(matrix: Matrices, member: int) -> Pivoted:
    for threshold, backward_error in ((0.01, 1e-12), (1.0, np.inf)):
        with suppress(RuntimeError):
            factors = Pivoted(matrix, threshold)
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
        factors = Pivoted(Matrices(matrix.pattern, matrix.data * jitter))
        return int(np.argmax(_trial(matrix, factors)[1]))
    return None


def _trial(
    matrices: Matrices, factors: Inverse, backward_error: float = 1e-12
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
        self._compiled: tuple[np.ndarray, ...] = ()
        if isinstance(inverse, lu.Factors):
            steps = (links.pattern.starts, links.pattern.columns, _time_first(links.data))
            self._compiled = (*inverse.structure, _time_first(inverse.data), *steps)

    def solve(self, right: np.ndarray, transpose: bool = False) -> np.ndarray:
        x, known = right.T.copy()[:, :, None], None
        if self._compiled:
            lu.sweep(*self._compiled, x, transpose)
            return x[:, :, 0].T
        for n in range(len(x))[:: -1 if transpose else 1]:
            if known is not None:
                x[n] -= self._links.member(max(n, known)).times(x[known], transpose)
            x[n], known = _member(self._inverse, n).solve(x[n], transpose), n
        return x[:, :, 0].T


def _time_first(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array.T)[:, :, None]
