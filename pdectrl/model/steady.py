"""States at rest."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pdectrl.arguments import require_known
from pdectrl.errors import InputError
from pdectrl.forms.leaves import Difference
from pdectrl.forms.symbols import Parameter
from pdectrl.model.episode import Episode, model_of
from pdectrl.model.failure import Failure, answer
from pdectrl.model.instances import Instance, as_list
from pdectrl.model.model import Model
from pdectrl.problem import Problem

_INERTIA = "inertia of steady"
_STEPS = 300


def steady(problem: Problem, controls: Any = None, params: Any = None) -> Any:
    """The instance at which every `Dt` vanishes, stable or not, or a list for a list of instances.

    `controls` is `{name: value}`, held constant. The search starts from the instance's state, and
    the time is frozen at its "t". What the equations conserve keeps its starting value.
    """
    if model_of(problem).simulator:
        raise InputError("steady needs a weak form. With a simulator, simulate until it settles.")
    if not isinstance(controls or {}, Mapping):
        raise InputError("Give `controls` as {name: value}, with one value for all time.")
    require_known(controls or {}, [control.name for control in problem.controls], "control")
    found = [_rest(problem, {**instance, **(controls or {})}) for instance in as_list(params)]
    return answer(found, params)


def _weighted(problem: Problem) -> Model:
    """One implicit step with a factor on each Dt. At zero, it is the steady problem."""
    inertia = Parameter(_INERTIA, 0.0)
    form = problem.form.xreplace({d: inertia * d for d in problem.form.atoms(Difference)})
    # A sensor for each symbol keeps those that stand only in the costs.
    sensors = {name: problem[name] for name in problem.variables} | {_INERTIA: inertia}
    return Model(Problem(form=form, horizon=problem.dt, steps=1, sensors=sensors), {})


def _rest(problem: Problem, instance: Instance) -> dict[str, Any] | Failure:
    model = problem.derived(_weighted)
    z = Episode(model, [instance]).z
    z[model.controls] = np.clip(z[model.controls], model.lower, model.upper)
    z[model.earlier] = z[model.current]
    if (failures := model.dynamics.bound(z)(z)) and not _relax(model, z):
        return Failure(
            f"No steady state was found: {failures[0]}. There may be none for these controls; if "
            "there is, give a state near it in `params`."
        )
    named = [*problem.states, *(c for c in problem.controls if c.name in instance)]
    return {**instance, **{v.name: model.layout.read(v, z)[0] for v in named}}


def _relax(model: Model, z: np.ndarray) -> bool:
    """Take ever longer implicit steps, which need no good guess and keep what is conserved."""
    inertia, factor = z[model.layout.span(model.problem.variables[_INERTIA])], 1.0
    states = [model.layout.span(state) for state in model.problem.states]
    sizes = np.zeros(len(states))
    for _ in range(_STEPS):
        inertia[:] = factor
        z[model.earlier] = before = z[model.current].copy()
        if model.dynamics.bound(z)(z):
            factor *= 10
        else:
            sizes = np.maximum(sizes, [abs(z[span]).max() for span in states])
            changes = np.array([abs(z[span] - before[span]).max() for span in states])
            if factor <= 1e-2 and (changes <= 1e-10 * sizes).all():
                return True
            factor /= 3
        if not 1e-30 < factor < 1e6:
            break
    return False
