"""Sweeps, and the map under them, in this process, on local cores and on a Dask cluster."""

import os
import pickle
import subprocess
import sys
import threading
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import rod
from joblib import parallel_config

import pdectrl as pc
from pdectrl.errors import RunError
from pdectrl.model.episode import model_of
from pdectrl.runs import spread
from pdectrl.sweeps.keys import Digests

ROD = rod()
INSTANCES = [{"size": size, "k": 0.1 / size} for size in (0.5, 0.8, 1.1, 1.4)]


def numbers():
    """What each user of the map gives."""
    solved = [r for m in ("adjoint", "direct") for r in pc.solve(ROD, m, INSTANCES)]
    assert all(result.problem is ROD for result in solved)
    policy = pc.train(ROD, "imitation", steps=100, seed=0, rounds=2, updates=10)
    optimal = pc.compare(ROD, {"it": policy}, instances=4).optimal
    return [result["u"].tolist() for result in solved], policy.curve, optimal.tolist()


@pytest.fixture(scope="module")
def expected():
    with parallel_config(n_jobs=1):
        return numbers()


def values(runs):
    return [run.value for run in runs]


def test_a_grid_runs_in_order_and_small_jobs_stay_here():
    runs = pc.sweep(lambda a, b: (a + b, os.getpid()), {"a": [10, 20], "b": range(2)})
    assert values(runs) == [(total, os.getpid()) for total in (10, 11, 20, 21)]
    assert runs[1].case == {"a": 10, "b": 1}
    assert pc.sweep(print, []) == []


def test_work_is_spread_only_when_that_pays(monkeypatch):
    assert not spread._pays([5.0], 100, 8)  # The first run builds the model.
    assert not spread._pays([5.0, 0.03], 100, 8)
    assert spread._pays([1.0, 0.03], 1000, 8) and spread._pays([60.0], 2, 8)
    assert not spread._pays([60.0], 1, 8)
    monkeypatch.setattr(spread, "_pays", lambda seconds, *_: len(seconds) == 2)
    monkeypatch.setattr(spread, "cpu_count", lambda: 2)
    for threads, here in ((1, [True] * 4), (2, [True, True, False, False])):
        monkeypatch.setattr(spread, "thread_count", partial(int, threads))
        found = values(pc.sweep(lambda k: os.getpid(), {"k": range(4)}))
        assert [pid == os.getpid() for pid in found] == here


def test_local_workers_give_the_same_numbers(expected):
    with parallel_config(n_jobs=2):
        assert numbers() == expected


def test_a_worker_builds_one_model_and_starts_no_pool():
    problem = ROD

    def run(k):
        model = model_of(problem)
        model.first_case = getattr(model, "first_case", k)
        return os.getpid(), model.first_case, pc.sweep(os.getpid, [{}, {}])[1].value

    with parallel_config(n_jobs=2):
        found = values(pc.sweep(run, {"k": range(8)}))
    assert len(set(found)) == len({pid for pid, _, _ in found})
    assert all(pid == inner != os.getpid() for pid, _, inner in found)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_failed_optimum_names_its_instance(workers):
    with parallel_config(n_jobs=workers):
        with pytest.raises(pc.ConvergenceError, match="instance 0") as caught:
            pc.solve(ROD, "adjoint", INSTANCES[:2], max_iterations=1)
        assert caught.value.result.problem is ROD
        assert pickle.loads(pickle.dumps(caught.value)).result.cost == caught.value.result.cost
        x, u, need = pc.State("x"), pc.Control("u", lower=0, upper=1), pc.Parameter("need", 0.5)
        reach = pc.Constraint("reach", x - need, lower=0)
        problem = pc.Problem(form=(x - u) * x.test, running_cost=u**2, constraints=[reach])
        with pytest.raises(pc.ConvergenceError, match=r"instance 1, {'need': 2.0}"):
            pc.compare(problem, {}, [{"need": 0.5}, {"need": 2.0}])


