"""The inputs of a step that depend on time alone."""

from dataclasses import replace

import numpy as np
import sympy

from pdectrl.assembly.function import ONE, Function
from pdectrl.assembly.layout import Layout
from pdectrl.assembly.terms import Term
from pdectrl.errors import InputError
from pdectrl.forms.leaves import TIME, Leaf, Variable, leaves_in
from pdectrl.forms.schemes import PROGRESS
from pdectrl.forms.symbols import DataVariable
from pdectrl.memory import require_memory
from pdectrl.spaces.cube import holds
from pdectrl.spaces.lagrange import Lagrange
from pdectrl.spaces.space import Space

# The rows that say when a substep is. They are the argument of `Clock.values`.
MOMENT = ((ONE, ""), (TIME, ""), (TIME, "old"), (PROGRESS, ""), (PROGRESS, "old"))


class Clock:
    """Gives rows in a layout to Data over time and to functions of t.

    A source g(t) f(x) is then linear in its row, so it is integrated once and not at each step.
    """

    def __init__(self, layout: Layout, space: Space | None, with_signals: bool = True) -> None:
        self._layout, self._space, self._with_signals = layout, space, with_signals
        self._first = layout.size
        self._local: dict[Variable, DataVariable] = {}
        self._series: list[tuple[DataVariable, str]] = []
        self._signals: dict[sympy.Expr, Variable] = {}
        self._function: Function | None = None

    @property
    def size(self) -> int:
        return sum(data.size for data, _ in self._series) + len(self._signals)

    def rewritten(self, terms: list[Term]) -> list[Term]:
        localized = (Term(self._localized(term.integrand), term.domain) for term in terms)
        if not self._with_signals:
            return list(localized)
        return [Term(self._signalled(term.integrand), term.domain) for term in localized]

    def values(self, moments: np.ndarray) -> np.ndarray:
        """The rows that were added, for each column of `moments`."""
        out = np.zeros((self.size, moments.shape[1]))

        def rows(variable: Variable, role: str = "") -> slice:
            span = self._layout.span(variable, role)
            return slice(span.start - self._first, span.stop - self._first)

        end, start = moments[1], moments[2]
        for data, role in self._series:
            interval = {"": (end, end), "old": (start, start), "mean": (start, end)}[role]
            out[rows(data, role)] = sample(data, *interval).T
        if self._signals:
            self._function = self._function or self._signal_function()
            out[[rows(v).start for v in self._signals.values()]] = self._function(moments)
        return out

    def _signal_function(self) -> Function:
        inputs, outputs = Layout(), Layout()
        for key in MOMENT:
            inputs.add(*key)
        for variable in self._signals.values():
            outputs.add(variable, "test")
        terms = [Term(signal * v.symbol("test"), None) for signal, v in self._signals.items()]
        return Function(terms, inputs, outputs, None)

    def _localized(self, expression: sympy.Expr) -> sympy.Expr:
        """With all Data on this mesh."""
        moved = {}
        for leaf in leaves_in(expression):
            if isinstance(data := leaf.variable, DataVariable):
                if data not in self._local:
                    self._local[data] = _moved(data, self._space)
                data = self._local[data]
                moved[leaf] = Leaf(data, leaf.component, leaf.axes, leaf.role)
                if data.changes and (data, leaf.role) not in self._series:
                    self._series.append((data, leaf.role))
                    self._layout.add(data, leaf.role)
        return expression.xreplace(moved)

    def _signalled(self, expression: sympy.Basic) -> sympy.Basic:
        if expression.is_Atom or not any(leaf.variable == TIME for leaf in expression.atoms(Leaf)):
            return expression
        if _is_signal(expression):
            if expression not in self._signals:
                self._signals[expression] = Variable(f"signal {len(self._signals)}")
                self._layout.add(self._signals[expression])
            return self._signals[expression].symbol()
        args = list(expression.args)
        if expression.is_Mul:
            timed = [arg for arg in args if _is_signal(arg) and not arg.is_number]
            args = [sympy.Mul(*timed), *(arg for arg in args if arg not in timed)]
        return expression.func(*map(self._signalled, args))


def _is_signal(expression: sympy.Basic) -> bool:
    symbols = expression.atoms(sympy.Symbol)
    timed = all(isinstance(symbol, Leaf) and symbol.variable == TIME for symbol in symbols)
    return timed and isinstance(expression, sympy.Expr)


def _moved(data: DataVariable, onto: Space | None) -> DataVariable:
    space = data.space
    if space is None or onto is None or holds(onto.mesh, space.mesh):
        return data
    target = Lagrange(onto.mesh, space.degree and max(space.degree, onto.degree), space.shape)
    numbers = 4 * data.samples.size / space.size * target.size
    require_memory(numbers, "Moving Data onto this mesh", "Give it fewer times")
    samples = transferred(data.samples, space, target)
    return replace(data, space=target, samples=samples, identity=data.identity + " moved")


def transferred(values: np.ndarray, source: Space, target: Space) -> np.ndarray:
    """Fields along the last axis, interpolated onto another space."""
    if source == target:
        return values
    matrix = source.interpolation(target.points[:: target.components])
    by_node = values.reshape(-1, source.nodes, source.components).transpose(1, 0, 2)
    moved = (matrix @ by_node.reshape(source.nodes, -1)).reshape(
        target.nodes, -1, source.components
    )
    return target.from_values(moved.transpose(1, 0, 2).reshape(*values.shape[:-1], target.size))


def sample(data: DataVariable, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The mean of Data over each interval, or its value where the two ends are the same."""
    from scipy.interpolate import make_interp_spline

    times = data.times
    assert times is not None
    # Times that were stored in single precision may fall just short.
    slack = 1e-6 * (times[-1] - times[0]) + 4 * np.spacing(abs(times).max())
    if start.min() < times[0] - slack or end.max() > times[-1] + slack:
        raise InputError(
            f"Data covers the times {times[0]:.12g} to {times[-1]:.12g}, but is needed from "
            f"{start.min():.12g} to {end.max():.12g}. Extend it, or change the horizon or the "
            "start 't'."
        )
    line = make_interp_spline(times, data.samples, k=1, check_finite=False)
    values, long = line(end), end > start
    if long.any():
        area = line.antiderivative()
        values[long] = (area(end[long]) - area(start[long])) / (end - start)[long, None]
    return values
