"""Problems whose step and cost are diagonal in the eigenbasis, run one mode at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdectrl.assembly.tensor import Monomial, TensorFunction
from pdectrl.errors import StepError
from pdectrl.kernels.kronecker import along_axes
from pdectrl.kernels.modal import close_loop
from pdectrl.model.episode import Episode
from pdectrl.model.model import Model
from pdectrl.model.result import Record, Result
from pdectrl.spaces import splines

# Modes are taken this many at a time, so that their coefficients stay in the cache.
_SLAB = 2**14
NEW, OLD, CONTROL = range(3)


def is_modal(model: Model) -> bool:
    """Whether one wavelet field, with at most a control in the same space, has separate modes."""
    problem, state = model.problem, model.problem.states[0]
    if not model.is_tensor or model.start or model.is_explicit or model.static.any():
        return False
    if problem.substeps > 1 or problem.constraints or model.noise.stop > model.noise.start:
        return False
    if [control.space for control in problem.controls] not in ([], [state.space]):
        return False
    return all(
        all(_is_separate(model, m) for m in f.monomials)
        if isinstance(f, TensorFunction)
        else not f.reads.any()
        for f in (model.dynamics.function, model.running_cost, model.final_cost)
    )


def _is_separate(model: Model, m: Monomial) -> bool:
    # A field that is given over time would need a transform at every step.
    if any(side.start >= model.moment.stop for side in m.arguments):
        return False
    sides = [side for side in m.arguments if side.start < model.earlier.stop]
    is_diagonal = len(sides) < len(m.arguments) or (m.orders is not None and m.is_steady)
    return is_diagonal and all(side in _spans(model) for side in sides)


def has_modal_law(model: Model) -> bool:
    """Whether, moreover, every mode of the control has a price."""
    monomials = getattr(model.running_cost, "monomials", ())
    return is_modal(model) and any(m.rows == m.columns == model.controls for m in monomials)


def _spans(model: Model) -> list[slice]:
    return [model.unknowns, model.dynamics.old, model.controls]


@dataclass(frozen=True, eq=False)
class Slab:
    """Some modes. With v = (y', y, u), a step is y' = a y + b u + c, at the cost v'Hv + g'v.

    c and g have a row for each step, or one for all. The second H and g are the final cost's.
    """

    modes: slice
    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    H: tuple[dict[tuple[int, int], np.ndarray], ...]
    g: tuple[dict[int, np.ndarray], ...]


class Modes:
    """One instance in the eigenbasis, where fields have the coefficients V⁻¹ y."""

    def __init__(self, episode: Episode) -> None:
        self.episode, self.model = episode, episode.model
        self._mesh = self.model.problem.mesh
        _, self._vectors, self._inverse = splines.eigenbasis(self._mesh.level)
        self._spans = _spans(self.model)
        self._fields: dict[int, np.ndarray] = {}

    def into(self, field: np.ndarray) -> np.ndarray:
        return along_axes([self._inverse] * self._mesh.dim, field.reshape(-1, 1))[:, 0]

    def out_of(self, modes: np.ndarray) -> np.ndarray:
        return along_axes([self._vectors] * self._mesh.dim, modes.reshape(-1, 1))[:, 0]

    def field(self, span: slice) -> np.ndarray:
        if span.start not in self._fields:
            self._fields[span.start] = self.into(self.episode.given[span])
        return self._fields[span.start]

    @cached_property
    def _terms(self) -> list[list[tuple[Monomial, np.ndarray]]]:
        """Each function's monomials, with their factors at each step or one for all."""
        model, given, table = self.model, self.episode.given, self.episode.timetable[1:, :, 0]
        found = []
        for function in (model.dynamics.function, model.running_cost, model.final_cost):
            monomials = getattr(function, "monomials", [])
            times = table[-1:] if function is model.final_cost else table
            factors = np.empty((len(monomials), len(times)))
            for step, row in enumerate(times) if monomials else ():
                given[model.moment.start :, 0] = row
                factors[:, step] = function.factors(given)[:, 0]
            given[model.moment.start :] = self.episode.timetable[0]
            rows = (f[:1] if (f == f[0]).all() else f for f in factors)
            found.append(list(zip(monomials, rows, strict=True)))
        return found

    def _load(self, monomial: Monomial, flipped: bool, rows: slice, modes: slice) -> np.ndarray:
        """A known side of a monomial, tested with some modes."""
        known, level = monomial.rows if flipped else monomial.columns, self._mesh.level
        if monomial.orders is not None:
            return self._spread(monomial.eigenvalues(level, rows), rows) * self.field(known)[modes]
        first, *others = (self._vectors.T @ (m.T if flipped else m) for m in monomial.matrices)
        return along_axes([first[rows], *others], self.episode.given[known])[:, 0]

    def _part(self, span: slice) -> int | None:
        """NEW, OLD or CONTROL, or None for what is known."""
        return self._spans.index(span) if span in self._spans else None

    def _spread(self, values: np.ndarray, rows: slice) -> np.ndarray:
        return np.broadcast_to(values, (rows.stop - rows.start, *self._mesh.shape[1:])).ravel()

    def slabs(self) -> Iterator[Slab]:
        side, level = self._mesh.shape[0], self._mesh.level
        layer = self._mesh.ncells // side
        thickness = min(max(_SLAB // layer, 1), side)
        for first in range(0, side, thickness):
            rows = slice(first, first + thickness)
            modes = slice(first * layer, (first + thickness) * layer)
            zero = np.zeros(thickness * layer)
            squares: list[dict] = [{}, {}, {}]
            loads: list[dict] = [{}, {}, {}]
            for terms, square, load in zip(self._terms, squares, loads, strict=True):
                for m, factors in terms:
                    i, j = self._part(m.rows), self._part(m.columns)
                    if i is not None and j is not None:
                        key = (min(i, j), max(i, j))
                        square[key] = square.get(key, 0.0) + factors[0] * m.eigenvalues(level, rows)
                    elif (k := j if i is None else i) is not None:
                        known = self._load(m, i is None, rows, modes)
                        load[k] = load.get(k, 0.0) + factors[:, None] * known
            step, *costs = (
                {k: self._spread(v, rows) for k, v in square.items()} for square in squares
            )
            with np.errstate(all="ignore"):
                scale = -1 / step[NEW, NEW]
                a, b = (step.get((NEW, k), zero) * scale for k in (OLD, CONTROL))
                c = loads[0].get(NEW, zero[None]) * scale
            yield Slab(modes, a, b, c, tuple(costs), tuple(loads[1:]))

    def _constant_cost(self) -> float:
        total, given = 0.0, self.episode.given
        for terms, count in zip(self._terms[1:], (self.model.problem.steps, 1), strict=True):
            for m, factors in terms:
                if m.rows not in self._spans and m.columns not in self._spans:
                    if m.orders is None:
                        value = given[m.rows, 0] @ along_axes(m.matrices, given[m.columns])[:, 0]
                    else:
                        field = self.field(m.rows).reshape(self._mesh.shape)
                        weighted = field * m.eigenvalues(self._mesh.level)
                        value = weighted.ravel() @ self.field(m.columns)
                    total += value * factors.mean() * count
        return total

    def run(self, law: object, kept: np.ndarray) -> Result:
        """`law(slab)` gives gains and offsets, with a row for each step or one for all."""
        model, episode, size = self.model, self.episode, self._mesh.ncells
        problem, start = model.problem, self.field(model.unknowns)
        whole = len(kept) == problem.steps + 1
        # Dt in a result's expression needs the state a step before each kept one.
        stored = kept if whole else np.union1d(kept, np.maximum(kept - 1, 0))
        slots = np.full(problem.steps + 1, -1)
        slots[stored] = np.arange(len(stored))
        table, cost = np.empty((len(stored), 2, size)), self._constant_cost()
        for slab in self.slabs():
            zero = np.zeros((1, len(slab.a)))
            gains, offsets = law(slab) if callable(law) else (zero, zero)
            pairs = [(i, j) for i in range(3) for j in range(i, 3)]
            squares = np.array([[H.get(pair, zero[0]) for pair in pairs] for H in slab.H])
            count = max([1, *(len(g) for g in slab.g[0].values())])
            loads = np.zeros((count + 1, 3, len(slab.a)))
            for rows, g in zip((slice(-1), slice(-1, None)), slab.g, strict=True):
                for k, load in g.items():
                    loads[rows, k] = load
            # Rows a power of two apart would evict each other from the cache.
            squares, loads = (
                np.pad(array, ((0, 0), (0, 0), (0, 264))) for array in (squares, loads)
            )
            arrays = (slab.a, slab.b, slab.c, gains, offsets, squares, loads)
            cost += close_loop(
                *map(np.ascontiguousarray, arrays), start, slab.modes.start, slots, table
            )
        if not np.isfinite(cost) or not np.isfinite(table[-1]).all():
            raise StepError(
                "The solution is NaN or infinite. It has blown up, or a step is singular."
            )
        for step, row in zip(stored, table, strict=True):
            for k, given in enumerate(episode.given[model.current].reshape(-1, size)):
                row[k] = self.out_of(row[k]) if step else given
        columns = table.reshape(len(stored), -1)[:, : model.current.stop]
        before = None if whole else _rows(columns, slots[np.maximum(kept - 1, 0)])
        record = Record.of(episode, 0, kept, _rows(columns, slots[kept]), before, {})
        return Result(problem, float(cost), {}, record)


def _rows(table: np.ndarray, index: np.ndarray) -> np.ndarray:
    """A view where the rows are consecutive."""
    return table[index[0] : index[-1] + 1] if (np.diff(index) == 1).all() else table[index]
