"""Meshes: generators, conversion, groups, refinement and periodicity."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import skfem
from helpers import facets_in
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pdectrl.errors import MeshError
from pdectrl.spaces.lagrange import Lagrange
from pdectrl.spaces.make import as_mesh, box, interval, periodic, rectangle
from pdectrl.spaces.patches import cell_patches, facet_patches
from pdectrl.spaces.topology import number_sets

AXIS = np.linspace(0, 1, 5)
QUICK = settings(max_examples=20, deadline=None, derandomize=True, database=None)
KINDS = [skfem.MeshLine1, skfem.MeshTri, skfem.MeshQuad, skfem.MeshTet, skfem.MeshHex]


def unit_grid(kind):
    return kind.init_tensor(*[AXIS] * kind.elem.refdom.dim())


def integral(patches, integrand=lambda patch: 1):
    return sum(np.sum(p.weights[:, None] * p.measure * integrand(p)) for p in patches)


def shuffled(grid, seed):
    """The same cells, with cells and vertices numbered at random."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(grid.nvertices)
    t = np.argsort(order)[grid.t[:, rng.permutation(grid.nelements)]]
    return type(grid)(grid.p[:, order], t)


@QUICK
@given(st.integers(1, 4), st.integers(-12, 12), st.floats(-1e3, 1e3))
def test_generators_are_scikit_fems_at_any_scale(n, exponent, offset):
    lower = np.full(3, offset * 10.0**exponent)
    upper = lower + np.array([1, 2, 3]) * 10.0**exponent
    axes = [np.linspace(a, b, n + k + 1) for k, (a, b) in enumerate(zip(lower, upper, strict=True))]
    names = [("left", "right"), ("bottom", "top"), ("front", "back")]
    for mesh, grid in [
        (interval(n, lower[0], upper[0]), skfem.MeshLine(axes[0])),
        (rectangle(n, n + 1, lower[:2], upper[:2]), skfem.MeshTri.init_tensor(*axes[:2])),
        (box(n, n + 1, n + 2, lower, upper), skfem.MeshTet.init_tensor(*axes)),
    ]:
        assert_array_equal(mesh.grid.p, grid.p)
        assert_array_equal(mesh.grid.t, grid.t)
        assert_array_equal(facets_in(mesh, None), grid.boundary_facets())
        for axis in range(mesh.dim):
            for name, end in zip(names[axis], (lower[axis], upper[axis]), strict=True):
                on_side = (grid.p[axis, grid.facets] == end).all(axis=0)
                assert_array_equal(facets_in(mesh, name), np.flatnonzero(on_side))


@pytest.mark.parametrize(
    "make",
    [
        lambda: interval(0),
        lambda: interval(2.5),
        lambda: interval(4, 1, 1),
        lambda: interval(4, 0, np.inf),
        lambda: interval(100, 1e16, 1e16 + 2),
        lambda: rectangle(2, -1),
        lambda: rectangle(2, 2, upper=(1, 1, 1)),
        lambda: box(2, 2, 2, lower=(0, 2, 0)),
        lambda: interval(2).refined(-1),
        lambda: as_mesh("plate.msh"),
        lambda: as_mesh(skfem.MeshWedge1()),
        lambda: as_mesh(skfem.MeshTri1DG.init_tensor(AXIS, AXIS, periodic=[0])),
        lambda: as_mesh(skfem.MeshTri().with_subdomains({"far": np.array([7])})),
    ],
)
def test_bad_arguments_are_refused(make):
    with pytest.raises(MeshError):
        make()


def test_meshes_are_values():
    mesh = interval(8)
    assert mesh == interval(8)
    assert hash(mesh) == hash(interval(8))
    assert mesh not in (interval(9), interval(8, upper=2), periodic(mesh, "left", "right"), 8)
    size = len(pickle.dumps(mesh))
    assert mesh.grid.nelements == len(mesh.boxes.diameters) == 8
    assert len(pickle.dumps(mesh)) == size
    assert pickle.loads(pickle.dumps(mesh)) == mesh
    with pytest.raises(ValueError, match="read-only"):
        mesh.points[0, 0] = 1


def test_missing_groups_are_explained():
    grid = skfem.MeshTri().with_subdomains({"all": np.array([0, 1]), "none": lambda x: x[0] > 2})
    mesh = as_mesh(grid.with_boundaries({"left": lambda x: x[0] == 0}))
    with pytest.raises(MeshError, match="no boundary 'lefft'.*'all', 'none'.*'left'"):
        facets_in(mesh, "lefft")
    with pytest.raises(MeshError, match="'left' is a boundary, not a subdomain"):
        mesh.cells_in("left")
    with pytest.raises(MeshError, match="'none' is empty"):
        mesh.cells_in("none")


def test_unused_nodes_are_dropped_and_tags_follow():
    grid = skfem.MeshTri([[9, 0, 1, 5, 0], [9, 0, 0, 5, 2]], [[1], [2], [4]])
    mesh = as_mesh(grid.with_boundaries({"left": lambda x: x[0] == 0}))
    assert Lagrange(mesh).points.tolist() == [[0, 0], [1, 0], [0, 2]]
    assert_allclose(integral(facet_patches(mesh, "left", 1)), 2)


