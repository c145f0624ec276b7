"""What can choose the controls of a simulation: arrays, results, policies and agents."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pdectrl.arguments import require_function, require_known
from pdectrl.assembly.clock import transferred
from pdectrl.errors import InputError
from pdectrl.forms import values
from pdectrl.forms.symbols import ControlVariable
from pdectrl.model.episode import Episode
from pdectrl.model.instances import checked_value
from pdectrl.model.interface import interface_of
from pdectrl.model.model import Model
from pdectrl.model.result import Result

# From an episode to its next controls: [row, instance].
Driver = Callable[[Episode], np.ndarray]


class Feedback:
    """A policy as a driver. `batched` says whether it can act for several instances at once."""

    def __init__(self, policy: Any) -> None:
        self._policy = policy
        self.batched = bool(getattr(policy, "batched", False))
        self.read_truth = False

    def __call__(self, episode: Episode) -> np.ndarray:
        model, policy = episode.model, self._policy
        if episode.steps == 0 and hasattr(policy, "reset"):
            policy.reset()
        observation = interface_of(model.problem).observation(episode, self.batched)
        chosen = policy(observation)
        self.read_truth |= observation.read_truth
        if not isinstance(chosen, Mapping):
            raise InputError(
                f"The policy returned {chosen!r:.80}. It must return a dict with a value for each "
                f"of the controls {[control.name for control in model.problem.controls]}."
            )
        controls = _idle(episode)
        for name, value in chosen.items():
            control = _control(model, name)
            if self.batched:
                rows = _rows(model, control, value, len(episode.instances), "instance")
            else:
                rows = _row(episode, control, value, episode.steps)
            controls[model.control_rows(control)] = rows
        return np.clip(controls, model.lower, model.upper)


class Agent:
    """Anything with stable-baselines3's `predict`, acting as it would in the environment."""

    read_truth = False

    def __init__(self, agent: Any) -> None:
        self._agent, self._state = agent, None
        # Only stable-baselines3's own classes are known to take a batch.
        self.batched = hasattr(agent, "observation_space")

    def __call__(self, episode: Episode) -> np.ndarray:
        interface, count = interface_of(episode.model.problem), len(episode.instances)
        expected = getattr(getattr(self._agent, "observation_space", None), "shape", None)
        if expected not in (None, (interface.size,)):
            raise InputError(
                f"The agent takes observations of shape {expected}, but this problem gives "
                f"({interface.size},). Use the problem that it was trained on."
            )
        if episode.steps == 0:
            self._state = None
            getattr(self._agent, "reset", lambda: None)()
        vectors = interface.vectors(episode)
        memory: dict[str, Any] = {} if self._state is None else {"state": self._state}
        seen = vectors if self.batched else vectors[0]
        answer = self._agent.predict(seen, deterministic=True, **memory)
        if not isinstance(answer, tuple) or len(answer) != 2:
            raise InputError("An agent's predict must return (action, state), as SB3's does.")
        actions, self._state = answer
        return interface.controls(actions, count)


class Schedule:
    """Controls that are fixed in advance. `extend` holds a result's controls beyond its ends."""

    batched, read_truth = True, False

    def __init__(self, source: Mapping[str, Any] | Result, extend: bool = False) -> None:
        self._source, self._extend = source, extend
        self._tables: dict[ControlVariable, Any] = {}

    def __call__(self, episode: Episode) -> np.ndarray:
        if episode.steps == 0:
            self._tables = self._tabulate(episode)
        return self._at(episode, episode.steps)

    def in_advance(self, episode: Episode) -> np.ndarray:
        """[row, step] for one instance, without running it."""
        self._tables = self._tabulate(episode)
        if not self._tables:
            return _idle(episode)
        return np.hstack([self._at(episode, n) for n in range(episode.model.problem.steps)])

    def _at(self, episode: Episode, step: int) -> np.ndarray:
        model, controls = episode.model, _idle(episode)
        for control, table in self._tables.items():
            known = isinstance(table, np.ndarray)
            rows = table[step] if known else _row(episode, control, table, step)
            controls[model.control_rows(control)] = rows
        return np.clip(controls, model.lower, model.upper)

    def _tabulate(self, episode: Episode) -> dict[ControlVariable, Any]:
        model, source = episode.model, self._source
        if isinstance(source, Result):
            return {c: _regridded(source, c, episode, self._extend) for c in model.problem.controls}
        return {_control(model, k): _table(model, _control(model, k), v) for k, v in source.items()}


def driver_of(controls: Any) -> Feedback | Agent | Schedule:
    if isinstance(getattr(controls, "driver", controls), Feedback | Agent | Schedule):
        return controls
    if controls is None or isinstance(controls, Mapping | Result):
        return Schedule({} if controls is None else controls)
    if hasattr(controls, "predict") and not getattr(controls, "batched", False):
        return Agent(controls)
    if callable(controls) and not values.is_symbolic(controls):
        require_function(controls, "obs", "A policy")
        return Feedback(controls)
    raise InputError(
        f"Cannot take controls from {controls!r:.80}. Give a dict such as {{'u': array}}, a "
        "policy, a result, or None for no control."
    )


