"""Where each variable's numbers lie in a flat vector."""

from __future__ import annotations

from typing import Any

import numpy as np

from pdectrl.assembly.terms import nodes_of
from pdectrl.forms.leaves import Variable
from pdectrl.forms.symbols import ControlVariable

Key = tuple[Variable, str]


class Layout:
    """Maps (variable, role) to the row of each degree of freedom, or -1 for one that has none."""

    def __init__(self) -> None:
        self.rows: dict[Key, np.ndarray] = {}
        self.spans: dict[Key, slice] = {}
        self._dofs: dict[Key, np.ndarray | None] = {}
        self.size = 0

    def add(self, variable: Variable, role: str = "", dofs: np.ndarray | None = None) -> slice:
        """Append rows for a variable, or for those of its degrees of freedom that are listed."""
        self._dofs[variable, role] = dofs
        dofs = np.arange(variable.size) if dofs is None else dofs
        span = self.spans[variable, role] = slice(self.size, self.size + len(dofs))
        rows = self.rows[variable, role] = np.full(variable.size, -1, np.int32)
        rows[dofs] = np.arange(span.start, span.stop)
        self.size = span.stop
        return span

    def copy(self) -> Layout:
        other = Layout()
        other.rows, other.spans, other.size = dict(self.rows), dict(self.spans), self.size
        other._dofs = dict(self._dofs)
        return other

    def span(self, variable: Variable, role: str = "") -> slice:
        return self.spans[variable, role]

    def dofs(self, variable: Variable, role: str = "") -> np.ndarray:
        """The degrees of freedom that have rows."""
        return np.flatnonzero(self.rows[variable, role] >= 0)

    def read(self, variable: Variable, vectors: np.ndarray) -> np.ndarray:
        """A copy of a variable as users see it: one row for each column of `vectors`."""
        return widened(variable, vectors[self.span(variable)].T, self._dofs[variable, ""])

    def kinds(self, span: slice) -> np.ndarray:
        """For each row of a span, a label of its variable and component."""
        labels, count = np.zeros(self.size, np.int32), 0
        for (variable, role), rows in self.spans.items():
            if span.start <= rows.start < span.stop:
                labels[rows] = count + self.dofs(variable, role) % variable.components
                count += variable.components
        return labels[span]

    def owner(self, row: int) -> Variable:
        return next(key[0] for key, span in self.spans.items() if span.start <= row < span.stop)


def stored_dofs(variable: Variable) -> np.ndarray | None:
    """Those of a control that is confined to a group. Any other variable has all its own."""
    if isinstance(variable, ControlVariable) and variable.on and variable.space:
        return dofs_at(nodes_of(variable.space, variable.on).nodes, variable.components)
    return None


def widened(variable: Variable, stored: np.ndarray, dofs: Any = None) -> np.ndarray:
    """A copy of rows of a variable's stored numbers, in the shape that users see."""
    if stored.shape[1] == variable.size:
        return stored.copy() if variable.space or variable.shape else stored[:, 0].copy()
    whole = np.zeros((len(stored), variable.size))
    whole[:, stored_dofs(variable) if dofs is None else dofs] = stored
    return whole


def dofs_at(nodes: np.ndarray, count: int) -> np.ndarray:
    return (nodes[:, None] * count + np.arange(count)).ravel()
