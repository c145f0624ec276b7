"""Kalman's rank criterion, mode by mode. Powers of a stiff matrix would lose all but a few."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
from scipy.sparse.csgraph import connected_components

from pdectrl.linear.linearize import linearize
from pdectrl.model.episode import model_of
from pdectrl.problem import Problem

# How many times its estimated rounding error a coupling must be, to count.
_MARGIN = 30 * np.finfo(float).eps


@dataclass(frozen=True, eq=False)
class Mode:
    """`eigenvalue` is its factor over a step, and `shape` has each state's part in it."""

    eigenvalue: complex
    shape: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Controllability:
    """True if the controls reach every one of the `size` directions of the state."""

    size: int
    unreachable: list[Mode]  # the slowest to decay first

    @property
    def rank(self) -> int:
        return self.size - len(self.unreachable)

    @property
    def stabilizable(self) -> bool:
        return all(abs(mode.eigenvalue) < 1 - 1e-12 for mode in self.unreachable)

    def __bool__(self) -> bool:
        return not self.unreachable

    def __repr__(self) -> str:
        values = [f"{np.real_if_close(mode.eigenvalue):.6g}" for mode in self.unreachable]
        listed = ", ".join(values[:8]) + ", ..." * (len(values) > 8)
        lost = f"; no control moves the modes with step eigenvalues {listed}" if values else ""
        return f"Controllability(rank {self.rank} of {self.size}{lost})"


def controllability(problem: Problem, about: Any = None) -> Controllability:
    """Which modes of the step, linearized about an instance, the controls cannot move."""
    linear = linearize(model_of(problem).problem.derived(_unsensed), about)
    if not linear.A.size:
        return Controllability(0, [])
    # Each state is measured by how far the controls move it in a few steps, so units play no part.
    reach, moved = np.zeros(len(linear.A)), abs(linear.B)
    for _ in linear.states:
        reach, moved = np.where(reach > 0, reach, moved.max(axis=1)), abs(linear.A) @ moved
    parts = np.split(reach, np.cumsum([len(entries) for entries in linear.states.values()])[:-1])
    scale = np.concatenate([np.full(len(part), part.max() or reach.max() or 1.0) for part in parts])
    A = linear.A * scale / scale[:, None]
    B = linear.B / scale[:, None]
    B /= np.where(B.any(axis=0), np.linalg.norm(B, axis=0), 1.0)
    values, left, right = scipy.linalg.eig(A, left=True)
    error = _MARGIN * np.linalg.norm(A, 2)
    with np.errstate(divide="ignore"):
        blur = np.minimum(error / abs((left.conj() * right).sum(axis=0)), 1e-4)
    gaps, couplings = abs(values - values[:, None]), np.linalg.norm(left.conj().T @ B, axis=1)
    count, labels = connected_components(gaps <= blur + blur[:, None], directed=False)
    lost = []
    for label in range(count):
        members = labels == label
        rows = _left_subspace(A, values, left[:, members], members)
        # Rounding mixes each mode with its neighbours, by more the nearer they are.
        noise = (
            _MARGIN + error * (couplings[~members] / gaps[members][:, ~members].min(axis=0)).sum()
        )
        block = rows @ A @ rows.conj().T
        hidden = _out_of_reach(block, rows @ B, noise, 10 * error)
        if hidden.shape[1]:
            eigenvalues, within = np.linalg.eig(hidden.conj().T @ block @ hidden)
            shapes = (
                right[:, members] @ np.linalg.lstsq(rows @ right[:, members], hidden @ within)[0]
            )
            for value, shape in zip(eigenvalues, shapes.T * scale, strict=True):
                shape = np.real_if_close(shape / shape[np.argmax(abs(shape))], 1e6)
                lost.append(Mode(complex(value), linear.fields(shape)))
    return Controllability(len(A), sorted(lost, key=lambda mode: -abs(mode.eigenvalue)))


def _unsensed(problem: Problem) -> Problem:
    return problem.replace(sensors={})


def _left_subspace(
    A: np.ndarray, values: np.ndarray, vectors: np.ndarray, members: np.ndarray
) -> np.ndarray:
    """Orthonormal rows W with W A = T W, for a cluster of eigenvalues."""
    basis, strengths, _ = np.linalg.svd(vectors, full_matrices=False)
    if strengths[-1] < 1e-3:  # A Jordan block has too few eigenvectors.
        basis = scipy.linalg.schur(
            A.T, "complex", sort=lambda v: members[np.argmin(abs(values.conj() - v))]
        )[1]
    return basis[:, : members.sum()].conj().T


def _out_of_reach(A: np.ndarray, B: np.ndarray, noise: float, error: float) -> np.ndarray:
    """What is left when the directions that B reaches, directly and through A, are taken out."""
    rest, new = np.eye(len(A), dtype=complex), B
    while rest.shape[1]:
        vectors, strengths, _ = np.linalg.svd(rest.conj().T @ new)
        if not (rank := np.count_nonzero(strengths > noise)):
            break
        shifted = A - np.trace(A) / len(A) * np.eye(len(A))
        new, rest, noise = shifted @ rest @ vectors[:, :rank], rest @ vectors[:, rank:], error
    return rest
