"""Solves with a well-conditioned definite matrix, such as a mass matrix, for many right sides."""

import math

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import ArpackNoConvergence, eigsh

from pdectrl.kernels.sparse import Matrices, Pattern

_ERROR, _WORST_CONDITION, _COLUMNS = 1e-5, 60, 32


class Chebyshev:
    """A fixed polynomial in the matrix, whose scaled eigenvalues lie from `low` to `high`."""

    def __init__(self, scaled: sp.csr_array, roots: np.ndarray, low: float, high: float) -> None:
        self._order = reverse_cuthill_mckee(scaled, symmetric_mode=True)
        self._roots, self._centre = roots[self._order, None], (high + low) / 2
        step = sp.eye_array(len(roots)) - scaled[self._order][:, self._order] / self._centre
        step = sp.coo_array(step.tocsr().sorted_indices())
        self._step = Matrices(Pattern(step.shape, [step.coords]), step.data[:, None])
        self._radius = (high - low) / (high + low)
        self._degree = math.ceil(math.acosh(1 / _ERROR) / math.acosh(1 / self._radius))

    def solve(self, right: np.ndarray) -> np.ndarray:
        solution = np.empty(right.shape)
        for first in range(0, right.shape[1], _COLUMNS):
            part = self._order, slice(first, first + _COLUMNS)
            given = right[part] / (self._roots * self._centre)
            before, x, weight = np.zeros(given.shape), given.copy(), 2.0
            for _ in range(self._degree - 1):
                weight = 1 / (1 - self._radius**2 * weight / 4)
                before *= 1 / weight - 1
                before += given
                self._step.times(x, out=before)
                before, x = x, np.multiply(before, weight, out=before)
            solution[part] = x / self._roots
        return solution


def chebyshev(matrix: sp.csr_array) -> Chebyshev | None:
    """None unless the matrix is definite and well conditioned, once its diagonal is scaled."""
    roots = np.sqrt(matrix.diagonal())
    scaled = sp.csr_array(matrix / roots / roots[:, None])
    try:
        low, high = eigsh(
            scaled, 2, which="BE", v0=np.cos(roots.cumsum() / roots.min()), tol=0.01, maxiter=10
        )[0]
    except ArpackNoConvergence:
        return None
    fits = low * _WORST_CONDITION > high
    return Chebyshev(scaled, roots, 0.95 * low, 1.03 * high) if fits else None
