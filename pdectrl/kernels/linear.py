"""Chooses how to solve by structure and size, and checks that the solver can be trusted."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from pdectrl.errors import StepError
from pdectrl.kernels import lu, threads
from pdectrl.kernels.multigrid import Multigrid, Series
from pdectrl.kernels.ordering import Ordering
from pdectrl.kernels.sparse import Matrices, Pattern
from pdectrl.kernels.triangular import Factors
from pdectrl.memory import require_memory, room

# From this fill on, matrices are factorized one at a time, and old factors are worth reusing.
WIDE = 12
# Multigrid is the faster where L has this many times the matrix's entries. That is never so for a
# small field, and by dimension always so for a huge one.
_FILL_IN, _SMALL, _HUGE = 20, 30_000, {2: 4_000_000, 3: 500_000}


class SingularError(StepError):
    """Matrix `member` of a batch is singular, most of all in `unknown` where that is known."""

    def __init__(self, member: int, unknown: int | None, reason: str = "") -> None:
        super().__init__(member, unknown, reason)
        self.member, self.unknown, self.reason = member, unknown, reason

    def __str__(self) -> str:
        return f"In a step, {self.reason}."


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
    """The solvers of a batch, each on its own."""

    members: list[Factors | Pivoted | Multigrid]

    def solve(self, right: np.ndarray, transpose: bool = False) -> np.ndarray:
        pairs = list(zip(self.members, right.T.copy()[:, :, None], strict=True))
        work = 100 * right.size
        return np.hstack(threads.each(lambda pair: pair[0].solve(pair[1], transpose), pairs, work))


Inverse = Factors | Pivoted | Multigrid | Series | Separate


class Solver:
    """For matrices of one pattern on a mesh of dimension `dim`.

    `kinds` has a label for each unknown's field and component. Without it, they are factorized.
    """

    def __init__(self, pattern: Pattern, dim: int, kinds: Any = None) -> None:
        self.pattern, self._dim, self._kinds = pattern, dim, kinds

    @cached_property
    def is_iterative(self) -> bool:
        pattern, kinds = self.pattern, self._kinds
        size = 0 if kinds is None or self._dim < 2 else np.bincount(kinds).max()
        # A saddle point defeats multigrid.
        if size <= _SMALL or pattern.pivots.min() < 0:
            return False
        if size > _HUGE[self._dim]:
            return True
        entries = self._ordering.entries
        return entries > _FILL_IN * pattern.size or 4 * entries > room()

    @cached_property
    def _ordering(self) -> Ordering:
        return Ordering(self.pattern, self._dim)

    @cached_property
    def elimination(self) -> lu.Elimination:
        require_memory(2.5 * self._ordering.entries, "Factorizing the equations")
        return lu.Elimination(self._ordering)

    @cached_property
    def _close_order(self) -> np.ndarray:
        graph = Matrices(self.pattern, np.ones((self.pattern.size, 1))).scipy()
        order = reverse_cuthill_mckee(graph)
        return order[~self.pattern.given[order]]

    @property
    def fill(self) -> float:
        """The operations of a factorization, over those of a solve."""
        return 100.0 if self.is_iterative else self.elimination.fill

    @property
    def size(self) -> int:
        """About how many numbers one inverse holds."""
        return 6 * self.pattern.size if self.is_iterative else self.elimination.size

    def in_step(self, width: int) -> bool:
        """Whether a batch is best factorized all at once."""
        return self.fill < (lu.PANELS_PAY if width < 8 else WIDE)

    def quick(self, matrices: Matrices) -> Inverse:
        """Unchecked, for an iteration that corrects itself."""
        width = matrices.data.shape[1]
        require_memory(self.size * width, f"Factorizing {width} matrices of this size")
        if self.in_step(width):
            return self.elimination.factorize(matrices.data)
        work = width * self.size * self.fill
        members = threads.each(lambda k: self._alone(matrices.member(k)), range(width), work)
        return Separate(members) if width > 1 else members[0]

    def _alone(self, matrix: Matrices) -> Factors | Multigrid:
        if self.is_iterative:
            direct = partial(Solver(self.pattern, self._dim).checked, matrix)
            return Multigrid(matrix, self._close_order, self._kinds, direct)
        return self.elimination.factorize_alone(matrix.data[:, 0])

    def checked(self, matrices: Matrices) -> Inverse:
        """One that solves to rounding. Raises SingularError."""
        factors = self.quick(matrices)
        good = _trial(matrices, factors, 1e-9 if self.is_iterative else 1e-12)[0]
        if good.all():
            return factors
        members = [
            member_of(factors, k) if good[k] else _pivoted(matrices.member(k), k)
            for k in range(len(good))
        ]
        return Separate(members) if len(members) > 1 else members[0]


def for_series(inverse: Any) -> Any:
    """The same, for one caller who has many similar right sides."""
    return Series(inverse) if isinstance(inverse, Multigrid) else inverse


def member_of(factors: Inverse, index: int) -> Any:
    if isinstance(factors, Separate):
        return factors.members[index]
    if not isinstance(factors, Factors) or factors.data.shape[1] == 1:
        return factors
    return Factors(factors.structure, factors.data[:, [index]].copy())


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
        answer = scale * (1 + np.arange(size)[:, None] ** 2 * 0.6180339887 % 1)
        right = matrices.times(answer)
        found = factors.solve(right)
        stable = abs(matrices.times(found) - right) <= backward_error * magnitude.times(answer)
        error = abs(found / answer - 1)
    return (stable & (error < 1e-3)).all(axis=0), error
