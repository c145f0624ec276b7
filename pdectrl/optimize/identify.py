"""Fits parameters to measured trajectories, through the adjoint."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import sympy

from pdectrl.arguments import fraction, positive, require_known
from pdectrl.errors import ConvergenceError, InputError, carrying
from pdectrl.forms import values
from pdectrl.forms.constraint import Constraint
from pdectrl.forms.leaves import Leaf, Variable, leaves_in, variables_in
from pdectrl.forms.measures import dx
from pdectrl.forms.operators import grad, inner
from pdectrl.forms.symbols import ControlVariable, Data, ParameterVariable, StateVariable
from pdectrl.model.episode import Episode, model_of
from pdectrl.model.result import Result
from pdectrl.optimize.descent import Descent, Stalled
from pdectrl.optimize.merit import Box
from pdectrl.optimize.settings import guess_of
from pdectrl.problem import Problem
from pdectrl.progress import progress
from pdectrl.trajectory.derivatives import Derivatives
from pdectrl.trajectory.horizon import Horizon
from pdectrl.trajectory.metric import Metric
from pdectrl.trajectory.trajectory import Trajectory


@dataclass(frozen=True)
class Experiment:
    """`measured` has rows for some states or sensors, one for each time from the start on.

    NaN marks a missing value. `controls` and `params` are as for `simulate`.
    """

    measured: Mapping[str, Any]
    controls: Any = None
    params: Mapping[str, Any] | None = None


def identify(
    problem: Problem,
    names: Any,
    experiments: Any,
    *,
    smoothing: float = 0.0,
    tolerance: float = 1e-8,
) -> dict[str, Any]:
    """The values of the named parameters that best explain the experiments, as an instance.

    An experiment may also be a result, whose sensors count as measured. The search starts from the
    declared values, within the priors' ranges. Each name's misfit is relative to its own spread.
    `smoothing` weighs the squared gradient of a field's change against that.
    """
    model, names = (
        model_of(problem),
        list(names) if isinstance(names, list | tuple | Set) else [names],
    )
    fixed = [p.name for p in problem.parameters if not p.each_step]
    require_known(names or [""], fixed, "parameter")
    fraction(tolerance, "`tolerance`")
    smoothing = smoothing and positive(smoothing, "`smoothing`")
    if model.simulator or model.static.any():
        raise InputError(
            "identify needs a weak form without static controls. Declare them as parameters."
        )
    listed = experiments if isinstance(experiments, list | tuple) and experiments else [experiments]
    listed = [_experiment(problem, each, names) for each in listed]
    given = Episode(model, [{}], started=False).given
    observed = sorted({k for e in listed for k in e.measured})
    first = {name: model.layout.read(problem.variables[name], given)[0] for name in names}
    fitting = model_of(_fitting(problem, first, observed, smoothing))
    horizons = [Horizon(fitting, {**first, **(experiment.params or {})}) for experiment in listed]
    targets = _targets(horizons[0], listed)
    starts = [guess_of(h, _controls(problem, e)).x for h, e in zip(horizons, listed, strict=True)]
    free = horizons[0].flatten(horizons[0].static[:, None])
    misfit = _Misfit(
        [Trajectory(h, x) for h, x in zip(horizons, starts, strict=True)], targets, free
    )
    lower, upper = (
        np.where(free, bound, misfit.x) for bound in (horizons[0].lower, horizons[0].upper)
    )
    metric = Metric(misfit.trajectories[0])
    metric.balance(misfit.gradient, misfit.hessp)
    with progress("identify") as bar, np.errstate(all="ignore"):
        # Data that a field can match exactly would be chased for ever, so a tiny misfit is enough.
        descent = Descent(
            misfit, Box(metric, lower, upper), lambda _: bar.update(), negligible=1e-6
        )

        def fitted() -> dict[str, Any]:
            start = cast(_Misfit, descent.point).trajectories[0].start
            return {k: fitting.layout.read(fitting.problem.variables[k], start)[0] for k in names}

        try:
            descent.minimize(tolerance, 500)
        except Stalled as stalled:
            message = f"The fit did not converge: {stalled}. Try some `smoothing`."
            raise ConvergenceError(message, fitted()) from None
        except KeyboardInterrupt as interrupt:
            raise carrying(interrupt, fitted()) from None
    found = fitted()
    for name in names:
        _check_fit(cast(_Misfit, descent.point), misfit.x, name, found)
    return found


def _check_fit(misfit: _Misfit, first: np.ndarray, name: str, fitted: dict[str, Any]) -> None:
    """Refuse a value that the data did not choose."""
    horizon = misfit.trajectories[0].horizon
    model, variable = horizon.model, horizon.model.problem.variables[name]
    rows = np.zeros((len(model.lower), 1))
    rows[model.control_rows(variable)] = 1.0
    own = horizon.flatten(rows) * np.random.default_rng(0).uniform(0.5, 1, horizon.size)
    if not any(each.moved(own, 2).any() for each in misfit.trajectories):
        raise InputError(
            f"Nothing that was measured depends on {name!r}, so it cannot be fitted. Measure "
            "something that does, and give the controls that were applied."
        )
    pull = misfit.gradient * (own > 0) * ((misfit.x <= horizon.lower) | (misfit.x >= horizon.upper))
    if variable.space is None and pull.any() and misfit.value > 1e-12:
        slope, bend = pull @ pull, pull @ misfit.hessp(pull)
        # Noise alone carries a value that lies on its bound a little beyond.
        span = horizon.upper - horizon.lower
        span = np.where(np.isfinite(span), span, abs(first - misfit.x))
        is_far = (abs(pull) * slope > 0.25 * span * bend)[pull != 0].any()
        if is_far and slope**2 / 2 > 0.1 * misfit.value * bend:
            raise ConvergenceError(
                f"The data pull {name!r} beyond the range of its prior, at {fitted[name]}. Widen "
                "the prior, or check the experiment's controls and units.",
                fitted,
            )


def _experiment(problem: Problem, given: Any, names: list[str]) -> Experiment:
    if isinstance(given, Result):
        sensors = problem.sensors or [state.name for state in problem.states]
        params = {k: v for k, v in given.params.items() if k not in names}
        return Experiment({name: given[name] for name in sensors}, given, params)
    if (
        not isinstance(given, Experiment)
        or not isinstance(given.measured, Mapping)
        or not isinstance(given.params, Mapping | None)
        or not given.measured
        or set(given.params or ()) & {*names}
    ):
        raise InputError(
            "Give each experiment as a result, or as Experiment({'sensor': rows}, controls, "
            "params) whose params leave out the names to fit."
        )
    return given


def _controls(problem: Problem, experiment: Experiment) -> Any:
    if isinstance(controls := experiment.controls, Result):
        return {control.name: controls[control.name] for control in problem.controls}
    return controls


def _fitting(
    problem: Problem, first: dict[str, Any], observed: list[str], smoothing: float
) -> Problem:
    """The parameters become static controls, and what was measured becomes constraint rows."""
    new: dict[Variable, Variable] = {}

    def rewritten(value: Any) -> Any:
        if not values.is_symbolic(value):
            return value
        return value.xreplace(
            {v: Leaf(renewed(v.variable), v.component, v.axes, v.role) for v in leaves_in(value)}
        )

    def renewed(variable: Variable) -> Variable:
        if variable not in new:
            new[variable] = variable
            if isinstance(variable, ParameterVariable) and variable.name in first:
                support = getattr(variable.prior, "support", lambda: (-np.inf, np.inf))()
                lower, upper = (
                    np.broadcast_to(np.asarray(end, float), variable.size) for end in support
                )
                base = variable.name, variable.space, variable.shape
                new[variable] = ControlVariable(*base, lower=lower, upper=upper, static=True)
            elif isinstance(variable, StateVariable):
                conditions = tuple(
                    (group, tuple(map(rewritten, parts))) for group, parts in variable.dirichlet
                )
                changes = {"initial": rewritten(variable.initial), "dirichlet": conditions}
                new[variable] = replace(variable, identity=uuid.uuid4().hex, **changes)
            elif values.is_symbolic(value := getattr(variable, "value", None)) and any(
                held.name in first for held in variables_in(value)
            ):
                raise InputError(f"The value of {variable.name!r} holds a name to fit. Inline it.")
        return new[variable]

    known = {state.name: state.symbol() for state in problem.states} | dict(problem.sensors or {})
    require_known(observed, known, "state or sensor")
    cost = sympy.S.Zero
    for name, value in first.items() if smoothing else ():
        if (variable := problem.variables[name]).space:
            change = rewritten(variable.symbol()) - Data(value, variable.space)
            cost += smoothing * inner(grad(change), grad(change)) * dx
    return problem.replace(
        form=rewritten(problem.form),
        running_cost=0,
        final_cost=cost,
        constraints=[Constraint(name, rewritten(known[name]), upper=0) for name in observed],
        sensors={name: rewritten(problem[name]) for name in problem.variables},
        prior=None,
        continuing=False,
    )


def _targets(
    horizon: Horizon, experiments: list[Experiment]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each experiment the measured rows and their weights, as [row, substep]."""
    model, problem = horizon.model, horizon.model.problem
    tables = np.full((len(experiments), model.path.size, horizon.count), np.nan)
    for table, experiment in zip(tables, experiments, strict=True):
        for name, given in experiment.measured.items():
            span = model.path_limits.spans[name]
            shape = (problem.steps + 1, span.stop - span.start)
            rows = values.numbers(given, f"the measurements of {name!r}", InputError, gaps=True)
            if rows.shape not in (shape, shape[:1] if shape[1] == 1 else shape):
                raise InputError(
                    f"The measurements of {name!r} have the shape {rows.shape}. Give {shape}: a "
                    "row for the start and one for each step, with NaN where a value is missing."
                )
            table[span, problem.substeps - 1 :: problem.substeps] = rows.reshape(shape)[1:].T
    weights = np.isfinite(tables) * 1.0
    for name, span in model.path_limits.spans.items():
        if not len(seen := tables[:, span][weights[:, span] > 0]):
            raise InputError(f"{name!r} has no measured value after the start. Leave it out.")
        weights[:, span] /= len(seen) * (seen.var() or (seen**2).mean() or 1.0)
    return list(zip(np.nan_to_num(tables), weights, strict=True))


