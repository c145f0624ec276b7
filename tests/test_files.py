"""Results on disk: whole, safe to load, and readable by other programs."""

import csv
import json
import resource
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import h5py
import meshio
import numpy as np
import pytest
import skfem
from helpers import diffusion, rod
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from test_gallery import SMALL

import pdectrl as pc
from pdectrl import Dt, dx

SAVED = Path(__file__).parent / "saved"


def assert_same(loaded, result):
    for name in ("cost", "violations", "method", "iterations", "history"):
        assert getattr(loaded, name) == getattr(result, name)
    assert list(loaded) == list(result)
    np.testing.assert_equal((loaded.times, loaded.params), (result.times, result.params))
    for name in result:
        np.testing.assert_allclose(loaded[name], result[name], 1e-12, 1e-13)


@pytest.mark.parametrize("name", pc.gallery())
def test_a_loaded_result_is_whole_and_repeats_its_run(name, tmp_path):
    problem = pc.load_problem(name, **SMALL.get(name, {}))
    result = pc.simulate(problem, {problem.controls[0].name: 0.1}, seed=3)
    result.save(tmp_path / "run.h5")
    loaded = pc.load(tmp_path / "run.h5")
    assert_same(loaded, result)
    if name == "burgers_phiflow":
        with pytest.raises(pc.InputError, match="lacks its simulator's step"):
            pc.simulate(loaded.problem)
        return
    again = pc.simulate(loaded.problem, loaded, loaded.params, seed=loaded)
    assert again.cost == pytest.approx(result.cost, rel=1e-12)
    for sensor in problem.sensors or ():
        assert again[sensor] == pytest.approx(result[sensor], abs=1e-10)


def everything():
    """A problem with each kind of thing that a declaration can hold."""
    grid = skfem.MeshQuad.init_tensor(*[np.linspace(0, 1, 3)] * 2)
    grid = grid.with_subdomains({"low": lambda x: x[1] < 0.5}).with_boundaries(
        {"a": lambda x: x[0] == 0, "b": lambda x: x[0] == 1, 7: lambda x: x[1] == 0}
    )
    V = pc.Lagrange(pc.periodic(grid, "a", "b"), 2)
    k = pc.Parameter("k", [0.1, 0.2], prior=multivariate_normal([0.1, 0.2], 1e-4), hidden=True)
    u = pc.Control("u/ü", V, lower=-V.x[0] - 1, scale=3, on="low")
    start = pc.Control("start", static=True, scale=2)
    y = pc.State("y", V, initial=start * V.x[1], dirichlet={7: pc.sin(pc.pi * pc.t)})
    load = pc.Data([0, 1, 0], times=[0, 1, 3]) * pc.Data(V.points[:, 1], V)
    source = u + load + pc.conditional((y > 0.1) & (V.h < 9), pc.max_value(y, 0.2) / 7, pc.exp(1))
    conductivity = pc.by_region({"low": k[0]}, default=k[1])
    return pc.Problem(
        form=diffusion(y, conductivity) - source * y.test * dx + y * V.n[1] ** 2 * y.test * pc.ds,
        running_cost=(u**2 + Dt(u) ** 2) * dx(scheme="nodal") + pc.sqrt(1 + start**2),
        constraints=[pc.Constraint("cap", y, upper=3.0, on="low")],
        sensors={"probe": pc.at(y, [(0.2, 0.3), (0.5, 0.5)])},
        prior=[{"y": V.x[0]}, {"t": 0.5}],
        horizon=1.0,
        steps=4,
        substeps=2,
        scheme="imex",
    )


def test_every_part_of_a_declaration_is_kept(tmp_path):
    problem = everything()
    result = pc.simulate(problem, {"u/ü": pc.t, "start": 0.5}, {"t": 1.0}, keep=[1.5, 2.0])
    result.save(tmp_path / "run")
    loaded = pc.load(tmp_path / "run")
    assert_same(loaded, result)
    rates = [run[Dt(run.problem["y"]) * dx] for run in (loaded, result)]
    assert rates[0] == pytest.approx(rates[1])
    assert loaded.problem.mesh == problem.mesh
    starts = [pc.make_env(p).reset(seed=1)[0] for p in (loaded.problem, problem)]
    assert starts[0] == pytest.approx(starts[1])
    assert pc.solve(loaded.problem).cost == pytest.approx(pc.solve(problem).cost, rel=1e-6)


