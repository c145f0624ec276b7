"""Dynamic programming on linear stages with quadratic costs, dense or mode by mode."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.linalg

from pdectrl.errors import ConvergenceError, InputError
from pdectrl.linear.stages import Stage

_UNBOUNDED = "The cost has no lower bound. Charge for each control, as in u**2 * dx."
_UNREACHABLE = (
    "No feedback keeps the cost finite for ever: an unstable mode is out of the controls' reach "
    "(see `controllability`), or a control costs nothing. Lower `discount`, or set infinite=False."
)


@dataclass(frozen=True, eq=False)
class Diagonal:
    """A diagonal matrix, so that the same formulas serve a million separate modes."""

    values: np.ndarray

    __array_ufunc__ = None

    @property
    def T(self) -> Diagonal:
        return self

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Diagonal):
            return Diagonal(self.values * other.values)
        return self.values * other

    def __add__(self, other: Diagonal) -> Diagonal:
        return Diagonal(self.values + other.values)

    def __rmul__(self, factor: float) -> Diagonal:
        return self if factor == 1 else Diagonal(factor * self.values)


@dataclass(frozen=True, eq=False)
class Law:
    """u = gain s + offset"""

    gain: Any
    offset: np.ndarray


@dataclass(frozen=True, eq=False)
class QFunction:
    """The part of a Q-function that holds the control: 2 u'(N' s + r) + u'R u."""

    N: Any
    R: Any
    r: np.ndarray

    @staticmethod
    def of(stage: Stage, value: Any, slope: np.ndarray, discount: float) -> QFunction:
        """For the value s' value s + 2 slope' s after the stage."""
        ahead = discount * (stage.B.T @ value)
        r = stage.r + ahead @ stage.c + discount * (stage.B.T @ slope)
        return QFunction(stage.N + (ahead @ stage.A).T, stage.R + ahead @ stage.B, r)

    def blend(self, other: QFunction, part: float) -> QFunction:
        pairs = ((self.N, other.N), (self.R, other.R), (self.r, other.r))
        return other if part == 1 else QFunction(*((1 - part) * a + part * b for a, b in pairs))

    def greedy(self, floor: Any = 0.0) -> Law:
        inverse = -1.0 * _definite_inverse(self.R, floor)
        return Law(inverse @ self.N.T, inverse @ self.r)


def _definite_inverse(matrix: Any, floor: Any = 0.0) -> Any:
    """A control that has no effect and no cost, beside a diagonal of `floor`, is left at zero."""
    if isinstance(matrix, Diagonal):
        if not (matrix.values > 0).all():
            raise ConvergenceError(_UNBOUNDED)
        return Diagonal(1 / matrix.values)
    diagonal = np.maximum(abs(matrix.diagonal()), floor)
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
    scaled = scale * (matrix + matrix.T) / 2 * scale[:, None] + np.diag(diagonal == 0)
    with suppress(np.linalg.LinAlgError):
        if (factor := scipy.linalg.cho_factor(scaled))[0].diagonal().min() > 3e-7:
            return scale * scipy.linalg.cho_solve(factor, np.eye(len(scaled))) * scale[:, None]
    if np.linalg.eigvalsh(scaled)[0] < -1e-9:
        raise ConvergenceError(_UNBOUNDED)
    return scale * scipy.linalg.pinvh(scaled, atol=1e-13, rtol=1e-13) * scale[:, None]


def _closed(stage: Stage, law: Law) -> tuple[Any, np.ndarray, Any, np.ndarray]:
    """A, c, Q and q under a law."""
    gain, offset = law.gain, law.offset
    cross = stage.N + gain.T @ stage.R
    weight = stage.Q + cross @ gain + (stage.N @ gain).T
    slope = stage.q + gain.T @ stage.r + cross @ offset
    return stage.A + stage.B @ gain, stage.c + stage.B @ offset, weight, slope