def test_a_failure_or_a_dead_worker_loses_no_other_run():
    def run(k):
        return os._exit(1) if k == 0 else threading.Lock() if k == 1 else 6 / (k - 2)

    with parallel_config(n_jobs=2), pytest.warns(UserWarning, match="3 of 5 runs failed"):
        runs = pc.sweep(run, {"k": range(5)})
    assert "worker died" in str(runs[0].error) and "cannot be sent" in str(runs[1].error)
    assert isinstance(runs[2].error, ZeroDivisionError) and values(runs[3:]) == [6, 3]
    with pytest.raises(RunError, match="k=2: FAILED with ZeroDivisionError"):
        values(runs[2:])


def test_a_cluster_gives_the_same_numbers_though_a_worker_is_ended(expected, tmp_path):
    import dask
    from distributed import Client, LocalCluster

    problem, marker = ROD, tmp_path / "ended"

    def run(k):
        if k == 2 and not marker.exists():
            marker.write_text(str(os.getpid()))
            os._exit(1)
        return pc.solve(problem, "adjoint", INSTANCES[k % 4]), os.getpid()

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        workers = set(client.run(os.getpid).values())
        assert numbers() == expected
        runs = pc.sweep(run, {"k": range(8)}, tmp_path / "runs")
        assert int(marker.read_text()) in workers
        assert [result["u"].tolist() for result, _ in values(runs)] == expected[0][:4] * 2
        assert os.getpid() not in {pid for _, pid in values(runs)}
        with parallel_config(backend="dask"), pytest.warns(UserWarning, match="worker died"):
            last = pc.sweep(lambda k: k or os._exit(1), {"k": [0, 1]})
        assert last[1].value == 1
    assert all(run.reused for run in pc.sweep(run, {"k": range(8)}, tmp_path / "runs"))


def test_an_interrupted_sweep_resumes(tmp_path):
    stop, folder = tmp_path / "stop", tmp_path / "runs"

    def run(k):
        if k in (1, 3) and stop.exists():
            raise KeyboardInterrupt if k == 3 else ValueError
        return k

    stop.touch()
    with pytest.raises(KeyboardInterrupt):
        pc.sweep(run, {"k": range(5)}, folder)
    stop.unlink()
    runs = pc.sweep(run, {"k": range(5)}, folder)
    assert [run.reused for run in runs] == [True, False, True, False, False]
    assert values(runs) == list(range(5))


def test_interrupted_training_is_not_kept_as_finished(tmp_path):
    def interrupt(found, _):
        if found["self"].num_timesteps > 300:
            raise KeyboardInterrupt
        return True

    with pytest.raises(KeyboardInterrupt):
        pc.sweep(partial(pc.train, ROD, "ppo", 2000, callback=interrupt), {"seed": [0]}, tmp_path)
    assert not list(tmp_path.iterdir())


def test_values_are_kept_exactly_and_without_code(tmp_path):
    cart = pc.load_problem("cart_velocity")
    plain = {"a": [1, 0.1, None, (True, "é", 2j)], 3: float("inf"), "b": np.float32(0.1)}

    def run(name):
        return plain, np.eye(2), pc.solve(ROD), pc.value_iteration(cart)

    cases = {"name": ["../a/b", "ü\0\ud800", "x" * 5000]}
    first, second = (pc.sweep(run, cases, tmp_path) for _ in range(2))
    assert all(run.reused for run in second) and len(list(tmp_path.iterdir())) == 3
    found, array, result, policy = second[0].value
    assert repr(found) == repr(plain) and array.tolist() == [[1, 0], [0, 1]]
    assert result["y"].tolist() == first[0].value[2]["y"].tolist()
    assert pc.simulate(cart, policy).cost == pc.simulate(cart, first[0].value[3]).cost
    with zipfile.ZipFile(next(tmp_path.iterdir())) as archive:
        assert {Path(name).suffix for name in archive.namelist()} == {
            ".json",
            ".npy",
            ".h5",
            ".npz",
        }


def test_other_values_are_returned_but_not_kept(tmp_path):
    with pytest.warns(UserWarning, match="A set cannot be kept"):
        assert pc.sweep(lambda: [{1}], [{}], tmp_path)[0].value == [{1}]
    assert not list(tmp_path.iterdir())


