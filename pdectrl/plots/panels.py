"""The kinds of panel. Each draws on its axes, and returns a function that moves it to a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from scipy.interpolate import make_interp_spline

from pdectrl.plots.canvas import legend, plain
from pdectrl.plots.raster import Raster, View, simplices
from pdectrl.plots.series import Series

Move = Callable[[float], None]
_DASHES = "-", "--", ":", "-."


class Scale:
    """The range that a quantity's panels share. It grows to hold all that they have shown."""

    def __init__(self, cmap: Any = None, vmin: Any = None, vmax: Any = None) -> None:
        self.cmap, self.vmin, self.vmax = cmap, vmin, vmax
        self.low, self.high = np.inf, -np.inf
        self.images: list[AxesImage] = []

    def hold(self, values: Any) -> tuple[float, float]:
        finite = np.asarray(values)[np.isfinite(values)]
        self.low, self.high = finite.min(initial=self.low), finite.max(initial=self.high)
        low, high = (self.low, self.high) if self.low <= self.high else (0.0, 0.0)
        if high - low <= 1e-12 * abs(high):
            low, high = low - (abs(low) / 20 or 1), high + (abs(high) / 20 or 1)
        signed = min(-low, high) > 0.1 * (high - low)
        if signed and self.images:
            low, high = min(low, -high), max(-low, high)
        low = low if self.vmin is None else self.vmin
        high = high if self.vmax is None else self.vmax
        if low >= high:  # One limit was given, and the values all lie beyond it.
            low, high = (low, low + 1) if self.vmax is None else (high - 1, high)
        for image in self.images:
            image.set(cmap=self.cmap or ("RdBu_r" if signed else "viridis"), clim=(low, high))
        return low, high

    def colourbar(self) -> None:
        ax = self.images[-1].axes
        ax.figure.colorbar(self.images[-1], cax=ax.inset_axes((1.03, 0, 0.04, 1)))


def _style(series: Series, group: list[Series]) -> dict[str, Any]:
    """A colour for each name, and a dash for each result. A lone name has colours to spare."""
    names, runs = ([*dict.fromkeys(getattr(s, key) for s in group)] for key in ("name", "run"))
    run = runs.index(series.run)
    colour = names.index(series.name) if len(names) > 1 else run
    return {"color": f"C{colour}", "linestyle": _DASHES[run % 4], "linewidth": 1.6}


