"""Axes, and text that stays text."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdectrl.errors import InputError


def plain(text: Any) -> str:
    """So that Matplotlib does not read a user's name as mathematics."""
    shown = (c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))
    return "".join(shown).replace("$", r"\$")


def legend(ax: Axes, entries: dict[str, Any], **options: Any) -> None:
    # Matplotlib drops labels that start with an underscore, so they are set afterwards.
    box = ax.legend(list(entries.values()), ["-"] * len(entries), fontsize="small", **options)
    for text, label in zip(box.get_texts(), entries, strict=True):
        text.set_text(plain(label))


def arrange(ax: Any, rows: list[int], size: tuple[float, list[float]]) -> list[Axes]:
    """Axes in rows of the given lengths. `size` is a new figure's width and its rows' heights.

    `ax` is None, an empty figure, as many axes as are needed, or one to share its place.
    """
    width, heights = size
    if ax is None:
        from matplotlib import pyplot  # Only its figures appear in notebooks and windows.

        ax = pyplot.figure(layout="constrained")
    given, columns = [], int(np.lcm.reduce(rows))
    if isinstance(ax, Figure):
        ax.set_size_inches(np.ceil(width * 5) / 5, np.ceil(sum(heights) * 5) / 5)
        figure, grid = ax, ax.add_gridspec(len(rows), columns, height_ratios=heights)
    else:
        given = list(np.ravel(ax))
        if not all(isinstance(each, Axes) and each.name != "3d" for each in given):
            raise InputError("Give `ax` as 2D Matplotlib axes, such as those of pyplot.subplots().")
        if len(given) == sum(rows):
            return given
        if len(given) != 1 or not given[0].get_subplotspec():
            raise InputError(
                f"This picture has {sum(rows)} panel(s), and `ax` has {len(given)}. Give that "
                "many axes, or one subplot to divide, or name less to plot."
            )
        figure, place = given[0].figure, given[0].get_subplotspec()
        grid = place.subgridspec(len(rows), columns, height_ratios=heights)
    places = [
        grid[row, k * columns // count : (k + 1) * columns // count]
        for row, count in enumerate(rows)
        for k in range(count)
    ]
    if given:
        given[0].set_subplotspec(places[0])
    return given + [figure.add_subplot(place) for place in places[len(given) :]]


def single(ax: Any) -> Axes:
    return arrange(ax, [1], (6.4, [4.2]))[0]
