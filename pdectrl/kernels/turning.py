"""Between the model's arrays, with the batch last, and an agent's, with the batch first."""

import numpy as np
from numba import uint64

from pdectrl.kernels.jit import jit

# Arrays are turned this many members at a time, to stay in the cache.
_TILE = 32


@jit
def map_actions(actions: np.ndarray, low: np.ndarray, high: np.ndarray, out: np.ndarray) -> bool:
    valid = True
    for first in range(0, len(actions), _TILE):
        for i in range(len(out)):
            least, most = low[i, 0], high[i, 0]
            for k in range(uint64(first), uint64(min(first + _TILE, len(actions)))):
                value = (least + most) / 2 + (most - least) / 2 * actions[k, i]
                valid &= actions[k, i] == actions[k, i]
                out[i, k] = min(value, most) if value > least else least
    return valid


@jit
def observe(z: np.ndarray, rows: np.ndarray, sensed: np.ndarray, elapsed: float) -> np.ndarray:
    """A row of -1 takes the next of `sensed`, or after those the elapsed fraction."""
    out = np.empty((z.shape[1], len(rows)))
    for first in range(0, len(out), _TILE):
        members, used = range(uint64(first), uint64(min(first + _TILE, len(out)))), 0
        for i in range(len(rows)):
            if rows[i] >= 0:
                for k in members:
                    out[k, i] = z[uint64(rows[i]), k]
                continue
            for k in members:
                out[k, i] = sensed[used, k] if used < len(sensed) else elapsed
            used += 1
    return out
