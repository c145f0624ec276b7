"""The loops over substeps and over Newton's iterations.

Each is written once, for any `system`. Python runs them for a system with every safeguard. For a
narrow matrix they are also compiled, for a system that only takes full steps: see blocks.py.
"""

from typing import Any

import numpy as np
from numba import uint64

from pdectrl.kernels.jit import jit, part

# The estimated error at which to stop, relative to each state's size.
TOLERANCE = 1e-12
FULL_STEPS = 25
# While the steps shrink at this rate, even factors that are cheap to renew are used again.
FAST = 0.005
RUNNING, DONE, FAILED = 0, 1, 2


@part
def hold(
    system: Any,
    z: np.ndarray,
    rows: tuple[int, int, int, int],
    inputs: tuple[np.ndarray, np.ndarray, np.ndarray],
    first: int,
) -> bool:
    """Hold the controls over one step. Gives whether each substep succeeded.

    `rows` says where the controls, the earlier values, the noise and the moment start in z.
    `inputs` has the controls, the noise and each substep's moment, of which z takes the columns
    from `first` on.
    """
    controls, earlier, noise, moment = rows
    system.copy_into_block(z[earlier:], z[:earlier], 0)
    system.copy_into_block(z[controls:], inputs[0], first)
    system.copy_into_block(z[noise:], inputs[1], first)
    count = len(inputs[2])
    for substep in range(count):
        if substep:
            system.copy_into_block(z[earlier:], z[:controls], 0)
        system.copy_into_block(z[moment:], inputs[2][substep], first)
        if not system.solve_substep(z, count - 1 - substep):
            return False
    return True


@part
def iterate(system: Any, z: np.ndarray, limit: int) -> bool:
    """Newton's method, from the guess in z. Gives whether every member converged."""
    rate = 0.0
    for count in range(limit):
        step, order = system.newton_direction(z, count, rate)
        running, failed, rate = system.newton_update(z, step, order)
        if not running:
            return not failed
    return False


@jit
def clear(array: np.ndarray) -> None:
    flat = array.ravel()
    for k in range(len(flat)):
        flat[k] = 0.0


@jit
def copy_rows(target: np.ndarray, source: np.ndarray, first: int) -> None:
    """From the columns that begin at `first`. Past the last column, that one is repeated."""
    last, width = uint64(source.shape[1] - 1), uint64(target.shape[1])
    start = min(uint64(first), last)
    count = min(width, last + uint64(1) - start)
    for i in range(uint64(len(source))):
        if width == 1:
            target[i, 0] = source[i, start]
            continue
        for k in range(count):
            target[i, k] = source[i, start + k]
        for k in range(count, width):
            target[i, k] = source[i, last]


@jit
def update(
    z: np.ndarray,
    step: np.ndarray,
    old: np.ndarray,
    blocks: np.ndarray,
    order: float,
    progress: np.ndarray,
) -> tuple[int, int, float]:
    """Step the running members. Gives how many still run, how many failed, and the worst rate.

    `order` is that of the convergence: 2 for a fresh Jacobian, 1 for an old one, infinity for an
    exact step, and 0 for one that says nothing. `progress` has each member's status, and under it
    the size and the rate of its last step.
    """
    width, status, sizes, rates = uint64(z.shape[1]), progress[0], progress[1], progress[2]
    work = np.empty((4, z.shape[1]))
    for k in range(width):
        work[0, k] = work[1, k] = work[2, k] = work[3, k] = 0.0
    for block in range(len(blocks) - 1):
        for i in range(blocks[block], blocks[block + 1]):
            for k in range(width):
                change = step[i, k]
                change = change if status[k] == RUNNING else 0.0
                value = z[i, k] - change
                z[i, k] = value
                work[0, k] = max(work[0, k], abs(change))
                work[1, k] = max(work[1, k], max(abs(value), abs(old[i, k])))
                work[2, k] += 0.0 * value  # NaN unless every value is finite
        for k in range(width):
            work[3, k] = max(work[3, k], work[0, k] / max(work[1, k], work[0, k], 1e-300))
            work[0, k] = work[1, k] = 0.0
    running, failed, worst = 0, 0, 0.0
    for k in range(width):
        if status[k] == RUNNING:
            size, known = work[3, k], sizes[k] > 0
            rate = size / sizes[k] if known else 1.0
            # A rate is at best the square of the one before. A sudden drop may be a step that
            # landed on the stiff side of a kink, and the next step will tell.
            likely = min(max(rate, (rates[k] if known else 1.0) ** 2 / 10), 1.0)
            sizes[k], rates[k] = size, rate
            error = size * likely * (min(max(10 * likely, 1e-3), 1.0) if order == 2 else 10.0)
            error = 100 * size if order == 2 and rate < 1e-9 else error
            if work[2, k] != 0:
                status[k] = FAILED
            elif order > 2 or (order > 0 and error <= TOLERANCE):
                status[k] = DONE
            else:
                running += 1
                worst = max(worst, rate if known else 0.0)
        failed += status[k] == FAILED
    return running, failed, worst
