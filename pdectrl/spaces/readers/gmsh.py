"""Gmsh's formats 2 and 4, as text or binary.

meshio keeps only one group of each cell, and fails on files in which some cells have none.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from meshio import CellBlock
from meshio.gmsh import gmsh_to_meshio_type

from pdectrl.spaces.connect import Group
from pdectrl.spaces.readers.contents import Block, Contents, rows_by_tag, rows_of

_SECTION = re.compile(rb"\$(\w+)[ \t]*\r?\n")
_PHYSICAL_NAME = re.compile(r'(\d)\s+(-?\d+)\s+"(.*)"')
_VERTICES = {"vertex": 1, "line": 2, "triangle": 3, "quad": 4, "tetra": 4, "pyramid": 5}
_VERTICES |= {"wedge": 6, "hexahedron": 8}
_HEXAHEDRON = [*range(9), 11, 13, 9, 16, 18, 19, 17, 10, 12, 14, 15, 22, 23, 21, 24, 20, 25, 26]
_MESHIO_ORDER = {
    "tetra10": [*range(8), 9, 8],
    "hexahedron20": _HEXAHEDRON[:20],
    "hexahedron27": _HEXAHEDRON,
}
_LOST_TAGS = (
    "The file names groups but no cell is in one: Mesh.SaveAll=1 erases the tags in Gmsh's "
    "format 2.2. Save it in format 4.1, or without SaveAll."
)

Entities = dict[tuple[int, int], list[int]]  # the physical tags of each (dimension, entity)


class _Numbers:
    """The numbers of a section, taken in order."""

    def __init__(self, body: bytes, binary: bool, size: int, integers: bool = False) -> None:
        self.binary, self.size = binary, f"<i{size}"
        if binary:
            self.rest = np.frombuffer(body, np.uint8)
        else:
            self.rest = np.fromstring(body, np.int64 if integers else float, sep=" ")

    def _take(self, count: int) -> np.ndarray:
        if not 0 <= count <= len(self.rest):
            raise ValueError("a section holds fewer numbers than it announces")
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def take(self, count: int, kind: str) -> np.ndarray:
        if self.binary:
            return self._take(int(count) * np.dtype(kind).itemsize).view(kind)
        return self._take(int(count)).astype(float if kind == "<f8" else np.int64)

    def ints(self, count: int) -> list[int]:
        return self.take(count, "<i4").tolist()

    def count(self) -> int:
        return int(self.take(1, self.size)[0])

    def labelled_points(self, count: int, width: int = 3) -> tuple[np.ndarray, np.ndarray]:
        if self.binary:
            table = self._take(count * (4 + 8 * width)).view([("", "<i4"), ("", "<f8", width)])
            return table["f0"], table["f1"][:, :3]
        table = self._take(count * (1 + width)).reshape(count, 1 + width)
        return table[:, 0].astype(np.int64), table[:, 1:4]

    def finish(self) -> None:
        if self.rest.tobytes().strip() if self.binary else self.rest.size:
            raise ValueError("a section holds more numbers than it announces")


def read_gmsh(data: bytes) -> Contents:
    sections = _sections(data)
    header = sections.get("MeshFormat", [b"1 0 8"])[0]
    version, mode, size = (float(word) for word in header.split()[:3])
    if int(version) not in (2, 4) or (mode and b"\n\1\0\0\0" not in header):
        raise ValueError("only Gmsh's formats 2 and 4 are read, and binary ones in little-endian")
    if "Nodes" not in sections or "Elements" not in sections:
        raise ValueError("it lacks $Nodes or $Elements")
    layout = bool(mode), int(size)

    entities: Entities = {}
    for name in "Entities", "PartitionedEntities":
        for body in sections.get(name, []):
            entities |= _entities(_Numbers(body, *layout), version, name != "Entities")
    nodes: list[tuple[np.ndarray, np.ndarray]] = []
    blocks: list[Block] = []
    for body in sections["Nodes"]:
        nodes += _nodes_2(body, *layout) if version < 4 else _nodes_4(body, version, *layout)
    for body in sections["Elements"]:
        if version < 4:
            blocks += _elements_2(body, *layout)
        else:
            blocks += _elements_4(_Numbers(body, *layout, integers=True), version, entities)
    if not blocks or not nodes:
        return Contents(np.empty((0, 3)), [])

    text = b"".join(sections.get("PhysicalNames", [])).decode(errors="backslashreplace")
    names = {(int(dim), abs(int(tag))): name for dim, tag, name in _PHYSICAL_NAME.findall(text)}
    labels, points = map(np.concatenate, zip(*nodes, strict=True))
    order = np.argsort(labels)
    for block in blocks:
        block.nodes = rows_of(labels, block.nodes, order)
        block.groups = [
            (key, rows) for tag, rows in block.groups for key in _keys(names, block.dim, int(tag))
        ]
    lost = names and not any(block.groups for block in blocks)
    dim = max((dim for dim, _ in [*entities, *names]), default=0)
    return Contents(points, blocks, dim, _LOST_TAGS if lost else "")


def _keys(names: dict[tuple[int, int], str], dim: int, tag: int) -> list[Group]:
    tag = abs(tag)  # the sign only turns the entity around
    return [key for key in (names.get((dim, tag)), tag) if key]


def _sections(data: bytes) -> dict[str, list[bytes]]:
    sections, position = defaultdict(list), 0
    while start := _SECTION.search(data, position):
        name, closing = start[1].decode(), b"$End" + start[1]
        end = data.find(closing, start.end())
        if end < 0:
            raise ValueError(f"it ends within ${name}")
        sections[name].append(data[start.end() : end])
        position = end + len(closing)
    return dict(sections)


def _entities(numbers: _Numbers, version: float, partitioned: bool) -> Entities:
    if partitioned:
        numbers.count()
        numbers.ints(2 * numbers.count())  # ghosts
    entities = {}
    for dim, count in enumerate(numbers.take(4, numbers.size)):
        for _ in range(count):
            tag, parent_dim = numbers.ints(3)[:2] if partitioned else (*numbers.ints(1), dim)
            if partitioned:
                numbers.ints(numbers.count())
            numbers.take(3 if dim == 0 and version > 4 else 6, "<f8")
            physical = numbers.ints(numbers.count())
            # The cuts between partitions carry the tags of what they cut.
            entities[dim, tag] = physical if parent_dim == dim else []
            if dim:
                numbers.ints(numbers.count())
    return entities


def _nodes_2(body: bytes, binary: bool, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    count, _, rest = body.partition(b"\n")
    numbers = _Numbers(rest, binary, size)
    yield numbers.labelled_points(int(count))
    numbers.finish()


def _nodes_4(
    body: bytes, version: float, binary: bool, size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    numbers = _Numbers(body, binary, size)
    for _ in range(numbers.take(4 if version > 4 else 2, numbers.size)[0]):
        first, second, parametric = numbers.ints(3)
        count = numbers.count()
        if version > 4:
            width = 3 + first * parametric
            labels = numbers.take(count, numbers.size)
            yield labels, numbers.take(count * width, "<f8").reshape(count, width)[:, :3]
        else:
            yield numbers.labelled_points(count, 3 + second * parametric)
    numbers.finish()


def _width(code: int) -> int:
    """The number of nodes of an element type."""
    if code not in gmsh_to_meshio_type:
        raise ValueError(f"it has elements of type {code}; only orders 1 and 2 are read")
    kind = gmsh_to_meshio_type[code]
    return _VERTICES.get(kind) or int(re.sub(r"\D", "", kind))


def _block(code: int, nodes: np.ndarray, groups: list[tuple[Group, np.ndarray]]) -> Block:
    kind = gmsh_to_meshio_type[code]
    nodes = nodes[:, _MESHIO_ORDER.get(kind, slice(None))]
    return Block(kind, CellBlock(kind, nodes).dim, nodes, groups)


def _elements_4(numbers: _Numbers, version: float, entities: Entities) -> Iterator[Block]:
    for _ in range(numbers.take(4 if version > 4 else 2, numbers.size)[0]):
        first, second, code = numbers.ints(3)
        count, width = numbers.count(), 1 + _width(code)
        table = numbers.take(count * width, numbers.size if version > 4 else "<i4")
        tags = entities.get((first, second) if version > 4 else (second, first), [])
        rows = np.arange(count)
        yield _block(code, table.reshape(count, width)[:, 1:], [(tag, rows) for tag in tags])
    numbers.finish()


def _elements_2(body: bytes, binary: bool, size: int) -> Iterator[Block]:
    announced, _, text = body.partition(b"\n")
    rest = _Numbers(text, binary, size, integers=True).rest
    rest = rest[: len(rest) // 4 * 4].view("<i4") if binary else rest
    tables = defaultdict(list)
    while len(rest):
        # Text: label, type, number of tags, tags, nodes. Binary: type, count and number of tags,
        # then that many times label, tags, nodes.
        code, count, ntags = map(int, rest[:3] if binary else (rest[1], 1, rest[2]))
        tail = ntags + _width(code)
        if count < 1 or ntags < 0:
            raise ValueError("an element has a negative length")
        if count > 1:
            table = rest[3 : 3 + count * (1 + tail)].reshape(count, 1 + tail)
        else:
            table = _run(rest, 3 + binary + tail, slice(0 if binary else 1, 3))
        tables[code, ntags].append(table[:, -tail:])
        rest = rest[table.size + 3 * (count > 1) :]
    if sum(len(table) for parts in tables.values() for table in parts) != int(announced):
        raise ValueError("$Elements does not hold as many as it announces")
    for (code, ntags), parts in tables.items():
        table = np.vstack(parts)
        yield _block(code, table[:, ntags:], list(rows_by_tag(table[:, 0])) if ntags else [])


def _run(numbers: np.ndarray, width: int, header: slice) -> np.ndarray:
    """The leading rows that share a header. Doubling the look-ahead keeps the time linear."""
    table = numbers[: len(numbers) // width * width].reshape(-1, width)
    if not len(table):
        raise ValueError("its last element is incomplete")
    ahead = 16
    while (same := (table[:ahead, header] == table[0, header]).all(axis=1)).all():
        if ahead >= len(table):
            return table
        ahead *= 2
    return table[: same.argmin()]
