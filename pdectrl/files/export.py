"""A result for other programs: XDMF for ParaView, and CSV."""

import csv
import os
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import h5py
import numpy as np

from pdectrl.assembly.evaluator import finest, natural_space
from pdectrl.atomic import as_path, replacing
from pdectrl.errors import InputError
from pdectrl.files.hdf5 import writing
from pdectrl.forms import values
from pdectrl.forms.symbols import ControlVariable
from pdectrl.spaces.elements import Cell
from pdectrl.spaces.sampling import Sampling
from pdectrl.spaces.space import Space

_CELLS = {
    Cell.LINE: "Polyline",
    Cell.TRIANGLE: "Triangle",
    Cell.QUADRILATERAL: "Quadrilateral",
    Cell.TETRAHEDRON: "Tetrahedron",
    Cell.HEXAHEDRON: "Hexahedron",
}
_HEAVY = re.compile(r"[\w-]*\.[0-9a-f]{8}\.h5", re.ASCII)


def export(result: Any, path: Any, extra: Mapping[str, Any]) -> None:
    path, problem = as_path(path), result.problem
    if (suffix := path.suffix.lower()) not in (".xdmf", ".csv"):
        raise InputError(f"Cannot export to {path}. Use .xdmf for fields, or .csv for numbers.")
    if not isinstance(extra, Mapping):
        raise InputError("Give further expressions by name, as in {'energy': y**2 * dx}.")
    moving = [v.name for v in (*problem.states, *problem.controls)]
    fixed = [p.name for p in problem.parameters if p.space]
    # For each name: its index in the result, and its expression.
    wanted: dict[str, tuple[Any, Any]] = {name: (name, problem[name]) for name in moving + fixed}
    others = [("sensor", *pair) for pair in (problem.sensors or {}).items()]
    others += [("constraint", c.name, c.expr) for c in problem.constraints]
    others += [("extra", str(k), values.expression(e, repr(k))) for k, e in extra.items()]
    asked = set()
    for kind, name, expression in others:
        if wanted.get(name, (None, None))[1] != expression:
            key = name if kind == "sensor" and name not in problem else expression
            while name in wanted or name == "t":
                name = f"{kind} {name}"
            wanted[name] = key, expression
            asked |= {name} if kind == "extra" else set()
    default = finest(variable.space for variable in problem.variables.values())
    spaces = {name: natural_space(e, default) for name, (_, e) in wanted.items()}
    keys = {k: key for k, (key, _) in wanted.items() if (spaces[k] is None) == (suffix == ".csv")}
    for name in asked - keys.keys():
        raise InputError(f"{name!r} does not suit {path}. Fields go to .xdmf, and numbers to .csv.")
    if not keys:
        raise InputError(
            "The result has no plain numbers. Name some, as in export(path, {'mean': y * dx})."
            if suffix == ".csv"
            else "The result has no fields. Export it as .csv."
        )
    if suffix == ".csv":
        _write_csv(path, result, keys)
    else:
        _write_xdmf(path, result, {name: (key, spaces[name]) for name, key in keys.items()})


def _rows(result: Any, key: Any) -> np.ndarray:
    """One for each time. What belongs to a step stands at its end, so the start may lack one."""
    rows, kept = result[key], result.record.kept
    every = isinstance(key, str) and isinstance(result.problem.variables.get(key), ControlVariable)
    rows = rows[kept[kept > 0] - 1] if every and len(rows) == result.problem.steps else rows
    return rows.reshape(len(rows), int(np.prod(rows.shape[1:])))


def _write_csv(path: Path, result: Any, keys: dict[str, Any]) -> None:
    columns = [["t", *result.times.tolist()]]
    for name, key in keys.items():
        rows = _rows(result, key)
        # A spreadsheet would run a cell that starts like a formula.
        label = "'" * name.lstrip().startswith(tuple("=+-@")) + name
        for k, column in enumerate(rows.T.tolist()):
            blank = [""] * (len(result.times) - len(column))
            columns.append([f"{label}[{k}]" if rows.shape[1] > 1 else label, *blank, *column])
    with replacing(path) as draft, draft.open("x", -1, "utf-8", "replace", "") as file:
        csv.writer(file).writerows(zip(*columns, strict=True))


