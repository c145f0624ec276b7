"""Reading mesh files, sound and faulty."""

import json
import struct
from pathlib import Path

import meshio
import numpy as np
import pytest
import skfem
from helpers import facets_in
from numpy.testing import assert_allclose
from skfem.io.meshio import to_meshio

from pdectrl.errors import MeshError
from pdectrl.spaces.make import rectangle
from pdectrl.spaces.patches import cell_patches, facet_patches
from pdectrl.spaces.readers.read import read_mesh

ROOT = Path(__file__).parents[1]
PUBLIC = ROOT.parent / "shared" / "meshes"

# A 2 x 1 rectangle of two triangles. One surface is in two groups and one in none, a curve shares
# its number with a surface, the labels have gaps, and node 99 is unused.
GMSH_41 = """$MeshFormat
4.1 0 8
$EndMeshFormat
$PhysicalNames
3
0 9 "corner"
1 1 "left side"
2 1 "lower"
$EndPhysicalNames
$Entities
1 1 2 0
1 0 0 0 1 9
1 0 0 0 0 1 0 2 1 -7 0
1 0 0 0 2 1 0 2 1 2 0
2 0 0 0 2 1 0 0 0
$EndEntities
$Nodes
1 5 10 99
2 1 0 5
40 10 99 20 30
0 1 0
0 0 0
5 5 5
2 0 0
2 1 0
$EndNodes
$Elements
4 4 1 4
0 1 15 1
1 10
1 1 1 1
2 10 40
2 1 2 1
3 10 20 30
2 2 2 1
4 10 40 30
$EndElements
"""
GMSH_22 = """$MeshFormat
2.2 0 8
$EndMeshFormat
$PhysicalNames
3
0 9 "corner"
1 1 "left side"
2 1 "lower"
$EndPhysicalNames
$Nodes
5
40 0 1 0
10 0 0 0
99 5 5 5
20 2 0 0
30 2 1 0
$EndNodes
$Elements
6
1 15 2 9 1 10
2 1 2 1 1 10 40
3 1 2 7 1 40 10
4 2 2 1 1 10 20 30
5 2 2 2 1 10 20 30
6 2 0 10 40 30
$EndElements
"""
ABAQUS = """*Heading
*Node
1, 0, 0
2, 2, 0
** a comment
3, 2, 1
*Include, input=more.inp
*Element, type=DC2D3
7, 1, 2, 3
*Element, type=T2D2, elset=left
8, 1, 4
*Element, type=DC2D3, elset=upper
9, 1,
3, 4
*Elset, elset=lower, generate
7, 7, 1
*Elset, elset=both
LOWER, 9
"""


def total(patches):
    """The measure, to 13 decimals so that it can be compared with ==."""
    return round(sum(np.sum(p.weights[:, None] * p.measure) for p in patches), 13)


def measures(mesh):
    subdomains = {key: total(cell_patches(mesh, key, 4)) for key in [None, *mesh.subdomains]}
    return subdomains, {key: total(facet_patches(mesh, key, 4)) for key in mesh.sides}


