"""What a run depends on, as a digest that is the same in every process."""

import dataclasses
import dis
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from pdectrl.errors import InputError
from pdectrl.forms.simulator import Wrapped
from pdectrl.problem import Problem

# A file of these kinds that a run names is taken for an input, so its contents count.
_INPUTS = (".py", ".csv", ".npy", ".npz", ".h5", ".msh", ".inp", ".vtk", ".vtu", ".xdmf", ".mesh")
# These fields of the package's own classes differ between equal objects.
_INCIDENTAL = ("identity", "training_seconds", "_maps")


class Digests:
    """Call it with any value. Code counts with every global and closed-over value that it reads."""

    def __init__(self) -> None:
        self._problems: dict[Problem, str] = {}

    def __call__(self, value: Any) -> str:
        return self._digest(value, {})

    def _digest(self, value: Any, seen: dict[int, list]) -> str:
        if id(value) in seen:
            return seen[id(value)][1]
        # The entry ends a cycle, and keeps the value alive so that its id is not used again.
        seen[id(value)] = entry = [value, "cycle"]
        if isinstance(value, Problem):
            if value not in self._problems:
                self._problems[value] = "cycle"
                self._problems[value] = self(value._arguments())
            data: Any = self._problems[value]
        elif (data := _plain(value)) is None:
            parts = [self._digest(part, seen) for part in _parts(value)]
            data = " ".join(sorted(parts) if isinstance(value, set | frozenset) else parts)
        digest = hashlib.sha256(type(value).__qualname__.encode() + b":")
        digest.update(data if isinstance(data, bytes) else data.encode())
        entry[1] = digest.hexdigest()
        return entry[1]


def _plain(value: Any) -> str | bytes | None:
    """All that counts of a value with no parts."""
    if isinstance(value, str | Path):
        is_input = str(value).endswith(_INPUTS) and os.path.isfile(value)
        return ascii(value).encode() + (_contents(Path(value), set()) if is_input else b"")
    if value is None or value is ... or type(value) in (bool, int, float, complex, bytes):
        return repr(value)
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return f"{value.dtype}{value.shape}".encode() + value.tobytes()
    if value is np.random.mtrand._rand:  # Each frozen distribution holds it, but is given another.
        return ""
    if isinstance(value, ModuleType):
        return f"{value.__name__} {_version(value.__name__)}"
    named = isinstance(value, type | FunctionType) and "<" not in value.__qualname__
    if named and _is_library(value.__module__):
        return f"{value.__module__} {value.__qualname__} {_version(value.__module__)}"
    return None


def _contents(path: Path, seen: set[Path]) -> bytes:
    """A file's bytes. A problem's file also counts with the modules and inputs that it names."""
    seen.add(path := path.resolve())
    data = path.read_bytes()
    if path.suffix != ".py":
        return hashlib.sha256(data).digest()
    text = data.decode(errors="replace")
    named = [path.parent / word for word in re.findall(r"[\"']([^\"'\n]{1,200})[\"']", text)]
    for top in re.findall(r"(?m)^\s*(?:from|import)\s+([\w, ]+)", text):
        for word in re.findall(r"\w+", top):
            named += [path.parent / f"{word}.py", *sorted((path.parent / word).rglob("*.py"))]
    for other in named:
        if other.suffix in _INPUTS and os.path.isfile(other) and other.resolve() not in seen:
            data += _contents(other, seen)
    return data


def _parts(value: Any) -> Any:
    if type(value) in (list, tuple, set, frozenset):
        return value
    if type(value) in (dict, MappingProxyType):
        return list(value.items())
    if isinstance(value, FunctionType):
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *_read_by(value)]
    if isinstance(value, CodeType):
        names = ("code", "consts", "names", "varnames", "argcount", "exceptiontable")
        return [getattr(value, f"co_{name}") for name in names]
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, type):
        own = [(k, v) for k, v in vars(value).items() if _counts(k, v)]
        return value.__qualname__, value.__bases__, own
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, staticmethod | classmethod) or type(value).__name__ == "cached_property":
        return [getattr(value, "__func__", None) or value.func]
    if isinstance(value, Wrapped):
        return value.step, value.variables, value.differentiable
    if callable(value) and hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if "torch" in sys.modules and sys.modules["torch"].is_tensor(value):
        return [value.detach().cpu().numpy()]
    if type(value).__module__.startswith("pdectrl."):
        if hasattr(value, "saved"):
            return value.saved()
        if dataclasses.is_dataclass(value) and type(value).__reduce__ is object.__reduce__:
            fields = [f.name for f in dataclasses.fields(value) if f.name not in _INCIDENTAL]
            return [getattr(value, name) for name in fields]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        raise InputError(
            f"The runs depend on {value!r:.80}, and there is no telling whether that changes. "
            "Make it inside the function, or leave out `folder`."
        ) from None
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _counts(name: str, value: Any) -> bool:
    """Whether the user wrote this attribute of a class."""
    made = name.startswith(("__", "_abc_")) or type(value).__name__.endswith(
        ("descriptor", "getter")
    )
    return isinstance(value, FunctionType) or not (made and _is_library(type(value).__module__))


def _read_by(function: FunctionType) -> Iterator[Any]:
    """Its closure, the globals that it names, and what it takes from the user's own modules."""
    steps = list(_instructions(function.__code__))
    names = sorted({s.argval for s in steps if s.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
    read = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        try:
            read.append(cell.cell_contents)
        except ValueError:  # It is assigned later.
            read.append(None)
    attributes = sorted({s.argval for s in steps if s.opname in ("LOAD_ATTR", "LOAD_METHOD")})
    modules = set()
    for value in read:
        yield value
        if isinstance(value, ModuleType) and not (value in modules or _is_library(value.__name__)):
            modules.add(value)
            read += [vars(value).get(name) for name in attributes]
    for name in (s.argval for s in steps if s.opname == "IMPORT_NAME"):
        top = name.partition(".")[0]
        spec = find_spec(top) if top not in ("", "__main__", "pdectrl") else None
        if spec and spec.has_location and not _is_installed(str(spec.origin)):
            folders = map(Path, spec.submodule_search_locations or ())
            yield [spec.origin, *(path for f in folders for path in sorted(f.rglob("*.py")))]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_library(module: str | None) -> bool:
    top = (module or "").partition(".")[0]
    if top == "pdectrl" or top in sys.stdlib_module_names:
        return True
    return top != "__main__" and _is_installed(getattr(sys.modules.get(top), "__file__", "") or "")


def _is_installed(path: str) -> bool:
    is_standard = path.startswith(os.path.dirname(os.__file__) + os.sep)
    return is_standard or bool({"site-packages", "dist-packages"} & set(path.split(os.sep)))


def _version(module: str) -> str:
    top = sys.modules.get(module.partition(".")[0])
    return str(vars(top).get("__version__", "")) if top else ""
