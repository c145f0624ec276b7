"""Abaqus input files.

meshio gives element sets to the wrong cells when there are several blocks, and lacks the element
types for heat transfer.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pdectrl.spaces.readers.contents import Block, Contents, require_whole, rows_by_tag, rows_of

# The names of elements in each dimension end in their number of nodes, which gives the cell type.
_NAMES = {
    1: r"(?:T[23]D|DC1D)(\d)",
    2: r"(?:CP[ES]G?|[A-Z]*C2D|[A-Z]*CAX|M3D|R3D|D?S|STRI)(\d)",
    3: r"[A-Z]*C3D(\d+)",
}
_KINDS = {
    1: {2: "line", 3: "line3"},
    2: {3: "triangle", 4: "quad", 6: "triangle6", 8: "quad8", 9: "quad9"},
    3: {4: "tetra", 5: "pyramid", 6: "wedge", 8: "hexahedron", 10: "tetra10", 20: "hexahedron20"},
}
_BEAMS = {"B21": "T2D2", "B31": "T2D2", "B22": "T2D3", "B32": "T2D3", "B33": "T2D3"}
_HINT = "Only element sets are read from Abaqus files, not node sets or surfaces."


def read_abaqus(path: Path) -> Contents:
    nodes, blocks, labels, instances = [], [], [], 0
    sets: dict[str, list[np.ndarray]] = defaultdict(list)
    for keyword, options, body in _cards(_text(path)):
        if keyword == "NODE" and body:
            width = len(_numbers(body.partition("\n")[0], float))
            nodes.append(_numbers(body, float).reshape(-1, width))
        elif keyword == "ELEMENT":
            kind, dim, width = _element(options["TYPE"].upper())
            table = _numbers(body, int).reshape(-1, 1 + width)
            blocks.append(Block(kind, dim, table[:, 1:]))
            labels.append(table[:, 0])
            if "ELSET" in options:
                sets[options["ELSET"]].append(table[:, 0])
        elif keyword == "ELSET" and "GENERATE" in options:
            for line in body.splitlines():
                first, last, *step = _numbers(line, int).tolist()
                sets[options["ELSET"]].append(np.arange(first, last + 1, *step))
        elif keyword == "ELSET":
            words = body.replace(",", " ").split()
            named = [part for word in words if not word.isdigit() for part in _set(sets, word)]
            sets[options["ELSET"]] += [np.array([w for w in words if w.isdigit()], int), *named]
        elif keyword == "INSTANCE":
            instances += 1 + bool(body)  # a body moves the part
    if not nodes or not blocks:
        return Contents(np.empty((0, 3)), [])
    table, cell_labels = np.vstack(nodes), np.concatenate(labels)
    if instances > 1 or len(np.unique(table[:, 0])) < len(table):
        raise ValueError("it assembles parts; write it without parts and assemblies")

    order = np.argsort(table[:, 0])
    for block in blocks:
        block.nodes = rows_of(table[:, 0], block.nodes, order)
    require_whole(path, len(table), blocks)
    order, starts = np.argsort(cell_labels), np.cumsum([0, *map(len, labels)])
    for name, parts in sets.items():
        members = rows_of(cell_labels, np.concatenate(parts), order)
        for index, rows in rows_by_tag(np.searchsorted(starts, members, side="right") - 1):
            blocks[index].groups.append((name, members[rows] - starts[index]))
    return Contents(table[:, 1:4], blocks, hint=_HINT)


def _text(path: Path) -> str:
    """The file with its includes, and without comments."""
    text = re.sub(r"(?m)^\*\*.*\n?", "", path.read_text("utf-8-sig", errors="backslashreplace"))
    include = r'(?im)^\*include\s*,\s*input\s*=\s*"?([^"\n]+)"?'
    return re.sub(include, lambda match: _text(path.parent / match[1].strip()), text)


def _cards(text: str) -> Iterator[tuple[str, dict[str, str], str]]:
    for card in ("\n" + text).split("\n*")[1:]:
        head, _, body = card.partition("\n")
        keyword, *words = head.split(",")
        pairs = (word.partition("=") for word in words)
        options = {key.strip().upper(): value.strip(' "') for key, _, value in pairs}
        yield keyword.strip().upper(), options, body.strip()


def _numbers(text: str, kind: type) -> np.ndarray:
    return np.fromstring(text.replace(",", " "), kind, sep=" ")


def _set(sets: dict[str, list[np.ndarray]], name: str) -> list[np.ndarray]:
    for key, parts in sets.items():
        if key.upper() == name.upper():
            return parts
    raise ValueError(f"it uses the element set {name} without defining it")


def _element(name: str) -> tuple[str, int, int]:
    """The cell type, dimension and number of nodes."""
    for dim, kinds in _KINDS.items():
        match = re.match(_NAMES[dim], _BEAMS.get(name[:3], name))
        if match and int(match[1]) in kinds:
            return kinds[int(match[1])], dim, int(match[1])
    raise ValueError(f"its element type {name} is not supported")
