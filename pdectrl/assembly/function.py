"""A vector function of one step's variables, with sparse first and second derivatives."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from pdectrl.assembly.integrand import Block, Integrand
from pdectrl.assembly.layout import Layout
from pdectrl.assembly.terms import Term, merged, patches_of
from pdectrl.forms.algebra import split
from pdectrl.forms.leaves import Leaf, Variable
from pdectrl.forms.measures import Region
from pdectrl.forms.symbols import DataVariable, ParameterVariable
from pdectrl.kernels.program import Output, Program
from pdectrl.kernels.sparse import Entries, Matrices, Pattern, shared
from pdectrl.memory import require_memory
from pdectrl.spaces.mesh import Mesh

# An input that is always 1, so that a constant term is a column of the matrix.
ONE = Variable("one", identity="one")


class Function:
    """F(z) = A z + N(z), for a batch with one column of `z` for each member.

    A holds the terms that are linear, with coefficients in position and parameters. It is assembled
    once for each set of parameters. N is the rest, integrated at every call.
    """

    def __init__(self, terms: list[Term], inputs: Layout, outputs: Layout, mesh: Mesh | None):
        self._inputs, self.outputs, self._mesh = inputs, outputs, mesh
        self.size = outputs.size
        linear: list[Term] = []
        rest: list[Term] = []
        for term in merged(terms):
            parts = split(term.integrand, self._changes)
            known = split(parts.constant, self._is_parameter)
            constant = (known.constant + known.rest) * ONE.symbol()
            linear.append(Term(parts.linear + constant, term.domain))
            linear.append(Term(known.linear, term.domain))
            rest.append(Term(parts.rest, term.domain))
        self._rest = self._integrands(rest)
        self._assemble_linear(self._integrands(linear[::2]), self._integrands(linear[1::2]))
        self._derivatives: dict[tuple, Derivative] = {}
        self._last: tuple[np.ndarray, Matrices] | None = None

    def _changes(self, leaf: Leaf) -> bool:
        variable = leaf.variable
        if isinstance(variable, ParameterVariable | DataVariable | Region):
            return variable.changes
        return (variable, leaf.role) in self._inputs.rows

    def _is_parameter(self, leaf: Leaf) -> bool:
        return isinstance(leaf.variable, ParameterVariable) and leaf.role != "test"

    def _integrands(self, terms: list[Term]) -> list[Integrand]:
        return [
            Integrand(term.integrand, patch, measure, self._inputs, self.outputs)
            for term in terms
            if term.integrand != 0
            for patch, measure in patches_of(term, self._mesh)
        ]

    def _assemble_linear(self, weighted: list[Integrand], in_parameters: list[Integrand]) -> None:
        blocks = [
            list(i.blocks(i.tests, [s for s in i.slots if not (s.is_test or s.is_fixed)]))
            for i in weighted
        ] + [list(i.blocks(i.tests, [s for s in i.slots if s.is_fixed])) for i in in_parameters]
        self.pattern = Pattern((self.size, self._inputs.size), _entries(blocks))
        self._matrix = Program((_placed(b, self.pattern) for b in blocks), tabulate=False)
        read = np.zeros(self._inputs.size + 1, bool)
        for slot in (slot for i in weighted for slot in i.slots if slot.is_fixed):
            read[slot.index] = True
        self._coefficients = np.flatnonzero(read[:-1])

    def matrix(self, z: np.ndarray) -> Matrices:
        """A, for the parameters in `z`."""
        # In this order: another thread may drop the program, but only after it has set the matrix.
        program, last = self._matrix, self._last
        if last and not len(self._coefficients):
            return last[1]
        key = shared(z[self._coefficients]) if len(self._coefficients) else np.zeros((0, 1))
        if last is None or not np.array_equal(last[0], key):
            what = f"A matrix for each of {key.shape[1]:,} instances"
            require_memory(4 * self.pattern.size * (key.shape[1] - 1), what, "Run fewer at a time")
            batch = z if key.shape[1] > 1 else np.ascontiguousarray(z[:, :1])
            data = program(batch, np.zeros((self.pattern.size, key.shape[1])))
            last = self._last = key, Matrices(self.pattern, data)
            if not len(self._coefficients):
                self._matrix = Program([])  # Its tables are as large as the matrix.
        return last[1]

    def __call__(self, z: np.ndarray, matrix: Matrices | None = None) -> np.ndarray:
        """`matrix` saves looking A up."""
        return self.remainder(z, (matrix or self.matrix(z)).times(z))

    @cached_property
    def reads(self) -> np.ndarray:
        """Which inputs the function depends on."""
        read = np.zeros(self._inputs.size + 1, bool)
        read[self.pattern.columns] = True
        for slot in (slot for i in self._rest for slot in i.slots if not slot.is_test):
            read[slot.index] = True
        return read[:-1]

    @cached_property
    def remainder(self) -> Program:
        return Program(_vector(integrand) for integrand in self._rest)

    def degree(self, span: slice) -> float:
        """As a polynomial in a span of the input. It is infinite if it is not one."""
        linear = ((self.pattern.columns >= span.start) & (self.pattern.columns < span.stop)).any()
        return max([float(linear), *(integrand.degree(span) for integrand in self._rest)])

    def jacobian(self, span: slice, with_value: bool = False, whole: bool = True) -> Derivative:
        """The derivative by a span of the input, or if not `whole` that of N alone.

        `with_value` computes N in the same pass.
        """
        key = ("jacobian", span.start, span.stop, with_value, whole)
        if key not in self._derivatives:
            blocks = [list(i.blocks(i.tests, i.within(span))) for i in self._rest]
            blocks = [[_shifted(block, 0, span.start) for block in group] for group in blocks]
            values = [_vector(integrand) for integrand in self._rest] if with_value else None
            rows, columns = self.pattern.entries
            linear = rows, np.where(whole & (columns < span.stop), columns - span.start, -1)
            found = Derivative((self.size, span.stop - span.start), blocks, linear, values)
            # A jump has no slope, but the function is not linear across it.
            found.is_constant &= not any(i.degree(span) for i in self._rest)
            self._derivatives[key] = found
        return self._derivatives[key]

    def hessian(self, span: slice) -> Derivative:
        """The second derivative of multipliers . F by a span of the input."""
        key = ("hessian", span.start, span.stop)
        if key not in self._derivatives:
            blocks = [list(i.blocks(i.within(span), i.within(span))) for i in self._rest]
            blocks = [[_shifted(b, span.start, span.start) for b in group] for group in blocks]
            self._derivatives[key] = Derivative((span.stop - span.start,) * 2, blocks)
        return self._derivatives[key]


class Derivative:
    """A sparse matrix: some entries of a function's A, plus what is integrated at each call."""

    def __init__(
        self,
        shape: tuple[int, int],
        blocks: list[list[Block]],
        linear: Entries | None = None,
        values: list[list[Output]] | None = None,
    ) -> None:
        self.pattern = Pattern(shape, _entries(blocks) + ([linear] if linear else []))
        self.is_constant = not any(blocks)
        self.is_zero = not self.pattern.size
        self.varies = any(block.varies for group in blocks for block in group)
        places = self.pattern.find(*linear) if linear else np.zeros(0, int)
        self._taken = np.flatnonzero(places >= 0)
        self._places = places[self._taken]
        self._base: tuple[Matrices, np.ndarray] | None = None
        # Values, if any, come first in the array that the program fills.
        self._offset = 0 if values is None else shape[0]
        extra = values or [[] for _ in blocks]
        self.program = Program(
            outputs + _placed(group, self.pattern, self._offset)
            for group, outputs in zip(blocks, extra, strict=True)
        )

    def base(self, matrix: Matrices) -> np.ndarray:
        """The entries that come from A."""
        if (last := self._base) is None or last[0] is not matrix:
            data = np.zeros((self.pattern.size, matrix.data.shape[1]))
            data[self._places] = matrix.data[self._taken]
            last = self._base = matrix, shared(data)
        return last[1]

    def at(self, z: np.ndarray, matrix: Matrices) -> Matrices:
        """A Jacobian, given the function's A."""
        base = self.base(matrix)
        if self.is_constant:
            return Matrices(self.pattern, base)
        out = np.zeros((self._offset + self.pattern.size, z.shape[1]))
        out[self._offset :] = base
        return Matrices(self.pattern, self.program(z, out)[self._offset :])

    def with_value(
        self, z: np.ndarray, base: np.ndarray, matrix: Matrices
    ) -> tuple[np.ndarray, Matrices]:
        out = np.empty((self._offset + self.pattern.size, z.shape[1]))
        value, data = out[: self._offset], out[self._offset :]
        value.fill(0.0)
        data[:] = base
        self.program(z, out)
        return matrix.times(z, out=value), Matrices(self.pattern, data)

    def weighted(self, z: np.ndarray, multipliers: np.ndarray) -> Matrices:
        """A Hessian. It is one matrix if neither the state nor the multipliers make it differ."""
        if not self.varies and (multipliers := shared(multipliers)).shape[1] == 1:
            z = z[:, :1].copy()
        data = np.zeros((self.pattern.size, z.shape[1]))
        self.program(z, data, multipliers)
        # At the edge of a domain, as for u**1.5 at zero, no curvature serves better than infinity.
        return Matrices(self.pattern, np.nan_to_num(data, copy=False, posinf=0.0, neginf=0.0))


def _vector(integrand: Integrand) -> list[Output]:
    return [(block.node, block.indices[0]) for block in integrand.blocks(integrand.tests)]


def _entries(blocks: list[list[Block]]) -> list[Entries]:
    return [(b.indices[0], b.indices[1]) for group in blocks for b in group]


def _placed(blocks: Iterable[Block], pattern: Pattern, offset: int = 0) -> list[Output]:
    places = ((block.node, pattern.find(*block.indices)) for block in blocks)
    return [(node, np.where(at < 0, -1, at + offset) if offset else at) for node, at in places]


def _shifted(block: Block, *starts: int) -> Block:
    indices = tuple(index - start for index, start in zip(block.indices, starts, strict=True))
    return Block(block.node, indices, block.varies)
