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