@pytest.mark.parametrize("kind", KINDS)
def test_tangled_meshes_are_refused_and_mirrored_ones_are_not(kind):
    grid = unit_grid(kind)
    assert_allclose(integral(cell_patches(as_mesh(replace(grid, doflocs=-grid.p)), None, 1)), 1)
    for shift in 0.25, 0.3:  # onto the next node, and past it
        points = grid.p.copy()
        points[0, (points == 0.5).all(axis=0)] += shift
        with pytest.raises(MeshError, match="inverted"):
            as_mesh(replace(grid, doflocs=points))


def test_a_curved_cell_that_folds_is_refused():
    grid = skfem.MeshTri2()
    points = grid.p.copy()
    points[1, 4] = 0.9
    with pytest.raises(MeshError, match="inverted"):
        as_mesh(replace(grid, doflocs=points))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("tagged", [True, False])
def test_interface_normals_agree_and_survive_refinement(kind, tagged):
    grid = shuffled(unit_grid(kind), seed=1)
    dim = grid.dim()
    core = grid.elements_satisfying(lambda x: np.abs(x - 0.5).max(axis=0) < 0.25)
    shell = np.flatnonzero(np.bincount(grid.t2f[:, core].ravel()) == 1)
    cut = grid.facets_satisfying(lambda x: x[0] == 0.5)
    grid = grid.with_boundaries({"shell": shell, "cut": cut})
    mesh = as_mesh(grid.with_subdomains({"core": core}) if tagged else grid)
    assert_array_equal(facets_in(mesh, "shell"), shell)
    for fine in mesh, mesh.refined(2 if dim < 3 else 1):
        assert_allclose(integral(facet_patches(fine, "cut", 1), lambda p: p.normal[0]), 1)
        if tagged:
            assert_allclose(integral(cell_patches(fine, "core", 1)), 0.5**dim)
        if tagged or dim > 1:  # two loose points enclose nothing
            flux = integral(facet_patches(fine, "shell", 1), lambda p: (p.normal * p.x).sum(axis=0))
            assert_allclose(flux, dim * 0.5**dim)


def test_an_oriented_boundary_keeps_its_direction():
    grid = unit_grid(skfem.MeshTri)
    cut = grid.facets_satisfying(lambda x: x[0] == 0.5, normal=np.array([-1, 0]))
    mesh = as_mesh(grid.with_boundaries({"cut": cut})).refined()
    assert_allclose(integral(facet_patches(mesh, "cut", 1), lambda p: p.normal[0]), -1)


@pytest.mark.parametrize("grid", [skfem.MeshTri2.init_circle(1), skfem.MeshTet2.init_ball(1)])
def test_refinement_keeps_curved_geometry(grid):
    coarse = as_mesh(grid)
    fine = coarse.refined()
    assert (fine.order, fine.ncells) == (2, coarse.ncells * 2**coarse.dim)
    assert_allclose(*(integral(cell_patches(mesh, None, 3)) for mesh in (coarse, fine)), rtol=1e-13)
    assert_array_equal(facets_in(fine, None), fine.grid.boundary_facets())


def test_refined_tetrahedra_keep_their_shape():
    mesh, worst = as_mesh(skfem.MeshTet.init_refdom()), []
    for _ in range(4):
        mesh = mesh.refined()
        (patch,) = cell_patches(mesh, None, 0)
        worst.append(np.max(patch.diameter**3 / patch.measure))
    assert_allclose(worst, worst[0])


def test_periodic_sides_leave_the_boundary():
    mesh = periodic(rectangle(3, 2, upper=(1e-9, 1e-3)), "left", "right")
    assert_allclose(integral(facet_patches(mesh.refined(), None, 1)), 2e-9)
    assert Lagrange(mesh).nodes == 9
    assert Lagrange(periodic(interval(1), "left", "right"), 2).points.tolist() == [[0], [0.5]]


def test_sides_that_do_not_match_are_refused():
    mesh = rectangle(3, 3)
    with pytest.raises(MeshError, match="do not match"):
        periodic(mesh, "left", "top")
    skewed = mesh.grid.morphed(None, lambda p: p[1] ** (1 + p[0])).with_defaults()
    with pytest.raises(MeshError, match="do not match"):
        periodic(skewed, "left", "right")
    with pytest.raises(MeshError, match="two separate groups"):
        periodic(mesh, "left", "left")
    with pytest.raises(MeshError, match="periodic already"):
        periodic(periodic(mesh, "left", "right"), "right", "left")


def test_sets_are_numbered_without_overflow():
    vertices = np.random.default_rng(0).choice([0, 5, 2**30, 2**31 - 1], size=(4, 200))
    expected = np.unique(np.sort(vertices, axis=0), axis=1, return_inverse=True)[1]
    assert_array_equal(number_sets(vertices), expected.ravel())