def _write_xdmf(path: Path, result: Any, fields: dict[str, tuple[Any, Any]]) -> None:
    """The numbers go to a new file beside it, so the old pair is whole until the last rename."""
    stem = re.sub(r"[^\w-]", "_", path.stem[:64], flags=re.ASCII)  # XDMF cannot quote a name.
    heavy, outdated = path.with_name(f"{stem}.{uuid.uuid4().hex[:8]}.h5"), _heavy_files(path)
    try:
        with writing(heavy) as file:
            root = _series(result, fields, file, heavy.name)
        # So that a copy under another name does not delete the numbers that it shares.
        ElementTree.SubElement(root[0], "Information", Name="file", Value=_label(path))
        ElementTree.indent(root)
        with replacing(path) as draft:
            ElementTree.ElementTree(root).write(draft, "utf-8", xml_declaration=True)
    except BaseException:
        outdated = {heavy.name}
        raise
    finally:
        for name in outdated:
            with suppress(OSError):
                path.with_name(name).unlink()


def _label(path: Path) -> str:
    return os.fsencode(path.name).hex()


def _heavy_files(path: Path) -> set[str]:
    """Those that an earlier export to this very name wrote."""
    with suppress(OSError, ElementTree.ParseError):
        root = ElementTree.parse(path).getroot()
        if root.find(f"Domain/Information[@Value='{_label(path)}']") is not None:
            names = {(item.text or "").partition(":")[0] for item in root.iter("DataItem")}
            return set(filter(_HEAVY.fullmatch, names))
    return set()


def _series(
    result: Any, fields: dict[str, tuple[Any, Space]], file: h5py.File, source: str
) -> ElementTree.Element:
    def stored(array: np.ndarray) -> ElementTree.Element:
        dataset = file.create_dataset(str(len(file)), data=array)
        item = ElementTree.Element("DataItem", Format="HDF", Precision=str(array.itemsize))
        item.set("DataType", "Float" if array.dtype.kind == "f" else "Int")
        item.set("Dimensions", " ".join(map(str, array.shape)))
        item.text = f"{source}:{dataset.name}"
        return item

    def holding(tag: str, item: ElementTree.Element, **attributes: str) -> ElementTree.Element:
        (element := ElementTree.Element(tag, attributes)).append(item)
        return element

    view = Sampling(result.problem.mesh, max(space.degree for _, space in fields.values()))
    cells = _in_vtk_order(view)
    sizes = {"NumberOfElements": str(len(cells)), "NodesPerElement": str(cells.shape[1])}
    mesh = [
        holding("Geometry", stored(_in_three(view.points)), GeometryType="XYZ"),
        holding("Topology", stored(cells), TopologyType=_CELLS[view.mesh.cell], **sizes),
    ]
    root = ElementTree.Element("Xdmf", Version="3.0")
    series = ElementTree.SubElement(ElementTree.SubElement(root, "Domain"), "Grid", Name="result")
    series.attrib |= {"GridType": "Collection", "CollectionType": "Temporal"}
    grids = [ElementTree.SubElement(series, "Grid", GridType="Uniform") for _ in result.times]
    for grid, time in zip(grids, result.times.tolist(), strict=True):
        grid.extend([*mesh, ElementTree.Element("Time", Value=repr(time))])
    for name, (key, space) in fields.items():
        matrix, centre = view.matrix(space), "Node" if space.degree else "Cell"
        label = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)
        fixed = key in result.record.instance and key not in result.record.values
        rows = [result.record.instance[key]] if fixed else list(_rows(result, key))
        items = []
        for row in rows:
            sampled = matrix @ row.reshape(space.nodes, -1)
            kind = {1: "Scalar", 2: "Vector", 3: "Vector"}.get(sampled.shape[1], "Matrix")
            item = stored(_in_three(sampled) if kind == "Vector" else sampled.squeeze())
            items.append(holding("Attribute", item, Name=label, AttributeType=kind, Center=centre))
        # ParaView lists the fields of the first time, so that shows the first step's too.
        for grid, item in zip(grids, items[:1] * (len(grids) - len(items)) + items, strict=False):
            grid.append(item)
    return root


def _in_three(columns: np.ndarray) -> np.ndarray:
    return np.pad(columns, ((0, 0), (0, 3 - columns.shape[1])))


def _in_vtk_order(view: Sampling) -> np.ndarray:
    cell, cells = view.mesh.cell, view.cells.T
    if cell.simplex:
        return np.ascontiguousarray(cells)
    corners = [(x, y, z)[: cell.dim] for z in (0, 1) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))]
    vertices = list(map(tuple, cell.vertices.T))
    return cells[:, [vertices.index(corner) for corner in corners[: cell.corners]]]