def curves(ax: Axes, group: list[Series]) -> Move:
    """Plain numbers over time, with their bounds."""
    entries: dict[str, Any] = {}
    for series in group:
        times, style = series.times, _style(series, group)
        style["label"] = plain(series.title())
        if series.held and np.allclose(np.diff(times) / series.held, 1):
            edges = np.r_[times[0] - series.held, times]
            entries[series.title()] = ax.stairs(series.rows, edges, baseline=None, **style)
        else:
            marker = "o" if len(times) < 8 else ""
            (entries[series.title()],) = ax.plot(times, series.rows, marker=marker, **style)
    for bound in {bound for series in group for bound in series.bounds}:
        ax.axhline(bound, color="0.5", linestyle=":", linewidth=1, zorder=0)
    names = list(dict.fromkeys(series.name for series in group))
    ax.set(xlabel="t", ylabel=plain(", ".join(names)) if len(names) < 5 else "")
    ax.use_sticky_edges = False
    ax.margins(0, 0.08)
    if 1 < len(entries) <= 24 or group[0].run:
        legend(ax, entries, ncols=-(-len(entries) // 3))
    cursor: list[Any] = []

    def move(time: float) -> None:
        cursor[:] = cursor or [ax.axvline(time, color="0.3", linewidth=1)]
        cursor[0].set_xdata([time, time])

    return move


def bars(ax: Axes, group: list[Series], scale: Scale) -> Move:
    """Plain numbers at one time, with their bounds."""
    places = range(len(group))
    drawn = ax.barh(places, 0, 0.6, color=[_style(series, group)["color"] for series in group])
    ax.set_yticks(places, [plain(series.title()) for series in group])
    ax.set_ylim(len(group) - 0.4, -0.6)
    ax.axvline(0, color="0.3", linewidth=0.8)
    for place, series in enumerate(group):
        ax.vlines(series.bounds, place - 0.45, place + 0.45, color="0.5", linestyle=":")
        scale.hold([0, *series.bounds, *series.rows])

    place_text = ax.get_yaxis_transform()
    texts = [ax.text(0.94, k, "", transform=place_text, ha="right", va="center") for k in places]

    def move(time: float) -> None:
        for bar, text, series in zip(drawn, texts, group, strict=True):
            bar.set_width(series.at(time))
            text.set_text(f"{series.at(time):.4g}")
        # With room to spare, a growing number is seen to grow.
        widths = [bar.get_width() for bar in drawn]
        low, high = scale.hold([w if scale.low <= w <= scale.high else 2 * w for w in widths])
        ax.set_xlim(low - (high - low) / 20, high + (high - low) / 20)

    move(0.0)
    return move


def profiles(ax: Axes, group: list[tuple[Series, Raster]], times: list, scale: Scale) -> Move:
    """A 1D field along x, at some times."""
    lines, entries, first = [], {}, group[0][0]
    for series, raster in group:
        for k, time in enumerate(times[:1] if series.fixed else times):
            style = _style(series, [s for s, _ in group])
            style |= {"color": f"C{k}"} if len(times) > 1 else {}
            shown = raster.sample(series.space, series.at(time))[:, 0]
            (line,) = ax.plot(raster.axes[0], shown, **style)
            entries[series.title(time if len(times) > 1 else None)] = line
            lines.append((line, series, raster))
    ax.set(xlabel="x", ylabel=plain(first.name), xlim=group[0][1].axes[0][[0, -1]])
    if len(entries) > 1:
        legend(ax, entries, loc="upper right" if len(times) == 1 else "best")

    def move(time: float) -> None:
        for line, series, raster in lines:
            line.set_ydata(shown := raster.sample(series.space, series.at(time))[:, 0])
            low, high = scale.hold(shown)
        ax.set_ylim(low - (high - low) / 20, high + (high - low) / 20)
        ax.set_title(first.clock(time))

    if len(times) == 1:
        move(times[0])
    return move


def space_time(ax: Axes, series: Series, raster: Raster, scale: Scale) -> None:
    """A 1D field over x and t."""
    start, end = series.times[0] - series.held, series.times[-1]
    rows = np.array([raster.sample(series.space, row)[:, 0] for row in series.rows])
    if series.held:
        columns = len(rows) * -(-400 // len(rows))
        middles = start + (end - start) * (np.arange(columns) + 0.5) / columns
        shown = rows[np.searchsorted(series.times, middles)]
    else:
        moments = np.linspace(start, end, max(401, len(rows)))
        shown = make_interp_spline(series.times, rows, k=1, check_finite=False)(moments)
    extent = start, end, *raster.axes[0][[0, -1]]
    scale.images.append(ax.imshow(shown.T, origin="lower", extent=extent, aspect="auto"))
    scale.hold(rows)
    ax.set(xlabel="t", ylabel="x", title=plain(series.title()))


def strength(image: np.ndarray) -> np.ndarray:
    """A scalar as it is, and of a vector the length."""
    return image[..., 0] if image.shape[-1] == 1 else np.linalg.norm(image, axis=-1)


def field(ax: Axes, series: Series, raster: Raster, time: float, scale: Scale) -> Move:
    """A field in 2D, on a slice or on a surface. A vector has arrows over its length."""
    if series.on and raster.mesh.dim == 3:  # the rest of the body, for orientation
        body = Raster(raster.mesh, View(angles=raster.view.angles) if raster.solid else raster.view)
        show(ax, body, body.image(np.full((len(body.pixels), 3), 0.94)))
    scale.images.append(image := show(ax, raster, np.full(raster.shape, np.nan)))
    arrows, (x, y) = None, raster.axes
    stride = int(np.sqrt(len(x) * len(y)) / 16)
    if series.rows.shape[1] > series.space.nodes:
        some = _spread(raster, stride, stride if series.on else 0)
        still = np.zeros(len(some[0]))
        style: dict[str, Any] = {"color": "w", "pivot": "mid", "scale": 1, "scale_units": "x"}
        style |= {"color": "k"} if series.on else {}
        arrows = ax.quiver(
            x[some[1]], y[some[0]], still, still, units="inches", width=0.011, **style
        )

    def move(time: float) -> None:
        values = raster.sample(series.space, series.at(time))
        image.set_data(shown := strength(values))
        scale.hold(shown)
        title = plain(series.title(time))
        if raster.mesh.dim == 3 and not raster.solid:
            title += f", {'xyz'[raster.view.axis or 0]} = {raster.view.level:.4g}"
        ax.set_title(title, fontsize="medium")
        if arrows:
            # Colours give the size, so arrows fill their room in every picture.
            longest = np.nanmax(shown[some], initial=1e-100)
            reach = values[some] @ raster.frame[:2].T * (1.2 * stride * (x[1] - x[0]))
            arrows.set_UVC(reach[..., 0] / longest, reach[..., 1] / longest)

    move(time)
    return move


def _spread(raster: Raster, stride: int, slack: int) -> tuple[np.ndarray, ...]:
    """In each block of pixels the most central that is drawn, if within `slack` of the centre."""
    blocks, places = np.divmod(np.unravel_index(raster.pixels, raster.shape), stride)
    away = abs(places - stride // 2).sum(axis=0)
    order = np.argsort(away)[: np.count_nonzero(away <= slack)]
    firsts = np.unique(blocks[:, order], axis=1, return_index=True)[1]
    return np.unravel_index(raster.pixels[order[firsts]], raster.shape)


def show(ax: Axes, raster: Raster, pixels: np.ndarray) -> AxesImage:
    """An image in the mesh's coordinates, with what makes its shape readable."""
    mesh, (x, y) = raster.mesh, raster.axes
    if pixels.ndim == 3:
        pixels = np.dstack([np.nan_to_num(pixels, nan=1), np.isfinite(pixels[..., 0])])
    slender = not 1 / 16 < np.ptp(x) / np.ptp(y) < 16
    place: dict[str, Any] = {"origin": "lower", "extent": raster.extent}
    image = ax.imshow(pixels, aspect="auto" if slender else "equal", **place)
    if raster.solid:
        light = np.array([-0.35, 0.6, 0.72]) @ raster.normals
        shape = np.nan_to_num(raster.image(np.c_[raster.normals.T, raster.depth / 20]), nan=-9)
        ink = np.where(jumps(shape) > 0.5, 0.7, np.nan_to_num(raster.image(0.25 * (1 - light))))
        ax.imshow(np.dstack([np.zeros((*ink.shape, 3)), ink.clip(0, 1)]), **place)
        ax.set_axis_off()
        for name, tip in zip("xyz", 16 * raster.frame[:2].T, strict=True):
            arrow = {"arrowstyle": "-", "shrinkA": 0, "shrinkB": 0, "linewidth": 0.7}
            ax.annotate(
                name, (0.0, 0.02), tip, "axes fraction", "offset points", arrow, ha="center"
            )
    else:
        names = ["xyz"[k] for k in raster.frame.argmax(axis=1)]
        ax.set(xlabel=names[0], ylabel=names[1])
    if mesh.dim == 2:
        ax.plot(*outline(mesh, mesh.outer), color="0.2", linewidth=0.7, scalex=False, scaley=False)
    return image


def jumps(image: np.ndarray) -> np.ndarray:
    """How much each pixel differs from the ones before it."""
    steps = [np.diff(image, axis=axis, prepend=image.take([0], axis)) for axis in (0, 1)]
    return abs(np.array(steps)).max(axis=(0, 3))


def outline(mesh: Any, sides: np.ndarray) -> np.ndarray:
    """Sides of a 2D mesh as the x and y of one broken line."""
    ends = simplices(mesh, sides, True)[0].reshape(-1, 2, 2)
    return np.pad(ends, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 2).T
