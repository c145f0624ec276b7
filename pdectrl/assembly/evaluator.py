"""The values of any expressions, without derivatives."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import sympy

from pdectrl.assembly.clock import MOMENT, Clock
from pdectrl.assembly.function import Function
from pdectrl.assembly.layout import Layout
from pdectrl.assembly.terms import Auxiliaries, Nodes, Term
from pdectrl.forms.leaves import Variable, variables_in
from pdectrl.forms.measures import Measure, spatial_leaves
from pdectrl.forms.symbols import DataVariable
from pdectrl.forms.values import Expression, components
from pdectrl.spaces.lagrange import Lagrange


class Outputs:
    """Collects expressions as the rows of one function: a plain number's, or a field's at nodes."""

    def __init__(self, auxiliaries: Auxiliaries) -> None:
        self.layout, self._auxiliaries = Layout(), auxiliaries
        self.terms: list[Term] = []

    def add(self, name: str, value: Expression, nodes: Nodes | None = None) -> Variable:
        parts = components(value)
        shape = (len(parts),) if isinstance(value, sympy.MatrixBase) else ()
        space = Lagrange(nodes.space.mesh, nodes.space.degree, shape) if nodes else None
        variable = Variable(name, space, shape)
        self.layout.add(variable, "test", dofs_at(nodes.nodes, len(parts)) if nodes else None)
        for part, test in zip(parts, variable.leaves("test"), strict=True):
            self.terms += self._auxiliaries.terms(part * test, nodes)
        return variable


def dofs_at(nodes: np.ndarray, count: int) -> np.ndarray:
    return (nodes[:, None] * count + np.arange(count)).ravel()


def nodes_of(space: Lagrange, region: Measure | None = None) -> Nodes:
    if region is None:
        return Nodes(space, np.arange(space.nodes))
    if region.kind == "ds":
        return Nodes(space, space.nodes_on(region.group))
    cells = space.mesh.cells_in(region.group)
    return Nodes(space, space.nodes_of_cells(cells), cells)


def natural_space(value: Expression, default: Lagrange | None) -> Lagrange | None:
    """The space at whose nodes a field is evaluated: that of its highest degree."""
    if not (leaves := spatial_leaves(value)):
        return None
    fields = [v for v in variables_in(sympy.Tuple(*leaves)) if not isinstance(v, DataVariable)]
    spaces = [variable.space for variable in fields if variable.space]
    return max(spaces, key=lambda space: space.degree, default=default)


class Evaluator:
    """Evaluates expressions on vectors that begin as `layout` says."""

    def __init__(
        self,
        items: Sequence[tuple[Expression, Nodes | None]],
        layout: Layout,
        space: Lagrange | None,
    ) -> None:
        mesh = space.mesh if space else None
        self._given = layout.size
        self._moment = slice(layout.span(*MOMENT[0]).start, layout.span(*MOMENT[-1]).stop)
        layout, auxiliaries = layout.copy(), Auxiliaries()
        outputs = Outputs(auxiliaries)
        variables = [outputs.add("value", *item) for item in items]
        self.spans = [outputs.layout.span(variable, "test") for variable in variables]
        self.size = outputs.layout.size
        self._clock = Clock(layout, space, with_signals=False)
        terms = self._clock.rewritten(outputs.terms)
        inner = self._clock.rewritten([auxiliaries.definition(f) for f in auxiliaries.variables])
        self._inner = []
        for variable, term in zip(auxiliaries.variables.values(), inner, strict=True):
            own = Layout()
            own.add(variable, "test")
            self._inner.append((layout.add(variable), Function([term], layout.copy(), own, mesh)))
        self._function = Function(terms, layout, outputs.layout, mesh)
        self._size = layout.size

    def __call__(self, z: np.ndarray) -> np.ndarray:
        if self._size > self._given:
            timed = self._clock.values(z[self._moment])
            z = np.vstack([z[: self._given], timed, np.zeros((len(self._inner), z.shape[1]))])
            for span, function in self._inner:
                z[span] = function(z)
        return self._function(z)
