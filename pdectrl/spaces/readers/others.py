"""The formats that meshio reads, with the groups that each keeps in its own way."""

import io
import re
import warnings
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import meshio
import numpy as np
from meshio._helpers import reader_map  # meshio.read prints, and exits on a bad file

from pdectrl.spaces.connect import Group
from pdectrl.spaces.readers.contents import Block, Contents, require_whole, rows_by_tag

# What programs call the cell data that holds group numbers, the most telling first.
_TAG_NAMES = (
    "physical|cell_tags|:ref$|netgen:index|su2:tag",
    "material|mat_?id|marker|region|domain|group|zone|attribute|entityid|tag|label|name_to_read",
)
_NOT_TAGS = "^gmsh:(?!physical)|^vtk|global|partition|proc|rank|bulk_"
# These readers wait forever at the end of a truncated file. The values say if they read text.
_ENDLESS = {"ansys": False, "mdpa": False, "ply": False}
_ENDLESS |= {"nastran": True, "off": True, "permas": True, "tecplot": True}
# Formats that are often text, with the pattern of the numbers of cells that they announce.
_TEXT = dict.fromkeys(("medit", "nastran", "obj", "off", "stl"), "")
_TEXT |= {"ply": r"element face (\d+)", "vtk": r"CELL_TYPES (\d+)"}
_TEXT |= {"su2": r"(?:NELEM|MARKER_ELEMS)\s*=\s*(\d+)"}


class _FiniteFile(io.FileIO):
    """A file that raises if it is read past its end again and again."""

    _misses = 0

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer) or 0
        self._misses += not count
        if self._misses > 100:
            raise EOFError("it ends too early")
        return count


def read_meshio(path: Path, format_name: str) -> Contents:
    mesh = _load_tidied(path, format_name) if format_name in _TEXT else _load(path, format_name)
    blocks = [Block(cells.type, cells.dim, cells.data) for cells in mesh.cells]
    if format_name == "obj":
        require_whole(path, len(mesh.points), blocks)
    source, hint = _tag_source(mesh)
    names = _names(mesh)
    for block, tags in zip(blocks, mesh.cell_data.get(source, []), strict=False):
        for tag, rows in rows_by_tag(np.ravel(tags)):
            # A MED family is the set of cells that are in the same named groups.
            families = getattr(mesh, "cell_tags", {}).get(tag, [])
            keys = [*families, *names.get((tag, block.dim), []), tag]
            block.groups += [(key, rows) for key in keys]
    for name, parts in mesh.cell_sets.items():
        for block, rows in zip(blocks, parts, strict=False):
            if rows is not None and not name.startswith("gmsh:"):
                block.groups.append((name, np.asarray(rows, dtype=int)))
    return Contents(np.asarray(mesh.points, dtype=float), blocks, hint=hint)


def _load_tidied(path: Path, format_name: str) -> meshio.Mesh:
    """meshio trips over what editors leave in a text file, and does not miss cells at its end."""
    if b"\0" in (data := path.read_bytes()):  # The format's binary kind.
        return _load(path, format_name)
    text = data.decode("utf-8-sig", "backslashreplace").strip() + "\n"
    if format_name == "nastran" and "BEGIN BULK" not in text:
        text = "BEGIN BULK\n" + text
    with TemporaryDirectory() as folder:
        (copy := Path(folder, path.name.lower())).write_bytes(
            text.encode("ascii", "backslashreplace")
        )
        mesh = _load(copy, format_name)
    announced = sum(map(int, re.findall(_TEXT[format_name] or "(?!)", text)))
    if announced > sum(map(len, mesh.cells)) or format_name == "stl" and "endsolid" not in text:
        raise EOFError("it ends too early")
    return mesh


def _load(path: Path, format_name: str) -> meshio.Mesh:
    if format_name == "tetgen":  # its reader cannot be handed a _FiniteFile
        for part in path.with_suffix(".node"), path.with_suffix(".ele"):
            if not re.search(rb"(?m)^\s*\d", part.read_bytes()):
                raise EOFError(f"{part.name} holds no numbers")
    if format_name == "wkt" and (text := path.read_bytes()).count(b"(") != text.count(b")"):
        raise EOFError("its brackets do not close")  # its reader's pattern would backtrack forever
    printed = io.StringIO()
    with redirect_stdout(printed), redirect_stderr(printed), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if format_name in _ENDLESS and path.suffix != ".gz":
            with io.BufferedReader(_FiniteFile(path)) as file:
                stream = io.TextIOWrapper(file) if _ENDLESS[format_name] else file
                mesh = reader_map[format_name](stream)
        else:
            mesh = reader_map[format_name](str(path))
    if "cannot handle" in printed.getvalue():  # all that meshio says when it leaves cells out
        raise ValueError("it has cells of a type that meshio does not read")
    return mesh


def _tag_source(mesh: meshio.Mesh) -> tuple[str | None, str]:
    """The name of the cell data that holds the groups, and what to say if one is missing."""
    whole, typed = [], []
    for name, parts in mesh.cell_data.items():
        if not parts or any(part is None for part in parts) or re.search(_NOT_TAGS, name, re.I):
            continue
        values = np.concatenate([np.ravel(part) for part in parts])
        one_per_cell = len(values) == sum(map(len, mesh.cells))
        if one_per_cell and np.isfinite(values).all() and np.all(values == np.round(values)):
            whole.append(name)
            typed += [name] if values.dtype.kind in "iu" else []
    known = [name for pattern in _TAG_NAMES for name in whole if re.search(pattern, name, re.I)]
    if known or len(typed) == 1:
        source = (known or typed)[0]
        return source, f"The numbers come from the cell data {source!r}."
    if whole:
        return None, f"To make groups of one of the cell data {whole}, name it 'material'."
    return None, ""


def _names(mesh: meshio.Mesh) -> dict[tuple[int, int], list[Group]]:
    """The names of each (tag, dimension), in files that came from Gmsh or Netgen."""
    names: dict[tuple[int, int], list[Group]] = {}
    for name, value in mesh.field_data.items():
        if isinstance(value, np.ndarray) and value.shape == (2,) and value.dtype.kind in "iu":
            names.setdefault((int(value[0]), int(value[1])), []).append(name)
    return names
