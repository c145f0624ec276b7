"""Solves with sparse LDU factors.

The data hold L; then U, unless the matrix is symmetric; then the inverse of D. L and U lie in
strips of up to four columns with the same rows below them: first the triangle on the diagonal,
column by column, and then row by row. So a solve reads memory in one stream.
"""

from dataclasses import dataclass

import numpy as np
from numba import uint64

from pdectrl.kernels.jit import jit, part

# Each strip's first column, number and row; the rows; the order of the unknowns; and how many of
# them are given, and so have nothing in U.
Structure = tuple[np.ndarray, np.ndarray, np.ndarray, int]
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
    strips: np.ndarray,
    rows: np.ndarray,
    order: np.ndarray,
    given: int,
    data: np.ndarray,
    right: np.ndarray,
    x: np.ndarray,
    transpose: bool,
) -> None:
    """`x` is work space in the shape of `right`."""
    size, width = uint64(len(order)), uint64(right.shape[1])
    pivots = uint64(len(data)) - size
    lower, upper = data, data[pivots - strips[-1, 1] :]
    first, second = (upper, lower) if transpose else (lower, upper)
    down, up = (strips[given:], strips) if transpose else (strips, strips[given:])
    if width == 1:
        for i in range(size):
            x[i, 0] = right[order[i], 0]
        _forward(down, rows, first.ravel(), x.ravel())
        for i in range(size):
            x[i, 0] *= data[pivots + i, 0]
        _backward(up, rows, second.ravel(), x.ravel())
        for i in range(size):
            right[order[i], 0] = x[i, 0]
        return
    for i in range(size):
        for k in range(width):
            x[i, k] = right[order[i], k]
    _in_step(down, rows, first, x, size < 0)  # A literal would compile it twice.
    for i in range(size):
        for k in range(width):
            x[i, k] *= data[pivots + i, k] if data.shape[1] > 1 else data[pivots + i, 0]
    _in_step(up, rows, second, x, size >= 0)
    for i in range(size):
        for k in range(width):
            right[order[i], k] = x[i, k]


@part
def _forward(strips: np.ndarray, rows: np.ndarray, values: np.ndarray, x: np.ndarray) -> None:
    one, two, three = uint64(1), uint64(2), uint64(3)
    for s in range(uint64(len(strips) - 1)):
        top, p, count = strips[s, 0], strips[s, 1], strips[s + one, 0] - strips[s, 0]
        a, below = x[top], range(strips[s, 2], strips[s + one, 2])
        if count == 1:
            for q in below:
                x[rows[q]] -= values[p] * a
                p += one
            continue
        for j in range(top, top + count - one):
            for i in range(j + one, top + count):
                x[i] -= values[p] * x[j]
                p += one
        # A narrow strip reads on into the next row, with no weight.
        b, c = x[top + one], x[top + two] if count > 2 else 0.0
        d = x[top + three] if count > 3 else 0.0
        for q in below:
            pair = values[p] * a + values[p + one] * b
            x[rows[q]] -= pair + (values[p + two] * c + values[p + three] * d)
            p += count


@part
def _backward(strips: np.ndarray, rows: np.ndarray, values: np.ndarray, x: np.ndarray) -> None:
    one, two, three, total = uint64(1), uint64(2), uint64(3), uint64(len(strips) - 1)
    for done in range(total):
        s = total - done - one
        top, p, count = strips[s, 0], strips[s + one, 1], strips[s + one, 0] - strips[s, 0]
        last, length = strips[s + one, 2] - one, strips[s + one, 2] - strips[s, 2]
        a = b = c = d = 0.0
        if count == 1:
            for q in range(length):
                a += values[p - one - q] * x[rows[last - q]]
            x[top] -= a
            continue
        for q in range(length):
            p, known = p - count, x[rows[last - q]]
            a, b = a + values[p] * known, b + values[p + one] * known
            c, d = c + values[p + two] * known, d + values[p + three] * known
        x[top] -= a
        x[top + one] -= b
        if count > 2:
            x[top + two] -= c
        if count > 3:
            x[top + three] -= d
        for j in range(one, count):
            for i in range(j):
                p -= one
                x[top + count - one - j] -= values[p] * x[top + count - one - i]


@part
def _in_step(
    strips: np.ndarray, rows: np.ndarray, data: np.ndarray, x: np.ndarray, backward: bool
) -> None:
    """Either pass for a batch, with one column of `data` for each member or one for all."""
    one, total = uint64(1), uint64(len(strips) - 1)
    for done in range(total):
        s = total - done - one if backward else done
        top, count = strips[s, 0], strips[s + one, 0] - strips[s, 0]
        head, length = strips[s, 2], strips[s + one, 2] - strips[s, 2]
        body = strips[s + one, 1] - count * length
        for turn in range(count):
            j = count - one - turn if backward else turn
            inside = count - one - j
            for i in range(inside):
                p, other = body - inside * (inside + one) // uint64(2) + i, top + j + one + i
                to, known = (top + j, other) if backward else (other, top + j)
                _subtract(x, to, (known, known, known, known), data, p, one, one)
            for q in range(uint64(0), length if backward else uint64(0), uint64(STRIP)):
                last = head + length - one
                a, b = rows[head + q], rows[min(head + q + one, last)]
                c, d = rows[min(head + q + uint64(2), last)], rows[min(head + q + uint64(3), last)]
                four = uint64(a), uint64(b), uint64(c), uint64(d)
                _subtract(x, top + j, four, data, body + q * count + j, count, length - q)
        last = top + count - one
        four = top, min(top + one, last), min(top + uint64(2), last), last
        for q in range(uint64(0) if backward else length):
            _subtract(x, uint64(rows[head + q]), four, data, body + q * count, one, count)


@part
def _subtract(
    x: np.ndarray, to: int, known: tuple, data: np.ndarray, p: int, stride: int, count: int
) -> None:
    """From row `to`, up to four `known` rows times their entries of `data`."""
    a, b, c, d = known
    width = uint64(x.shape[1])
    if data.shape[1] > 1:
        for i in range(min(count, uint64(STRIP))):
            for k in range(width):
                x[to, k] -= data[p + i * stride, k] * x[known[i], k]
    elif count == 1:
        wa = data[p, 0]
        for k in range(width):
            x[to, k] -= wa * x[a, k]
    else:
        wa, wb = data[p, 0], data[p + stride, 0]
        wc = data[p + uint64(2) * stride, 0] if count > 2 else 0.0
        wd = data[p + uint64(3) * stride, 0] if count > 3 else 0.0
        for k in range(width):
            x[to, k] -= (wa * x[a, k] + wb * x[b, k]) + (wc * x[c, k] + wd * x[d, k])


@jit
def pack(strips: np.ndarray, values: np.ndarray) -> None:
    """Turn L or U from columns into strips."""
    old = np.empty(STRIP * int(strips[-1, 0]))
    for s in range(len(strips) - 1):
        first, count = np.intp(strips[s, 1]), np.intp(strips[s + 1, 0] - strips[s, 0])
        length, body = np.intp(strips[s + 1, 2] - strips[s, 2]), first + count * (count - 1) // 2
        for p in range(first, np.intp(strips[s + 1, 1]) if count > 1 else first):
            old[p - first] = values[p]
        read = first - first
        for j in range(count if count > 1 else 0):
            for _ in range(count - 1 - j):
                values[first], first, read = old[read], first + 1, read + 1
            for q in range(length):
                values[body + q * count + j] = old[read + q]
            read += length
