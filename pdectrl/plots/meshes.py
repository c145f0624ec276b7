"""A mesh with its groups."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from pdectrl.plots.canvas import arrange, legend
from pdectrl.plots.panels import jumps, outline, show
from pdectrl.plots.raster import Raster, View, drawn
from pdectrl.spaces.cube import Cube
from pdectrl.spaces.make import as_mesh
from pdectrl.spaces.space import Space
from pdectrl.spaces.topology import nodes_of_sides

_FINE = 40_000  # More edges than this would only blacken the picture.


def plot_mesh(thing: Any, ax: Any = None, slice: Any = None, view: Any = None) -> Any:
    """Cells, subdomains and boundary groups, and of a space its nodes too."""
    mesh = thing.mesh if isinstance(thing, Space) else thing
    count = mesh.ncells if isinstance(mesh, Cube) else (mesh := as_mesh(mesh)).ncells
    mesh = mesh.built if isinstance(mesh, Cube) and count <= _FINE else drawn(mesh)
    views = [View.of(mesh, slice, view)]
    if mesh.dim == 3 and all(option is None for option in (ax, slice, view)):
        views.append(View(angles=(-25, 120)))  # for the groups that the first hides
    extent = np.ptp(mesh.points, axis=1)
    height = 1.6 if mesh.dim == 1 else np.clip(1 + 5 * extent[1] / extent[0], 2.5, 4.5)
    # On a surface the boundary groups cover the subdomains, which so get a row of their own.
    covered = len(views) > 1 and mesh.sides and mesh.subdomains
    rows = [replace(mesh, sides={}), mesh] if covered else [mesh]
    axes = arrange(ax, [len(views)] * len(rows), (4 + 3.5 * len(views), [height] * len(rows)))
    for each, (part, looking) in zip(axes, product(rows, views), strict=True):
        entries = _draw(each, part, looking, count)
    if isinstance(thing, Space) and mesh.dim < 3 and thing.nodes <= 3000:
        x, y = np.c_[thing.points, np.zeros(thing.size)].T[:2]
        (entries["nodes"],) = axes[0].plot(x, y, "k.", markersize=3, zorder=4)
    axes[0].set_title(f"{count:,} {mesh.cell.name.lower()} cells")
    if listed := dict(list(entries.items())[:40]):
        columns = 1 + (len(listed) > 20)
        legend(axes[-1], listed, loc="center left", bbox_to_anchor=(1.01, 0.5), ncols=columns)
    return axes[0] if len(axes) == 1 else np.array(axes)


def _draw(ax: Axes, mesh: Any, looking: View, count: int) -> dict[str, Any]:
    """Returns the legend's entries."""
    entries: dict[str, Any] = {}
    fills, light = np.full((mesh.ncells, 3), 0.95), colormaps["Set3"]
    for k, (label, cells) in enumerate(_labelled(mesh.subdomains)):
        fills[cells] = colour = light(k % light.N)[:3]
        entries[f"dx({label})"] = Patch(color=colour)
    raster = Raster(mesh, looking, size=600)
    shown = fills[raster.cells]
    for k, (label, sides) in enumerate(_labelled(mesh.sides)):
        colour, name = colormaps["tab10"](k % 10)[:3], f"ds({label})"
        if mesh.dim == 1:
            x = mesh.points[0, nodes_of_sides(mesh.element, mesh.cell_nodes, sides)].ravel()
            (entries[name],) = ax.plot(x, 0 * x, "s", color=colour, zorder=3)
        elif mesh.dim == 2:
            (entries[name],) = ax.plot(*outline(mesh, sides), color=colour, lw=2.5, zorder=3)
        elif raster.solid:
            shown[np.isin(raster.owners, sides)] = colour
            entries[name] = Patch(color=colour)
    if mesh.dim == 1:
        left, right = raster.extent
        ax.imshow(raster.image(shown)[None], extent=(left, right, -1, 1), aspect="auto")
        x = np.unique(mesh.points[0, mesh.cell_nodes[:2]])
        ax.vlines(x if count <= 500 else [], -1, 1, color="0.3", linewidth=0.6)
        ax.set(xlabel="x", yticks=[], ylim=(-2, 2))
    else:
        pixels = raster.image(shown)
        if mesh.dim == 3 and len(np.unique(raster.owners)) <= _FINE / 4:
            pixels[jumps(raster.image(raster.owners[:, None])) > 0] *= 0.4
        show(ax, raster, pixels)
        if mesh.dim == 2 and count <= _FINE:
            every = np.arange(mesh.ncells * len(mesh.cell.facets))
            ax.plot(*outline(mesh, every), color="0.35", linewidth=min(0.5, 20 / count**0.5))
    ax.use_sticky_edges = False
    ax.margins(0.03)
    ax.autoscale(axis="x" if mesh.dim == 1 else "both")
    return entries


def _labelled(groups: dict[Any, np.ndarray]) -> list[tuple[str, np.ndarray]]:
    """A group once for its name and its number. The large come first, to lie under the small."""
    keys: dict[bytes, list] = {}
    for key, members in sorted(groups.items(), key=lambda group: -len(group[1])):
        if len(members):
            keys.setdefault(members.tobytes(), []).append(key)
    return [(" or ".join(map(str, same)), groups[same[0]]) for same in keys.values()]
