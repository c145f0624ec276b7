"""Loads a problem from the gallery or from a user's file."""

from __future__ import annotations

import inspect
import runpy
from importlib import resources
from pathlib import Path
from typing import Any

from pdectrl.errors import InputError
from pdectrl.problem import Problem, unknown


def gallery() -> list[str]:
    """The names of the problems that come with the package."""
    return sorted(path.stem for path in _folder().glob("[a-z]*.py"))


def load_problem(source: str | Path, /, **arguments: Any) -> Problem:
    """A gallery problem by name, or that of a Python file, which is run.

    The file defines `problem`: a Problem, or a function that takes `arguments` and returns one.
    """
    path = _folder() / f"{source}.py" if source in gallery() else Path(source)
    if path.suffix != ".py" or not path.is_file():
        raise InputError(unknown(str(source), gallery(), "problem") + " Or give a .py file's path.")
    found = runpy.run_path(str(path)).get("problem")
    known = inspect.signature(found).parameters if callable(found) else {}
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values()):
        for name in arguments.keys() - known:
            raise InputError(unknown(name, known, f"argument of {path.stem}"))
    problem = found(**arguments) if callable(found) else found
    if not isinstance(problem, Problem):
        raise InputError(
            f"{path} must define `problem`: a Problem, or a function that returns one."
        )
    return problem


def _folder() -> Path:
    return Path(str(resources.files("pdectrl.problems")))
