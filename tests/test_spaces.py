"""Spaces, quadrature and patches, against exact integrals and scikit-fem."""

import pickle
from dataclasses import replace
from math import factorial, prod

import numpy as np
import pytest
import skfem
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array
from skfem.models import laplace

from pdectrl.errors import DeclarationError, MeshError
from pdectrl.spaces.elements import Cell, monomials
from pdectrl.spaces.lagrange import Lagrange
from pdectrl.spaces.locate import locate
from pdectrl.spaces.make import as_mesh, box, interval, periodic, rectangle
from pdectrl.spaces.patches import (
    cell_patches,
    coordinate_field,
    facet_patches,
    node_patches,
    point_patch,
)
from pdectrl.spaces.quadrature import gauss_rule, nodal_rule

AXIS = np.array([0, 0.3, 0.55, 1])
QUICK = settings(max_examples=20, deadline=None, derandomize=True, database=None)


def warped(grid):
    """The unit cube still, but with its inner nodes moved."""
    p = grid.p
    return replace(grid, doflocs=p + 0.05 * np.sin(np.pi * p).prod(axis=0))


def unit_grids():
    tri, quad = (kind.init_tensor(AXIS, AXIS) for kind in (skfem.MeshTri, skfem.MeshQuad))
    tet, hexa = (kind.init_tensor(AXIS, AXIS, AXIS) for kind in (skfem.MeshTet, skfem.MeshHex))
    grids = {"line": skfem.MeshLine(AXIS), "tri": tri, "quad": quad, "tet": tet, "hex": hexa}
    grids["tri2"], grids["quad2"] = skfem.MeshTri2.from_mesh(tri), skfem.MeshQuad2.from_mesh(quad)
    grids["tet2"], grids["hex2"] = skfem.MeshTet2.from_mesh(tet), skfem.MeshHex2.from_mesh(hexa)
    return {name: warped(grid) for name, grid in grids.items()}


GRIDS = unit_grids()
ELEMENTS = {
    "line": ["LineP0", "LineP1", "LineP2"],
    "tri": ["TriP0", "TriP1", "TriP2", "TriP3"],
    "quad": ["Quad0", "Quad1", "Quad2"],
    "tet": ["TetP0", "TetP1", "TetP2"],
    "hex": ["Hex0", "Hex1", "Hex2"],
}
every_grid = pytest.mark.parametrize("name", GRIDS)


def integral(patches, integrand=lambda patch: 1):
    return sum(np.sum(p.weights[:, None] * p.measure * integrand(p)) for p in patches)


def gradients(space, patch):
    table = [space.element.tabulate(patch.points, (j,)) for j in range(space.mesh.dim)]
    return np.einsum("jlq,jiqc->ilqc", table, patch.inverse)


@pytest.mark.parametrize("cell", Cell)
@pytest.mark.parametrize("degree", [*range(11), 14, 21])
def test_gauss_rules_are_exact_positive_and_interior(cell, degree):
    points, weights = gauss_rule(cell, degree)
    powers = cell.powers(degree)[:: 1 if degree < 11 else 7]
    if cell.simplex:
        exact = [prod(map(factorial, p)) / factorial(sum(p) + cell.dim) for p in powers]
    else:
        exact = 1 / (powers + 1).prod(axis=1)
    assert_allclose(monomials(powers, points) @ weights, exact, rtol=1e-13)
    assert weights.min() > 0
    assert points.min() > 0
    assert (points.sum(axis=0) if cell.simplex else points).max() < 1


def test_nodal_rules_are_the_known_ones():
    assert_allclose(nodal_rule(Cell.LINE, 2)[1], np.array([1, 1, 4]) / 6)
    assert_allclose(nodal_rule(Cell.LINE, 3)[1], np.array([1, 1, 3, 3]) / 8)
    assert_allclose(nodal_rule(Cell.TRIANGLE, 2)[1], np.repeat([3, 16], 3) / 114)
    assert_allclose(nodal_rule(Cell.TETRAHEDRON, 2)[1], np.repeat([3, 16], [4, 6]) / 648)


@every_grid
def test_numbering_and_stiffness_are_scikit_fems(name):
    grid = GRIDS[name]
    for degree, kind in enumerate(ELEMENTS[name.rstrip("2")]):
        space = Lagrange(grid, degree)
        (patch,) = cell_patches(space.mesh, None, 3)
        rule = patch.points, patch.weights
        basis = skfem.Basis(grid, getattr(skfem, "Element" + kind)(), quadrature=rule)
        assert_array_equal(space.cell_nodes, basis.element_dofs)
        assert_allclose(space.points, basis.doflocs.T, atol=1e-14)
        slopes = gradients(space, patch)
        local = np.einsum("ikqc,ilqc,q,qc->klc", slopes, slopes, patch.weights, patch.measure)
        rows, columns = np.broadcast_arrays(space.cell_nodes[:, None], space.cell_nodes)
        ours = coo_array((local.ravel(), (rows.ravel(), columns.ravel())))
        assert_allclose(ours.toarray(), laplace.assemble(basis).toarray(), atol=1e-12)
        if degree:
            assert_array_equal(space.nodes_on(None), np.sort(basis.get_dofs().all()))