class _Greedy:
    """Minimizes one stage's Q-function after another.

    Where a control costs nothing, later stages cancel the value to rounding. So what is zero is
    judged by the largest curvatures and slopes that have been met.
    """

    def __init__(self) -> None:
        self._curvatures = self._slopes = np.zeros(1)

    def __call__(self, function: QFunction, stage: Stage) -> Law:
        self._curvatures = np.maximum(self._curvatures, abs(function.R.diagonal()))
        law = function.greedy(self._curvatures * (stage.R.diagonal() == 0))
        left, roots = abs(function.R @ law.offset + function.r), np.sqrt(self._curvatures)
        self._slopes = np.maximum(self._slopes, abs(function.R) @ abs(law.offset) + abs(function.r))
        typical = (self._slopes[roots > 0] / roots[roots > 0]).max(initial=0.0)
        if (left > 1e-6 * typical * roots).any():  # A slope remains where nothing curves.
            raise ConvergenceError(_UNBOUNDED)
        return law


def riccati(backward: Iterable[Stage], discount: float) -> list[Law]:
    """The optimal law for each stage, first to last, from the stages last to first."""
    laws: list[Law] = []
    greedy = _Greedy()
    for stage in backward:
        if not laws:
            value, slope = 0.0 * stage.Q, 0.0 * stage.q
        function = QFunction.of(stage, value, slope, discount)
        laws.append(function.greedy() if isinstance(value, Diagonal) else greedy(function, stage))
        # As the value of the law itself, it stays symmetric and definite under rounding.
        A, c, Q, q = _closed(stage, laws[-1])
        value, slope = Q + discount * (A.T @ value @ A), q + discount * (A.T @ (value @ c + slope))
    return laws[::-1]


def evaluated(stage: Stage, law: Law, discount: float) -> QFunction | None:
    """The Q-function of following a law for ever. None if its cost is infinite."""
    A, c, Q, q = _closed(stage, law)
    if isinstance(A, Diagonal):
        if not (discount * A.values**2 < 1).all():
            return None
        value = Diagonal(Q.values / (1 - discount * A.values**2))
        slope = (q + discount * (A @ (value @ c))) / (1 - discount * A.values)
    else:
        if discount * abs(np.linalg.eigvals(A)).max(initial=0.0) ** 2 >= 1 - 1e-12:
            return None
        value = scipy.linalg.solve_discrete_lyapunov(np.sqrt(discount) * A.T, Q, "bilinear")
        slope = np.linalg.solve(np.eye(len(A)) - discount * A.T, q + discount * A.T @ value @ c)
    return QFunction.of(stage, value, slope, discount)


def stationary(stage: Stage, discount: float) -> Law:
    """The optimal law for ever, from the algebraic Riccati equation."""
    if isinstance(stage.A, Diagonal):
        a, b, q, n, r = (m.values for m in (stage.A, stage.B, stage.Q, stage.N, stage.R))
        # The larger root of the equation, which is a quadratic in each mode.
        square = discount * b**2
        linear = r * (1 - discount * a**2) - square * q + 2 * discount * a * b * n
        constant = n**2 - q * r
        root = np.sqrt(np.maximum(linear**2 - 4 * square * constant, 0.0))
        with np.errstate(all="ignore"):
            forms = -2 * constant / (linear + root), (root - linear) / (2 * square)
        return _polished(stage, Diagonal(np.where(linear > 0, *forms)), discount, 1)
    # Doubling leaves a mode that the cost does not see as it is. If it is conserved, a trace of
    # discount makes it stable. If it grows, a small price on every state gives a first stable law.
    price = abs(stage.Q).max(initial=0.0) or abs(stage.R).max() / (abs(stage.B).max() or 1.0) ** 2
    priced = replace(stage, Q=stage.Q + 1e-6 * price * np.eye(len(stage.Q)))
    for first, factor, rounds in ((stage, 1.0, 1), (stage, 1 - 1e-9, 1), (priced, 1.0, 8)):
        with suppress(ConvergenceError):
            return _polished(stage, _doubled(first, discount * factor), discount * factor, rounds)
    raise ConvergenceError(_UNREACHABLE)


def _polished(stage: Stage, value: Any, discount: float, rounds: int) -> Law:
    """Improving the greedy law of a value gives its offset too."""
    law = QFunction.of(stage, value, 0.0 * stage.q, discount).greedy()
    for _ in range(rounds):
        if (function := evaluated(stage, law, discount)) is None:
            raise ConvergenceError(_UNREACHABLE)
        law = function.greedy()
    return law


