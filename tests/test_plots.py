from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import skfem
from matplotlib import pyplot
from PIL import Image

import pdectrl as pc
from pdectrl import Dt, ds, dx, t
from pdectrl.plots.frames import Camera

pyplot.switch_backend("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def resting(V, initial, **control):
    """The state keeps its initial value unless the control moves it."""
    y, u = pc.State("y", V, initial=initial), pc.Control("u", V, **control)
    return pc.Problem(form=pc.inner(Dt(y) - u, y.test) * dx, horizon=1, steps=4)


@cache
def plate():
    problem = pc.load_problem("heated_plate", steps=4)
    return pc.simulate(problem, {"left": [10, 20, 30, 40]})


def pixels(ax, layer=0):
    """The horizontal and vertical position and the value of each pixel that is drawn."""
    image = ax.images[layer]
    values, (left, right, low, high) = image.get_array(), image.get_extent()
    up, across = (np.indices(values.shape) + 0.5) / np.reshape(values.shape, (2, 1, 1))
    seen = ~np.ma.getmaskarray(values)
    return (
        (left + across * (right - left))[seen],
        (low + up * (high - low))[seen],
        values[seen].data,
    )


def labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_curves_with_bounds():
    run = pc.simulate(pc.load_problem("cart", steps=10), {"u": np.arange(10) / 2}, {"t": 2.0})
    _, x, u = run.plot()
    assert np.array_equal(x.lines[0].get_xydata().T, [run.times, run["x"]])
    values, edges, _ = u.patches[0].get_data()
    assert np.allclose(values, run["u"]) and np.allclose(edges, run.times)
    assert {line.get_ydata()[0] for line in u.lines} == {-6, 6}

    kept = pc.simulate(run.problem, run, {"t": 2.0}, keep=[2.5, 3.0])
    assert np.allclose(kept.plot("u").patches[0].get_data().edges, run.times)
    assert np.allclose(kept.plot("x").lines[0].get_xdata(), [2.5, 3.0])


def test_space_time_maps_and_profiles():
    V = pc.Lagrange(pc.interval(3), 2)
    run = pc.simulate(resting(V, 0), {"u": V.x[0] ** 2})
    y, u = run.plot()
    time, x, values = pixels(y)
    assert np.allclose(values, time * x**2, atol=3e-3)
    assert np.allclose(pixels(u)[2], pixels(u)[1] ** 2, atol=2e-3)
    x, values = run.plot("y", time=0.5).lines[0].get_data()
    assert np.allclose(values, x**2 / 2)
    few = pc.simulate(run.problem, run, keep=[0, 1]).plot("y")
    assert labels(few) == ["y, t = 0", "y, t = 1"]


@pytest.mark.parametrize(
    "mesh, degree",
    [
        (pc.rectangle(3, 2, (-1, 0), (2, 1)), 1),
        (pc.rectangle(2, 2), 3),
        (skfem.MeshQuad().refined(1), 2),
        (pc.rectangle(300, 300), 1),
    ],
)
def test_polynomials_are_drawn_exactly(mesh, degree):
    V = pc.Lagrange(mesh, degree)
    row = (V.points[:, 0] + 2 * V.points[:, 1]) ** degree
    ax = pc.simulate(resting(V, row), keep=[0]).plot()
    x, y, values = pixels(ax)
    assert len(values) == ax.images[0].get_array().size
    assert np.allclose(values, (x + 2 * y) ** degree, atol=1e-9)


def test_constants_curves_seams_and_wavelets():
    V = pc.Lagrange(skfem.MeshQuad().refined(1), 0)
    assert {*pixels(pc.simulate(resting(V, [1, 2, 3, 4])).plot("y", time=0))[2]} == {1, 2, 3, 4}

    V = pc.Lagrange(skfem.MeshTri2.init_circle(1))
    ax = pc.simulate(resting(V, 1)).plot("y", time=0)
    assert len(pixels(ax)[2]) / 400**2 == pytest.approx(np.pi / 4, rel=0.005)

    V = pc.Lagrange(pc.periodic(pc.interval(4), "left", "right"))
    x, values = pc.simulate(resting(V, V.x[0])).plot("y", time=0).lines[0].get_data()
    assert np.allclose(values, np.minimum(x, 3 - 3 * x))

    V = pc.Wavelets(3, 2)
    run = pc.simulate(resting(V, V.x[0] * (1 - V.x[0]) * V.x[1] * (1 - V.x[1])))
    x, y, values = pixels(run.plot("y", time=0))
    assert np.allclose(values, x * (1 - x) * y * (1 - y), atol=1e-9)


def test_vectors():
    V = pc.Lagrange(pc.rectangle(2, 2), shape=(2,))
    ax = pc.simulate(resting(V, (-V.x[1], V.x[0]))).plot("y", time=0)
    x, y, values = pixels(ax)
    assert np.allclose(values, np.hypot(x, y))
    arrows = ax.collections[0]
    assert np.allclose(np.arctan2(arrows.V, arrows.U), np.arctan2(arrows.X, -arrows.Y))


@pytest.mark.parametrize("mesh", [pc.box(2, 2, 2), skfem.MeshHex().refined(1)])
def test_slices_and_surfaces(mesh):
    V = pc.Lagrange(mesh, 2)
    run = pc.simulate(resting(V, V.x[0] + 2 * V.x[1] ** 2 + 4 * V.x[2]))
    for level in (0.3, 0.5, 1):
        x, z, values = pixels(run.plot("y", time=0, slice=("y", level)))
        assert len(values) == 401**2 and np.allclose(values, x + 2 * level**2 + 4 * z)
    y, z, values = pixels(run.plot("y", time=0, view=(0, 0)))
    assert np.allclose(values, 1 + 2 * y**2 + 4 * z)  # the near face, not the far one


def test_a_given_surface_is_sliced():
    run = pc.simulate(pc.load_problem("wavelet_heat", dim=3, level=3, steps=2))
    assert run.plot("y", time=0).get_title() == "y, t = 0, z = 0.5"


def test_confined_and_static_controls():
    V = pc.Lagrange(pc.rectangle(3, 3))
    y, u, q = pc.State("y", V), pc.Control("u", V, on="right"), pc.Control("q", static=True)
    form = (Dt(y) - q) * y.test * dx - u * y.test * ds("right")
    run = pc.simulate(pc.Problem(form=form, horizon=1, steps=2), {"u": V.x[1], "q": 3})
    _, side, bar = run.plot(time=1)
    x, height, values = pixels(side)
    assert x.min() > 0.97 and np.allclose(values, height)
    assert bar.patches[0].get_width() == 3


def test_a_group_that_the_slice_misses_is_shown_whole():
    V = pc.Lagrange(pc.load_problem("heat_sink").mesh)
    run = pc.simulate(resting(V, 0, on="chip"), {"u": 2})
    values = run.plot("u", time=1, slice="z").images[2].get_array().compressed()
    assert len(values) > 1000 and np.allclose(values, 2)


def test_a_stationary_problem():
    best = pc.solve(pc.load_problem("poisson", cells=4))
    y, f = best.plot()
    assert (y.get_title(), f.get_title()) == ("y", "f")
    assert pixels(y)[2].max() == pytest.approx(best["y"][-1].max())
    with pytest.raises(pc.InputError, match="Nothing here changes"):
        pc.animate(best)


def test_results_side_by_side_keep_names_as_text():
    idle = pc.simulate(plate().problem)
    first, second, heaters = pc.plot({r"_$\nope$": plate(), "idle": idle})
    assert first.images[0].get_clim() == second.images[0].get_clim()
    assert pixels(first)[2].max() > pixels(second)[2].max()
    assert len(heaters.patches) == len(labels(heaters)) == 6
    first.figure.canvas.draw()  # Mathtext would fail on this name.
    assert labels(pc.plot({"_hidden": (2.0, 1.0)})) == ["_hidden"]


def test_own_axes():
    figure, axes = pyplot.subplots(1, 3)
    assert list(plate().plot(ax=axes[:2])) == list(axes[:2])
    field, heaters = plate().plot(ax=axes[2])
    assert field is axes[2] and heaters.get_position().x0 > axes[1].get_position().x1
    assert pyplot.get_fignums() == [figure.number]


def test_meshes():
    ax = pc.plot(plate().problem["T"].space)
    assert {"dx(heater_left or 2)", "ds(holes or 6)", "nodes"} <= {*labels(ax)}
    assert any(np.nanmax(line.get_xdata()) == 0 for line in pc.plot(pc.rectangle(2, 2)).lines)
    assert labels(pc.plot(pc.interval(3))) == ["ds(left)", "ds(right)"]
    assert len(labels(pc.plot(pc.box(1, 1, 1), view=(20, 30)))) == 6


def test_costs():
    problem = pc.load_problem("cart", steps=5)
    best = pc.solve(problem, "adjoint")
    assert tuple(pc.plot(best.history).lines[0].get_ydata()) == tuple(best.history)
    curve, level = pc.plot(SimpleNamespace(curve=[(0, 9.0), (100, 2.0)]), optimum=1.5).lines
    assert curve.get_xydata().tolist() == [[0, 9], [100, 2]] and level.get_ydata()[0] == 1.5
    report = pc.compare(problem, {"idle": None}, instances=3)
    _, idle, optimal = pc.plot(report).lines
    assert np.array_equal(idle.get_ydata(), report["idle"].costs)
    assert np.array_equal(optimal.get_ydata(), report.optimal)


def test_animation(tmp_path):
    pc.animate(plate(), frames=3).save(tmp_path / "run.gif", writer="pillow")
    with Image.open(tmp_path / "run.gif") as gif:
        assert gif.n_frames == 3
    ax = pyplot.gcf().axes[0]
    assert ax.get_title() == "T, t = 240"
    assert np.array_equal(pixels(ax)[2], pixels(plate().plot("T", time=240))[2])


@pytest.mark.parametrize("name", ["cart", "wave", "heated_plate"])
def test_camera(name):
    problem = pc.load_problem(name, steps=2)
    run = pc.simulate(problem, {problem.controls[0].name: 1 - t / problem.horizon})
    camera, names = Camera(problem), [v.name for v in [*problem.states, *problem.controls]]
    first, last = (camera.frame({n: run[n][k] for n in names}, 0.0) for k in (0, -1))
    assert first.shape == last.shape and first.dtype == np.uint8 and first.shape[2] == 3
    assert first.shape[0] % 2 == first.shape[1] % 2 == 0 and (first != last).any()
    assert not pyplot.get_fignums()


@pytest.mark.parametrize(
    "keys, options, message",
    [
        (["Tt"], {}, "Did you mean 'T'"),
        ([object()], {}, "Cannot plot that"),
        ([], {"tim": 1}, "Did you mean 'time'"),
        ([], {"time": 1e4}, "from 0 to 240"),
        ([], {"slice": "z"}, "3D mesh"),
        ([], {"cmap": "nope"}, "colour map"),
        ([], {"vmin": 2, "vmax": 1}, "vmin < vmax"),
        ([], {"ax": "left"}, "Matplotlib axes"),
    ],
)
def test_bad_arguments(keys, options, message):
    with pytest.raises(pc.InputError, match=message):
        plate().plot(*keys, **options)


def test_bad_things():
    for thing in ("text", {}, {"a": plate(), "b": 1}, plate().history):
        with pytest.raises(pc.InputError, match="Give a"):
            pc.plot(thing)
    with pytest.raises(pc.InputError, match="misses the mesh"):
        pc.plot(pc.box(1, 1, 1), slice=("z", 2))


def test_equations():
    text = pc.load_problem("heat2d", cells=2, limit=3)._repr_latex_()
    assert r"\partial_t y\, \varphi_{y} + 0.1\, \nabla y \cdot \nabla \varphi_{y} - f\," in text
    for part in ("minimize", "y(0) = 0", r"\text{on } \partial\Omega", r"-3 \le f \le 3"):
        assert part in text

    y = pc.State("a_$\\", initial=2)
    long = sum(pc.sin(k * y) for k in range(1, 500))
    limit = pc.Constraint("end", y, 1, 1, final=True)
    problem = pc.Problem(form=(Dt(y) - long) * y.test, constraints=[limit], horizon=3, steps=1)
    text, name = problem._repr_latex_(), r"\mathrm{a\_\$\backslash }"
    assert rf"{name} = 1 \quad \text{{at }} t = 3" in text
    assert r"\cdots" in text and len(text) < 2000
