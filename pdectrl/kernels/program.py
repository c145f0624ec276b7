"""Turns tape nodes into instructions for the machine."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from pdectrl.kernels import machine
from pdectrl.kernels.tape import Node

# A value for each cell, and the entries (rows x cells) that it is added to. -1 discards it.
Output = tuple[Node, np.ndarray]

_CODES = {op: code for code, op in enumerate(machine.OPS)}
_NO_MULTIPLIERS = np.zeros((0, 1))
# Functions of position alone are tabulated once, up to this many numbers each.
_TABLE_LIMIT = 2**24


class Program:
    """Adds outputs to an array. Each group of outputs belongs to one set of cells.

    Beside the tape's arithmetic it knows `gather` and `multiplier` (data: indices into the two
    input arrays), `load` (data: values) and `linear` (data: a table that multiplies the first
    argument, with the second added).
    """

    def __init__(self, groups: Iterable[list[Output]], tabulate: bool = True) -> None:
        self._code: list[list[int]] = []
        self._integers, self._reals = _Pool(np.int32), _Pool(np.float64)
        self._tabulate, self._reach = tabulate, 0
        segments = [self._segment(outputs) for outputs in groups if outputs]
        self.empty = not segments
        self.arrays = (
            np.array(segments, np.uint64).reshape(-1, 4),
            np.array(self._code, np.uint64).reshape(-1, 10),
            self._integers.joined(),
            self._reals.joined(),
        )

    def __call__(
        self, z: np.ndarray, out: np.ndarray, multipliers: np.ndarray = _NO_MULTIPLIERS
    ) -> np.ndarray:
        if len(out) < self._reach:  # The machine checks no index.
            raise IndexError("The output array is too short for this program.")
        if not self.empty:
            machine.run(*self.arrays, z, multipliers, out)
        return out

    def relocated(self, first: int, places: np.ndarray) -> tuple[np.ndarray, ...]:
        """`arrays` with the outputs from row `first` on sent to `first + places`.

        One more array has the segments cut short before those outputs, which must come last.
        """
        segments, code, integers, reals = self.arrays
        moved, short = integers.copy(), segments.copy()
        target = np.concatenate([np.arange(first), first + places, [-1]])
        for segment, (start, stop, cells, _) in zip(short, segments.tolist(), strict=True):
            segment[1] = start
            for at, (op, rows, *_, data) in enumerate(code[start:stop].tolist(), start):
                index = moved[data : data + rows * cells]
                if op == machine.SCATTER:
                    segment[1] = at + 1 if 0 <= index.max() < first else segment[1]
                    index[:] = target[index]
        return segments, code, moved, reals, short

    def _segment(self, outputs: list[Output]) -> tuple[int, int, int, int]:
        cells = outputs[0][1].shape[1]
        self._reach = max(self._reach, *(int(index.max()) + 1 for _, index in outputs))
        roots = [Node(node.tape, "scatter", (node,), index, node.rows) for node, index in outputs]
        tables = _tabulated(roots, cells) if self._tabulate else {}
        order = list(in_order(roots, stop=tables))
        uses = Counter(arg for node in order if node not in tables for arg in node.args)
        start, top = len(self._code), machine.RESERVED
        place: dict[Node, int] = {}
        free: dict[int, list[int]] = defaultdict(list)
        for node in order:
            if free[node.rows]:
                place[node] = free[node.rows].pop()
            else:
                place[node], top = top, top + node.rows
            source = tables.get(node, node)
            padding = [0] * (3 - len(source.args))
            self._code.append(
                [_CODES[source.op], node.rows, place[node]]
                + [place[arg] for arg in source.args]
                + padding
                + [arg.rows for arg in source.args]
                + padding
                + [self._store(source)]
            )
            uses.subtract(source.args)
            for spent in {node, *source.args}:
                if not uses[spent]:
                    free[spent.rows].append(place[spent])
        return start, len(self._code), cells, top

    def _store(self, node: Node) -> int:
        if node.op in ("gather", "multiplier", "scatter"):
            return self._integers.add(node.data)
        if node.op == "fill":
            return self._reals.add((0.0, node.data))
        return 0 if node.data is None else self._reals.add(node.data)


class _Pool:
    """Arrays laid end to end."""

    def __init__(self, dtype: type) -> None:
        self._parts: list[np.ndarray] = [np.zeros(0, dtype)]
        self._size = 0

    def add(self, values: np.ndarray | tuple[float, float]) -> int:
        part = np.asarray(values, self._parts[0].dtype).ravel()
        self._parts.append(part)
        self._size += part.size
        return self._size - part.size

    def joined(self) -> np.ndarray:
        self._parts = [np.concatenate(self._parts)]
        return self._parts[0]


def in_order(roots: Iterable[Node], stop: Iterable[Node] = ()) -> Iterator[Node]:
    """Each node under the roots once, after its arguments."""
    opened, done = set(stop), set()
    stack = list(roots)[::-1]
    while stack:
        node = stack[-1]
        if node not in opened:
            opened.add(node)
            stack.extend(node.args)
        elif stack.pop() not in done:
            done.add(node)
            yield node


def _tabulated(roots: list[Node], cells: int) -> dict[Node, Node]:
    """A `load` for each largest subexpression that reads no input and is slow to compute."""
    varying: set[Node] = set()
    slow: set[Node] = set()
    chosen = []
    for node in in_order(roots):
        if node.op in ("gather", "multiplier", "scatter") or varying.intersection(node.args):
            varying.add(node)
            chosen += [arg for arg in node.args if arg in slow]
        elif _CODES[node.op] >= machine.WHERE or slow.intersection(node.args):
            slow.add(node)
    tables = {}
    for node in dict.fromkeys(chosen):
        size = node.rows * cells
        if size <= _TABLE_LIMIT:
            program = Program([[(node, np.arange(size).reshape(-1, cells))]], tabulate=False)
            values = program(np.zeros((0, 1)), np.zeros((size, 1)))
            tables[node] = Node(node.tape, "load", (), values, node.rows)
    return tables
