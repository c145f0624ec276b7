"""Loads a problem from the gallery or from a user's file."""

import inspect
import runpy
import sys
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from pdectrl.arguments import require_known
from pdectrl.atomic import as_path
from pdectrl.errors import InputError
from pdectrl.model.instances import draw
from pdectrl.problem import Problem
from pdectrl.registry import gallery_files


def gallery() -> list[str]:
    """The names of the problems that come with the package."""
    return list(gallery_files())


def load_problem(source: str | Path, /, **arguments: Any) -> Problem:
    """A gallery problem by name, or that of a Python file, which is run in its own folder.

    The file defines `problem`: a Problem, or a function that takes `arguments` and returns one.
    """
    with _definition(source) as found:
        return _declared(source, found, arguments)


def load_with_params(source: str, values: Mapping[str, Any]) -> tuple[Problem, dict[str, Any]]:
    """The problem for those `values` that are its function's arguments, and the rest: an instance.

    The prefix "problem." or "params." says which of the two a name is.
    """
    with _definition(source) as found:
        known = _parameters(found)
        passed = {k: v for k, v in values.items() if k in known or k.startswith("problem.")}
        arguments = {name.removeprefix("problem."): value for name, value in passed.items()}
        problem = _declared(source, found, arguments)
    names = [*problem.variables, "t"]
    for name in passed.keys() & names:
        raise InputError(
            f"{name!r} is both an argument of problem() and a name in the problem. Write "
            f"problem.{name} for the argument, or params.{name} for the instance's value."
        )
    params = {k.removeprefix("params."): v for k, v in values.items() if k not in passed}
    for name in params.keys() - names:
        choices = names if f"params.{name}" in values else [*known, *names]
        require_known([name], choices, "name to set")
    return problem, params


def pinned(problem: Problem, params: Mapping[str, Any]) -> Problem:
    """The problem whose every drawn instance has these values."""
    if not params:
        return problem
    return problem.replace(prior=lambda rng, n: [{**i, **params} for i in draw(problem, rng, n)])


@contextmanager
def _definition(source: str | Path) -> Iterator[Any]:
    if str(source) in (files := gallery_files()):
        yield import_module(f"pdectrl.problems.{source}").problem
        return
    path = as_path(source).resolve()
    if path.suffix.lower() != ".py":
        require_known([str(source)], files, "problem", hint=" Or give a .py file's path.")
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    with chdir(path.parent), _neighbours(path.parent):
        yield runpy.run_path(str(path)).get("problem")


@contextmanager
def _neighbours(folder: Path) -> Iterator[None]:
    """Makes a folder's modules importable, and then forgets them.

    So another folder may use the same names, and cloudpickle sends their code to other processes.
    """
    before = set(sys.modules)
    importable = any(Path(entry) == folder for entry in sys.path)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        for name in () if importable else sys.modules.keys() - before:
            top, file = name.partition(".")[0], getattr(sys.modules[name], "__file__", None)
            places = (folder / top, folder / f"{top}.py")
            if top not in before and file and any(map(Path(file).is_relative_to, places)):
                del sys.modules[name]
        sys.path.remove(str(folder))


def _parameters(found: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(found).parameters if callable(found) else {}


def _declared(source: str | Path, found: Any, arguments: dict[str, Any]) -> Problem:
    known = _parameters(found)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values()):
        require_known(arguments, known, f"argument of {Path(source).stem}")
    if callable(found):
        try:
            inspect.signature(found).bind(**arguments)
        except TypeError as error:
            raise InputError(f"Cannot call problem() of {source}: {error}. Set it.") from None
        found = found(**arguments)
    if not isinstance(found, Problem):
        raise InputError(
            f"{source} must define `problem`: a Problem, or a function that returns one."
        )
    return found
