"""Mesh files as editors, exporters and interrupted copies leave them."""

import meshio
import numpy as np
import pytest

import pdectrl as pc
from pdectrl import ds, dx


def written(path, *meshes, **options):
    """Each mesh keeps nodes of its own."""
    starts = np.cumsum([0, *(mesh.points.shape[1] for mesh in meshes)])
    points = np.pad(np.hstack([mesh.points for mesh in meshes]).T, ((0, 0), (0, 1)))
    cells = np.vstack([mesh.cell_nodes.T + s for mesh, s in zip(meshes, starts, strict=False)])
    meshio.write_points_cells(path, points, [("triangle", cells)], **options)
    return path


def area_and_perimeter(path):
    y = pc.State("y", pc.Lagrange(pc.read_mesh(path)))
    result = pc.simulate(pc.Problem(form=y * y.test * dx))
    return [result[1 * measure][-1] for measure in (dx, ds)]


def test_parts_that_match_are_joined(tmp_path):
    beside = pc.rectangle(2, 3, (1 + 1e-8, 0), (2, 1))
    path = written(tmp_path / "parts.vtu", pc.rectangle(4, 3), beside)
    assert area_and_perimeter(path) == pytest.approx([2, 6])


def test_parts_that_lie_apart_stay_so(tmp_path):
    path = written(
        tmp_path / "parts.vtu", pc.rectangle(4, 3), pc.rectangle(2, 2, (1.1, 0), (2.1, 1))
    )
    assert area_and_perimeter(path) == pytest.approx([2, 8])


@pytest.mark.parametrize("corners", [((1, 0), (2, 1)), ((0.21, 0.22), (0.61, 0.62))])
def test_parts_that_touch_without_matching_are_refused(tmp_path, corners):
    path = written(tmp_path / "parts.vtu", pc.rectangle(4, 3), pc.rectangle(2, 2, *corners))
    with pytest.raises(pc.MeshError, match="fragment"):
        pc.read_mesh(path)


TEXT = {"vtk": {"binary": False}, "ply": {"binary": False}, "stl": {"binary": False}}
TEXT |= {"obj": {}, "off": {}, "mesh": {}, "inp": {}}


@pytest.mark.parametrize("suffix", TEXT)
def test_what_an_editor_adds_changes_nothing(tmp_path, suffix):
    path = written(tmp_path / f"square.{suffix}", pc.rectangle(3, 3), **TEXT[suffix])
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n\r\n")
    assert area_and_perimeter(path) == pytest.approx([1, 4])


@pytest.mark.parametrize("part", [0.7, 0.85, 0.97])
@pytest.mark.parametrize("suffix", TEXT)
def test_a_file_that_is_cut_off_is_refused(tmp_path, suffix, part):
    path = written(tmp_path / f"square.{suffix}", pc.rectangle(9, 9), **TEXT[suffix])
    data = path.read_bytes()
    path.write_bytes(data[: int(part * len(data))].rstrip())
    with pytest.raises(pc.MeshError, match="truncated"):
        pc.read_mesh(path)


@pytest.mark.parametrize("lower", [(1, 1), (1.0001, 0)])
def test_a_corner_or_a_thin_gap_is_no_seam(tmp_path, lower):
    beside = pc.rectangle(3, 3, lower, np.add(lower, 1))
    path = written(tmp_path / "parts.vtu", pc.rectangle(3, 3), beside)
    assert pc.Lagrange(pc.read_mesh(path)).size == 32


def test_a_seam_named_on_both_sides_is_the_users_choice(tmp_path):
    points = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]
    cells = [("triangle", [[0, 1, 2], [3, 4, 5]]), ("line", [[1, 2], [3, 5]])]
    tags = {"gmsh:physical": [[1, 1], [2, 3]], "gmsh:geometrical": [[1, 2], [1, 2]]}
    meshio.write(
        path := tmp_path / "crack.msh", meshio.Mesh(points, cells, cell_data=tags), "gmsh22"
    )
    with pytest.raises(pc.MeshError, match="join=False"):
        pc.read_mesh(path)
    assert [pc.Lagrange(pc.read_mesh(path, join=join)).size for join in (True, False)] == [4, 6]


@pytest.mark.parametrize("end", ["", "\n*Material, name=steel\n*Conductivity\n45.", "\n** end"])
def test_a_whole_file_needs_no_last_line_break(tmp_path, end):
    # The spare nodes stand for a spline's points.
    spare = "".join(f"{k},{k},9\n" for k in range(1, 31))
    text = f"*Node\n{spare}31,0,0\n32,2,0\n33,0,1\n*Element, type=CPS3\n1,31,32,33"
    (path := tmp_path / "one.inp").write_text(text + end)
    if not end:  # Here the spare nodes are among the last, so the line may be cut.
        path.write_text(text.replace(spare, ""))
    assert area_and_perimeter(path)[0] == pytest.approx(1)