def read_text(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_mesh(path)


def read_cells(path, points, cells, **data):
    meshio.write(path, meshio.Mesh(points, cells, **data))
    return read_mesh(path)


def square():
    """The points and triangles of the unit square, and the edges on its left side."""
    mesh = rectangle(2, 2)
    points = np.vstack([mesh.points, np.zeros(9)]).T
    left = mesh.grid.facets[:, facets_in(mesh, "left")]
    return points, mesh.cell_nodes.T.astype(int), left.T.astype(int)


@pytest.mark.parametrize("text", [GMSH_41, GMSH_22], ids=["4.1", "2.2"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_gmsh_groups_overlap_and_share_numbers(tmp_path, text, newline):
    mesh = read_text(tmp_path / "A.MSH", text.replace("\n", newline))
    assert mesh.points.shape == (2, 4)
    assert measures(mesh) == ({None: 2, "lower": 1, 1: 1, 2: 1}, {"left side": 1, 1: 1, 7: 1})
    with pytest.raises(MeshError, match="points or edges are not read.*corner"):
        facets_in(mesh, "corner")


def test_gmsh_binary_with_a_header_for_each_element(tmp_path):
    points, triangles, _ = square()
    nodes = b"".join(struct.pack("<i3d", i + 1, *point) for i, point in enumerate(points))
    cells = [[2, 1, 2, i + 1, 5 + i % 2, 1, *(row + 1)] for i, row in enumerate(triangles)]
    data = b"$MeshFormat\n2.2 1 8\n\1\0\0\0\n$EndMeshFormat\n$Nodes\n9\n%b\n$EndNodes\n" % nodes
    data += b"$Elements\n8\n%b\n$EndElements\n" % np.array(cells, "<i4").tobytes()
    assert measures(read_text(tmp_path / "a.msh", data))[0] == {None: 1, 5: 0.5, 6: 0.5}


@pytest.mark.parametrize("version", ["2.2", "4.0", "4.1"])
@pytest.mark.parametrize("binary", [False, True])
def test_gmsh_versions(tmp_path, version, binary):
    points, triangles, _ = square()
    written = meshio.Mesh(points, [("triangle", triangles.astype(np.int32))])
    meshio.gmsh.write(tmp_path / "a.msh", written, version, binary=binary)
    assert read_mesh(tmp_path / "a.msh").points.tolist() == points.T[:2].tolist()


def test_faults_of_gmsh_files_are_named(tmp_path):
    path = tmp_path / "a.msh"
    head = GMSH_22.partition("$Elements")[0]
    untagged = read_text(path, head + "$Elements\n1\n1 2 2 0 1 10 20 30\n$EndElements\n")
    with pytest.raises(MeshError, match="SaveAll"):
        untagged.cells_in("lower")
    stray = read_text(path, GMSH_22.replace("7 1 40 10", "7 1 40 20"))
    with pytest.raises(MeshError, match=r"\[7\] are unusable"):
        facets_in(stray, 7)
    for text, cause in [
        (head + "$Elements\n1\n1 1 2 1 1 10 40\n$EndElements\n", "only 1D cells of a 2D"),
        (GMSH_22.replace("0 10 40 30", "0 10 41 30"), "nodes or cells that it does not define"),
        (GMSH_22.replace("$Elements\n6", "$Elements\n7"), "announces"),
        (GMSH_41.replace("2 1 0 5", "2 1 0 5000000000000"), "announces"),
        (GMSH_41.replace("\n2 0 0\n", "\nnan 0 0\n"), "not finite"),
        (GMSH_41.replace("\n2 0 0\n", "\n2 0 1\n"), "curved or tilted"),
        (GMSH_41.replace("4.1 0 8", "3 0 8"), "formats 2 and 4"),
    ]:
        with pytest.raises(MeshError, match=cause):
            read_text(path, text)


def test_abaqus_sets_follow_their_cells(tmp_path):
    (tmp_path / "more.inp").write_text("*Node\n4, 0, 3\n")
    subdomains, boundaries = measures(read_text(tmp_path / "a.inp", ABAQUS))
    assert subdomains == {None: 4, "lower": 1, "upper": 3, "both": 4}
    assert boundaries == {"left": 3}
    with pytest.raises(MeshError, match="assembles parts"):
        read_text(tmp_path / "a.inp", ABAQUS + "*Instance, name=a, part=b\n1, 0, 0\n")


@pytest.mark.parametrize(
    ("suffix", "name"),
    [
        ("vtk", "mat_id"),
        ("vtu", "MaterialIDs"),
        ("vtu", "anything"),
        ("xdmf", "name_to_read"),
        ("mesh", "medit:ref"),
        ("med", "cell_tags"),
        ("vol", "netgen:index"),
    ],
)
def test_numbers_in_cell_data_are_groups(tmp_path, suffix, name):
    points, triangles, left = square()
    tags = {name: [np.array([4, 4]), np.repeat([1, 2], [2, 6])]}
    cells = [("line", left), ("triangle", triangles)]
    mesh = read_cells(tmp_path / f"a.{suffix}", points, cells, cell_data=tags)
    assert measures(mesh) == ({None: 1, 1: 0.25, 2: 0.75}, {4: 1})


def test_med_families_give_overlapping_names(tmp_path):
    points, triangles, _ = square()
    tags = {"cell_tags": [np.repeat([-1, -2], [2, 6])]}
    written = meshio.Mesh(points, [("triangle", triangles)], cell_data=tags)
    written.cell_tags = {-1: ["all", "small"], -2: ["all"]}
    written.write(tmp_path / "a.med")
    subdomains, _ = measures(read_mesh(tmp_path / "a.med"))
    assert subdomains == {None: 1, "all": 1, "small": 0.25, -1: 0.25, -2: 0.75}


def test_ambiguous_cell_data_is_not_guessed(tmp_path):
    points, triangles, _ = square()
    data = {"a": [np.arange(8)], "b": [np.arange(8)]}
    mesh = read_cells(tmp_path / "a.vtu", points, [("triangle", triangles)], cell_data=data)
    with pytest.raises(MeshError, match="name it 'material'"):
        mesh.cells_in(1)


@pytest.mark.parametrize(
    ("kind", "width", "grid"),
    [
        ("triangle6", 6, skfem.MeshTri2),
        ("quad8", 8, skfem.MeshQuad2),
        ("quad9", 9, skfem.MeshQuad2),
        ("tetra10", 10, skfem.MeshTet2),
        ("hexahedron20", 20, skfem.MeshHex2),
    ],
)
@pytest.mark.parametrize("suffix", ["vtu", "msh"])
def test_second_order_cells_stay_curved(tmp_path, kind, width, grid, suffix):
    """The shear y += x**2 keeps the volume, and moves the centroid up by the mean of x**2."""
    straight = to_meshio(grid(), encode_cell_data=False)
    points = straight.points.copy()
    points[:, 1] += points[:, 0] ** 2
    path = tmp_path / f"a.{suffix}"
    written = meshio.Mesh(points, [(kind, straight.cells[0].data[:, :width])])
    written.write(path, "gmsh22" if suffix == "msh" else None)
    (patch,) = cell_patches(read_mesh(path), None, 6)
    assert_allclose(np.sum(patch.weights[:, None] * patch.measure * patch.x[1]), 1 / 2 + 1 / 3)


def test_constant_coordinates_are_dropped(tmp_path):
    points, triangles, _ = square()
    upright = points[:, [2, 0, 1]] * [1, 2, 3] + [7, 0, 0]
    mesh = read_cells(tmp_path / "a.vtu", upright, [("triangle", triangles)])
    assert mesh.points.max(axis=1).tolist() == [2, 3]
    line = [[1, 0, 0], [1, 1, 0], [1, 2, 0]]
    for order in [0, 1, 2], [0, 2, 1]:
        mesh = read_cells(tmp_path / "a.vtu", line, [("line3", [order])])
        assert mesh.points.tolist() == [[0, 2]]


def test_cells_are_never_dropped(tmp_path):
    points, triangles, _ = square()
    path = tmp_path / "a.vtu"
    with pytest.raises(MeshError, match=r"mixes cell types \(quad, triangle\)"):
        read_cells(path, points, [("triangle", triangles[:1]), ("quad", [[4, 5, 8, 7]])])
    with pytest.raises(MeshError, match="of type wedge"):
        read_cells(path, points, [("wedge", [range(6)])])
    with pytest.raises(MeshError, match="nodes that it lacks"):
        read_cells(path, points[:5], [("triangle", triangles)])
    strip = (
        "# vtk DataFile Version 5.1\n\nASCII\nDATASET UNSTRUCTURED_GRID\nPOINTS 4 float\n"
        "0 0 0 1 0 0 0 1 0 1 1 0\nCELLS 3 6\nOFFSETS vtktypeint64\n0 3 6\n"
        "CONNECTIVITY vtktypeint64\n0 1 2 1 2 3\nCELL_TYPES 2\n5 6\n"
    )
    with pytest.raises(MeshError, match="type that meshio does not read"):
        read_text(tmp_path / "a.vtk", strip)


@pytest.mark.parametrize(
    "form",
    ["gmsh", "gmsh22", "ansys", "vtu", "vtk", "medit", "med", "off", "nastran", "tecplot", "wkt"],
)
def test_truncated_files_raise_quietly(tmp_path, capfd, form):
    points, triangles, _ = square()
    suffixes = {names[-1]: suffix for suffix, names in meshio.extension_to_filetypes.items()}
    path = tmp_path / ("a" + suffixes.get(form, ".msh"))
    meshio.write(path, meshio.Mesh(points, [("triangle", triangles)]), form)
    capfd.readouterr()
    assert read_mesh(path).ncells == 8
    data = path.read_bytes()
    for length in np.linspace(0, 0.85 * len(data), 15, dtype=int):
        with pytest.raises(MeshError, match=path.name):
            read_text(path, data[:length])
    assert capfd.readouterr() == ("", "")


def test_paths_that_are_no_mesh(tmp_path):
    for path in tmp_path / "missing.msh", tmp_path:
        with pytest.raises(MeshError, match="Check the path"):
            read_mesh(path)
    with pytest.raises(MeshError, match="names no mesh format"):
        read_text(tmp_path / "a.geo", "Point(1) = {0, 0, 0};")
    with pytest.raises(MeshError, match="git lfs pull"):
        read_text(tmp_path / "a.msh", "version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(MeshError, match="takes the path"):
        read_mesh(None)


def test_the_gallery_meshes_have_their_dimensions():
    subdomains, boundaries = measures(read_mesh(ROOT / "meshes" / "heated_plate.msh"))
    assert_allclose([subdomains[f"heater_{k}"] for k in ("left", "middle", "right")], 0.045**2)
    assert_allclose(boundaries["edge"], 1)
    assert_allclose(boundaries["holes"], 2 * 2 * 13 * 0.022 * np.sin(np.pi / 13))

    channel = read_mesh(ROOT / "meshes" / "cylinder.msh")
    _, boundaries = measures(channel)
    lengths = [boundaries[key] for key in ("inflow", "outflow", "walls", "cylinder")]
    assert_allclose(lengths, [0.41, 0.41, 4.4, 0.1 * np.pi], rtol=1e-5)
    vertices = channel.points[:, channel.cell_nodes[:3].ravel()].T.round(12).tolist()
    assert [0.15, 0.2] in vertices
    assert [0.25, 0.2] in vertices

    subdomains, boundaries = measures(read_mesh(ROOT / "meshes" / "heat_sink.msh"))
    assert_allclose([subdomains["chip"], subdomains["sink"]], [768e-9, 20352e-9])
    assert_allclose([boundaries["base"], boundaries["fins"]], [1600e-6, 8896e-6])


@pytest.mark.skipif(not PUBLIC.exists(), reason="the collection of public meshes is absent")
def test_public_files():
    for name, expected in json.loads((PUBLIC / "expected.json").read_text()).items():
        try:
            subdomains, boundaries = measures(read_mesh(PUBLIC / name))
        except MeshError:
            assert expected.get("may_refuse"), name
            continue
        assert_allclose(subdomains[None], expected["measure"], rtol=1e-9, err_msg=name)
        for group in expected["groups"]:
            found = subdomains if group["kind"] == "subdomain" else boundaries
            for key in {group["name"], group["number"]} - {None}:
                assert_allclose(found[key], group["measure"], rtol=1e-9, err_msg=name)
