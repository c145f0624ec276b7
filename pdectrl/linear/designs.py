"""The laws of one instance: from dense matrices, or mode by mode."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pdectrl.errors import InputError
from pdectrl.forms.leaves import Variable
from pdectrl.linear import quadratic
from pdectrl.linear.kalman import Filter
from pdectrl.linear.quadratic import Diagonal, Law
from pdectrl.linear.stages import Stage, Stages, check_size, start_of, with_sensors_as_rows
from pdectrl.model.episode import model_of
from pdectrl.model.instances import Instance
from pdectrl.model.modes import CONTROL, NEW, OLD, Modes, Slab
from pdectrl.problem import Problem


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to get from stages to laws. `forever` gives iterates, with the stationary law last."""

    discount: float
    forever: Callable[[Stage], list[Law]] | None
    about: Instance | None

    def laws(self, stage: Callable[[int, bool], Stage], steps: int, target: Any) -> list[Law]:
        """One for each step, or the iterates of one for ever."""
        if self.forever is None:
            return quadratic.riccati(
                (stage(n, n == steps - 1) for n in range(steps)[::-1]), self.discount
            )
        first, later = stage(0, False), (stage(n, False) for n in range(1, steps))
        for other in later:
            pairs = zip(first.arrays(), other.arrays(), strict=True)
            if not all(np.allclose(a, b, 1e-9, 1e-12 * abs(a).max(initial=0)) for a, b in pairs):
                raise InputError(
                    "The equations or the cost change with time, so no one law is optimal for "
                    "ever. Use lqr with infinite=False."
                )
        scaled, states, controls = quadratic.balanced(first)
        laws = self.forever(scaled)
        if target is not None:
            laws[-1] = quadratic.holding(scaled, laws[-1], states * target)
        if scaled is first:
            return laws
        return [Law(law.gain * states / controls[:, None], law.offset / controls) for law in laws]


def modal_stage(slab: Slab, step: int, final: bool) -> Stage:
    """The slab's cost in (y', y, u), with y' eliminated."""

    def total(tables: tuple[dict, ...], key: Any) -> Any:
        return sum(table[key] for table in tables[: 1 + final] if key in table)

    a, b, c = slab.a, slab.b, slab.c[step % len(slab.c)]
    new, new_old, new_control = (total(slab.H, (NEW, k)) for k in (NEW, OLD, CONTROL))
    loads = tuple({k: g[step % len(g)] for k, g in table.items()} for table in slab.g)
    slope = new * c + total(loads, NEW) / 2
    Q = (new * a + new_old) * a + total(slab.H, (OLD, OLD))
    R = (new * b + new_control) * b + total(slab.H, (CONTROL, CONTROL))
    N = new * a * b + (new_old * b + new_control * a + total(slab.H, (OLD, CONTROL))) / 2
    q = a * slope + (new_old * c + total(loads, OLD)) / 2
    r = b * slope + (new_control * c + total(loads, CONTROL)) / 2
    return Stage(Diagonal(a), Diagonal(b), c, Diagonal(Q), Diagonal(N), Diagonal(R), q, r)


class DenseDesign:
    def __init__(self, problem: Problem, recipe: Recipe, instance: Instance, sensed: bool) -> None:
        check_size(problem, 1 if recipe.forever else problem.steps)
        source = problem.derived(with_sensors_as_rows) if sensed else problem
        about, steps = {**instance, **(recipe.about or {})}, problem.steps
        local = recipe.about is not None and not model_of(problem).is_linear_quadratic
        stages = Stages.about(source, about) if local else Stages.of_linear(source, instance)
        self._stages, self.model = stages, stages.model
        target = None if recipe.about is None else start_of(self.model, about)[stages.memory]
        laws = recipe.laws(lambda n, final: stages.stage(0 if local else n, final), steps, target)
        self.laws = laws[-1:] if recipe.forever else laws
        self.iterates = laws if recipe.forever else []
        steady = local or bool(recipe.forever)
        self._filter = Filter(problem, stages, instance, steady) if sensed else None

    def act(self, step: int, seen: Mapping[str, Any], before: np.ndarray | None) -> np.ndarray:
        model, law = self.model, self.laws[min(step, len(self.laws) - 1)]
        if self._filter:
            return law.gain @ self._filter.estimate(step, seen, before) + law.offset
        current = np.zeros(model.current.stop)
        for variable in (*model.problem.states, *model.problem.controls):
            if variable in model.remembered:
                value = _observed(seen, variable)
                current[model.layout.span(variable)] = value[model.layout.dofs(variable)]
        return law.gain @ current[self._stages.memory] + law.offset


class ModalDesign:
    def __init__(self, modes: Modes, recipe: Recipe) -> None:
        self.modes, self._recipe, self.model = modes, recipe, modes.model
        self.iterates: list[Law] = []

    @cached_property
    def _target(self) -> np.ndarray | None:
        about, model, given = self._recipe.about, self.model, self.modes.episode.instances[0]
        if about is None:
            return None
        named = about.get(model.problem.states[0].name)
        for parameter in model.problem.parameters if len(about) == 1 else ():
            if parameter.space == model.space and _is(named, parameter.symbol()):
                return self.modes.field(model.layout.span(parameter))
        return self.modes.into(start_of(model, {**given, **about})[model.unknowns])

    def __call__(self, slab: Slab) -> tuple[np.ndarray, np.ndarray]:
        """The gains and the offsets of some modes."""
        target, recipe = None if self._target is None else self._target[slab.modes], self._recipe
        varies = len(slab.c) > 1 or any(len(g) > 1 for g in slab.g[0].values())
        steps = self.model.problem.steps if varies or not recipe.forever else 1
        laws = recipe.laws(lambda n, final: modal_stage(slab, n, final), steps, target)
        laws = laws[-1:] if recipe.forever else laws
        return np.array([law.gain.values for law in laws]), np.array([law.offset for law in laws])

    @cached_property
    def _tables(self) -> list[np.ndarray]:
        return [np.hstack(parts) for parts in zip(*map(self, self.modes.slabs()), strict=True)]

    def act(self, step: int, seen: Mapping[str, Any], before: np.ndarray | None) -> np.ndarray:
        gain, offset = (table[min(step, len(table) - 1)] for table in self._tables)
        state = self.modes.into(_observed(seen, self.model.problem.states[0]))
        return self.modes.out_of(gain * state + offset)


def _observed(seen: Mapping[str, Any], variable: Variable) -> np.ndarray:
    value = np.ravel(seen.get(variable.name, ())).astype(float)
    if len(value) != variable.size:
        raise InputError(
            f"The policy needs {variable.size} number(s) for {variable.name!r}, not {len(value)}. "
            "Design it on the problem that it runs on."
        )
    return value


def _is(value: Any, symbol: Any) -> bool:
    return not isinstance(value, np.ndarray) and value == symbol
