"""The closed loop of a problem whose modes are separate. See model/modes.py."""

import numpy as np
from numba import uint64

from pdectrl.kernels.jit import jit_in_any_order


@jit_in_any_order
def close_loop(
    a: np.ndarray,
    b: np.ndarray,
    c: np.ndarray,
    gains: np.ndarray,
    offsets: np.ndarray,
    squares: np.ndarray,
    loads: np.ndarray,
    start: np.ndarray,
    first: int,
    slots: np.ndarray,
    table: np.ndarray,
) -> float:
    """Take a few hundred modes through every step before the next. Gives their cost."""
    total, steps, block = 0.0, len(slots) - 1, uint64(min(len(a), 256))
    varies = max(len(gains), len(c), len(loads) - 1) > 1
    y, terms = np.empty(block), np.empty((5, block))
    for top in range(uint64(0), uint64(len(a)), block):
        there = uint64(first) + top
        for k in range(block):
            y[k] = start[there + k]
        for n in range(steps):
            gain, offset, source = gains[n % len(gains)], offsets[n % len(offsets)], c[n % len(c)]
            if varies or n in (0, steps - 1):
                # In closed loop, y' is linear in y and the cost is quadratic.
                terms[2:] = 0.0
                for part in range(2 if n == steps - 1 else 1):
                    H, g = squares[part], loads[-1] if part else loads[n % (len(loads) - 1)]
                    for k in range(block):
                        i = top + k
                        K, f = gain[i], offset[i]
                        p, q = a[i] + b[i] * K, b[i] * f + source[i]
                        by_new = H[0, i] * q + H[2, i] * f + g[0, i]
                        slope = H[0, i] * p + H[1, i] + H[2, i] * K
                        by_control = H[5, i] * f + g[2, i]
                        terms[0, k], terms[1, k] = p, q
                        terms[2, k] += p * slope + H[3, i] + (H[4, i] + H[5, i] * K) * K
                        terms[3, k] += p * by_new + q * slope + g[1, i] + H[4, i] * f
                        terms[3, k] += K * (by_control + H[5, i] * f)
                        terms[4, k] += q * by_new + f * by_control
            slot = slots[n + 1]
            for k in range(block if slot >= 0 else uint64(0)):
                table[slot, 0, there + k] = terms[0, k] * y[k] + terms[1, k]
                table[slot, 1, there + k] = gain[top + k] * y[k] + offset[top + k]
            for k in range(block):
                total += (terms[2, k] * y[k] + terms[3, k]) * y[k] + terms[4, k]
                y[k] = terms[0, k] * y[k] + terms[1, k]
    return total