def test_damaged_files_are_recomputed(tmp_path):
    def again():
        return pc.sweep(lambda k: np.full(999, k), {"k": range(4)}, tmp_path)

    again()
    cut, flipped, swapped, whole = tmp_path.iterdir()
    cut.write_bytes(cut.read_bytes()[:100])
    flipped.write_bytes(flipped.read_bytes()[:4000] + b"\xff" + flipped.read_bytes()[4001:])
    swapped.write_bytes(whole.read_bytes())
    runs = again()
    assert sum(run.reused for run in runs) == 1
    assert [set(run.value) for run in runs] == [{k} for k in range(4)]


SOURCE = """
import pdectrl as pc
from helpers import rod
problem, factor = rod(), 2
class Scale:
    def of(self, cost): return factor * cost
def helper(k, power=1): return Scale().of(pc.simulate(problem, params={"k": k}).cost) ** power
def run(k): return helper(k) + 1
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+ 1", "+ 2"),
        ("rod(), 2", "rod(), 3"),
        ("rod()", "rod(cells=9)"),
        ("rod()", "rod(horizon=2)"),
        ("power=1", "power=2"),
        ("factor * cost", "factor + cost"),
    ],
)
def test_a_change_is_never_answered_from_disk(old, new, tmp_path):
    def run(source, k=0.1):
        exec(source, scope := {"__name__": "notebook"})
        return pc.sweep(scope["run"], {"k": [k]}, tmp_path)[0]

    first = run(SOURCE)
    assert run("# A comment\n" + SOURCE).reused and not run(SOURCE, 0.2).reused
    assert run(SOURCE.replace(old, new)).value != first.value


def test_what_counts_as_the_same(tmp_path):
    policy = pc.train(ROD, "apg", steps=1, seed=0, history=2)
    before = Digests()(policy)
    pc.simulate(ROD, policy)
    assert (
        Digests()(policy) == before != Digests()(pc.train(ROD, "apg", steps=1, seed=1, history=2))
    )
    (path := tmp_path / "problem.py").write_text("a")
    before = Digests()(lambda: pc.load_problem(path))
    path.write_text("b")
    assert Digests()(lambda: pc.load_problem(path)) != before


def test_a_script_needs_no_guard_and_resumes_in_another_process(tmp_path):
    script = SOURCE + (
        "import joblib, sys\nwith joblib.parallel_config(n_jobs=2):\n"
        "    runs = pc.sweep(run, {'k': [0.1, 0.2]}, 'runs')\n"
        "print([r.reused for r in runs], [r.value for r in runs], 'distributed' in sys.modules)"
    )
    (tmp_path / "script.py").write_text(script)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    first, second = (
        subprocess.check_output(
            [sys.executable, "script.py"], cwd=tmp_path, env=environment, text=True
        )
        for _ in range(2)
    )
    exec(SOURCE, scope := {})
    found = [scope["run"](k) for k in (0.1, 0.2)]
    assert (first, second) == tuple(f"{[was] * 2} {found} False\n" for was in (False, True))


def test_bad_sweeps(tmp_path):
    lock = threading.Lock()
    (tmp_path / "file").touch()
    for arguments, message in (
        ((ROD, [{}]), "Expected a function"),
        ((abs, {"method": "direct"}), "list of values for 'method'"),
        ((abs, [1, 2]), "dict of keyword arguments"),
        ((abs, [{}], tmp_path / "file"), "Cannot keep runs"),
        ((lambda: lock, [{}], tmp_path), "no telling"),
    ):
        with pytest.raises(pc.InputError, match=message):
            pc.sweep(*arguments)
    with parallel_config(n_jobs=2), pytest.warns(UserWarning, match="stay in this process"):
        assert pc.sweep(lambda: lock, [{}])[0].value is lock


def test_a_run_is_stale_when_a_neighbour_of_its_problem_file_changes(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "import numpy, pdectrl as pc, setting\n"
        "steps = setting.STEPS + int(numpy.loadtxt('more.csv'))\n"
        "problem = pc.load_problem('cart', steps=steps)\n"
    )
    found = []
    for steps, more in ((2, 1), (2, 1), (20, 1), (20, 5)):
        (tmp_path / "setting.py").write_text(f"STEPS = {steps}")
        (tmp_path / "more.csv").write_text(str(more))
        (run,) = pc.sweep(lambda p: pc.load_problem(p).steps, {"p": [path]}, tmp_path / "kept")
        found.append((run.value, run.reused))
    assert found == [(3, False), (3, True), (21, False), (25, False)]
