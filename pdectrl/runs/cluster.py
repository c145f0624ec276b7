"""A joblib backend on a Dask client.

joblib's own waits forever for a task whose workers keep dying, and leaves a cluster of one idle.
"""

import sys
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from joblib import ParallelBackendBase


def from_distributed(name: str) -> Any:
    """Its `default_client` or `get_worker`, or None. Whoever has either has imported it."""
    with suppress(KeyError, ValueError):
        return getattr(sys.modules["distributed"], name)()
    return None


class Cluster(ParallelBackendBase):
    supports_retrieve_callback = True

    def __init__(self, client: Any, options: dict[str, Any]) -> None:
        super().__init__(nesting_level=0)
        self._client, self._options = client, {"pure": False} | options
        self._futures: set[Any] = set()
        self._threads = sum(client.nthreads().values())
        if not self._threads:
            warnings.warn("The Dask cluster has no workers yet. Waiting for one.", stacklevel=2)

    def effective_n_jobs(self, n_jobs: int) -> int:
        return max(self._threads, 32)  # Workers may still join.

    def submit(self, func: Callable, callback: Any = None) -> Any:
        try:
            self._futures.add(future := self._client.submit(func, **self._options))
        except Exception as error:  # Raised here, in a callback's thread, nobody would see it.
            (future := Future()).set_exception(error)
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Any) -> Any:
        self._futures.discard(future)
        return future.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        with suppress(Exception):  # The scheduler may be gone.
            self._client.cancel(list(self._futures))
