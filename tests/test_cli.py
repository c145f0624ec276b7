"""The command line, the loader behind it, and the list of packages that are shipped."""

import configparser
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pdectrl as pc
from pdectrl.cli.main import main

ROOT = Path(__file__).parent.parent
PLATE = ROOT / "meshes" / "heated_plate.msh"
CART = "cart --set steps=5"
DECAY = """
import pdectrl as pc

def problem(rate=1.0, power=1):
    k, x, u = pc.Parameter("rate", rate), pc.State("x", initial=1.0), pc.Control("u", scale=1)
    form = (pc.Dt(x) + k * x**power - u) * x.test
    return pc.Problem(form=form, running_cost=x**2 + u**2, horizon=1, steps=1)
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capfd):
    def run(line, code=0):
        assert main([*line.split(), "--json"]) == code
        out, err = capfd.readouterr()
        assert ("Traceback" in err) == (code == 1)
        return json.loads(out, parse_constant=pytest.fail)

    return run


def cart_cost(**params):
    return pc.solve(pc.load_problem("cart", steps=5), params=params).cost


def test_help_and_list_import_nothing_heavy():
    script = (
        "import sys; from pdectrl.cli.main import main\n"
        "assert not any(map(main, [['--help'], ['train', '--help'], ['list']]))\n"
        "assert not {'sympy', 'numba', 'torch', 'matplotlib', 'scipy'} & set(sys.modules)"
    )
    assert b"Bring a cart" in subprocess.check_output([sys.executable, "-c", script])


def test_module_gives_the_exit_code():
    done = subprocess.run([sys.executable, "-m", "pdectrl", "slove"], capture_output=True)
    assert (done.returncode, done.stdout) == (2, b"") and b"invalid choice" in done.stderr


def test_list(run):
    assert list(run("list")) == pc.gallery()


def test_solve_simulate_and_plot(run, capfd):
    solved = run(f"solve {CART} --set mass=2 -o best.h5 -o best.csv")
    assert solved["cost"] == pytest.approx(cart_cost(mass=2.0))
    assert pc.load("best.h5").cost == solved["cost"] and Path("best.csv").stat().st_size
    replayed = run(f"simulate {CART} --set mass=2 --controls best.h5")
    assert replayed["cost"] == pytest.approx(solved["cost"])
    for source, picture in [("best.h5", "best.png"), (CART, "cart.png")]:
        assert run(f"plot {source}")["files"] == [picture]
        assert Path(picture).read_bytes().startswith(b"\x89PNG")
    run("plot best.h5 -o best.gif")
    assert Path("best.gif").read_bytes().startswith(b"GIF")
    assert main(f"simulate {CART}".split()) == 0
    assert capfd.readouterr().out.startswith("cost: 81")


def test_train_and_compare(run):
    assert run(f"train {CART} --steps 500 --option episodes=8")["files"] == ["cart-apg.npz"]
    report = run(f"compare {CART} cart-apg.npz none --instances 2 --set start=-1")
    assert report["optimal"] == pytest.approx([cart_cost(start=-1.0)] * 2)
    assert 0 < report["policies"]["cart-apg.npz"]["gap"] < report["policies"]["none"]["gap"]
    alone = run(f"simulate {CART} --controls cart-apg.npz --set start=-1")
    assert alone["cost"] == pytest.approx(report["policies"]["cart-apg.npz"]["costs"][0])
    assert run("plot cart-apg.npz")["files"] == ["cart-apg.png"]


def test_a_gap_without_a_value_is_null(run):
    report = run(f"compare {CART} none --set start=0 --instances 1")
    assert report["optimal"] == [0] and report["policies"]["none"]["gap"] is None


def test_mesh(run):
    facts = run(f"mesh {PLATE}")
    assert facts["cells"] == 650 and {"name": "holes", "facets": 26} in facts["boundaries"]
    assert run(f"plot {PLATE} -o mesh.svg")["files"] == ["mesh.svg"]


@pytest.mark.parametrize(
    "line, message",
    [
        ("solve", "required: source"),
        ("solve kart", "Did you mean 'cart'"),
        ("solve lost.py", "There is no file"),
        ("solve cart --set mas=1", "Did you mean 'mass'"),
        ("solve cart --set mass", "NAME=VALUE"),
        ("solve cart --set mass=1+1", "NAME=VALUE"),
        ("solve cart --set mass=False", "NAME=VALUE"),
        ("solve cart --set mass=heavy", "'mass'"),
        ("solve cart --method newton", "Unknown method"),
        ("solve kart -o lost/best.h5", "folder that exists"),
        ("solve kart -o best.txt", ".xdmf"),
        ("train kart --checkpoint lost/policy.npz", "folder that exists"),
        ("train cart --option problem=1", "--option"),
        ("compare cart lost.npz", "lost.npz"),
        ("simulate cart --controls lost.h5", "lost.h5"),
        ("mesh lost.msh", "lost.msh"),
    ],
)
def test_bad_input(run, line, message):
    assert message in run(line, 2)["error"]["message"]


def test_failures_have_their_own_codes(run):
    line = "solve burgers1d --set cells=8 --set steps=4 --max-iterations 1 -o best.h5"
    assert run(line, 3)["error"]["type"] == "ConvergenceError" and not Path("best.h5").exists()
    Path("decay.py").write_text(DECAY)
    assert run("simulate decay.py --set power=2 --set x=-9", 4)["error"]["type"] == "StepError"
    Path("stopped.py").write_text("raise KeyboardInterrupt")
    assert run("solve stopped.py", 130)["error"]["type"] == "KeyboardInterrupt"


def test_interrupted_training_saves_its_policy(run, monkeypatch):
    from pdectrl.learn.train import ALGORITHMS

    def interrupted(session, learner=ALGORITHMS["apg"]):
        learner(session)
        raise KeyboardInterrupt

    monkeypatch.setitem(ALGORITHMS, "apg", interrupted)
    run(f"train {CART} --steps 200 -o policy.npz", 130)
    assert pc.load_policy("policy.npz").algorithm == "apg"


def test_a_name_with_two_meanings(run):
    Path("decay.py").write_text(DECAY)
    assert "params.rate" in run("simulate decay.py --set rate=3", 2)["error"]["message"]
    for prefix in ("problem", "params"):
        assert run(f"simulate decay.py --set {prefix}.rate=3")["cost"] == pytest.approx(1 / 16)


@pytest.mark.parametrize(
    "fault", ["1 / 0", "def (", "pc.interval(-1)", "raise SystemExit(0)", "import lost_module"]
)
def test_an_error_in_the_file_shows_its_line(run, fault):
    Path("own.py").write_text(f"import pdectrl as pc\n\n{fault}\n")
    error = run("solve own.py", 2)["error"]
    assert (Path(error["file"]).name, error["line"]) == ("own.py", 3)


def test_a_file_prints_and_uses_its_neighbours(run):
    before = os.getcwd(), list(sys.path)
    for folder, rate in [(Path("one"), 1), (Path("two"), 3)]:
        folder.mkdir()
        shutil.copy(PLATE, folder / "plate.msh")
        (folder / "material.py").write_text(f"RATE = {rate}\nprior = lambda rng, n: [{{}}] * n")
        (folder / "own.py").write_text(
            f"{DECAY}\nimport os, material\nprint(pc.read_mesh('plate.msh'))\nos.write(1, b'!')\n"
            "problem = problem(material.RATE).replace(prior=material.prior)"
        )
        assert run(f"simulate {folder}/own.py")["cost"] == pytest.approx((1 + rate) ** -2)
    assert (os.getcwd(), sys.path) == before
    assert pickle.loads(pickle.dumps(pc.load_problem("one/own.py"))).prior(None, 2) == [{}, {}]


def test_every_package_is_shipped():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    files = [f for top in ("pdectrl", "problems", "meshes") for f in ROOT.glob(f"{top}/**/*.py")]
    names = {".".join(file.parent.relative_to(ROOT).parts) for file in files}
    expected = {name if name.startswith("pdectrl") else f"pdectrl.{name}" for name in names}
    assert set(setup["options"]["packages"].split()) == expected
