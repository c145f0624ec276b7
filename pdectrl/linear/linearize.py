"""A problem's step as the matrices that SciPy and python-control take."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pdectrl.errors import InputError
from pdectrl.linear.stages import Stages, check_size, with_sensors_as_rows
from pdectrl.model import equations
from pdectrl.model.episode import model_of
from pdectrl.model.instances import only
from pdectrl.model.model import Model
from pdectrl.problem import Problem


@dataclass(frozen=True, eq=False)
class Linearization:
    """x' = A x + B u and sensors C x + D u, at the cost x'Qx + 2 x'Nu + u'Ru, in deviations.

    `states` says which entries of each declared symbol x holds, in order.
    """

    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    D: np.ndarray
    Q: np.ndarray
    R: np.ndarray
    N: np.ndarray
    dt: float
    states: dict[str, np.ndarray]
    fields: Callable[[np.ndarray], dict[str, np.ndarray]] = field(repr=False)
    """From x to the deviation of each state, with all its entries."""


def linearize(problem: Problem, about: Any = None) -> Linearization:
    """One step from an instance, under the controls that it names.

    Dirichlet and algebraic unknowns are eliminated. The last control is part of x where the next
    step or a sensor depends on it, so D is zero. Q, R and N come from the cost's own curvature.
    """
    check_size(model_of(problem).problem)
    if model_of(problem).static.any():
        raise InputError("A static control is no input of a step. Declare it as a Parameter.")
    stages = Stages.about(problem.derived(with_sensors_as_rows), only(about, "A linearization"))
    model, stage, ends = stages.model, stages.stage(0), stages.ends(0)
    size, z = model.current.stop, stages.first_column
    jacobian = stages.horizon.jacobian(model.dynamics.function, stages.horizon.variables, z).scipy()
    kept, follows = _roles(model, np.diff(jacobian[:, model.earlier].tocsr().indptr) == 0)
    lift = np.eye(size)
    lift[:, follows] = 0.0
    block = jacobian[follows][:, :size].toarray()
    if len(follows):
        lift[follows] = -np.linalg.solve(block[:, follows], block @ lift)
    if problem.sensors is None:
        rows = np.concatenate([model.layout.rows[state, ""] for state in problem.states])
        sensed = lift[rows[np.isin(rows, np.append(kept, follows))]]
        delayed = np.zeros(len(sensed), bool)
    else:
        slopes = stages.horizon.jacobian(model.path, stages.horizon.variables, z).scipy().toarray()
        # A sensor with Dt is no function of the state alone, so it is an entry of x itself.
        delayed = slopes[:, model.earlier].any(axis=1) | _reads_rates(model, slopes, follows)
        sensed = np.where(delayed[:, None], 0.0, slopes[:, model.current] @ lift)
    needed = lift[stages.memory].any(axis=0) | sensed.any(axis=0)
    x = np.union1d(kept, np.flatnonzero(needed))
    extra = size + np.flatnonzero(delayed)
    into = np.pad(lift[stages.memory][:, x], ((0, 0), (0, len(extra))))
    after = ends[np.append(x, extra)]
    C = np.hstack([sensed[:, x], np.eye(len(sensed))[:, delayed]])
    rows_of = {
        name: model.layout.rows[v, ""]
        for name, v in problem.variables.items()
        if v not in problem.parameters
    }
    states = {name: np.flatnonzero(np.isin(rows, x)) for name, rows in rows_of.items()}
    order = [v.name for v in (*problem.states, *problem.controls) if len(states[v.name])]

    def fields(vector: np.ndarray) -> dict[str, np.ndarray]:
        if np.shape(vector) != (len(after),):
            raise InputError(f"Expected a vector of {len(after)} numbers, like a column of A.")
        whole = lift[:, x] @ vector[: len(x)]
        return {state.name: whole[model.layout.span(state)] for state in problem.states}

    Q = into.T @ stage.Q @ into
    return Linearization(
        A=after[:, stages.s] @ into,
        B=after[:, stages.u],
        C=C,
        D=np.zeros((len(C), len(stage.R))),
        Q=(Q + Q.T) / 2,
        R=(stage.R + stage.R.T) / 2,
        N=into.T @ stage.N,
        dt=problem.dt,
        states={name: states[name] for name in order},
        fields=fields,
    )


def _roles(model: Model, timeless: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unknowns that evolve, and those that follow from them at any one time."""
    layout, evolves = model.layout, np.zeros(model.unknowns.stop, bool)
    follows, algebraic = evolves.copy(), equations.algebraic_components(model.problem)
    for state in model.problem.states:
        pins = model.dynamics.function.outputs.rows.get((state, equations.PIN), np.zeros(0, int))
        for leaf in state.leaves():
            rows = layout.rows[state, ""][leaf.component :: state.components]
            evolves[rows], follows[rows] = leaf not in algebraic, leaf in model.determined
        evolves[pins[pins >= 0]], follows[pins[pins >= 0]] = False, True
    for variable in model.integrals.values():
        follows[layout.span(variable)] = True
    # Where an equation has another state's test function, its row is not its unknown's.
    if (follows & ~timeless)[: model.unknowns.stop - len(model.integrals)].any():
        follows &= False
    return np.flatnonzero(evolves), np.flatnonzero(follows & timeless)


def _reads_rates(model: Model, slopes: np.ndarray, follows: np.ndarray) -> np.ndarray:
    integrals = np.arange(model.unknowns.stop - len(model.integrals), model.unknowns.stop)
    return np.count_nonzero(slopes[:, np.setdiff1d(integrals, follows)], axis=1) > 0
