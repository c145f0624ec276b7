"""Pickles for workers. Problems travel beside them, so each process builds a model only once."""

import io
import pickle
import threading
import traceback
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import cloudpickle

from pdectrl.errors import RunError
from pdectrl.problem import Problem
from pdectrl.runs.blas import one_thread

# Whether this code runs as one of many. If so, Ctrl-C must stop them all, not cut one short.
among_many = ContextVar("among_many", default=False)
# IPOPT and the learners' generators cannot be shared, so the threads of a worker take turns.
_TURN = threading.Lock()


def attempt(function: Callable[[Any], Any], item: Any) -> tuple[Any, Any]:
    """The value and None, or None and the error."""
    before = among_many.set(True)
    try:
        return function(item), None
    except (Exception, SystemExit) as error:
        return None, error
    finally:
        among_many.reset(before)


def pack(value: Any, name: Callable[[Problem], str | None]) -> bytes:
    """A pickle in which each problem that has a name stands only as that."""

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, part: Any) -> str | None:
            return name(part) if type(part) is Problem else None

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def unpack(data: bytes, problems: dict[str, Problem]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> Problem:
            return problems[name]

    return Unpickler(io.BytesIO(data)).load()


class Post:
    """The caller's end. What comes back refers to the caller's own problems."""

    def __init__(self) -> None:
        self._problems: dict[str, Problem] = {}
        self._pickles: dict[str, bytes] = {}

    def parcel(self, value: Any) -> tuple[bytes, dict[str, bytes]]:
        """The pickle, and those of the problems in it."""
        needed = {}

        def enclose(problem: Problem) -> str:
            if (name := problem.derived(_name)) not in self._pickles:
                self._problems[name], self._pickles[name] = problem, cloudpickle.dumps(problem)
            needed[name] = self._pickles[name]
            return name

        return pack(value, enclose), needed

    def opened(self, data: bytes, trace: str) -> tuple[Any, Any]:
        outcome, error = attempt(lambda data: unpack(data, self._problems), data)
        value, error = (None, _undeliverable(error)) if error else outcome
        if trace:
            error.add_note(f"In the worker:\n{trace}")
        return value, error


def work(index: int, function: bytes, item: bytes, pickles: dict[str, bytes]) -> tuple:
    """The worker's end. Gives the index, the pickled outcome and the traceback of an error."""
    with _TURN:
        problems: dict[str, Problem] = {}

        def run(item: bytes) -> Any:
            problems.update({name: _problem(name, data) for name, data in pickles.items()})
            call, argument = unpack(function, problems), unpack(item, problems)
            with one_thread():
                return call(argument)

        outcome = attempt(run, item)
        trace = "".join(traceback.format_exception(outcome[1])) if outcome[1] else ""
        names = {problem: name for name, problem in problems.items()}
        data, error = attempt(lambda outcome: pack(outcome, names.get), outcome)
        return index, pickle.dumps((None, _undeliverable(error))) if error else data, trace


def _name(problem: Problem) -> str:
    return uuid.uuid4().hex


@lru_cache(maxsize=16)
def _problem(name: str, data: bytes) -> Problem:
    return pickle.loads(data)


def _undeliverable(error: Exception) -> RunError:
    return RunError(
        f"What the run gave cannot be sent from its worker: {error!r}. Return and raise only "
        "what can be pickled."
    )
