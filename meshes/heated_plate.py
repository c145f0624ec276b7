"""A 0.3 m x 0.2 m plate with two holes and three heaters. Needs `pip install gmsh`."""

from pathlib import Path

import gmsh

WIDTH, HEIGHT = 0.3, 0.2
HOLES = [(0.1, 0.135), (0.2, 0.135)]
HOLE_RADIUS = 0.022
HEATERS = {"heater_left": 0.055, "heater_middle": 0.15, "heater_right": 0.245}  # x of the centre
HEATER_SIDE, HEATER_BOTTOM = 0.045, 0.035


def make(path: str | Path, size: float = 0.02) -> None:
    """Write triangles with edges of about `size` metres."""
    gmsh.initialize()
    try:
        model, occ = gmsh.model, gmsh.model.occ
        holes = [(2, occ.addDisk(x, y, 0, HOLE_RADIUS, HOLE_RADIUS)) for x, y in HOLES]
        plate, _ = occ.cut([(2, occ.addRectangle(0, 0, 0, WIDTH, HEIGHT))], holes)
        heaters = [
            (2, occ.addRectangle(x - HEATER_SIDE / 2, HEATER_BOTTOM, 0, HEATER_SIDE, HEATER_SIDE))
            for x in HEATERS.values()
        ]
        surfaces, _ = occ.fragment(plate, heaters)
        occ.synchronize()

        model.addPhysicalGroup(2, [s[1] for s in surfaces if s not in heaters], name="plate")
        for name, (_, tag) in zip(HEATERS, heaters, strict=True):
            model.addPhysicalGroup(2, [tag], name=name)
        curves = [tag for _, tag in model.getBoundary(surfaces, oriented=False)]
        edge = [tag for tag in curves if model.getType(1, tag) == "Line"]
        model.addPhysicalGroup(1, edge, name="edge")
        model.addPhysicalGroup(1, [tag for tag in curves if tag not in edge], name="holes")

        gmsh.option.setNumber("Mesh.MeshSizeMax", size)
        # The holes get cells of half the size, to look round.
        gmsh.option.setNumber("Mesh.MinimumCirclePoints", round(12 * HOLE_RADIUS / size))
        model.mesh.generate(2)
        gmsh.write(str(path))
    finally:
        gmsh.finalize()


if __name__ == "__main__":
    make(Path(__file__).with_suffix(".msh"))
