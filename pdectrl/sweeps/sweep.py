"""One function on many cases."""

import os
import reprlib
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from pdectrl.atomic import as_path
from pdectrl.errors import InputError, RunError
from pdectrl.runs.spread import spread
from pdectrl.sweeps import kept
from pdectrl.sweeps.keys import Digests


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One case of a sweep. `error` is None unless it failed, and `reused` if it was on disk."""

    case: dict[str, Any]
    _value: Any
    error: BaseException | None = None
    reused: bool = False

    @property
    def value(self) -> Any:
        """What the function returned. Raises RunError if it failed."""
        if self.error is not None:
            raise RunError(f"{self} has no value. Test `run.error` first.") from self.error
        return self._value

    def __repr__(self) -> str:
        if self.error is None:
            return f"Run({_shown(self.case)}: {self._value!r:.200})"
        return f"Run({_shown(self.case)}: FAILED with {type(self.error).__name__}: {self.error})"


def sweep(
    function: Callable[..., Any],
    cases: Mapping[str, Iterable] | Iterable[Mapping[str, Any]],
    folder: str | os.PathLike[str] | None = None,
) -> list[Run]:
    """`function(**case)` for each case, on local cores or on the current Dask client.

    `cases` is a list of dicts, or a dict of lists for every combination. A run that fails gives a
    warning and holds its error. Each finished run is kept in `folder`, and is not run again while
    the function, what it reads and its case stay the same.
    """
    if not callable(function):
        raise InputError(
            f"Expected a function to sweep, not {function!r:.80}. Write, for example, "
            "sweep(lambda k: solve(problem, params={'k': k}), {'k': [1, 2]})."
        )
    listed = _listed(cases)
    paths = [] if folder is None else _paths(function, listed, folder)
    runs: dict[int, Run] = {}
    for index, path in enumerate(paths):
        with suppress(Exception):  # A run whose file is missing or damaged is done again.
            runs[index] = Run(listed[index], kept.read(path), reused=True)
    missing = [index for index in range(len(listed)) if index not in runs]
    unkept = []
    with closing(spread(partial(_call, function), [listed[k] for k in missing], "sweep")) as done:
        for place, value, error in done:
            index = missing[place]
            runs[index] = Run(listed[index], value, error)
            if paths and error is None:
                try:
                    kept.write(paths[index], value, _shown(listed[index]))
                except Exception as refusal:
                    unkept.append(f"{_shown(listed[index])}: {refusal}")
    ordered = [runs[index] for index in range(len(listed))]
    failed = [repr(run) for run in ordered if run.error is not None]
    for lines, what in ((failed, "failed"), (unkept, "are returned, but were not kept")):
        if lines:
            message = [f"{len(lines)} of {len(listed)} runs {what}:", *lines[:5]]
            # With no registry, Python shows it again when the same sweep is repeated.
            warnings.warn_explicit("\n".join(message), UserWarning, "pdectrl.sweep", 0)
    return ordered


def _call(function: Callable[..., Any], case: dict[str, Any]) -> Any:
    return function(**case)


def _shown(case: dict[str, Any]) -> str:
    return ", ".join(f"{name}={reprlib.repr(value)}" for name, value in case.items())


def _listed(cases: Any) -> list[dict[str, Any]]:
    if isinstance(cases, Mapping):
        for name, values in cases.items():
            if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
                raise InputError(f"Give a list of values for {name!r}, as in [{values!r:.80}].")
        cases = [dict(zip(cases, values, strict=True)) for values in product(*cases.values())]
    listed = list(cases) if isinstance(cases, Iterable) else [cases]
    for case in listed:
        if not isinstance(case, Mapping) or not all(isinstance(name, str) for name in case):
            raise InputError(
                f"A case is a dict of keyword arguments, not {case!r:.80}. Give a list of those, "
                "or a dict of lists such as {'seed': [0, 1]}."
            )
    return [dict(case) for case in listed]


def _paths(function: Callable, cases: list[dict[str, Any]], folder: Any) -> list[Path]:
    try:
        (folder := as_path(folder).absolute()).mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot keep runs in {folder}: {error}. Give a folder that can be written to."
        ) from None
    digest = Digests()
    common = digest([version("pdectrl"), function])
    return [folder / f"{digest([common, sorted(case.items())])[:32]}.zip" for case in cases]
