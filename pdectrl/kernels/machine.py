"""The loop that runs element programs.

Every instruction works on a row of lanes, where a lane is one cell of one instance. The loops
vectorize whether the batch is one instance or a thousand, and a new equation compiles nothing.
"""

import math

import numpy as np
from numba import uint64

from pdectrl.kernels.jit import jit, part

OPS = (
    *("gather", "multiplier", "load", "scatter", "linear"),
    *("multiply", "chain", "add", "affine", "fill", "where", "positive", "reciprocal", "sqrt"),
    *("exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "erf"),
    *("floor", "power", "atan2"),
)
GATHER, MULTIPLIER, LOAD, SCATTER, LINEAR = range(5)
MULTIPLY, CHAIN, ADD, AFFINE, FILL, WHERE, POSITIVE, RECIPROCAL, SQRT = range(5, 14)
EXP, LOG, SIN, COS, TAN, SINH, COSH, TANH, ASIN, ACOS, ATAN, ERF, FLOOR, POWER = range(14, 28)

# An instruction is (op, rows, target, a, b, c, rows of a, rows of b, rows of c, data), where data
# points into the program's integers or reals. Register 0 holds zeros and register 1 is scratch.
RESERVED = 2
LANES = 256


@jit
def aligned(size: int) -> np.ndarray:
    """An empty array that starts on a cache line. A vector across two lines costs double."""
    space = np.empty(size + 8)
    first = -np.intp(space.ctypes.data) % 64 // 8
    return space[first : first + size]


@jit
def run(
    segments: np.ndarray,
    code: np.ndarray,
    integers: np.ndarray,
    reals: np.ndarray,
    z: np.ndarray,
    multipliers: np.ndarray,
    out: np.ndarray,
) -> None:
    """Run each segment (first instruction, end, cells, registers) over its cells and the batch."""
    batch = uint64(z.shape[1])
    block = min(batch, uint64(LANES))
    for s in range(len(segments)):
        cells = segments[s, 2]
        chunk = min(cells, uint64(LANES) // block)
        lanes = (chunk * block + uint64(7)) // uint64(8) * uint64(8) + uint64(8)
        reg = aligned(np.intp(segments[s, 3] * lanes))
        for k in range(lanes):
            reg[k] = 0.0
        for first in range(uint64(0), batch, block):
            width = min(block, batch - first)
            for cell in range(uint64(0), cells, chunk):
                count = min(chunk, cells - cell)
                n = count * width
                for i in range(segments[s, 0], segments[s, 1]):
                    op, data = code[i, 0], code[i, 9]
                    for row in range(code[i, 1]):
                        d = (code[i, 2] + row) * lanes
                        a = (code[i, 3] + row * uint64(code[i, 6] > 1)) * lanes
                        b = (code[i, 4] + row * uint64(code[i, 7] > 1)) * lanes
                        entry = data + row * cells + cell
                        if op == GATHER:
                            _gather(reg, d, z, integers, entry, count, first, width)
                        elif op == MULTIPLIER:
                            _gather(reg, d, multipliers, integers, entry, count, first, width)
                        elif op == LOAD:
                            _load(reg, d, reals, entry, count, width)
                        elif op == SCATTER:
                            _scatter(reg, a, out, integers, entry, count, first, width)
                        elif op == LINEAR:
                            terms = code[i, 6]
                            a = code[i, 3] * lanes
                            _combine(reg, d, a, b, reals, data + row * terms, terms, lanes, n)
                        else:
                            c = (code[i, 5] + row * uint64(code[i, 8] > 1)) * lanes
                            _pointwise(op, reg, d, a, b, c, reals, data, n)


@part
def _gather(
    reg: np.ndarray,
    d: int,
    source: np.ndarray,
    index: np.ndarray,
    entry: int,
    count: int,
    first: int,
    width: int,
) -> None:
    if width == 1:
        for c in range(count):
            i = index[entry + c]
            reg[d + c] = source[uint64(i), first] if i >= 0 else 0.0
        return
    for c in range(count):
        i, start = index[entry + c], d + c * width
        for k in range(width):
            reg[start + k] = source[uint64(i), first + k] if i >= 0 else 0.0


@part
def _load(reg: np.ndarray, d: int, reals: np.ndarray, entry: int, count: int, width: int) -> None:
    if width == 1:
        for c in range(count):
            reg[d + c] = reals[entry + c]
        return
    for c in range(count):
        value, start = reals[entry + c], d + c * width
        for k in range(width):
            reg[start + k] = value


@part
def _scatter(
    reg: np.ndarray,
    a: int,
    out: np.ndarray,
    index: np.ndarray,
    entry: int,
    count: int,
    first: int,
    width: int,
) -> None:
    for c in range(count):
        i, start = index[entry + c], a + c * width
        if i >= 0 and width == 1:
            out[uint64(i), first] += reg[start]
        elif i >= 0:
            for k in range(width):
                out[uint64(i), first + k] += reg[start + k]


@part
def _combine(
    reg: np.ndarray,
    d: int,
    a: int,
    base: int,
    reals: np.ndarray,
    table: int,
    terms: int,
    lanes: int,
    n: int,
) -> None:
    """Row d = row base + a weighted sum of the rows from a, four at a pass."""
    one, two, three, four = uint64(1), uint64(2), uint64(3), uint64(4)
    passes = (terms + three) // four
    for done in range(passes):
        # A loop that writes the row it reads is not vectorized, so alternate with the scratch row.
        target = d if (passes - done) & one else lanes
        j = done * four
        left = terms - j
        w0, r0 = reals[table + j], a + j * lanes
        w1, r1 = (reals[table + j + one], r0 + lanes) if left > 1 else (0.0, uint64(0))
        if left <= 2:
            for k in range(n):
                reg[target + k] = reg[base + k] + w0 * reg[r0 + k] + w1 * reg[r1 + k]
        else:
            w2, r2 = reals[table + j + two], r1 + lanes
            w3, r3 = (reals[table + j + three], r2 + lanes) if left > 3 else (0.0, uint64(0))
            for k in range(n):
                partial = reg[base + k] + w0 * reg[r0 + k] + w1 * reg[r1 + k]
                reg[target + k] = partial + w2 * reg[r2 + k] + w3 * reg[r3 + k]
        base = target


@part
def _pointwise(
    op: int, reg: np.ndarray, d: int, a: int, b: int, c: int, reals: np.ndarray, data: int, n: int
) -> None:
    if op == MULTIPLY:
        for k in range(n):
            reg[d + k] = reg[a + k] * reg[b + k]
    elif op == CHAIN:
        for k in range(n):
            x, y = reg[a + k], reg[b + k]
            reg[d + k] = x * y if (x != 0) & (y != 0) else 0.0
    elif op == ADD:
        for k in range(n):
            reg[d + k] = reg[a + k] + reg[b + k]
    elif op in (AFFINE, FILL):
        factor, shift = reals[data], reals[data + uint64(1)]
        for k in range(n):
            reg[d + k] = factor * reg[a + k] + shift
    elif op == WHERE:
        for k in range(n):
            x, y = reg[b + k], reg[c + k]
            reg[d + k] = x if reg[a + k] != 0 else y
    elif op == POSITIVE:
        for k in range(n):
            reg[d + k] = 1.0 if reg[a + k] > 0 else 0.0
    elif op == RECIPROCAL:
        for k in range(n):
            reg[d + k] = 1.0 / reg[a + k]
    elif op == SQRT:
        for k in range(n):
            reg[d + k] = math.sqrt(reg[a + k])
    else:
        for k in range(n):
            reg[d + k] = _transcendental(op, reg[a + k], reg[b + k])


@part
def _transcendental(op: int, x: float, y: float) -> float:
    if op == EXP:
        return math.exp(x)
    if op == LOG:
        return math.log(x)
    if op == SIN:
        return math.sin(x)
    if op == COS:
        return math.cos(x)
    if op == TAN:
        return math.tan(x)
    if op == SINH:
        return math.sinh(x)
    if op == COSH:
        return math.cosh(x)
    if op == TANH:
        return math.tanh(x)
    if op == ASIN:
        return math.asin(x)
    if op == ACOS:
        return math.acos(x)
    if op == ATAN:
        return math.atan(x)
    if op == ERF:
        return math.erf(x)
    if op == FLOOR:
        return np.floor(x)
    if op == POWER:
        return x**y
    return math.atan2(x, y)
