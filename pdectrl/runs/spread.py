"""One map for many runs: in this process, on local cores or on a cluster."""

import math
import multiprocessing
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

from joblib import Parallel, cpu_count, delayed, parallel_config
from joblib.parallel import get_active_backend

from pdectrl.errors import RunError
from pdectrl.kernels.threads import thread_count
from pdectrl.progress import progress
from pdectrl.runs.blas import one_thread
from pdectrl.runs.cluster import Cluster, from_distributed
from pdectrl.runs.parcels import Post, attempt, work

# The seconds that a new worker takes to import the package and load its compiled loops.
_START = 3.0
# Up to this many seconds of the first run may be work that later ones are spared.
_SETUP = 10.0

Outcome = tuple[int, Any, Any]  # an item's index, and its value or its error


def spread(function: Callable, items: Sequence, label: str) -> Generator[Outcome, None, None]:
    """The outcome of `function(item)` for each item, as they finish. Close it to stop early."""
    with progress(label, len(items), "run") as bar:
        for outcome in _outcomes(function, items):
            bar.update()
            yield outcome


def gather(function: Callable, items: Sequence, label: str) -> list:
    """The values, in order. If some items fail, the first one's error is raised on any backend."""
    done: dict[int, tuple] = {}
    values: list = []
    with closing(spread(function, items, label)) as outcomes:
        for index, value, error in outcomes:
            done[index] = value, error
            while len(values) in done:
                value, error = done.pop(len(values))
                if error is not None:
                    raise error
                values.append(value)
    return values


def _outcomes(function: Callable, items: Sequence) -> Iterator[Outcome]:
    backend, workers, chosen = _plan()
    seconds: list[float] = []
    for index, item in enumerate(items):
        if workers > 1 and (chosen or _pays(seconds, len(items) - index, workers)):
            try:
                calls, post = _calls(function, items, index)
            except Exception as error:
                if chosen:
                    message = f"The runs stay in this process, as they cannot be pickled: {error}"
                    warnings.warn(message, stacklevel=2)
                workers = 1
            else:
                yield from _in_workers(calls, post, backend, workers)
                return
        started = time.perf_counter()
        with one_thread():
            outcome = attempt(function, item)
        seconds.append(time.perf_counter() - started)
        yield index, *outcome


def _plan() -> tuple[Any, int, bool]:
    """joblib's backend (None for local cores), its workers, and whether the user chose them."""
    backend, workers = get_active_backend()
    # joblib makes its default backend anew each time, and keeps one that the user has set.
    named = backend is get_active_backend()[0]
    nested = backend.nesting_level or from_distributed("get_worker") is not None
    if nested or workers == 1 or getattr(backend, "uses_threads", False):
        return None, 1, True
    if hasattr(backend, "client"):
        return Cluster(backend.client, backend.submit_kwargs), 2, True
    if named or workers is not None:
        return backend if named else None, backend.effective_n_jobs(workers or -1), True
    if (client := from_distributed("default_client")) is not None:
        return Cluster(client, {}), 2, True
    return None, 1 if multiprocessing.parent_process() else min(thread_count(), cpu_count()), False


def _pays(seconds: list[float], left: int, workers: int) -> bool:
    """Whether workers would save more than they take to start, after runs that took `seconds`."""
    if not seconds:
        return False
    first, later = seconds[0], seconds[max(len(seconds) - 100, 1) :]
    each = sum(later) / len(later) if later else max(first - _SETUP, 0.0)
    return each * (left - math.ceil(left / workers)) > _START + max(first - each, 0.0)


def _calls(function: Callable, items: Sequence, first: int) -> tuple[dict[int, Any], Post]:
    post, calls = Post(), {}
    code, problems = post.parcel(function)
    for index in range(first, len(items)):
        item, others = post.parcel(items[index])
        calls[index] = delayed(work)(index, code, item, problems | others)
    return calls, post


def _in_workers(calls: dict[int, Any], post: Post, backend: Any, workers: int) -> Iterator[Outcome]:
    """A worker that dies takes other runs with it. Halving the rest finds the one to blame."""
    streams = backend is None or backend.supports_return_generator
    settings = {"backend": backend} if backend else {"backend": "loky", "inner_max_num_threads": 1}
    groups = [list(calls)]
    while groups:
        group = groups.pop()
        with parallel_config(**settings):
            parallel = Parallel(
                workers, batch_size=1, return_as="generator_unordered" if streams else "list"
            )
        replies: Any = ()
        try:
            for index, *reply in (replies := parallel([calls[k] for k in group])):
                del calls[index]
                yield index, *post.opened(*reply)
        except Exception as error:
            left = [index for index in group if index in calls]
            if len(group) > 1:
                groups += filter(None, [left[len(left) // 2 :], left[: len(left) // 2]])
            elif left:
                message = (
                    f"The run's worker died or was lost ({type(error).__name__}). Check that the "
                    "run fits in memory and that the workers are up, then run it again."
                )
                (lost := RunError(message)).__cause__ = error
                yield left[0], None, lost
        finally:
            with warnings.catch_warnings(action="ignore"):  # joblib warns of what it cancels.
                getattr(replies, "close", bool)()