def _idle(episode: Episode) -> np.ndarray:
    """No control, except that a static one keeps the value which the instance gave it."""
    model = episode.model
    return np.where(model.static[:, None], episode.z[model.controls], model.no_control)


def _control(model: Model, name: Any) -> ControlVariable:
    controls = {control.name: control for control in model.problem.controls}
    require_known([name], controls, "control")
    return controls[name]


def _row(episode: Episode, control: ControlVariable, value: Any, step: int) -> np.ndarray:
    """One step's value, as a column. An expression is taken at the middle of the step."""
    model, dofs = episode.model, episode.model.layout.dofs(control)
    given = checked_value(model, control, value, f"control {control.name!r}")
    if isinstance(given, np.ndarray):
        column = given[:, None]
    else:
        z = episode.z.copy()
        z[model.moment][1:3] = episode.starts + (step + 0.5) * model.problem.dt
        column = model.representer(given, control.space)(z)
    return column[dofs] if len(column) > len(dofs) else column


def _rows(model: Model, control: ControlVariable, value: Any, count: int, each: str) -> np.ndarray:
    """[row, count] from an array with one value for each step or instance, or one for all."""
    what, dofs = f"control {control.name!r}", model.layout.dofs(control)
    array = values.numbers(value, what, InputError)
    widths = (1, control.components, len(dofs), control.size)
    if array.ndim == 1 and len(array) == count > 1 and count in widths:
        raise InputError(
            f"The {count} numbers for {what} could be one for each {each} or one for each node. "
            f"Give an array of shape ({count}, 1) or (1, {count})."
        )
    if array.ndim < 2:
        array = array.reshape((-1, 1) if array.size == count else (1, -1))
    table = array.reshape(len(array), -1)
    if len(table) not in (1, count) or table.shape[1] not in widths:
        expected = (count, control.size) if control.space else (count,)
        raise InputError(
            f"The shape {np.shape(value)} does not fit {what}. Give the shape {expected}, with one "
            f"row for each {each}, or a single value for all."
        )
    if table.shape[1] != len(dofs):
        table = table[:, dofs % table.shape[1]]
    return np.broadcast_to(table.T, (len(dofs), count))


def _table(model: Model, control: ControlVariable, value: Any) -> Any:
    """[step, row, 1], or an expression."""
    if values.is_symbolic(value):
        return value
    if control.static and np.shape(value) == (control.size,):
        value = np.reshape(value, (1, -1))
    rows = _rows(model, control, value, model.problem.steps, "step")
    if control.static and (rows != rows[:, :1]).any():
        raise InputError(f"Control {control.name!r} is static. Give it one value for all steps.")
    return rows.T[:, :, None]


def _regridded(result: Result, control: ControlVariable, episode: Episode, extend: bool) -> Any:
    """A result's control on this mesh, and its mean over each step here: [step, row, start]."""
    model, source = episode.model, result.problem
    other = source.variables.get(control.name)
    if not isinstance(other, ControlVariable) or other.shape != control.shape:
        raise InputError(f"The result has no control like {control.name!r}. Use matching problems.")
    table = result[control.name].reshape(-1, other.size)
    if len(table) != source.steps:
        raise InputError(
            f"The result kept {control.name!r} only at some times. Run it without `keep`."
        )
    if control.space and other.space:
        table = transferred(table, other.space, control.space)
    elif other.space:
        raise InputError(f"The result's {control.name!r} is a field, but here it is one number.")
    dofs = model.layout.dofs(control)
    table = table if table.shape[1] == len(dofs) else table[:, dofs % table.shape[1]]
    times = episode.timetable[:: model.problem.substeps, 1]
    edges = (times - result.params.get("t", 0.0)) / source.dt
    edges = np.where(abs(edges - edges.round()) < 1e-9, edges.round(), edges)
    if not extend and (edges.min() < 0 or edges.max() > source.steps):
        raise InputError(
            f"The result's controls span {source.horizon:g} from t = {result.times[0]:g}, "
            f"but are needed from {times.min():g} to {times.max():g}. Match the horizon and 't'."
        )
    index = np.clip(np.floor(edges), 0, source.steps - 1).astype(int)
    if (edges[1:] <= index[:-1] + 1).all():
        return table[index[:-1]].transpose(0, 2, 1)
    area = (np.cumsum(table, axis=0) - table)[index] + (edges - index)[..., None] * table[index]
    return (np.diff(area, axis=0) / np.diff(edges, axis=0)[..., None]).transpose(0, 2, 1)