@pytest.mark.parametrize("name", ["everything", "kuramoto_sivashinsky", "wavelet_heat"])
def test_files_of_format_1_open(name):
    loaded = pc.load(SAVED / f"result-1-{name}.h5")
    cost = json.loads((SAVED / "result-1.json").read_text())[name]
    again = pc.simulate(loaded.problem, loaded, loaded.params, seed=loaded)
    assert loaded.cost == cost == pytest.approx(again.cost, rel=1e-9)
    for key in loaded:
        assert loaded[key] == pytest.approx(again[key], abs=1e-9)


def test_a_result_loads_and_plots_in_a_new_process(tmp_path):
    pc.solve(rod()).save(tmp_path / "best.h5")
    code = "import sys, pdectrl as pc; r = pc.load(sys.argv[1]); r.plot(); print(r.cost)"
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "best.h5"])
    assert float(printed) == pc.solve(rod()).cost


def read_xdmf(path):
    """[(time, {tag or name: array})]"""
    found = []
    for grid in ElementTree.parse(path).getroot().iterfind("Domain/Grid/Grid"):
        arrays = {}
        for element in (element for element in grid if len(element)):
            source, key = element[0].text.split(":")
            with h5py.File(path.with_name(source)) as file:
                arrays[element.get("Name", element.tag)] = file[key][()]
        found.append((float(grid.find("Time").get("Value")), arrays))
    return found


@given(st.text(min_size=1, max_size=12).filter(lambda name: name not in ("t", "u")))
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_any_name_stays_text(tmp_path, name):
    y, u = pc.State(name, pc.Lagrange(pc.interval(2)), 1.0), pc.Control("u")
    form = diffusion(y) - u * y.test * dx
    result = pc.simulate(pc.Problem(form=form, horizon=1, steps=1), {"u": 2})
    (folder := tmp_path / "a: <b> & ü").mkdir(exist_ok=True)
    result.save(folder / "x:y.h5")
    assert pc.load(folder / "x:y.h5")[name] == pytest.approx(np.outer([1, 3], np.ones(3)))
    result.export(folder / "x: é.xdmf")
    (label,) = read_xdmf(folder / "x: é.xdmf")[1][1].keys() - {"Geometry", "Topology"}
    assert label == name or not name.isprintable()
    assert len(list(folder.iterdir())) == 3


@pytest.mark.parametrize(
    ("mesh", "degree"),
    [
        (pc.interval(3), 3),
        (pc.rectangle(2, 3), 1),
        (skfem.MeshTri2.init_circle(1), 2),
        (skfem.MeshQuad().refined(), 2),
        (pc.box(1, 2, 1), 2),
        (skfem.MeshHex().refined(), 1),
    ],
)
def test_xdmf_holds_each_field_at_its_points(mesh, degree, tmp_path):
    V = pc.Lagrange(mesh, degree)
    y, level = pc.State("y", V, initial=V.x[0]), pc.Parameter("level", 4.0, pc.Lagrange(mesh, 0))
    u = pc.Control("u", V)
    problem = pc.Problem(form=(Dt(y) - u * level) * y.test * dx, horizon=1, steps=2)
    pc.simulate(problem, {"u": pc.t}).export(tmp_path / "run.xdmf", {"flux": 2 * y * V.x})
    times, series = zip(*read_xdmf(tmp_path / "run.xdmf"), strict=True)
    points, last = series[-1]["Geometry"], series[-1]
    assert times == (0, 0.5, 1)
    assert last["y"] == pytest.approx(points[:, 0] + 2)
    assert [frame["u"][0] for frame in series] == pytest.approx([0.25, 0.25, 0.75])
    assert last["level"] == pytest.approx(np.full(len(last["Topology"]), 4.0))
    with meshio.xdmf.TimeSeriesReader(tmp_path / "run.xdmf") as reader:
        assert reader.read_points_cells()[0] == pytest.approx(points)
        assert reader.read_data(2)[1]["y"] == pytest.approx(last["y"])
    if degree < 3:
        assert last["flux"] == pytest.approx(2 * last["y"][:, None] * points)


def test_csv_has_each_plain_number_at_the_end_of_its_step(tmp_path):
    problem = pc.load_problem("cart", steps=4)
    result = pc.simulate(problem, {"u": [1, 2, 3, 4]}, keep=[0, 0.5, 1])
    result.export(tmp_path / "run.csv", {"=2*x, m": 2 * problem["x"]})
    header, *rows = csv.reader((tmp_path / "run.csv").read_text("utf-8").splitlines())
    assert header == ["t", "v", "x", "u", "'=2*x, m"]
    assert [row[3] for row in rows] == ["", "2.0", "4.0"]
    assert [float(row[2]) for row in rows] == result["x"].tolist()
    with pytest.raises(pc.InputError, match="no fields"):
        result.export(tmp_path / "run.xdmf")


