"""A policy's file: NumPy's zip of arrays, one of which is a JSON description."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from pdectrl.atomic import replacing
from pdectrl.errors import InputError
from pdectrl.learn.rules import RULES
from pdectrl.learn.signature import Entry, Signature

_FORMAT, _VERSION = "pdectrl policy", 1
_DAMAGE = ValueError, KeyError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error


def write_policy(policy: Any, path: Path) -> None:
    signature, (structure, arrays) = policy.signature, policy.rule.saved()
    description = {
        "format": _FORMAT,
        "version": _VERSION,
        "rule": [type(policy.rule).__name__, structure],
        "observed": _listed(signature.observed),
        "controls": _listed(signature.controls),
        "horizon": signature.horizon,
        "algorithm": policy.algorithm,
        "curve": policy.curve,
        "training_seconds": policy.training_seconds,
    }
    entries = {f"rule {name}": array for name, array in arrays.items()}
    entries |= {
        "low": signature.low,
        "high": signature.high,
        "description": json.dumps(description),
    }
    with replacing(path) as draft, draft.open("xb") as file:
        np.savez_compressed(file, **entries)


def read_policy(path: Path) -> tuple:
    """Its fields, in order."""
    try:
        with path.open("rb") as file:
            entries = dict(np.load(file, allow_pickle=False))
        description = json.loads(str(entries["description"]))
        if description["format"] != _FORMAT:
            raise ValueError
        if description["version"] > _VERSION:
            raise InputError(f"{path} was saved by a newer pdectrl. Upgrade pdectrl to read it.")
        observed, controls = (_named(description[key]) for key in ("observed", "controls"))
        signature = Signature(
            observed, description["horizon"], controls, entries["low"], entries["high"]
        )
        kind, structure = description["rule"]
        arrays = {k.removeprefix("rule "): v for k, v in entries.items() if k.startswith("rule ")}
        curve = [tuple(point) for point in description["curve"]]
        rule = RULES[kind].restored(structure, arrays)
        return signature, rule, description["algorithm"], curve, description["training_seconds"]
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror or error}. Check the path."
        ) from None
    except _DAMAGE:
        raise InputError(f"{path} is damaged, or is not a file that policy.save wrote.") from None


def _listed(entries: dict[str, Entry]) -> list:
    return [
        [name, int(e.size), e.used.tolist(), bool(e.is_plain), np.array(e.points).tolist()]
        for name, e in entries.items()
    ]


def _named(listed: list) -> dict[str, Entry]:
    return {
        name: Entry(size, np.array(used, int), plain, np.array(points, float) if points else None)
        for name, size, used, plain, points in listed
    }
