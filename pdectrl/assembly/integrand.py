"""One integrand on one patch of cells, and the local vectors and matrices of its derivatives."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import sympy

from pdectrl.assembly.layout import Layout
from pdectrl.assembly.translate import Translator
from pdectrl.errors import DeclarationError
from pdectrl.forms.leaves import Leaf
from pdectrl.forms.measures import Measure, Region
from pdectrl.forms.symbols import ControlVariable, DataVariable, ParameterVariable
from pdectrl.kernels.program import in_order
from pdectrl.kernels.tape import Node, Tape, Value
from pdectrl.spaces.coordinates import H
from pdectrl.spaces.patches import Patch, coordinate_field
from pdectrl.spaces.space import Space


@dataclass(frozen=True, eq=False)
class Slot:
    """A variable, or a derivative of it on the reference cell: `table.T @ vector[index]`."""

    node: Node
    index: np.ndarray  # local degrees of freedom x cells
    table: np.ndarray  # local degrees of freedom x points
    is_test: bool
    is_fixed: bool  # a parameter, which keeps its value through an episode


@dataclass(frozen=True, eq=False)
class Block:
    """Local values, and for each argument the global index (rows of `node` x cells) of each."""

    node: Node
    indices: tuple[np.ndarray, ...]
    varies: bool  # whether it reads more than parameters and multipliers


class Integrand:
    """Test functions read their coefficients from a vector of multipliers, like any other field.

    So a residual, a Jacobian and a Hessian are all derivatives of one scalar.
    """

    def __init__(
        self,
        expression: sympy.Expr,
        patch: Patch | None,
        measure: np.ndarray | None,
        inputs: Layout,
        outputs: Layout,
    ) -> None:
        self._tape, self._patch = Tape(), patch
        self._inputs, self._outputs = inputs, outputs
        self._weights = patch.weights if patch else np.ones(1)
        self._made: dict[tuple, Value] = {}
        self._sources: dict[tuple, tuple[np.ndarray, Node]] = {}
        self.slots: list[Slot] = []
        self._value = Translator(self._tape, self._symbol)(expression)
        if patch and (measure is not None or not patch.pointwise):
            self._value *= self._load(patch.measure if measure is None else measure)

    @property
    def tests(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.is_test]

    def within(self, span: slice) -> list[Slot]:
        """The slots of the variables in a span of the input."""
        return [s for s in self.slots if not s.is_test and span.start <= s.index.max() < span.stop]

    def degree(self, span: slice) -> float:
        """As a polynomial in a span of the input. It is infinite if it is not one."""
        mask = sum(slot.node.leaves for slot in self.within(span))
        degrees: dict[Value, float] = {}
        leaves = {slot.node for slot in self.slots}
        for node in in_order([self._value] if isinstance(self._value, Node) else [], stop=leaves):
            found = [degrees[arg] for arg in node.args if node not in leaves]
            if node in leaves or not node.leaves & mask:
                degrees[node] = float(bool(node.leaves & mask))
            elif node.op in ("add", "affine") or (node.op == "where" and not found[0]):
                degrees[node] = max(found)
            else:
                degrees[node] = sum(found) if node.op == "multiply" else np.inf
        return degrees.get(self._value, 0.0)

    def blocks(self, *arguments: list[Slot]) -> Iterator[Block]:
        """The derivative by one slot from each list, integrated against their basis functions."""
        changing = sum(s.node.leaves for s in self.slots if not (s.is_test or s.is_fixed))
        sums: dict[tuple[int, ...], tuple[Node, tuple[Slot, ...]]] = {}
        for slots in product(*arguments):
            value = self._value
            for slot in slots:
                value = self._tape.derivative(value, slot.node)
            if value != 0:
                key = tuple(id(slot.index) for slot in slots)
                sums[key] = self._integrated(value, slots, sums.get(key, ())[:1]), slots
        for node, slots in sums.values():
            local = np.indices([len(slot.index) for slot in slots]).reshape(len(slots), -1)
            indices = tuple(slot.index[rows] for slot, rows in zip(slots, local, strict=True))
            yield Block(node, indices, bool(node.leaves & changing))

    def _integrated(self, value: Value, slots: tuple[Slot, ...], total: tuple) -> Node:
        if not isinstance(value, Node):
            value = self._tape.node("fill", data=value)
        factor, node = value.factored()
        table = factor * self._weights[None]
        for slot in slots:
            table = (table[:, None] * slot.table).reshape(-1, len(self._weights))
        return self._linear(table if node.rows > 1 else table.sum(1, keepdims=True), node, *total)

    def _linear(self, table: np.ndarray, *args: Node) -> Node:
        if len(args) == 1 and table.shape == (1, 1) and table[0, 0] == 1:
            return args[0]
        return Node(self._tape, "linear", args, table, len(table))

    def _load(self, values: np.ndarray) -> Value:
        if (values == values.flat[0]).all():
            return float(values.flat[0])
        return Node(self._tape, "load", (), values, len(values))

    def _symbol(self, symbol: sympy.Symbol) -> Value:
        if isinstance(symbol, Leaf) and not isinstance(symbol.variable, Region):
            return self._field(symbol)
        patch = self._patch
        assert patch is not None
        if isinstance(symbol, Leaf) and isinstance(symbol.variable, Region):
            return self._load(_indicator(symbol.variable, patch))
        if symbol == H:
            return self._load(patch.diameter)
        if symbol.kind == "n":
            return self._load(patch.normal[symbol.axis])
        space, points = coordinate_field(patch.mesh)
        return self._known(space, points[symbol.axis], ())

    def _field(self, leaf: Leaf) -> Value:
        """The chain rule from the reference cell."""
        if not leaf.axes:
            return self._reference(leaf, ())
        patch = self._patch
        assert patch is not None
        total: Value = 0.0
        for along in product(range(patch.mesh.dim), repeat=len(leaf.axes)):
            term = self._reference(leaf, tuple(sorted(along)))
            for j, i in zip(along, leaf.axes, strict=True):
                term *= self._inverse(j, i)
            total += term
        if len(leaf.axes) == 2 and not patch.mesh.affine:
            for j in range(patch.mesh.dim):
                total += self._reference(leaf, (j,)) * self._load(patch.curvature[j][leaf.axes])
        return total

    def _inverse(self, j: int, i: int) -> Value:
        if (j, i) not in self._made:
            assert self._patch is not None
            self._made[j, i] = self._load(self._patch.inverse[j, i])
        return self._made[j, i]

    def _reference(self, leaf: Leaf, along: tuple[int, ...]) -> Value:
        key = (leaf.variable, leaf.role, leaf.component, along)
        if key not in self._made:
            variable = leaf.variable
            if isinstance(variable, DataVariable) and variable.space and not variable.changes:
                nodal = variable.samples[leaf.component :: variable.components]
                self._made[key] = self._known(variable.space, nodal, along)
            else:
                self._made[key] = self._slot(leaf, along)
        return self._made[key]

    def _known(self, space: Space, nodal: np.ndarray, along: tuple[int, ...]) -> Value:
        assert self._patch is not None
        used, table = _table(space, self._patch, along)
        if not len(used):
            return 0.0
        values = nodal[space.local_nodes(self._patch, used)]
        return self._linear(table.T, Node(self._tape, "load", (), values, len(used)))

    def _slot(self, leaf: Leaf, along: tuple[int, ...]) -> Value:
        variable, patch = leaf.variable, self._patch
        is_test = (variable, leaf.role) in self._outputs.rows
        rows = (self._outputs if is_test else self._inputs).rows[variable, leaf.role]
        used, table = np.zeros(1, int), np.ones((1, 1))
        if variable.space and patch:
            used, table = _table(variable.space, patch, along)
            if not len(used):
                return 0.0
        key = (variable, leaf.role, leaf.component, used.tobytes())
        if key not in self._sources:
            if variable.space and patch:
                nodes = variable.space.local_nodes(patch, used)
            else:
                nodes = np.zeros((1, len(patch.cells) if patch else 1), int)
            index = rows[leaf.component :: variable.components][nodes]
            if isinstance(variable, ControlVariable) and variable.on and patch:
                index[:, ~_reaches(variable.on, patch)] = -1
            op = "multiplier" if is_test else "gather"
            self._sources[key] = index, Node(self._tape, op, (), index, len(index))
        index, source = self._sources[key]
        if not (index >= 0).any():
            return 0.0
        node = self._tape.mark(self._linear(table.T, source))
        is_fixed = isinstance(variable, ParameterVariable) and not (variable.each_step or is_test)
        self.slots.append(Slot(node, index, table, is_test, is_fixed))
        return node


def _table(space: Space, patch: Patch, along: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The basis functions that are not zero at the points; one column if they are constant."""
    table = space.table(patch, along)
    table = np.where(abs(table - table.round()) < 1e-13, table.round(), table)
    if (abs(table - table[:, :1]) < 1e-13).all():
        table = table[:, :1]
    used = np.flatnonzero(table.any(axis=1))
    return used, table[used]