def test_bad_files_are_named(tmp_path):
    path = tmp_path / "run.h5"
    pc.simulate(rod(cells=200)).save(path)
    whole = path.read_bytes()
    with h5py.File(path) as file:
        place = file["values/y"].id.get_offset() + 999
    flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
    cases = [(whole[:size], "truncated") for size in (9, 2000, len(whole) - 1)]
    for data, cause in [*cases, (flipped, "damaged"), (b"", "not an HDF5"), (b"PK..", "policy")]:
        path.write_bytes(data)
        with pytest.raises(pc.InputError, match=cause):
            pc.load(path)
    for change, cause in ({"version": 2}, "newer pdectrl"), ({"format": 1}, "another program"):
        path.write_bytes(whole)
        with h5py.File(path, "r+") as file:
            file.attrs.update(change)
        with pytest.raises(pc.InputError, match=cause):
            pc.load(path)
    with pytest.raises(pc.InputError, match="No such file"):
        pc.load(tmp_path / "other.h5")


@pytest.mark.parametrize("kind", ["sin", "Rational", "Float", "Matrix", "eval", "distribution"])
def test_text_in_a_file_is_never_run(kind, tmp_path):
    path, marker = tmp_path / "run.h5", tmp_path / "ran"
    pc.simulate(rod()).save(path)
    with h5py.File(path, "r+") as file:
        description = json.loads(file["description"][()].tobytes())
        code = f"__import__('pathlib').Path({str(marker)!r}).touch()"
        description["records"].append([kind, *[code] * {"Rational": 2, "Matrix": 3}.get(kind, 1)])
        del file["description"]
        file["description"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
    with pytest.raises(pc.InputError, match="damaged"):
        pc.load(path)
    assert not marker.exists()


@pytest.mark.parametrize("name", ["run.h5", "run.xdmf", "run.csv"])
def test_a_full_disk_leaves_the_old_file_whole(name, tmp_path):
    def write(steps):
        result = pc.simulate(rod(steps=steps), {"u": 1 / 3})
        return lambda: (result.save if name == "run.h5" else result.export)(tmp_path / name)

    write(2)()
    before, larger = {path: path.read_bytes() for path in tmp_path.iterdir()}, write(900)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (9000, limits[1]))
    try:
        with pytest.raises(pc.InputError, match="the disk has room"):
            larger()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_names_that_clash_all_get_a_column(tmp_path):
    problem = pc.load_problem("cart", steps=2)
    x = problem["x"]
    problem = problem.replace(sensors={"x": 2 * x}, constraints=[pc.Constraint("x", 3 * x, 0)])
    pc.simulate(problem).export(tmp_path / "run.csv", {"x": 4 * x, "t": 5 * x})
    row = next(csv.DictReader((tmp_path / "run.csv").read_text().splitlines()))
    names = ["t", "x", "sensor x", "constraint x", "extra x", "extra t"]
    assert [float(row[name]) for name in names] == pytest.approx(-0.9 * np.arange(6))


def test_a_solved_run_with_noise_repeats():
    problem = pc.load_problem("kuramoto_sivashinsky", cells=8, steps=3, horizon=1.0)
    best = pc.solve(problem)
    again = pc.simulate(problem, best, best.params, seed=best)
    assert again["probes"] == pytest.approx(best["probes"], abs=1e-9)


def test_a_single_number_has_a_checksum_too(tmp_path):
    result = pc.simulate(pc.load_problem("cart", steps=2), params={"mass": 1.2345})
    result.save(path := tmp_path / "run.h5")
    data = path.read_bytes()
    place = data.rindex(np.float64(1.2345).tobytes())
    path.write_bytes(data[:place] + b"\x07" + data[place + 1 :])
    with pytest.raises(pc.InputError, match="damaged"):
        pc.load(path)


def test_saving_keeps_a_files_permissions_and_takes_any_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := Path("~draft.h5")).touch(0o600)
    pc.simulate(pc.load_problem("cart", steps=2)).save(path)
    assert path.stat().st_mode & 0o777 == 0o600 and pc.load(path).problem.steps == 2
