"""Where each variable's numbers lie in a flat vector."""

from __future__ import annotations

import numpy as np

from pdectrl.forms.leaves import Variable

Key = tuple[Variable, str]


class Layout:
    """Maps (variable, role) to the row of each degree of freedom, or -1 for one that has none."""

    def __init__(self) -> None:
        self.rows: dict[Key, np.ndarray] = {}
        self.spans: dict[Key, slice] = {}
        self.size = 0

    def add(self, variable: Variable, role: str = "", dofs: np.ndarray | None = None) -> slice:
        """Append rows for a variable, or for those of its degrees of freedom that are listed."""
        dofs = np.arange(variable.size) if dofs is None else dofs
        span = self.spans[variable, role] = slice(self.size, self.size + len(dofs))
        rows = self.rows[variable, role] = np.full(variable.size, -1, np.int32)
        rows[dofs] = np.arange(span.start, span.stop)
        self.size = span.stop
        return span

    def copy(self) -> Layout:
        other = Layout()
        other.rows, other.spans, other.size = dict(self.rows), dict(self.spans), self.size
        return other

    def span(self, variable: Variable, role: str = "") -> slice:
        return self.spans[variable, role]

    def dofs(self, variable: Variable, role: str = "") -> np.ndarray:
        """The degrees of freedom that have rows."""
        return np.flatnonzero(self.rows[variable, role] >= 0)

    def read(self, variable: Variable, vectors: np.ndarray) -> np.ndarray:
        """A copy of a variable as users see it: one row for each column of `vectors`."""
        return self.widened(variable, vectors[self.span(variable)].T)

    def widened(self, variable: Variable, stored: np.ndarray) -> np.ndarray:
        """The same from rows of the variable's own numbers."""
        if stored.shape[1] == variable.size:
            return stored.copy() if variable.space or variable.shape else stored[:, 0].copy()
        whole = np.zeros((len(stored), variable.size))
        whole[:, self.dofs(variable)] = stored
        return whole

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
