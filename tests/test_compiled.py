"""The compiled step, its threads, and the cache of kernels."""

import os
import subprocess
import sys
from collections import namedtuple

import numba
import numpy as np
import pytest
from helpers import rod
from hypothesis import given, settings
from hypothesis import strategies as st

import pdectrl as pc
from pdectrl.kernels import threads
from pdectrl.model.episode import Episode, model_of
from pdectrl.model.instances import draw, draw_noise

PROBLEMS = [
    rod(substeps=3),
    rod(degree=3, scheme="imex"),
    pc.load_problem("burgers"),
    pc.load_problem("kuramoto_sivashinsky", steps=4, horizon=2.0),
    pc.load_problem("heated_plate", steps=3),
    pc.load_problem("cart", steps=5),
]


@given(st.sampled_from(PROBLEMS), st.sampled_from([1, 2, 9, 131]), st.integers(0, 99))
@settings(max_examples=30)
def test_the_compiled_step_is_the_careful_one_and_solves_the_equations(problem, count, seed):
    model, rng = model_of(problem), np.random.default_rng(seed)
    instances = draw(problem, rng, count)
    noise = draw_noise(model, instances, rng)
    fast, careful = Episode(model, instances, noise), Episode(model, instances, noise)
    careful._compiled = None
    assert fast._compiled
    for _ in range(3):
        controls = rng.uniform(0, 1, (len(model.lower), count))
        assert fast.step(controls) == pytest.approx(careful.step(controls), rel=1e-10)
        z, function = fast.z, model.dynamics.function
        assert z == pytest.approx(careful.z, abs=1e-10 * abs(z).max())
        jacobian = model.dynamics.derivative.at(z, function.matrix(z))
        error = model.dynamics.inverse(jacobian).solve(function(z))
        assert abs(error).max() <= 2e-12 * abs(z[model.unknowns]).max()


@pytest.mark.parametrize(("name", "count"), [("burgers", 700), ("navier_stokes", 5)])
def test_threads_give_the_same_numbers(name, count, monkeypatch):
    problem, runs = pc.load_problem(name, steps=3), []
    instances = draw(problem, np.random.default_rng(0), count)
    monkeypatch.setattr(threads, "_WORTH_A_THREAD", 1)
    for number in (1, 3):
        monkeypatch.setattr(threads, "thread_count", lambda number=number: number)
        results = pc.simulate(problem, params=instances)
        runs.append([(r.cost, r[problem.states[-1].name].tobytes()) for r in results])
    assert runs[0] == runs[1]


def test_the_thread_count_follows_the_environment(monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert threads.thread_count() == 3


KERNEL = """
from collections import namedtuple
import numba
import numpy as np
from numba.core import event
from pdectrl.kernels.stepping import clear
with event.install_recorder("numba:compile") as compiled:
    clear(array := np.ones((2, 2)))
print(array.sum(), bool(compiled.buffer))
"""


def test_a_damaged_shared_or_unwritable_cache_costs_only_a_compilation(tmp_path):
    def start():
        settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.Popen(
            [sys.executable, "-c", KERNEL], env=settings, stdout=subprocess.PIPE
        )

    def printed(process):
        return process.communicate()[0].decode().split()

    assert [printed(process)[0] for process in (start(), start())] == ["0.0", "0.0"]
    assert printed(start()) == ["0.0", "False"]
    (stored,) = tmp_path.rglob("*.nbz")
    stored.write_bytes(stored.read_bytes()[:-99] + bytes(99))
    assert printed(start()) == ["0.0", "True"]
    stored.unlink()
    stored.mkdir()  # Not even root can write a file in its place.
    assert printed(start()) == ["0.0", "True"]


def test_another_equation_mesh_or_horizon_compiles_nothing():
    from numba.core import event

    pc.solve(rod(), "adjoint")
    with event.install_recorder("numba:compile") as compiled:
        pc.solve(pc.load_problem("burgers1d", cells=21, steps=9).replace(horizon=0.4), "adjoint")
    assert not compiled.buffer


def test_users_named_tuples_keep_their_fields():
    pc.simulate(pc.load_problem("burgers1d", steps=2))
    wind = namedtuple("Wind", "direction update substep")(1.0, 2.0, 4.0)
    assert numba.njit(lambda w: w.direction + w.update + w.substep)(wind) == 7
