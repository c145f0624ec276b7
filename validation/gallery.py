"""Makes the pictures in docs/images: python validation/gallery.py [name ...]"""

import re
import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from PIL import Image

import pdectrl as pc

ROOT = Path(__file__).parent.parent
# What to show, where the states and controls at their default times say less.
SHOWN = {
    "convection_diffusion": ((), {"time": 1.5}),
    "heat2d": ((), {"time": 0.5}),
    "heated_plate": ((), {"time": [24, 240]}),
    "heat_sink": (("T", "limit", "fan"), {"time": 300, "view": (-20, -60)}),
    "navier_stokes": (("u", "lid", "floor"), {}),
    "reaction_diffusion": (("y", "a", "b"), {"time": [0, 0.3, 1]}),
    "kuramoto_sivashinsky": (("y", "u0", "u1", "u2", "u3"), {}),
    "distributed_control": ((), {"time": 0.5}),
}


def save(axes: object, name: str, width: int) -> None:
    """With a palette, which keeps the file small."""
    figure = np.ravel(axes)[0].figure
    figure.set_dpi(min(width / figure.get_figwidth(), width / 9))
    figure.canvas.draw()
    image = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")
    image = image.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=3, dither=Image.Dither.NONE)
    image.save(ROOT / "docs" / "images" / f"{name}.png", optimize=True)
    pyplot.close(figure)


def readme() -> None:
    """The optimum of the README's own example, on a finer grid."""
    example = re.findall(
        r"```python\n(.*?)\npc\.solve", (ROOT / "README.md").read_text("utf-8"), re.S
    )
    names: dict = {}
    exec(example[0].replace("interval(32)", "interval(128)"), names)
    axes = pc.solve(names["problem"].replace(steps=128)).plot()
    axes[0].set_title("The state y: a sine wave becomes a bump")
    axes[1].set_title("The optimal force a")
    save(axes, "readme", 920)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["readme", *pc.gallery()]:
        print(name, flush=True)
        if name == "readme":
            readme()
        else:
            keys, options = SHOWN.get(name, ((), {}))
            save(pc.solve(pc.load_problem(name)).plot(*keys, **options), name, 640)
