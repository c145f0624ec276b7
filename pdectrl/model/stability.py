"""Refuses an explicit step that would amplify what the equations damp."""

import math
from typing import Any

import numpy as np
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigs

from pdectrl.kernels.linear import SingularError
from pdectrl.model.model import Model

_DENSE = 1000


class Stability:
    """Checks the first substep by its eigenvalues, and later ones if the linearization changes.

    A power iteration, carried from step to step, tells when eigenvalues are needed again.
    """

    def __init__(self, model: Model) -> None:
        dynamics = model.dynamics
        self._model, self._links = model, dynamics.function.jacobian(dynamics.old)
        self.is_constant = dynamics.derivative.is_constant and self._links.is_constant
        self._probe: np.ndarray | None = None

    def check(self, z: np.ndarray, failed: np.ndarray) -> dict[int, str]:
        """The reason for each member whose step is unstable, unless it has `failed` already."""
        first = self._probe is None
        if self.is_constant and not first:
            return {}
        if self._probe is None:
            self._probe = np.random.default_rng(0).normal(
                size=(self._model.unknowns.stop, z.shape[1])
            )
        try:
            change = self._change(z)
        except SingularError:
            return {}  # The step itself will say so.
        with np.errstate(all="ignore"):
            for _ in range(60 if first else 4):
                growth = np.linalg.norm(moved := change(self._probe), axis=0)
                self._probe = np.where(growth > 0, moved / growth, self._probe)
        growth, unstable = np.nan_to_num(growth), {}
        suspects = np.flatnonzero(~failed & (first | (growth > 1.9)))
        for k in suspects[np.argsort(-growth[suspects])].tolist():
            if not (reason := self._instability(z[:, [k]].copy(), growth[k])):
                break
            unstable[k] = reason
        return unstable

    def _change(self, z: np.ndarray) -> Any:
        """What a step adds to a small disturbance: dt times the rates, in the eigenbasis."""
        dynamics = self._model.dynamics
        matrix = dynamics.function.matrix(z)
        inverse = dynamics.inverse(dynamics.derivative.at(z, matrix))
        links = self._links.at(z, matrix)
        return lambda x: -inverse.solve(links.times(x)) - x

    def _instability(self, z: np.ndarray, largest: float) -> str:
        model, change, size = self._model, self._change(z), self._model.unknowns.stop
        if size <= _DENSE:
            found = np.linalg.eigvals(change(np.eye(size)))
        else:
            # The largest eigenvalues limit diffusion. Convection is limited by those of the whole
            # step that lie farthest out. Where ARPACK gives up, the power iteration's size remains.
            found = np.concatenate(
                [[-largest], *(_outermost(change, size, shift) for shift in (0, 1))]
            )
        problem, dt = model.problem, model.step.dt
        # An undamped wave always grows a little. That passes until it would double.
        allowed = np.where(abs(found) > 1, 1 + 1e-9, 2 ** (1 / (problem.steps * problem.substeps)))
        unstable = found[(found.real <= 1e-7 * abs(found)) & (abs(1 + found) > allowed)] / dt
        if not len(unstable):
            return ""
        rates = found[(found.real <= 1e-7 * abs(found)) & (found != 0)] / dt
        damped = -2 * rates.real / abs(rates) ** 2
        limits = np.where(-rates.real > 1e-7 * abs(rates), damped, 0.0)
        doubling = 2 * math.log(2) / (problem.horizon * abs(rates) ** 2)
        limit = np.maximum(limits, np.minimum(doubling, 1 / abs(rates))).min()
        return (
            f"the explicit step of {dt:.6g} is unstable. The largest stable step is {limit:.6g}: "
            f"use substeps={math.ceil(problem.dt / limit)} or more steps, or an implicit scheme"
        )


def _outermost(change: Any, size: int, shift: float) -> np.ndarray:
    """The eigenvalues of the change that lie farthest from -shift."""
    operator = LinearOperator(
        (size, size), lambda x: change(x.reshape(-1, 1).copy())[:, 0] + shift * x, dtype=float
    )
    start = np.cos(np.arange(size) ** 2.0)
    try:
        return eigs(operator, 2, v0=start, ncv=40, tol=1e-4, maxiter=30)[0] - shift
    except ArpackNoConvergence as partial:
        return partial.eigenvalues - shift
