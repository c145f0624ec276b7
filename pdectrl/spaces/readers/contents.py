"""What a mesh file holds, whatever its format."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pdectrl.spaces.connect import Group


@dataclass
class Block:
    """Cells of one type, with meshio's name for it and in meshio's node order."""

    kind: str
    dim: int
    nodes: np.ndarray  # [n, nodes per cell]
    groups: list[tuple[Group, np.ndarray]] = field(default_factory=list)  # rows of `nodes`


@dataclass
class Contents:
    points: np.ndarray  # [n, up to 3]
    blocks: list[Block]
    dim: int = 0  # of the geometry that was meshed, if the file tells
    hint: str = ""  # why groups may be missing


def rows_by_tag(tags: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct tag with the rows that have it."""
    order = np.argsort(tags, kind="stable")
    values, starts = np.unique(tags[order], return_index=True)
    return zip(map(int, values), np.split(order, starts[1:]), strict=False)


def rows_of(labels: np.ndarray, wanted: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Where the `wanted` labels stand among `labels`, which `order` sorts."""
    rows = order.take(np.searchsorted(labels, wanted, sorter=order), mode="clip")
    if np.any(labels[rows] != wanted):
        raise ValueError("it refers to nodes or cells that it does not define")
    return rows


def require_whole(path: Path, count: int, blocks: list[Block]) -> None:
    """For formats with no count of cells and no end mark. A cut leaves the last nodes unused."""
    used = np.unique(np.concatenate([np.zeros(0), *(np.ravel(b.nodes) for b in blocks)]))
    # The first nodes are often spare: Gmsh writes the centres of arcs and splines' points there.
    tail = min(len(used) // 4 + 8, count)
    spare = tail - np.count_nonzero(used >= count - tail)
    last = path.read_bytes()[-200:].rpartition(b"\n")[2].strip()
    cell = re.fullmatch(rb"[f\d][\d\s,/]*?(\d*)", last)
    if cell and (spare or 10 * int(cell[1] or 0) <= count):
        raise EOFError("its last line is unfinished (if it is whole, add a line break)")
    if spare > 8 + tail / 20:
        raise EOFError(f"{spare} of its last {tail} nodes belong to no cell")