class _Misfit:
    """The sum over the experiments. They share the entries `free` of x, and keep their others."""

    def __init__(self, trajectories: list[Trajectory], targets: list, free: np.ndarray) -> None:
        self.trajectories = trajectories
        self._targets = targets
        self._free = free
        self.x = trajectories[0].x
        pairs = zip(trajectories, targets, strict=True)
        self._errors = [(each.values[2] - rows, weights) for each, (rows, weights) in pairs]
        self.value = trajectories[0].cost + sum(float((w * e**2).sum()) for e, w in self._errors)

    @cached_property
    def _derivatives(self) -> list[Derivatives]:
        return [
            Derivatives(each, [2 * w * e], [2 * w], costs=(False, k == 0))
            for k, (each, (e, w)) in enumerate(zip(self.trajectories, self._errors, strict=True))
        ]

    @cached_property
    def gradient(self) -> np.ndarray:
        return self._free * sum(each.gradient for each in self._derivatives)

    def hessp(self, direction: np.ndarray, error: float = 0.0) -> np.ndarray:
        return self._free * sum(
            each.hessp(direction * self._free, error) for each in self._derivatives
        )

    def is_within_rounding(self, direction: np.ndarray) -> bool:
        return all(each.is_within_rounding(direction) for each in self.trajectories)

    def at(self, x: np.ndarray) -> _Misfit:
        moved = [
            Trajectory(each.horizon, np.where(self._free, x, each.x)) for each in self.trajectories
        ]
        return _Misfit(moved, self._targets, self._free)
