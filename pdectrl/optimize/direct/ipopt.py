"""Hands a sparse program with its own derivatives to IPOPT, through CasADi."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import casadi
import numpy as np

from pdectrl.optimize.direct.sizes import Scales
from pdectrl.optimize.direct.transcription import Sum, Transcription

INTERRUPTED = "Interrupted"
_QUIET = {"print_level": 0, "sb": "yes"}


@dataclass(frozen=True, eq=False)
class Outcome:
    unknowns: np.ndarray
    x: np.ndarray
    status: str
    history: list[float]
    multipliers: np.ndarray
    may_be_saddle: bool

    @property
    def converged(self) -> bool:
        return self.status in ("Solve_Succeeded", "Solved_To_Acceptable_Level")


class _Function(casadi.Callback):
    """A Python function that reads and writes CasADi's own buffers."""

    def __init__(
        self,
        name: str,
        inputs: Sequence[int],
        outputs: Sequence[casadi.Sparsity],
        compute: Callable[..., Sequence[Any]],
        errors: list[BaseException],
    ) -> None:
        super().__init__()
        self._inputs, self._outputs, self._compute, self._errors = inputs, outputs, compute, errors
        self.construct(name, {})

    def get_n_in(self) -> int:
        return len(self._inputs)

    def get_n_out(self) -> int:
        return len(self._outputs)

    def get_sparsity_in(self, index: int) -> casadi.Sparsity:
        return casadi.Sparsity.dense(self._inputs[index])

    def get_sparsity_out(self, index: int) -> casadi.Sparsity:
        return self._outputs[index]

    def has_eval_buffer(self) -> bool:
        return True

    def eval_buffer(self, arguments: Sequence[Any], results: Sequence[Any]) -> int:
        # CasADi would print an exception and carry on, so keep it for the caller, and fail fast.
        try:
            if self._errors:
                return 1
            given = zip(arguments, self._inputs, strict=True)
            inputs = [np.zeros(n) if a is None or not n else np.frombuffer(a) for a, n in given]
            with np.errstate(all="ignore"):
                for result, compute in zip(results, self._compute(*inputs), strict=True):
                    if result is not None and len(result):
                        np.frombuffer(result)[:] = compute()
        except BaseException as error:
            self._errors.append(error)
        return len(self._errors)


def _sparsity(matrix: Sum) -> casadi.Sparsity:
    pattern = matrix.transposed
    return casadi.Sparsity(*matrix.shape, pattern.starts.tolist(), pattern.columns.tolist())


def run_ipopt(
    program: Transcription,
    scales: Scales,
    multipliers: np.ndarray,
    options: dict[str, Any],
    on_step: Callable[[], Any],
    stiffness: np.ndarray,
) -> Outcome:
    """Where `stiffness` is not zero, a spring takes the place of an unknown's bounds."""
    n, m, unit = program.size, len(program.low), scales.unit
    first, second = program.jacobian_sum, program.hessian_sum
    jacobian_scale = unit[first.columns] / scales.rows[first.rows]
    hessian_scale = unit[second.columns] * unit[second.rows]

    low, high = ((bound - scales.origin) / unit for bound in (program.lower, program.upper))
    sprung = np.flatnonzero(stiffness)
    springs = stiffness[sprung] * unit[sprung] ** 2 / scales.cost
    diagonal = second.transposed.find(sprung, sprung)

    sides: list[np.ndarray] = []
    iterates = [np.zeros(n)]

    def stretch(x: np.ndarray) -> np.ndarray:
        return x[sprung] - np.clip(x[sprung], low[sprung], high[sprung])

    def point(x: np.ndarray) -> np.ndarray:
        return scales.origin + unit * x

    def f(x: np.ndarray) -> Callable[[], float]:
        return lambda: program.cost(point(x)) / scales.cost + springs @ stretch(x) ** 2 / 2

    def g(x: np.ndarray) -> Callable[[], np.ndarray]:
        return lambda: program.constraints(point(x)) / scales.rows

    def gradient(x: np.ndarray) -> np.ndarray:
        on_step()
        iterates[0] = x.copy()
        slopes = program.gradient(point(x)) * unit / scales.cost
        slopes[sprung] += springs * stretch(x)
        sides.append(np.sign(stretch(x)).astype(np.int8))
        changes = np.count_nonzero(np.diff(sides[-4:], axis=0), axis=1)
        if len(changes) == 3 and changes[2] > 2 + len(sprung) / 100 + changes[0] / 2:
            slopes[:] = np.nan  # The active set is not settling, and this stops IPOPT.
        return slopes

    def hessian(x: np.ndarray, weight: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        weights = weight[0] / scales.cost, multipliers / scales.rows
        data = program.hessian(point(x), *weights) * hessian_scale
        data[diagonal] += weight[0] * springs * (stretch(x) != 0)
        return data

    errors: list[BaseException] = []
    one, dense = casadi.Sparsity.dense(1), casadi.Sparsity.dense
    cost = _Function("f", [n], [one], lambda x: [f(x)], errors)
    constraints = _Function("g", [n], [dense(m)], lambda x: [g(x)], errors)
    derivatives = {
        "grad_f": _Function(
            "grad_f", [n, 0], [one, dense(n)], lambda x, p: [f(x), lambda: gradient(x)], errors
        ),
        "jac_g": _Function(
            "jac_g",
            [n, 0],
            [dense(m), _sparsity(first)],
            lambda x, p: [g(x), lambda: program.jacobian(point(x)) * jacobian_scale],
            errors,
        ),
        "hess_lag": _Function(
            "hess_lag",
            [n, 0, 1, m],
            [_sparsity(second)],
            lambda x, p, weight, multipliers: [lambda: hessian(x, weight, multipliers)],
            errors,
        ),
    }
    x = casadi.MX.sym("x", n)
    settings = {"print_time": False, "show_eval_warnings": False, "ipopt": options | _QUIET}
    settings |= {"no_nlp_grad": True, "calc_lam_p": False} | derivatives
    solver = casadi.nlpsol("direct", "ipopt", {"x": x, "f": cost(x), "g": constraints(x)}, settings)
    found = solver(
        x0=0,
        lam_g0=multipliers * scales.rows / scales.cost,
        lbx=np.where(stiffness, -np.inf, low),
        ubx=np.where(stiffness, np.inf, high),
        lbg=program.low / scales.rows,
        ubg=program.high / scales.rows,
    )
    stats = solver.stats()
    if errors and not isinstance(errors[0], KeyboardInterrupt):
        raise errors[0]
    interrupted = errors or stats["return_status"] == "NonIpopt_Exception_Thrown"
    steps = stats.get("iterations", {"obj": []})
    history = [value * scales.cost for value in steps["obj"]]
    # IPOPT tests only the slopes. It has seen the curvature if its last step needed no correction.
    doubtful = len(history) < 2 or steps["regularization_size"][-1] > 0
    last = iterates[0] if interrupted else found["x"].full().ravel()
    reached = np.clip(point(last), program.lower, program.upper)
    status = INTERRUPTED if interrupted else stats["return_status"]
    multipliers = found["lam_g"].full().ravel() * scales.cost / scales.rows
    return Outcome(*program.unpack(reached), status, history, multipliers, doubtful)
