"""Pictures of a running episode, as arrays."""

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from pdectrl.plots.scene import Scene, view_of
from pdectrl.plots.series import Series, describe
from pdectrl.problem import Problem


class Camera:
    """Draws one instance's states and controls. Its scales grow to hold all that it has seen."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._variables = problem, [*problem.states, *problem.controls]
        figure = Figure(dpi=80, layout="constrained")
        self._canvas = FigureCanvasAgg(figure)
        self._series: list[Series] = []
        self._scene: Scene | None = None

    def frame(self, values: dict[str, np.ndarray], time: float) -> np.ndarray:
        """Bytes [height, width, 3], from one row for each state and control."""
        problem, figure, times = self._problem, self._canvas.figure, np.array([time], float)
        rows = {v.name: np.array(values[v.name], float)[None] for v in self._variables}
        now = [part for name in rows for part in describe(problem, name, rows[name], times).parts()]
        if self._scene is None:
            self._series = now
            self._scene = Scene(now, [time], view_of(problem), figure, live=True)
            self._clock = figure.suptitle(" ")
            # Later tick labels may be longer, and the layout is too slow to repeat.
            figure.set_layout_engine("constrained", w_pad=0.2)
            figure.draw_without_rendering()
            figure.set_layout_engine("none")
        for shown, new in zip(self._series, now, strict=True):
            shown.rows, shown.fixed = new.rows, True
        self._scene.move(time)
        self._clock.set_text(f"t = {time:.4g}")
        self._canvas.draw()
        image = np.asarray(self._canvas.buffer_rgba())
        return image[: len(image) // 2 * 2, : image.shape[1] // 2 * 2, :3].copy()