def _reaches(region: Measure, patch: Patch) -> np.ndarray:
    """The cells of a patch in which a field that is confined to a region is not zero."""
    mesh = patch.mesh
    if patch.pointwise and (patch.rows is not None or region.kind == "ds"):
        return np.ones(len(patch.cells), bool)
    if region.kind == "dx":
        cells = mesh.cells_in(region.group)
        # Seen from a facet, the field has its trace, whichever side the facet is taken from.
        return np.isin(patch.cells, cells) | (patch.facet is not None and _inside(patch))
    if patch.facet is None:
        return np.zeros(len(patch.cells), bool)
    return np.isin(patch.cells * len(mesh.cell.facets) + patch.facet, mesh.sides_in(region.group))


def _inside(patch: Patch) -> np.ndarray:
    """Which facets of a patch are not on the boundary."""
    sides = patch.cells * len(patch.mesh.cell.facets) + patch.facet
    return ~np.isin(sides, patch.mesh.sides_in(None))


def _indicator(region: Region, patch: Patch) -> np.ndarray:
    owner = np.full(len(patch.cells), -1)
    for index, group in enumerate(region.groups):
        owner[np.isin(patch.cells, patch.mesh.cells_in(group))] = index
    if not region.rest and (owner < 0).any():
        raise DeclarationError(
            f"by_region has no value for the cells outside {list(region.groups)}. Add their "
            "groups, or give a `default`."
        )
    return (owner == region.index)[None].astype(float)
