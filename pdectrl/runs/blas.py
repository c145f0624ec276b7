"""BLAS rounds differently on different numbers of threads, so every run gets exactly one."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import scipy.linalg  # noqa: F401  Its BLAS can be limited only once it is loaded.
from threadpoolctl import ThreadpoolController


@contextmanager
def one_thread() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(_libraries(len(sys.modules)).limit(limits=1))
        if (library := _casadis()) is not None:
            stack.callback(library.openblas_set_num_threads, library.openblas_get_num_threads())
            library.openblas_set_num_threads(1)
        yield


@lru_cache(maxsize=1)
def _libraries(imported: int) -> ThreadpoolController:
    """The search takes as long as a small solve, so it is repeated only after an import."""
    return ThreadpoolController()


@cache
def _casadis() -> Any:
    """IPOPT's own OpenBLAS, which loads in mid-run and under a name unknown to threadpoolctl."""
    spec = find_spec("casadi")
    with suppress(OSError):
        if spec and spec.origin:
            return ctypes.CDLL(str(Path(spec.origin).with_name("libcasadi-tp-openblas.so.0")))
    return None
