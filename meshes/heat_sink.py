"""A finned heat sink, in metres, with a chip set into its base. Needs `pip install gmsh`."""

from pathlib import Path

import gmsh

SIDE, BASE_HEIGHT = 0.04, 0.006
FINS, FIN_WIDTH, FIN_HEIGHT = 4, 0.004, 0.018
CHIP_SIDE, CHIP_HEIGHT = 0.016, 0.003


def make(path: str | Path, size: float = 0.0065) -> None:
    """Write tetrahedra with edges of about `size` metres."""
    gmsh.initialize()
    try:
        model, occ = gmsh.model, gmsh.model.occ
        pitch = (SIDE - FIN_WIDTH) / (FINS - 1)
        fins = [
            (3, occ.addBox(i * pitch, 0, BASE_HEIGHT, FIN_WIDTH, SIDE, FIN_HEIGHT))
            for i in range(FINS)
        ]
        sink, _ = occ.fuse([(3, occ.addBox(0, 0, 0, SIDE, SIDE, BASE_HEIGHT))], fins)
        corner = (SIDE - CHIP_SIDE) / 2
        chip = (3, occ.addBox(corner, corner, 0, CHIP_SIDE, CHIP_SIDE, CHIP_HEIGHT))
        volumes, _ = occ.fragment(sink, [chip])
        occ.synchronize()

        model.addPhysicalGroup(3, [chip[1]], name="chip")
        model.addPhysicalGroup(3, [v[1] for v in volumes if v != chip], name="sink")
        # The base is the underside, z = 0. Air cools every other surface.
        faces = [tag for _, tag in model.getBoundary(volumes, oriented=False)]
        base = [tag for tag in faces if occ.getCenterOfMass(2, tag)[2] < 1e-6]
        model.addPhysicalGroup(2, [tag for tag in faces if tag not in base], name="fins")
        model.addPhysicalGroup(2, base, name="base")

        gmsh.option.setNumber("Mesh.MeshSizeMin", size)
        gmsh.option.setNumber("Mesh.MeshSizeMax", size)
        model.mesh.generate(3)
        gmsh.write(str(path))
    finally:
        gmsh.finalize()


if __name__ == "__main__":
    make(Path(__file__).with_suffix(".msh"))
