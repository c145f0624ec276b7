"""Runs a problem under given controls."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pdectrl.errors import ConvergenceError, InputError, StepError
from pdectrl.forms import values
from pdectrl.memory import require_memory, within_memory
from pdectrl.model.drivers import Driver, driver_of
from pdectrl.model.episode import Episode, model_of
from pdectrl.model.failure import Failure, answer
from pdectrl.model.instances import Instance, as_list, draw_noise, generator
from pdectrl.model.model import Model
from pdectrl.model.modes import Modes, is_modal
from pdectrl.model.result import Record, Result
from pdectrl.problem import Problem
from pdectrl.progress import progress


@within_memory("Use a coarser mesh or fewer instances, or list fewer times in `keep`")
def simulate(
    problem: Problem, controls: Any = None, params: Any = None, seed: Any = None, keep: Any = None
) -> Any:
    """The result for one instance, or a list of results for a list of instances.

    `controls` is `{name: array}`, a policy, a result on any grid, or None for no control. All are
    clipped to the bounds. `seed` fixes the noise, and may be a result whose noise is met again.
    `keep` lists the times to store, by default all. In a list, an instance that fails gets a
    `Failure`, which raises StepError where it is used.
    """
    model, instances = model_of(problem), as_list(params)
    return answer(run(model, controls, instances, _noise(model, instances, seed), keep), params)


def _noise(model: Model, instances: Sequence[Instance], seed: Any) -> np.ndarray | None:
    noise = draw_noise(model, instances, generator(0 if isinstance(seed, Result) else seed))
    if noise is None or not isinstance(seed, Result):
        return noise
    names = [p.name for p in model.problem.parameters if p.each_step]
    met = seed.record.noise
    if not met:
        return None  # It was solved, with the noise at its value.
    if list(met) != names or np.hstack([*met.values()]).shape != noise.shape[:2]:
        raise InputError(
            "The result given as `seed` met no noise like this problem's. Give a number."
        )
    return np.where(np.isnan(noise), np.nan, np.hstack([*met.values()])[:, :, None])


def run(
    model: Model,
    controls: Any,
    instances: Sequence[Instance],
    noise: np.ndarray | None = None,
    keep: Any = None,
) -> list[Any]:
    """A result or a `Failure` for each instance."""
    driver, count = driver_of(controls), len(instances)
    if model.is_tensor and (modal := _by_modes(model, controls, instances, keep)):
        return modal
    # A policy with memory follows one instance at a time, and kept times need a common start.
    together = driver.batched and (keep is None or all("t" not in i for i in instances))
    batches = [slice(None)] if together else [slice(k, k + 1) for k in range(count)]
    results: list[Any] = []
    with progress("simulate", model.problem.steps * len(batches), "step") as bar:
        for batch in batches:
            own = noise if noise is None else noise[..., batch]
            episode = Episode(model, instances[batch], own, tolerant=True, patient=True)
            kept = _kept_steps(episode, keep)
            rows = len(kept) * (1 if keep is None and model.problem.substeps == 1 else 2)
            numbers = rows * model.current.stop * (count - len(results))
            require_memory(numbers, "Storing every step", "List fewer times in `keep`")
            try:
                found = enumerate(_record(episode, driver, kept, bar))
            except (ConvergenceError, StepError) as error:  # from a policy that plans
                if len(batches) == 1:
                    raise
                results.append(Failure(str(error)))
                continue
            results += [Failure(episode.reasons[k]) if episode.failed[k] else r for k, r in found]
    return results


def _by_modes(
    model: Model, controls: Any, instances: Sequence[Instance], keep: Any
) -> list[Result]:
    """With no control, or a feedback that has a law for each mode. Otherwise empty."""
    has_law = controls is None or hasattr(controls, "modal_law")
    if model.is_bounded or not has_law or not is_modal(model):
        return []
    results: list[Any] = []
    for instance in instances:
        modes = Modes(Episode(model, [instance], started=False))
        law = None if controls is None else controls.modal_law(modes)
        if law is None and controls is not None:
            return []
        try:
            results.append(modes.run(law, _kept_steps(modes.episode, keep)))
        except StepError as error:
            results.append(Failure(str(error)))
    return results


def _kept_steps(episode: Episode, keep: Any) -> np.ndarray:
    problem = episode.model.problem
    if keep is None:
        return np.arange(problem.steps + 1)
    times = values.numbers(keep, "`keep`", InputError).ravel()
    steps = (times - episode.starts[0]) / problem.dt
    missed = (abs(steps - steps.round()) > 1e-6) | (steps < -0.5) | (steps > problem.steps + 0.5)
    if missed.any() or not len(times) or isinstance(keep, bool):
        raise InputError(
            "`keep` needs one or more times at which a step ends, not "
            f"{times[missed].tolist() or keep}. Those lie {problem.dt:g} apart, from "
            f"{episode.starts[0]:.12g} to {episode.starts[0] + problem.horizon:.12g}."
        )
    return np.unique(steps.round().astype(int))


def _record(episode: Episode, driver: Driver, kept: np.ndarray, bar: Any) -> list[Result]:
    model, problem, count = episode.model, episode.model.problem, len(episode.instances)
    slots = {step: slot for slot, step in enumerate(kept.tolist())}
    # Where every substep is kept, each one's earlier values are the row before it.
    whole = len(kept) == problem.steps * problem.substeps + 1
    shape = (len(kept) * (2 - whole), model.current.stop, count)
    rows = np.empty(shape)
    earlier, current = rows[: len(kept)], rows[-len(kept) :]
    plain = {c.name: model.layout.span(c).start for c in problem.controls if c.space is None}
    picked = np.array(list(plain.values()), int)
    history = np.empty((problem.steps, len(plain), count))
    cost, worst = np.zeros(count), {c.name: np.zeros(count) for c in problem.constraints}
    for part in episode.run(driver):
        if episode.reasons and episode.failed.all():
            break
        cost += part
        history[episode.steps - 1] = episode.z[picked]
        for name, excess in episode.violations.items():
            worst[name] = np.maximum(worst[name], excess)
        if episode.steps in slots:
            current[slots[episode.steps]] = episode.z[model.current]
            if not whole:
                earlier[slots[episode.steps]] = episode.z[model.earlier]
        bar.update()
    if 0 in slots:
        earlier[0] = current[0] = episode.first[model.current]

    def result(k: int) -> Result:
        controls = {name: history[:, j : j + 1, k] for j, name in enumerate(plain)}
        before = None if whole else earlier[:, :, k]
        record = Record.of(episode, k, kept, current[:, :, k], before, controls)
        return Result(problem, float(cost[k]), {c: float(v[k]) for c, v in worst.items()}, record)

    return [result(k) for k in range(count)]
