"""A few numbers of size one for what a network reads and writes, whatever the mesh and units."""

from dataclasses import dataclass

import numpy as np
import sympy
from scipy.linalg import block_diag

from pdectrl.errors import StepError
from pdectrl.model.episode import Episode
from pdectrl.model.instances import draw
from pdectrl.model.interface import action_map, interface_of
from pdectrl.problem import Problem

_EPISODES, _SAMPLES, _FEW, _MANY = 96, 1536, 8, 800


@dataclass(frozen=True, eq=False)
class Pilot:
    """What episodes under random actions show of a problem's scales."""

    observations: np.ndarray
    costs: np.ndarray
    ranges: dict[str, float]  # of each constraint's values

    @property
    def size(self) -> float:
        """Of a typical episode's cost."""
        return float(abs(self.costs).mean()) or 1.0


def fly_pilot(problem: Problem, rng: np.random.Generator) -> Pilot:
    interface, basis = interface_of(problem), action_basis(problem, 12)
    model, instances = interface.model, draw(problem, rng, _EPISODES)
    episode = Episode(model, instances, rng, tolerant=True)
    samples, stride = [interface.vectors(episode)], max(problem.steps * _EPISODES // _SAMPLES, 1)
    drift, costs = rng.normal(0, 0.25, (len(basis), _EPISODES)), np.zeros(_EPISODES)
    rows: dict[str, list] = {}

    def wander(_: Episode) -> np.ndarray:
        return action_map((drift + rng.normal(0, 0.25, drift.shape)).T @ basis, *interface.ranges)

    for part in episode.run(wander):
        if episode.steps == 1 and episode.failed.all():
            raise StepError(f"Every episode fails at once. {episode.reasons[0]}")
        costs += part
        if episode.steps % stride == 0:
            samples.append(interface.vectors(episode)[~episode.failed])
        for limits, function in (
            (model.path_limits, model.path),
            (model.final_limits, model.terminal),
        ):
            for name, span in limits.spans.items():
                rows.setdefault(name, []).append(function(episode.z)[span])
    ranges = {
        name: float(np.nanmax(np.ptp(np.hstack(seen), axis=1))) or 1.0
        for name, seen in rows.items()
    }
    return Pilot(
        np.vstack(samples), costs[~episode.failed] if not episode.failed.all() else costs, ranges
    )


def fit_features(
    problem: Problem, pilot: Pilot, modes: int, weakest: float
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the matrix. A field becomes the amplitudes of its principal modes."""
    mean = pilot.observations.mean(axis=0)
    cuts = np.cumsum([len(entries) for entries in interface_of(problem).fields.values()], dtype=int)
    groups = np.split(pilot.observations - mean, cuts, axis=1)
    # What varies by less than rounding is constant.
    floors = np.split(1e-10 * abs(mean), cuts)
    parts = zip(groups, floors, strict=True)
    return mean, block_diag(
        *(_modes(group, floor, modes, weakest) for group, floor in parts if group.size)
    )


def _modes(deviations: np.ndarray, floor: np.ndarray, most: int, weakest: float) -> np.ndarray:
    spread = deviations.std(axis=0)
    if len(spread) <= _FEW or not (spread > floor).any():
        weights = np.divide(1.0, spread, out=np.zeros(len(spread)), where=spread > floor)
        return np.eye(len(spread), min(len(spread), _FEW)) * weights[:, None]
    if min(deviations.shape) > _MANY:  # A sketch finds the few that are needed far faster.
        import torch

        _, found, columns = torch.svd_lowrank(torch.from_numpy(deviations), most + 10, 4)
        strengths, modes = found.numpy(), columns.numpy().T
    else:
        _, strengths, modes = np.linalg.svd(deviations, full_matrices=False)
    kept = min(np.count_nonzero(strengths > weakest * strengths[0]), most)
    # Weak modes stay somewhat small, or their noise would drown the strong ones.
    return modes[:kept].T * np.sqrt(len(deviations) / (strengths[:kept] * strengths[0]))


def action_basis(problem: Problem, most: int) -> np.ndarray:
    """[outputs, actions]. A field with more than `most` nodes is a blend of that many values."""
    layout, blocks = interface_of(problem).model.layout, []
    for control in problem.controls:
        dofs = layout.dofs(control)
        if control.space is None or len(dofs) <= most * control.components:
            blocks.append(np.eye(len(dofs)))
            continue
        points = control.space.points[dofs[:: control.components]]
        # Each centre is the node farthest from those before it.
        found = [np.linalg.norm(points - points[0], axis=1)]
        while len(found) < most:
            gaps = np.min(found, axis=0)
            centre = points[np.argmax(gaps >= (1 - 1e-6) * gaps.max())]  # Rounding breaks no tie.
            found.append(np.linalg.norm(points - centre, axis=1))
        distances = np.array(found)
        width = 1.5 * distances.min(axis=0).max()
        weights = np.exp(-1.5 * (distances**2 - distances.min(axis=0) ** 2) / width**2)
        blocks.append(np.kron(weights / weights.sum(axis=0), np.eye(control.components)))
    return block_diag(*blocks)


def local_terms(problem: Problem, pilot: Pilot) -> tuple[np.ndarray, np.ndarray]:
    """For field controls, the observed fields at the same nodes, and those differences between
    them that the problem itself takes. Others might mix units.

    Gives indices [term, 2, action] into the observation, where -1 is none, and a weight for each.
    """
    interface = interface_of(problem)
    model, fields = interface.model, interface.fields
    starts = dict(zip(fields, np.cumsum([0, *map(len, fields.values())]), strict=False))
    terms = []
    table = np.pad(pilot.observations - pilot.observations.mean(axis=0), ((0, 0), (0, 1)))
    for control in (control for control in problem.controls if control.space):
        names = [k for k in fields if k in problem and problem.variables[k].space == control.space]
        dofs = model.layout.dofs(control)
        whole = {name: starts[name] + dofs for name in names if len(fields[name]) == control.size}
        for k, (name, first) in enumerate(whole.items()):
            others = (other for other in list(whole)[:k] if _are_subtracted(problem, name, other))
            for second in (-1, *map(whole.get, others)):
                terms.append(np.full((2, len(model.lower)), -1))
                terms[-1][0, model.control_rows(control)] = first
                terms[-1][1, model.control_rows(control)] = second
    index = np.array(terms, int).reshape(-1, 2, len(model.lower))
    spread = np.array([(table[:, a] - table[:, b])[:, a >= 0].std() for a, b in index])
    # A field alone seldom needs as much gain as its distance from another.
    paired = (index[:, 1] >= 0).any(axis=1)
    size = np.where(paired | ~paired.any(), 1.0, 0.1)
    return index, np.divide(size, spread, out=np.zeros(len(index)), where=spread > 0)


def _are_subtracted(problem: Problem, *names: str) -> bool:
    a, b = (problem.variables[name].leaves()[0] for name in names)
    sums = (part for _, whole in problem.expressions() for part in whole.atoms(sympy.Add))
    factors = (part.as_coefficients_dict() for part in sums)
    return any(factor[a] == -factor[b] != 0 for factor in factors)
