import pickle

import pytest
from helpers import check_everything

import pdectrl as pc

SMALL = {
    "boundary_control": {"steps": 12},
    "burgers1d": {"cells": 24, "steps": 12},
    "convection_diffusion": {"cells": 4, "steps": 10},
    "distributed_control": {"cells": 3, "steps": 5},
    "heat2d": {"cells": 5, "steps": 8},
    "heat_sink": {"steps": 4},
    "heated_plate": {"steps": 5},
    "kuramoto_sivashinsky": {"cells": 16, "steps": 8, "horizon": 3.0},
    "navier_stokes": {"cells": 4, "steps": 5},
    "poisson": {"cells": 8, "limit": 15},
    "reaction_diffusion": {"cells": 5, "steps": 15},
    "state_constraint": {"steps": 25},
    "wavelet_heat": {"level": 4, "steps": 10},
    "burgers": {"cells": 16, "steps": 8},
    "wave": {"cells": 8, "steps": 20},
}


# A wrapped simulator has no second derivatives, and its own tests.
@pytest.mark.parametrize("name", sorted({*pc.gallery()} - {"burgers_phiflow"}))
def test_gallery(name):
    problem = pc.load_problem(name, **SMALL.get(name, {}))
    best = check_everything(problem)
    copy = pickle.loads(pickle.dumps(problem))
    assert pc.simulate(copy, best).cost == pytest.approx(best.cost, rel=1e-7)


def test_a_users_file(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text("from pdectrl.problems import cart\nproblem = cart.problem(steps=7)\n")
    assert pc.load_problem(path).steps == 7
    with pytest.raises(pc.PdectrlError, match="Did you mean 'cart'"):
        pc.load_problem("carts")
    with pytest.raises(pc.PdectrlError, match="Did you mean 'cells'"):
        pc.load_problem("heat2d", cell=3)
