"""A result's file: HDF5 with the arrays by name, and a description in JSON."""

import json
import os
import zlib
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import h5py
import numpy as np

from pdectrl.atomic import as_path
from pdectrl.errors import InputError, SizeError
from pdectrl.files import declaration
from pdectrl.files.hdf5 import writing
from pdectrl.memory import require_memory

_FORMAT, _VERSION = "pdectrl result", 1
_TABLES = ("values", "before", "controls", "instance", "noise")


def write(result: Any, path: str | os.PathLike[str]) -> None:
    if as_path(path).suffix.lower() in (".csv", ".xdmf"):
        raise InputError(
            f"save writes HDF5, so {path} would mislead. Use export, or the suffix .h5."
        )
    writer, record = declaration.Writer(), result.record
    tables = {name: getattr(record, name) for name in _TABLES}
    description = {
        "problem": writer(result.problem),
        "records": writer.records,
        "names": {table: list(arrays) for table, arrays in tables.items()},
        "cost": result.cost,
        "violations": result.violations,
        "report": {k: getattr(result, k) for k in ("method", "iterations", "products", "history")},
        "start": record.start,
    }
    arrays = {_key(table, k): rows for table in tables for k, rows in tables[table].items()}
    arrays |= {f"arrays/{number}": array for number, array in enumerate(writer.arrays)}
    arrays |= {"times": result.times, "kept": record.kept}
    arrays["description"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
    with writing(as_path(path)) as file:
        file.attrs.update(format=_FORMAT, version=_VERSION, cost=result.cost)
        for key, array in arrays.items():
            file.create_dataset(key, data=array).attrs["crc32"] = _checksum(array)


def read(path: str | os.PathLike[str], make: Callable[..., Any]) -> Any:
    """What `make` gives for the result's fields, with those of its record as a dict."""
    try:
        raw = as_path(path).open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    with raw:
        start = raw.read(8)
        if start != b"\x89HDF\r\n\x1a\n":
            hint = " If it is a policy, use load_policy." if start.startswith(b"PK") else ""
            raise InputError(f"{path} is not a result, since it is not an HDF5 file.{hint}")
        try:
            with h5py.File(raw, "r") as file:
                if not (refusal := _refusal(dict(file.attrs))):
                    return make(**_fields(file))
        except (SizeError, MemoryError):
            raise
        except Exception as error:  # A damaged file makes readers raise anything at all.
            raise InputError(f"{path} is truncated or damaged. Copy or save it again.") from error
    raise InputError(f"{path} {refusal}")


def _refusal(attributes: dict[str, Any]) -> str:
    if str(attributes.get("format")) != _FORMAT:
        return "is an HDF5 file from another program. Give one that result.save wrote."
    if attributes["version"] > _VERSION:
        return f"has the format version {attributes['version']}, from a newer pdectrl. Upgrade it."
    return ""


def _fields(file: h5py.File) -> dict[str, Any]:
    def array(key: str) -> np.ndarray:
        dataset = file[key]
        if dataset.external or dataset.is_virtual or dataset.file != file:
            raise ValueError("It points to other files.")
        require_memory(dataset.nbytes / 8, "Loading this result", "Use a machine with more")
        if _checksum(found := np.asarray(dataset[()])) != dataset.attrs["crc32"]:
            raise ValueError("Its checksum is wrong.")
        return found

    description = json.loads(array("description").tobytes())
    made = declaration.read(description["records"], lambda number: array(f"arrays/{int(number)}"))
    problem, report = made[description["problem"]["record"]], description["report"]
    tables = {t: {k: array(_key(t, k)) for k in description["names"][t]} for t in _TABLES}
    return report | {
        "problem": problem,
        "cost": description["cost"],
        "violations": description["violations"],
        "history": tuple(report["history"]),
        "record": {"kept": array("kept"), "start": description["start"], **tables},
    }


def _key(table: str, name: str) -> str:
    """HDF5 takes slashes and a dot as parts of a path, so names are quoted as in a URL."""
    return f"{table}/{quote(name, ' ', errors='surrogatepass').replace('.', '%2E')}"


def _checksum(array: np.ndarray) -> int:
    """Of the shape and the type too, since damage to either gives other numbers."""
    return zlib.crc32(
        np.ascontiguousarray(array).data, zlib.crc32(f"{array.shape}{array.dtype.str}".encode())
    )
