"""Solves with sparse LDU factors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numba import uint64

from pdectrl.kernels.jit import jit, part
from pdectrl.kernels.sparse import accumulate

# Where L's columns and U's rows start; their indices; the order of the unknowns; and where each
# strip starts. U's rows lie as L's columns do, but those of the given unknowns are empty.
Structure = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
# A strip is up to this many columns with the same rows below it. They are taken in one pass.
STRIP = 4


@dataclass(frozen=True, eq=False)
class Factors:
    structure: Structure
    data: np.ndarray

    def solve(self, right: np.ndarray, transpose: bool = False) -> np.ndarray:
        solution = right.copy()
        solve_in_place(*self.structure, self.data, solution, np.empty(right.shape), transpose)
        return solution


@jit
def solve_in_place(
    starts: np.ndarray,
    columns: np.ndarray,
    order: np.ndarray,
    strips: np.ndarray,
    data: np.ndarray,
    right: np.ndarray,
    x: np.ndarray,
    transpose: bool,
) -> None:
    """`x` is work space in the shape of `right`."""
    size, width = uint64(len(order)), uint64(right.shape[1])
    pivots = uint64(len(data)) - size
    lower, upper = data, data[pivots - uint64(len(columns)) :]
    first, second = (upper, lower) if transpose else (lower, upper)
    down, up = starts[int(transpose)], starts[1 - transpose]
    if width == 1:
        given, flat = right.ravel(), x.ravel()
        for i in range(size):
            flat[i] = given[order[i]]
        _forward(down, columns, strips, first.ravel(), flat)
        _backward(up, columns, strips, second.ravel(), data[pivots:].ravel(), flat)
        for i in range(size):
            given[order[i]] = flat[i]
        return
    for i in range(size):
        for k in range(width):
            x[i, k] = right[order[i], k]
    # Written as comparisons because Numba compiles a callee again for each literal argument.
    yes, no = size >= 0, size < 0
    accumulate(down, columns, first, x, x, -1.0, yes, no)
    for i in range(size):
        for k in range(width):
            x[i, k] *= data[pivots + i, k] if data.shape[1] > 1 else data[pivots + i, 0]
    accumulate(up, columns, second, x, x, -1.0, no, yes)
    for i in range(size):
        for k in range(width):
            right[order[i], k] = x[i, k]


@part
def _forward(
    starts: np.ndarray, columns: np.ndarray, strips: np.ndarray, values: np.ndarray, x: np.ndarray
) -> None:
    one = uint64(1)
    for s in range(uint64(len(strips) - 1)):
        top, last = strips[s], strips[s + one] - one
        d, length = starts[last], starts[last + one] - starts[last]
        if top == last:
            value = x[top]
            for p in range(d, d + length):
                x[columns[p]] -= values[p] * value
            continue
        for j in range(top, last):
            for i in range(last - j):
                x[j + one + i] -= values[starts[j] + i] * x[j]
        # A strip of under four columns repeats its last, with no weight.
        second, third = top + one, min(top + one + one, last)
        a, b, c = (
            starts[second] - length,
            starts[second + one] - length,
            starts[third + one] - length,
        )
        xa, xd = x[top], x[last]
        xb, xc = x[second] if second < last else 0.0, x[third] if third < last else 0.0
        for q in range(length):
            x[columns[d + q]] -= (values[a + q] * xa + values[b + q] * xb) + (
                values[c + q] * xc + values[d + q] * xd
            )


@part
def _backward(
    starts: np.ndarray,
    columns: np.ndarray,
    strips: np.ndarray,
    values: np.ndarray,
    pivots: np.ndarray,
    x: np.ndarray,
) -> None:
    one, count = uint64(1), uint64(len(strips) - 1)
    for done in range(count):
        top, last = strips[count - done - one], strips[count - done] - one
        d, length = starts[last], starts[last + one] - starts[last]
        xd = x[last] * pivots[last]
        if top == last:
            for p in range(d, d + length):
                xd -= values[p] * x[columns[p]]
            x[last] = xd
            continue
        second, third = top + one, min(top + one + one, last)
        a, b, c = (
            starts[second] - length,
            starts[second + one] - length,
            starts[third + one] - length,
        )
        xa, xb, xc = x[top] * pivots[top], x[second] * pivots[second], x[third] * pivots[third]
        for q in range(length):
            known = x[columns[d + q]]
            xa, xb = xa - values[a + q] * known, xb - values[b + q] * known
            xc, xd = xc - values[c + q] * known, xd - values[d + q] * known
        x[top], x[second], x[third], x[last] = xa, xb, xc, xd
        for back in range(last - top):
            j = last - one - back
            for i in range(back + one):
                x[j] -= values[starts[j] + i] * x[j + one + i]


@jit
def sweep(
    structure: Structure,
    factors: np.ndarray,
    link_starts: np.ndarray,
    link_columns: np.ndarray,
    links: np.ndarray,
    x: np.ndarray,
    transpose: bool,
) -> None:
    """Solve A[n] x[n] + C[n] x[n - 1] = b[n] or its transpose in place. Time is the first axis."""
    steps, work = len(x), np.empty(x.shape[1:])
    for count in range(steps):
        n = steps - 1 - count if transpose else count
        if count:
            known = n + 1 if transpose else n - 1
            link = links[max(n, known) % len(links)]
            accumulate(link_starts, link_columns, link, x[known], x[n], -1.0, transpose, steps < 0)
        solve_in_place(*structure, factors[n % len(factors)], x[n], work, transpose)
