"""Constraints as rows of a function, with their bounds."""

from typing import Any

import numpy as np
import sympy

from pdectrl.assembly.evaluator import Outputs, natural_space
from pdectrl.assembly.terms import Auxiliaries, Nodes, nodes_of
from pdectrl.forms import values
from pdectrl.forms.algebra import split
from pdectrl.forms.constraint import Constraint
from pdectrl.forms.leaves import variables_in
from pdectrl.forms.measures import Measure
from pdectrl.forms.schemes import Step
from pdectrl.forms.symbols import ControlVariable, ParameterVariable, check_bounds
from pdectrl.shaped import Shaped
from pdectrl.spaces.coordinates import Axis
from pdectrl.spaces.space import Space
from pdectrl.spaces.wavelets import Wavelets


def constraint_nodes(constraint: Constraint, default: Space | None) -> Nodes | None:
    parts = Shaped([part for e in constraint.expressions for part in values.components(e)])
    space = natural_space(constraint.expr, default) or natural_space(parts, default)
    if space is None:
        return None
    on = constraint.on
    return nodes_of(space, None if on is None else Measure.of_group(space.mesh, on))


class Limits:
    """lower <= rows <= upper. A bound that is an expression is subtracted from its rows."""

    def __init__(
        self,
        constraints: list[Constraint],
        auxiliaries: Auxiliaries,
        step: Step,
        space: Space | None,
    ) -> None:
        self.outputs = Outputs(auxiliaries)
        self.spans: dict[str, slice] = {}
        self.targets: list[ParameterVariable] = []
        self.lower, self.upper = np.zeros((0, 1)), np.zeros((0, 1))
        for constraint in constraints:
            first, nodes = len(self.lower), constraint_nodes(constraint, space)
            for value, lower, upper in _with_numbers_as_bounds(constraint):
                if nodes and isinstance(nodes.space, Wavelets) and np.array_equal(lower, upper):
                    value = self._projected(value, nodes.space)
                self._add(constraint.name, step.end(value), nodes, lower, upper)
            self.spans[constraint.name] = slice(first, len(self.lower))

    def _projected(self, value: values.Expression, space: Wavelets) -> values.Expression:
        """A wavelet field can equal only the projection of a function, so that takes its place."""
        if isinstance(value, Shaped):
            return Shaped([self._projected(part, space) for part in value])
        parts = split(value, lambda leaf: leaf.variable.changes or bool(leaf.variable.space))
        known = parts.constant
        if not known.has(Axis) or any(isinstance(v, ControlVariable) for v in variables_in(known)):
            return value
        self.targets.append(ParameterVariable("target", space.with_shape(()), value=known))
        return parts.linear + parts.rest + self.targets[-1].symbol()

    def _add(self, name: str, value: values.Expression, nodes: Nodes | None, *bounds: Any) -> None:
        variable = self.outputs.add(name, value, nodes)
        dofs, what = self.outputs.layout.dofs(variable, "test"), f"a bound of constraint {name!r}"
        lower, upper = (
            np.ravel(bound)
            if np.shape(bound) == dofs.shape
            else values.given(bound, variable.size, variable.components, what, finite=False)[dofs]
            for bound in bounds
        )
        check_bounds(name, lower, upper)
        self.lower = np.vstack([self.lower, lower[:, None]])
        self.upper = np.vstack([self.upper, upper[:, None]])

    def excess(self, rows: np.ndarray) -> np.ndarray:
        """How far each row lies above its upper bound, or (negative) below its lower one."""
        return rows - np.clip(rows, self.lower, self.upper)

    def sizes(self, before: np.ndarray, after: np.ndarray) -> dict[str, float]:
        """Each constraint's natural unit: how far the rows that reach a bound have been from it.

        Rows with a loose bound do not count, unless there are no others.
        """
        slacks = [np.minimum(rows - self.lower, self.upper - rows) for rows in (before, after)]
        near, far = np.minimum(*slacks), np.maximum(abs(slacks[0]), abs(slacks[1]))
        with np.errstate(invalid="ignore"):
            counts = near <= 1e-3 * abs(slacks[0] - slacks[1])
        sizes = {}
        for name, span in self.spans.items():
            loose = far[span][np.isfinite(far[span]) & (far[span] > 0)]
            sizes[name] = far[span][counts[span]].max(initial=0.0) or min(loose, default=0.0)
        return sizes

    def violations(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Each constraint's largest, for each member, from rows as [time, row, member]."""
        excess = abs(self.excess(rows)).max(axis=0)
        excess[np.isnan(excess)] = np.inf  # What has no value is not within its bounds.
        return {name: excess[span].max(axis=0, initial=0.0) for name, span in self.spans.items()}


def _with_numbers_as_bounds(constraint: Constraint) -> list[tuple]:
    value, lower, upper = constraint.expr, constraint.lower, constraint.upper

    def less(bound: values.Expression) -> values.Expression:
        spread = isinstance(value, Shaped) and not isinstance(bound, Shaped)
        return value - (bound * sympy.ones(*value.shape) if spread else bound)

    low, high = values.is_symbolic(lower), values.is_symbolic(upper)
    if low and high and lower == upper:
        return [(less(lower), 0.0, 0.0)]
    pieces = [(less(lower), 0.0, np.inf)] if low else []
    pieces += [(less(upper), -np.inf, 0.0)] if high else []
    lower, upper = (-np.inf if low else lower), (np.inf if high else upper)
    if np.isfinite(lower).any() or np.isfinite(upper).any():
        pieces.append((value, lower, upper))
    return pieces