def _doubled(stage: Stage, discount: float) -> np.ndarray:
    """The value of ever more steps, twice as many each time. SciPy's QZ takes ten times as long."""
    inverse, root = _definite_inverse(stage.R), np.sqrt(discount)
    A = root * (stage.A - stage.B @ inverse @ stage.N.T)
    G = discount * stage.B @ inverse @ stage.B.T
    value = stage.Q - stage.N @ inverse @ stage.N.T
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        for _ in range(60):
            solved = np.linalg.solve(np.eye(len(A)) + G @ value, np.hstack([A, G]))
            by_A, by_G = np.hsplit(solved, 2)
            more = A.T @ value @ by_A
            A, G, value = A @ by_A, G + A @ by_G @ A.T, value + (more + more.T) / 2
            if abs(more).max(initial=0.0) <= 1e-13 * abs(value).max(initial=0.0) < np.inf:
                return value
    raise ConvergenceError(_UNREACHABLE)


def iterate_policy(
    evaluate: Callable[[Law], QFunction | None], law: Law, relaxation: float, tolerance: float
) -> list[Law]:
    """The laws from the first to the fixed point.

    Each Q-function moves by `relaxation` towards that of the last law, and the next is greedy.
    """
    laws, function = [law], None
    for _ in range(int(60 / relaxation)):
        if (found := evaluate(laws[-1])) is None:
            raise ConvergenceError(
                "Policy iteration needs laws of finite cost, and no control gives none here. Lower "
                "`discount`, or use `lqr`, which needs no first law."
            )
        function = found if function is None else function.blend(found, relaxation)
        laws.append(function.greedy())
        before, after = (getattr(each.gain, "values", each.gain) for each in laws[-2:])
        if abs(after - before).max() <= tolerance * relaxation * abs(after).max():
            return laws
    raise ConvergenceError("Policy iteration did not settle. Raise `relaxation` or `tolerance`.")


def balanced(stage: Stage) -> tuple[Stage, np.ndarray, np.ndarray]:
    """The stage for s * states and u * controls, in which each has a cost of about one."""
    if isinstance(stage.A, Diagonal):
        return stage, np.ones(1), np.ones(1)
    value = stage.Q
    for _ in range(4):  # A state may reach the cost only through others.
        value = stage.Q + stage.A.T @ value @ stage.A
    weights = value.diagonal(), stage.R.diagonal() + (stage.B * (value @ stage.B)).sum(axis=0)
    s, u = (np.sqrt(np.where(w > 0, w, w.max(initial=0.0) or 1.0).clip(1e-300)) for w in weights)
    rows = s[:, None]
    A, B, Q, N = rows * stage.A / s, rows * stage.B / u, stage.Q / rows / s, stage.N / rows / u
    return Stage(A, B, s * stage.c, Q, N, stage.R / u[:, None] / u, stage.q / s, stage.r / u), s, u


def holding(stage: Stage, law: Law, target: np.ndarray) -> Law:
    """The same gain, with the offset that holds a state, or the nearest that the controls can."""
    if isinstance(stage.A, Diagonal):
        control = (target - stage.A @ target - stage.c) / stage.B.values
        return replace(law, offset=control - law.gain @ target)
    closed = np.eye(len(target)) - stage.A - stage.B @ law.gain
    try:
        settled = np.linalg.solve(closed, np.column_stack([stage.B, stage.c]))
    except np.linalg.LinAlgError:
        raise InputError(
            "A mode neither decays nor feels the controls, so no state can be held."
        ) from None
    # Nearest in the cost's own measure of a state, with a trace of every state to settle ties.
    weight = stage.Q + 1e-10 * (abs(stage.Q).max() or 1.0) * np.eye(len(target))
    values, vectors = np.linalg.eigh((weight + weight.T) / 2)
    root = (vectors * np.sqrt(abs(values))).T
    return replace(
        law, offset=np.linalg.lstsq(root @ settled[:, :-1], root @ (target - settled[:, -1]))[0]
    )
