"""Chooses the panels for some series, and lays them out."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

from pdectrl.plots import panels
from pdectrl.plots.canvas import arrange
from pdectrl.plots.panels import Move, Scale
from pdectrl.plots.raster import Raster, View, drawn
from pdectrl.plots.series import Series
from pdectrl.problem import Problem
from pdectrl.spaces.wavelets import Wavelets


def view_of(problem: Problem, cut: Any = None, angles: Any = None) -> View:
    """The view that was asked for. Unasked, a slice if the surface holds only given values."""
    mesh = problem.mesh
    if cut is None and angles is None and mesh is not None and mesh.dim == 3:
        for state in problem.states:
            given = [mesh.sides_in(group) for group, _ in state.dirichlet]
            if isinstance(state.space, Wavelets) or (
                given and np.isin(mesh.sides_in(), np.concatenate(given)).all()
            ):
                cut = "z"
    return View.of(mesh, cut, angles)


def _grouped(series: Iterable[Series], key: Callable[[Series], Any]) -> list[list[Series]]:
    groups: dict[Any, list[Series]] = {}
    for each in series:
        groups.setdefault(key(each), []).append(each)
    return list(groups.values())


def _numbers(series: list[Series]) -> list[list[Series]]:
    """Units are unknown, so only a vector's parts and controls with equal bounds share axes."""
    groups = _grouped(
        series, lambda s: (s.fixed, s.control, s.bounds if s.control else s.name.split("[")[0])
    )
    return groups if len(groups) <= 5 else _grouped(series, lambda s: (s.fixed, s.control))


class Scene:
    """The panels of some series. Fields are shown at `times`, or in 1D with `maps` at all.

    A `live` scene is given its rows one at a time, so its numbers are bars and not curves.
    """

    def __init__(
        self,
        series: list[Series],
        times: list[float],
        view: View,
        ax: Any = None,
        maps: bool = False,
        live: bool = False,
        **colours: Any,
    ) -> None:
        rasters = cache(lambda mesh, on: Raster(mesh, view, on, 400 if mesh.dim > 1 else 1000))
        self._raster = lambda s: rasters(drawn(s.space.mesh), s.on)
        self._moves: list[Move] = []
        self._fields = [
            (group, Scale(**colours))
            for group in _grouped((s for s in series if s.space), lambda s: s.name)
        ]
        numbers = _numbers([s for s in series if not s.space])
        cells = [self._cells(group, times, maps) for group, _ in self._fields]
        counts = [len(each) or 1 for each in cells]
        rows, size = self._layout(counts, [live or group[0].fixed for group in numbers], numbers)
        self.axes = arrange(ax, rows, size)
        free = iter(self.axes)
        for (group, scale), shown in zip(self._fields, cells, strict=True):
            if not shown:
                lines = [(s, self._raster(s)) for s in group]
                self._moves.append(panels.profiles(next(free), lines, times, scale))
                continue
            for s, time in shown:
                if time is None:
                    panels.space_time(next(free), s, self._raster(s), scale)
                else:
                    self._moves.append(panels.field(next(free), s, self._raster(s), time, scale))
            scale.colourbar()
        for group, each in zip(numbers, free, strict=True):
            still = live or group[0].fixed
            self._moves.append(
                panels.bars(each, group, Scale()) if still else panels.curves(each, group)
            )

    def move(self, time: float) -> None:
        for move in self._moves:
            move(time)

    def hold(self, times: Iterable[float]) -> None:
        """Widen the scales to what these times will show, so that they stay still."""
        for group, scale in self._fields:
            for s in group:
                for index in {s.index(time) for time in times}:
                    scale.hold(panels.strength(self._raster(s).sample(s.space, s.rows[index])))

    @staticmethod
    def _cells(group: list[Series], times: list[float], maps: bool) -> list[tuple[Series, Any]]:
        """A field's images, each with its time. There are none if lines show it."""
        if group[0].space.mesh.dim > 1:
            return [(s, time) for time in (times[:1] if group[0].fixed else times) for s in group]
        return [(s, None) for s in group] if maps and all(len(s.rows) > 1 for s in group) else []

    def _layout(self, counts: list[int], bars: list[bool], numbers: list) -> tuple[list[int], Any]:
        """The panels in each row, the figure's width and the rows' heights."""
        panel, height = 4.4, 3.0
        if self._fields and (raster := self._raster(self._fields[0][0][0])).mesh.dim > 1:
            ratio = np.clip(np.ptp(raster.axes[1]) / np.ptp(raster.axes[0]), 0.2, 1.5)
            panel = 3.6 / min(ratio, 1) ** 0.3
            height = (panel - 0.9) * ratio + 0.8
        # Low panels are wide, so they are stacked.
        most = 1 if height < 2 else 2 if sum(counts) == 4 else 3
        if max(counts, default=0) <= 1:  # Lone panels stand side by side.
            counts = [len(counts)]
        else:
            runs = max(len(group) for group, _ in self._fields)
            most = min(runs, 4) if runs > 1 else 1 if height < 2 else 4
        rows = [min(most, count - k) for count in counts for k in range(0, count, most)]
        heights = [height] * len(rows)
        heights += [
            min(0.7 + 0.25 * len(group), 8) if still else max(2.0, 0 if rows else 4 / len(numbers))
            for group, still in zip(numbers, bars, strict=True)
        ]
        width = max(panel * max(rows, default=0) + 0.4, 6.4 if numbers else 0)
        return rows + [1] * len(numbers), (width, heights)
