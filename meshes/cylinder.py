"""The channel of Schäfer and Turek's flow past a cylinder. Needs `pip install gmsh`."""

from pathlib import Path

import gmsh

LENGTH, HEIGHT = 2.2, 0.41
CENTRE, RADIUS = 0.2, 0.05


def make(path: str | Path, size: float = 0.1) -> None:
    """Write curved triangles with edges of about `size` at the outflow, less near the cylinder."""
    gmsh.initialize()
    try:
        model, geo = gmsh.model, gmsh.model.geo
        inlet = 0.55 * size
        corners = [(0, 0, inlet), (LENGTH, 0, size), (LENGTH, HEIGHT, size), (0, HEIGHT, inlet)]
        frame = [geo.addPoint(x, y, 0, local_size) for x, y, local_size in corners]
        sides = [geo.addLine(frame[i - 1], frame[i]) for i in range(4)]
        inflow, bottom, outflow, top = sides
        # Four arcs put vertices at the front and back, where the pressure drop is measured.
        centre = geo.addPoint(CENTRE, CENTRE, 0)
        offsets = [(RADIUS, 0), (0, RADIUS), (-RADIUS, 0), (0, -RADIUS)]
        rim = [geo.addPoint(CENTRE + x, CENTRE + y, 0, size / 7) for x, y in offsets]
        arcs = [geo.addCircleArc(rim[i - 1], centre, rim[i]) for i in range(4)]
        fluid = geo.addPlaneSurface([geo.addCurveLoop(sides), geo.addCurveLoop(arcs)])
        geo.synchronize()

        model.addPhysicalGroup(1, [inflow], name="inflow")
        model.addPhysicalGroup(1, [outflow], name="outflow")
        model.addPhysicalGroup(1, [bottom, top], name="walls")
        model.addPhysicalGroup(1, arcs, name="cylinder")
        model.addPhysicalGroup(2, [fluid], name="fluid")

        gmsh.option.setNumber("Mesh.ElementOrder", 2)
        model.mesh.generate(2)
        gmsh.write(str(path))
    finally:
        gmsh.finalize()


if __name__ == "__main__":
    make(Path(__file__).with_suffix(".msh"))
