"""Hands a sparse program with its own derivatives to IPOPT, through CasADi."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import casadi
import numpy as np

from pdectrl.interrupts import deferred_interrupt
from pdectrl.optimize.direct.sizes import Scales
from pdectrl.optimize.direct.transcription import Sum, Transcription

INTERRUPTED = "Interrupted"
_QUIET = {"print_level": 0, "sb": "yes", "option_file_name": ""}  # and no stray ipopt.opt
_SETTINGS = {"print_time": False, "show_eval_warnings": False}
_SETTINGS |= {"no_nlp_grad": True, "calc_lam_p": False}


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
    """Python functions, one for each output, that read and write CasADi's own buffers."""

    def __init__(
        self,
        name: str,
        inputs: Sequence[int],
        outputs: dict[Callable, casadi.Sparsity],
        errors: list[BaseException],
    ) -> None:
        super().__init__()
        self._inputs, self._outputs, self._errors = inputs, outputs, errors
        self.construct(name, {})

    def get_n_in(self) -> int:
        return len(self._inputs)

    def get_n_out(self) -> int:
        return len(self._outputs)

    def get_sparsity_in(self, index: int) -> casadi.Sparsity:
        return casadi.Sparsity.dense(self._inputs[index])

    def get_sparsity_out(self, index: int) -> casadi.Sparsity:
        return list(self._outputs.values())[index]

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
                for result, compute in zip(results, self._outputs, strict=True):
                    if result is not None and len(result):
                        np.frombuffer(result)[:] = compute(*inputs)
        except BaseException as error:
            self._errors.append(error)
        return len(self._errors)


def _sparsity(matrix: Sum) -> casadi.Sparsity:
    pattern = matrix.transposed
    return casadi.Sparsity(*matrix.shape, pattern.starts.tolist(), pattern.columns.tolist())


class _Scaled:
    """The program as IPOPT sees it. Where `stiffness` is not zero, a spring replaces the bounds."""

    def __init__(self, program: Transcription, scales: Scales, stiffness: np.ndarray) -> None:
        self._program, self._scales, unit = program, scales, scales.unit
        first, second = program.jacobian_sum, program.hessian_sum
        self._jacobian_scale = unit[first.columns] / scales.rows[first.rows]
        self._hessian_scale = unit[second.columns] * unit[second.rows]
        self.low, self.high = ((b - scales.origin) / unit for b in (program.lower, program.upper))
        self._sprung = sprung = np.flatnonzero(stiffness)
        self._springs = stiffness[sprung] * unit[sprung] ** 2 / scales.cost
        self._diagonal = second.transposed.find(sprung, sprung)
        self._sides: list[np.ndarray] = []
        self.iterate = np.zeros(program.size)

    def point(self, x: np.ndarray) -> np.ndarray:
        return self._scales.origin + self._scales.unit * x

    def _stretch(self, x: np.ndarray) -> np.ndarray:
        sprung = self._sprung
        return x[sprung] - np.clip(x[sprung], self.low[sprung], self.high[sprung])

    def cost(self, x: np.ndarray, *_: Any) -> float:
        energy = self._springs @ self._stretch(x) ** 2 / 2
        return self._program.cost(self.point(x)) / self._scales.cost + energy

    def constraints(self, x: np.ndarray, *_: Any) -> np.ndarray:
        return self._program.constraints(self.point(x)) / self._scales.rows

    def gradient(self, x: np.ndarray, *_: Any) -> np.ndarray:
        self.iterate, stretch = x.copy(), self._stretch(x)
        slopes = self._program.gradient(self.point(x)) * self._scales.unit / self._scales.cost
        slopes[self._sprung] += self._springs * stretch
        self._sides = [*self._sides[-3:], np.sign(stretch).astype(np.int8)]
        changes = np.count_nonzero(np.diff(self._sides, axis=0), axis=1)
        if len(changes) == 3 and changes[2] > 2 + len(stretch) / 100 + changes[0] / 2:
            slopes[:] = np.nan  # The active set is not settling, and this stops IPOPT.
        return slopes

    def jacobian(self, x: np.ndarray, *_: Any) -> np.ndarray:
        return self._program.jacobian(self.point(x)) * self._jacobian_scale

    def hessian(self, x: np.ndarray, _: Any, weight: np.ndarray, duals: np.ndarray) -> np.ndarray:
        weights = weight[0] / self._scales.cost, duals / self._scales.rows
        data = self._program.hessian(self.point(x), *weights) * self._hessian_scale
        data[self._diagonal] += weight[0] * self._springs * (self._stretch(x) != 0)
        return data


def run_ipopt(
    program: Transcription,
    scales: Scales,
    multipliers: np.ndarray,
    options: dict[str, Any],
    on_step: Callable[[], Any],
    stiffness: np.ndarray,
) -> Outcome:
    n, m, scaled = program.size, len(program.low), _Scaled(program, scales, stiffness)

    def gradient(*arguments: np.ndarray) -> np.ndarray:
        on_step()
        return scaled.gradient(*arguments)

    with deferred_interrupt() as errors:
        f = {scaled.cost: casadi.Sparsity.dense(1)}
        g = {scaled.constraints: casadi.Sparsity.dense(m)}
        parts: dict[str, tuple[list[int], dict]] = {
            "f": ([n], f),
            "g": ([n], g),
            "grad_f": ([n, 0], f | {gradient: casadi.Sparsity.dense(n)}),
            "jac_g": ([n, 0], {**g, scaled.jacobian: _sparsity(program.jacobian_sum)}),
            "hess_lag": ([n, 0, 1, m], {scaled.hessian: _sparsity(program.hessian_sum)}),
        }
        functions = {name: _Function(name, *part, errors) for name, part in parts.items()}
        x = casadi.MX.sym("x", n)
        problem = {"x": x, "f": functions["f"](x), "g": functions["g"](x)}
        settings = {name: functions[name] for name in ("grad_f", "jac_g", "hess_lag")} | _SETTINGS
        solver = casadi.nlpsol("direct", "ipopt", problem, settings | {"ipopt": options | _QUIET})
        found = solver(
            x0=0,
            lam_g0=multipliers * scales.rows / scales.cost,
            lbx=np.where(stiffness, -np.inf, scaled.low),
            ubx=np.where(stiffness, np.inf, scaled.high),
            lbg=program.low / scales.rows,
            ubg=program.high / scales.rows,
        )
        stats, (last, duals) = solver.stats(), (found[k].full().ravel() for k in ("x", "lam_g"))
        status = stats["return_status"]
        if status == "NonIpopt_Exception_Thrown" or KeyboardInterrupt in map(type, errors):
            status, last, errors[:] = INTERRUPTED, scaled.iterate, []
        del solver, functions, problem, settings, found, x  # Their destructors would swallow it.
    steps = stats.get("iterations", {"obj": []})
    history = [value * scales.cost for value in steps["obj"]]
    # IPOPT has seen the curvature if, with settled multipliers, its last step needed no correction.
    doubtful = len(history) < 4 or steps["regularization_size"][-1] > 0
    reached = program.unpack(np.clip(scaled.point(last), program.lower, program.upper))
    return Outcome(*reached, status, history, duals * scales.cost / scales.rows, doubtful)