@every_grid
@pytest.mark.parametrize("times", [0, 1])
def test_divergence_theorem(name, times):
    mesh = as_mesh(GRIDS[name]).refined(times)
    assert_allclose(integral(cell_patches(mesh, None, 6)), 1, rtol=1e-13)
    sides = facet_patches(mesh, None, 7)
    assert_allclose(integral(sides), 2 * mesh.dim, rtol=1e-13)
    flux = integral(sides, lambda p: (p.normal * p.x**2).sum(axis=0))
    assert_allclose(flux, mesh.dim, rtol=1e-13)


@every_grid
def test_nodal_patches_sit_on_the_nodes(name):
    space = Lagrange(GRIDS[name], 2)
    (patch,) = cell_patches(space.mesh, None, space)
    assert_allclose(patch.x, space.points.T[:, space.cell_nodes], atol=1e-14)
    sides = facet_patches(space.mesh, None, space)
    assert_allclose(integral(sides), 2 * space.mesh.dim, rtol=1e-13)
    for side in sides:
        assert_allclose(space.element.tabulate(side.points).max(axis=0), 1, rtol=1e-13)


@pytest.mark.parametrize("name", ["quad", "hex", "tri2", "quad2", "tet2", "hex2"])
def test_curvature_makes_the_hessian_of_the_position_vanish(name):
    mesh = as_mesh(GRIDS[name])
    assert not mesh.affine
    space, values = coordinate_field(mesh)
    (patch,) = cell_patches(mesh, None, 2)
    axes, x = range(mesh.dim), values[:, space.cell_nodes]
    first = np.array([space.element.tabulate(patch.points, (a,)).T @ x for a in axes])
    second = np.array(
        [[space.element.tabulate(patch.points, (a, b)).T @ x for a in axes] for b in axes]
    )
    straight = np.einsum("abmqc,aiqc,bkqc->mikqc", second, patch.inverse, patch.inverse)
    assert np.abs(straight).max() > 0.01
    assert_allclose(np.einsum("jmqc,jikqc->mikqc", first, patch.curvature), -straight, atol=1e-12)


def test_affine_meshes_store_one_jacobian_per_cell():
    sheared = skfem.MeshQuad.init_tensor(AXIS, AXIS).morphed(lambda p: p[0] + p[1])
    for grid in sheared, skfem.MeshTri2().refined():
        (patch,) = cell_patches(as_mesh(grid), None, 4)
        assert patch.inverse.shape == (2, 2, 1, grid.nelements)
        assert patch.measure.shape == patch.diameter.shape == (1, grid.nelements)
    assert_allclose(cell_patches(rectangle(2, 2, upper=(6, 8)), None, 1)[0].diameter, 5)


@QUICK
@given(st.sampled_from(["line", "tri", "tet", "quad"]), st.integers(1, 3), st.integers(0, 99))
def test_polynomials_are_reproduced_whatever_the_vertex_order(name, degree, seed):
    rng, grid = np.random.default_rng(seed), GRIDS[name]
    if name == "quad":
        t = np.array(
            [np.roll(cell, rng.integers(4))[:: rng.choice([1, -1])] for cell in grid.t.T]
        ).T
    else:
        t = rng.permuted(grid.t, axis=0)
    space = Lagrange(type(grid)(grid.p, t, sort_t=False), degree)
    slope, points = rng.normal(size=grid.dim()), rng.random((50, grid.dim()))
    found = space.interpolation(points) @ (1 + space.points @ slope) ** degree
    assert_allclose(found, (1 + points @ slope) ** degree, atol=1e-12)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_curved_cells_stay_curved_at_every_degree(degree):
    space = Lagrange(skfem.MeshTri2.init_circle(3), degree)
    assert_allclose(np.linalg.norm(space.points[space.nodes_on(None)], axis=1), 1, atol=3e-6)
    assert_allclose(integral(cell_patches(space.mesh, None, 2)), np.pi, atol=1e-5)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_periodic_nodes_keep_the_first_side(degree):
    mesh = box(2, 1, 3)
    for a, b in ("left", "right"), ("top", "bottom"), ("front", "back"):
        mesh = periodic(mesh, a, b)
    space = Lagrange(mesh.refined(), degree)
    assert space.nodes == 48 * degree**3
    step = 1 / (degree * np.array([4, 2, 6]))
    assert_allclose(space.points.min(axis=0), [0, step[1], 0], atol=1e-15)
    assert_allclose(space.points.max(axis=0), [1 - step[0], 1, 1 - step[2]])
    assert space.nodes_on(None).size == 0
    assert facet_patches(mesh, None, 1) == []
    (patch,) = cell_patches(space.mesh, None, space)
    shift = patch.x - space.points.T[:, space.cell_nodes]
    assert_allclose(shift, shift.round(), atol=1e-14)


