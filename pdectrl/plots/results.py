"""Results, alone or side by side, still or moving."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.animation import FuncAnimation
from matplotlib.colors import Colormap

from pdectrl.errors import InputError
from pdectrl.forms import values
from pdectrl.plots.scene import Scene, view_of
from pdectrl.plots.series import Series, read


def is_result(thing: Any) -> bool:
    return hasattr(thing, "problem") and hasattr(thing, "times")


def plot_results(
    results: Mapping[str, Any],
    *keys: Any,
    ax: Any = None,
    time: Any = None,
    slice: Any = None,
    view: Any = None,
    cmap: Any = None,
    vmin: float | None = None,
    vmax: float | None = None,
) -> Any:
    series, first = _series(results, keys), next(iter(results.values()))
    stored, problem = first.times, first.problem
    if time is None:
        several = ax is None and len(results) == 1
        times = stored[sorted({0, len(stored) // 2, len(stored) - 1}) if several else [-1]]
    else:
        times = values.numbers(time, "`time`", InputError).ravel()
        slack = problem.dt / 2
        if not times.size or times.min() < stored[0] - slack or times.max() > stored[-1] + slack:
            raise InputError(
                f"Nothing is stored at time={time!r}. Give times from {stored[0]:g} to "
                f"{stored[-1]:g}."
            )
        times = stored[abs(stored - times[:, None]).argmin(axis=1)]
    # A few kept times are lines, since a map would invent what lies between them.
    maps = time is None and len(stored) > min(4, problem.steps)
    if time is None and not maps and problem.mesh and problem.mesh.dim == 1:
        times = stored
    looking, colours = view_of(problem, slice, view), _colours(cmap, vmin, vmax)
    axes = Scene(series, list(times), looking, ax, maps, **colours).axes
    return axes[0] if len(axes) == 1 else np.array(axes)


def animate_results(
    results: Mapping[str, Any],
    *keys: Any,
    ax: Any = None,
    frames: int = 100,
    fps: float = 12,
    slice: Any = None,
    view: Any = None,
    cmap: Any = None,
    vmin: float | None = None,
    vmax: float | None = None,
) -> FuncAnimation:
    if not (isinstance(frames, Integral) and frames > 1 and isinstance(fps, Real) and fps > 0):
        raise InputError("Give `frames` as a whole number above 1, and `fps` as a positive number.")
    series, first = _series(results, keys), next(iter(results.values()))
    if len(first.times) < 2 or all(s.fixed for s in series):
        raise InputError("Nothing here changes with time. Use plot, or keep more times.")
    last = len(first.times) - 1
    times = list(first.times[np.linspace(0, last, min(frames, last + 1)).round().astype(int)])
    looking, colours = view_of(first.problem, slice, view), _colours(cmap, vmin, vmax)
    scene = Scene(series, times[:1], looking, ax, **colours)
    scene.hold(times)
    scene.move(times[0])
    figure: Any = scene.axes[0].figure
    if ax is None:  # A layout made anew for each frame would jitter.
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
    move: Any = scene.move
    return FuncAnimation(figure.figure, move, times, interval=1000 / fps)


def _series(results: Mapping[str, Any], keys: tuple) -> list[Series]:
    series, meshes = [], [result.problem.mesh for result in results.values()]
    if len({mesh.dim for mesh in meshes if mesh}) > 1:
        raise InputError("These results are in different dimensions. Plot them one at a time.")
    keys = tuple(keys[0]) if len(keys) == 1 and isinstance(keys[0], list | tuple) else keys
    for run, result in results.items():
        problem = result.problem
        for key in keys or [variable.name for variable in [*problem.states, *problem.controls]]:
            for part in read(result, key):
                part.run = str(run)
                series.append(part)
    if not series:
        raise InputError("The result holds no step of that. Keep a time after the start.")
    return series


def _colours(cmap: Any, vmin: Any, vmax: Any) -> dict[str, Any]:
    if not (cmap is None or isinstance(cmap, Colormap) or str(cmap) in colormaps):
        raise InputError(f"Unknown colour map: {cmap!r}. Give one of Matplotlib's, as 'inferno'.")
    given = [limit for limit in (vmin, vmax) if limit is not None]
    limits = values.numbers(given, "`vmin` and `vmax`", InputError)
    if limits.ndim > 1 or (np.diff(limits) <= 0).any():
        raise InputError("Give `vmin` and `vmax` as numbers, with vmin < vmax.")
    return {"cmap": cmap, "vmin": vmin, "vmax": vmax}
