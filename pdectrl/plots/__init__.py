"""Pictures. Policies, reports and results are known by what they have, so none is imported."""

import inspect
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import skfem
from matplotlib.animation import FuncAnimation

from pdectrl.arguments import require_known
from pdectrl.errors import InputError
from pdectrl.plots.costs import plot_progress, plot_report
from pdectrl.plots.meshes import plot_mesh
from pdectrl.plots.results import animate_results, is_result, plot_results
from pdectrl.spaces.cube import Cube
from pdectrl.spaces.mesh import Mesh
from pdectrl.spaces.space import Space


def plot(thing: Any, *keys: Any, **options: Any) -> Any:
    """Draw the picture that suits `thing`, and return its axes: one, or an array of several.

    - A result, or `{name: result}` side by side. `keys` are the names or expressions to show, by
      default the states and controls. `time` is one time or several. `cmap`, `vmin` and `vmax`
      colour the fields.
    - A mesh or a space, with its groups.
    - A policy's learning curve or a `result.history`, or a dict of either. `optimum` adds a line.
    - A report from `compare`.

    In 3D, `slice="z"` or `slice=("z", 0.3)` cuts, and `view=(elevation, azimuth)` shows the
    surface. `ax` has one axes for each panel, or is one subplot to divide.
    """
    if isinstance(thing, Mesh | Cube | Space | skfem.Mesh):
        return _call(plot_mesh, thing, keys, options)
    if hasattr(thing, "scores") and hasattr(thing, "optimal"):
        return _call(plot_report, thing, keys, options)
    named = _named(thing)
    kinds: list[tuple[Callable, Callable]] = [
        (is_result, plot_results),
        (lambda each: hasattr(each, "curve"), plot_progress),
        (_is_history, plot_progress),
    ]
    for fits, draw in kinds:
        if named and all(map(fits, named.values())):
            return _call(draw, named, keys, options)
    raise InputError(
        f"Cannot plot this {type(thing).__name__}. Give a mesh, a space, a report, a result, its "
        "history or a trained policy, or {name: ...} with several of one of the last three."
    )


def animate(result: Any, *keys: Any, **options: Any) -> FuncAnimation:
    """A result, or `{name: result}`, in motion: at most `frames` of its times, `fps` a second.

    The other arguments are those of `plot`. Use `.save("run.gif")`, or `.to_jshtml()`.
    """
    named = _named(result)
    if not named or not all(map(is_result, named.values())):
        raise InputError(
            f"Cannot animate this {type(result).__name__}. Give a result, or {{name: result}}."
        )
    return _call(animate_results, named, keys, options)


def _named(thing: Any) -> Mapping[str, Any]:
    return thing if isinstance(thing, Mapping) and not is_result(thing) else {"": thing}


def _is_history(thing: Any) -> bool:
    listed = thing.tolist() if isinstance(thing, np.ndarray) else thing
    return isinstance(listed, list | tuple) and all(isinstance(cost, Real) for cost in listed)


def _call(draw: Callable, thing: Any, keys: tuple, options: dict[str, Any]) -> Any:
    known = list(inspect.signature(draw).parameters)[1:]
    if keys and "keys" not in known:
        raise InputError("Only a result has names to choose from. Give options by name, as ax=ax.")
    require_known(options, [name for name in known if name != "keys"], "option of this picture")
    return draw(thing, *keys, **options)
