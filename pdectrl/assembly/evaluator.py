"""The values of any expressions, without derivatives."""

from collections.abc import Iterable, Sequence

import numpy as np
import sympy

from pdectrl.assembly.clock import MOMENT, Clock
from pdectrl.assembly.layout import Layout, dofs_at
from pdectrl.assembly.tensor import function_of
from pdectrl.assembly.terms import Auxiliaries, Nodes, Term
from pdectrl.forms.leaves import Variable, variables_in
from pdectrl.forms.measures import dx, spatial_leaves
from pdectrl.forms.symbols import Coarse, DataVariable
from pdectrl.forms.values import Expression, components
from pdectrl.spaces.space import Space

_SMALL = 2**12


class Outputs:
    """Collects expressions as the rows of one function: a plain number's, or a field's at nodes."""

    def __init__(self, auxiliaries: Auxiliaries) -> None:
        self.layout, self._auxiliaries = Layout(), auxiliaries
        self.terms: list[Term] = []

    def add(self, name: str, value: Expression, where: Nodes | Space | None = None) -> Variable:
        """With a space, the rows are the integrals against its functions."""
        parts = components(value)
        shape = (len(parts),) if isinstance(value, sympy.MatrixBase) else ()
        nodes = where if isinstance(where, Nodes) else None
        space = where.space if isinstance(where, Nodes) else where
        variable = Variable(name, space.with_shape(shape) if space else None, shape)
        self.layout.add(variable, "test", dofs_at(nodes.nodes, len(parts)) if nodes else None)
        for part, test in zip(parts, variable.leaves("test"), strict=True):
            tested = part * test * dx if space and not nodes else part * test
            self.terms += self._auxiliaries.terms(tested, nodes)
        return variable


def natural_space(value: Expression, default: Space | None) -> Space | None:
    """The space at whose nodes a field is evaluated: that of its highest degree."""
    if not (leaves := spatial_leaves(value)):
        return None
    fields = [v for v in variables_in(sympy.Tuple(*leaves)) if not isinstance(v, DataVariable)]
    return finest(variable.space for variable in fields) or default


def finest(spaces: Iterable[Space | None]) -> Space | None:
    return max(filter(None, spaces), key=lambda s: (getattr(s, "level", 0), s.degree), default=None)


class Evaluator:
    """Evaluates expressions on vectors that begin as `layout` says."""

    def __init__(
        self,
        items: Sequence[tuple[Expression, Nodes | Space | None]],
        layout: Layout,
        space: Space | None,
    ) -> None:
        mesh = space.mesh if space else None
        self._given = layout.size
        self._moment = slice(layout.span(*MOMENT[0]).start, layout.span(*MOMENT[-1]).stop)
        layout, auxiliaries = layout.copy(), Auxiliaries()
        outputs = Outputs(auxiliaries)
        variables = [outputs.add("value", *item) for item in items]
        self.spans = [outputs.layout.span(variable, "test") for variable in variables]
        self.size = outputs.layout.size
        # A coarse part is a map of its field's numbers, so it has rows of its own.
        found = variables_in(sympy.Tuple(*(value for value, _ in items)))
        self._coarse = [(v, layout.span(v.of)) for v in found if isinstance(v, Coarse)]
        for part, _ in self._coarse:
            layout.add(part)
        # On a small mesh quadrature is fast, and it keeps the digits of a small difference.
        large = mesh is not None and mesh.ncells > _SMALL
        fixed = 0 if large or any(isinstance(where, Space) for _, where in items) else None
        self._clock = Clock(layout, space, with_signals=False)
        terms = self._clock.rewritten(outputs.terms)
        inner = self._clock.rewritten([auxiliaries.definition(f) for f in auxiliaries.variables])
        self._inner = []
        for variable, term in zip(auxiliaries.variables.values(), inner, strict=True):
            own = Layout()
            own.add(variable, "test")
            self._inner.append(
                (layout.add(variable), function_of([term], layout.copy(), own, mesh, fixed))
            )
        self.function = function_of(terms, layout, outputs.layout, mesh, fixed)
        self._size = layout.size

    def __call__(self, z: np.ndarray) -> np.ndarray:
        if self._size > self._given:
            timed = self._clock.values(z[self._moment])
            coarse = [variable.truncated(z[source]) for variable, source in self._coarse]
            z = np.vstack(
                [z[: self._given], *coarse, timed, np.zeros((len(self._inner), z.shape[1]))]
            )
            for span, function in self._inner:
                z[span] = function(z)
        return self.function(z)
