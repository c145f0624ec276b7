"""Work that cannot fit in memory."""

import subprocess
import sys

import pytest

import pdectrl as pc
from pdectrl import memory


def heat(**arguments):
    return pc.load_problem("heat2d", **arguments)


@pytest.mark.parametrize(
    ("job", "remedy"),
    [
        (lambda: pc.box(1000, 1000, 1000), "fewer cells"),
        (lambda: pc.rectangle(9, 9).refined(400), "fewer cells"),
        (lambda: pc.simulate(heat(cells=600)), "coarser mesh"),
        (lambda: pc.simulate(pc.load_problem("cart", steps=10**9)), "fewer steps"),
        (lambda: pc.simulate(heat(steps=10**5)), "`keep`"),
        (lambda: pc.simulate(heat(), params=[{}] * 10**4), "fewer at a time"),
        (lambda: pc.solve(heat(steps=10**4)), "`substeps`"),
        (lambda: pc.solve(heat(cells=64), "direct"), "method='adjoint'"),
        (lambda: pc.solve(heat(cells=48), "riccati"), "method='adjoint'"),
        (lambda: pc.Lagrange(pc.box(50, 50, 50), 3), "coarser mesh"),
        (lambda: pc.make_vec_env(pc.load_problem("cart"), 10**8), "fewer at a time"),
        (lambda: pc.compare(pc.load_problem("cart"), {"none": None}, 10**8), "fewer"),
        (lambda: pc.simulate(heat(), lambda obs: {}, [{}] * 2000), "`keep`"),
        (lambda: pc.solve(heat(), params=[{}] * 2000), "fewer at a time"),
        (lambda: pc.train(pc.load_problem("cart"), "sac", buffer_size=10**9), "`buffer_size`"),
        (lambda: pc.Rollout(pc.load_problem("burgers"), [{}] * 10**5), "fewer episodes"),
        (lambda: pc.casadi_step(heat(cells=128)), "objective"),
    ],
)
def test_work_that_cannot_fit_is_refused(job, remedy, monkeypatch):
    monkeypatch.setattr(memory, "room", lambda: 5e7)
    with pytest.raises(pc.SizeError, match=f"needs about .* GB .* 0.4 GB are free.*{remedy}"):
        job()


CAPPED = """
import resource, psutil, pdectrl as pc
pc.solve(pc.load_problem("heat2d", cells=4), "direct")
cap = psutil.Process().memory_info().vms + 10**9
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
problem = pc.load_problem("heat2d", cells=128)
try:
    pc.solve(problem, "direct")
except pc.SizeError as error:
    print(error, pc.solve(problem, "adjoint").method)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux caps the address space.")
def test_the_method_that_is_named_fits_under_a_real_cap():
    printed = subprocess.check_output([sys.executable, "-c", CAPPED], text=True)
    assert printed.strip().endswith("Use method='adjoint'. adjoint")
