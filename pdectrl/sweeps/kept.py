"""A finished run's file: a zip of JSON, arrays, results and policies. None of it is code."""

import json
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from pdectrl.atomic import replacing
from pdectrl.errors import InputError
from pdectrl.learn.policy import Policy, load_policy
from pdectrl.model.result import Result, load

_CONTAINERS = {"list": list, "tuple": tuple, "dict": dict}


def write(path: Path, value: Any, case: str) -> None:
    """`case` is there for whoever looks into the file."""
    with (
        replacing(path) as draft,
        zipfile.ZipFile(draft, "x") as archive,
        TemporaryDirectory() as folder,
    ):

        def member(part: Any, save: Any, suffix: str) -> str:
            save(part, scratch := Path(folder, f"{len(archive.filelist)}{suffix}"))
            archive.write(scratch, scratch.name)
            return scratch.name

        def described(part: Any) -> Any:
            kind = type(part)
            if part is None or kind in (bool, int, float, str):
                return part
            if kind in _CONTAINERS.values():
                return [kind.__name__, *map(described, part.items() if kind is dict else part)]
            if kind is complex:
                return ["complex", part.real, part.imag]
            if (kind is np.ndarray or isinstance(part, np.generic)) and not part.dtype.hasobject:
                name = member(part, lambda array, path: np.save(path, array), ".npy")
                return ["array" if kind is np.ndarray else "number", name]
            if kind in (Result, Policy):
                return [kind.__name__, member(part, kind.save, ".h5" if kind is Result else ".npz")]
            raise InputError(
                f"A {kind.__name__} cannot be kept without code. Return results, policies, "
                "numbers, arrays or text, or lists and dicts of them."
            )

        description = {"key": path.stem, "case": case, "value": described(value)}
        archive.writestr("run.json", json.dumps(description))


def read(path: Path) -> Any:
    """A damaged file, which the checksums show, may raise any error."""
    with zipfile.ZipFile(path) as archive, TemporaryDirectory() as folder:

        def made(part: Any) -> Any:
            if not isinstance(part, list):
                return part
            kind, *parts = part
            if kind in _CONTAINERS:
                return _CONTAINERS[kind](map(made, parts))
            if kind == "complex":
                return complex(*parts)
            file = archive.extract(parts[0], folder)
            if kind in ("array", "number"):
                array = np.load(file, allow_pickle=False)
                return array if kind == "array" else array[()]
            return load(file) if kind == "Result" else load_policy(file)

        description = json.loads(archive.read("run.json"))
        if description["key"] != path.stem:
            raise ValueError("This is another run's file.")
        return made(description["value"])