@pytest.mark.parametrize("degree", [0, 1, 2, 3])
def test_node_patches_visit_each_node_once_at_its_point(degree):
    space = Lagrange(periodic(rectangle(3, 2), "left", "right"), degree)
    nodes = np.random.default_rng(0).permutation(space.nodes)
    patches = node_patches(space, nodes)
    assert_array_equal(np.sort(np.concatenate([p.rows for p in patches])), np.arange(space.nodes))
    for patch in patches:
        assert_allclose(patch.x[:, 0].T, space.points[nodes[patch.rows]], atol=1e-15)
    cells = np.array([4, 5])
    patches = node_patches(space, space.nodes_of_cells(cells), cells)
    assert all(np.isin(patch.cells, cells).all() for patch in patches)
    assert integral(patches) == len(space.nodes_of_cells(cells))
    with pytest.raises(MeshError, match="none of the given cells"):
        node_patches(space, nodes, cells)


def test_vector_spaces_interleave_and_compare_by_content():
    space = Lagrange(rectangle(2, 3), 2, shape=2)
    assert (space.shape, space.components, space.nodes, space.size) == ((2,), 2, 35, 70)
    assert_array_equal(space.points[::2], space.points[1::2])
    assert space.x.shape == space.n.shape == (2, 1)
    twin = Lagrange(rectangle(2, 3), 2, (2,))
    assert space == twin == pickle.loads(pickle.dumps(space))
    assert hash(space) == hash(twin)
    assert space != Lagrange(space.mesh, 2)
    with pytest.raises(AttributeError):
        space.degree = 1


@pytest.mark.parametrize(
    "options", [{"degree": 4}, {"degree": -1}, {"degree": 1.5}, {"shape": (2, 2)}, {"shape": 0}]
)
def test_bad_spaces_are_refused(options):
    with pytest.raises(DeclarationError, match=next(iter(options))):
        Lagrange(interval(2), **options)


def test_nodes_of_groups():
    grid = skfem.MeshLine(np.arange(5.0)).with_subdomains({"a": [0], 1: [2, 3]})
    space = Lagrange(grid.with_boundaries({"b": np.array([4]), 1: np.array([0])}))
    assert space.nodes_on("b").tolist() == [4]
    with pytest.raises(MeshError, match="Subdomains: 'a', 1. Boundaries: 'b', 1"):
        space.nodes_on("c")
    with pytest.raises(DeclarationError, match="no nodes on a boundary"):
        Lagrange(grid, 0).nodes_on(None)


@every_grid
def test_located_points_map_back(name):
    mesh = as_mesh(GRIDS[name])
    space, values = coordinate_field(mesh)
    points = np.vstack([np.random.default_rng(0).random((300, mesh.dim)), space.points])
    assert_allclose(space.interpolation(points) @ values.T, points, atol=1e-13)
    patch = point_patch(mesh, points[0])
    assert_allclose(patch.x.ravel(), points[0], atol=1e-13)
    assert integral([patch]) == 1


@QUICK
@given(st.floats(0, 3), st.integers(-6, 6), st.integers(0, 99))
def test_points_are_found_in_graded_thin_and_turned_cells(angle, exponent, seed):
    graded = np.r_[0, np.geomspace(1e-5, 1, 25)]
    grid = skfem.MeshTri.init_tensor(graded, 1e-3 * graded)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    mesh = as_mesh(replace(grid, doflocs=10.0**exponent * turn @ grid.p))
    rng = np.random.default_rng(seed)
    cells, weights = rng.integers(mesh.ncells, size=100), rng.dirichlet([2, 2, 2], size=100)
    points = np.einsum("iln,nl->ni", mesh.points[:, mesh.cell_nodes[:, cells]], weights)
    assert_array_equal(locate(mesh, points)[0], cells)


def test_points_outside():
    mesh = rectangle(50, 50, upper=(2, 1))
    assert_allclose(point_patch(mesh, (2 + 1e-9, 0.31)).x.ravel(), [2, 0.31], rtol=1e-14)
    with pytest.raises(MeshError, match=r"\(2.0001, 0.5\) is outside.*\(0, 0\) to \(2, 1\)"):
        locate(mesh, [[1, 0.5], [2.0001, 0.5]])
    with pytest.raises(MeshError, match="outside"):
        Lagrange(mesh).interpolation(np.array([[2.1, 0.5]]))
    with pytest.raises(MeshError, match="outside"):
        point_patch(mesh, (np.nan, 0))
    with pytest.raises(MeshError, match="shape"):
        point_patch(mesh, (0, 0, 0))


def test_interpolation_takes_the_nearest_point_of_the_mesh():
    thin = Lagrange(box(2, 2, 2, upper=(1, 1, 0.01)))
    points = np.array([[0.3, 0.6, 0.1], [1.1, 0.2, -0.1], [-0.1, -0.1, 0.004]])
    nearest = np.clip(points, 0, [1, 1, 0.01])
    assert_allclose(thin.interpolation(points) @ thin.points, nearest, atol=1e-13)
    coarse, fine = (Lagrange(skfem.MeshTri.init_circle(n)) for n in (2, 4))
    moved = coarse.interpolation(fine.points) @ coarse.points
    sagitta = 1 - np.cos(np.pi / 16)
    assert_allclose(np.linalg.norm(moved - fine.points, axis=1).max(), sagitta, rtol=1e-12)
