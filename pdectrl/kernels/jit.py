"""How kernels are compiled, and kept on disk."""

import hashlib
import inspect
import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.extending import overload, overload_method

from pdectrl.atomic import replacing
from pdectrl.errors import InputError


class _Cache(FunctionCache):
    """One checksummed file for each kernel, so that damage or a race costs only a compilation.

    Numba's own index also misses a change in a callee from another file.
    """

    def _path(self, signature: Any, codegen: Any) -> Path:
        source = Path(inspect.getfile(self._py_func)).read_bytes()
        key = (signature, codegen.magic_tuple(), numba.__version__, sys.version, _sources(), source)
        digest = hashlib.sha256(repr((*key, numba.config.BOUNDSCHECK)).encode()).hexdigest()[:24]
        return Path(self.cache_path) / f"{self._py_func.__name__}-{digest}.nbz"

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Compiled code needs only the runtime. Numba would import all its compiler, in 0.2 s.
        rtsys.initialize(context)
        try:
            stored = zlib.decompress(self._path(signature, context.codegen()).read_bytes())
        except (OSError, zlib.error):
            return None
        return self._impl.rebuild(context, pickle.loads(stored))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if self._impl.check_cachable(compiled):
            with suppress(InputError), replacing(self._path(signature, compiled.codegen)) as draft:
                draft.write_bytes(zlib.compress(dumps(self._impl.reduce(compiled)), 1))


@cache
def _sources() -> str:
    files = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


# Kernels index with unsigned integers: a signed index costs a test for wrap-around, which stops
# the loop from being vectorized. NaN and infinity must propagate, so fast math is limited.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": {"contract"}}
# A part is called only by kernels. It counts no references, so it must not call anything that
# makes an array, not even `ravel`.
_PART = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}


def jit(function: Callable, **options: Any) -> Any:
    kernel = numba.njit(function, nogil=True, **_OPTIONS | options)
    with suppress(RuntimeError):  # No folder can be written, so each process compiles.
        kernel._cache = _Cache(function)
    return kernel


# For sums that are to be vectorized.
jit_in_any_order = partial(jit, fastmath={"contract", "reassoc"})


def part(function: Callable) -> Any:
    """Compiled where a kernel calls it, and a plain function where Python does."""
    overload(function, _PART)(_returning(function))
    return function


def with_compiled_methods(record: type) -> Any:
    """Makes parts of a NamedTuple's methods, so that one loop serves kernels and objects.

    Numba gives them to every named tuple, so their names must be ones that users' fields avoid.
    """
    for name, method in vars(record).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            overload_method(numba.types.BaseNamedTuple, name, jit_options=_PART)(_returning(method))
    return record


def _returning(function: Callable) -> Callable:
    return wraps(function)(lambda *_: function)
