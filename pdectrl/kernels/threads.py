"""Spreads independent kernel calls over threads. The numbers never depend on how many there are."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import numba

# Waking a thread takes as long as about this many operations.
_WORTH_A_THREAD = 1e6


def thread_count() -> int:
    """Numba's setting, or else OpenMP's, or else all the cores."""
    with suppress(ValueError):
        numba.threading_layer()  # It raises unless the program has used Numba's threads.
        return numba.get_num_threads()
    openmp = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    if openmp.isdigit() and "NUMBA_NUM_THREADS" not in os.environ:
        return max(int(openmp), 1)
    return numba.config.NUMBA_NUM_THREADS


def in_shares(job: Callable[[int, int], Any], count: int, work: float) -> list:
    """`job(first, stop)` for each thread's share of `count` items, which take `work` in all."""
    most = min(count, int(work / _WORTH_A_THREAD))
    if most < 2 or (shares := min(most, thread_count())) < 2:
        return [job(0, count)]
    cuts = [count * k // shares for k in range(shares + 1)]
    others = _pool(os.getpid()).map(job, cuts[1:-1], cuts[2:])
    return [job(0, cuts[1]), *others]


def each(function: Callable[[Any], Any], items: Sequence, work: float) -> list:
    shares = in_shares(lambda a, b: [function(item) for item in items[a:b]], len(items), work)
    return [result for share in shares for result in share]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads do not survive a fork, so each process has its own."""
    return ThreadPoolExecutor(os.cpu_count(), "pdectrl")
