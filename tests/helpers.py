"""Problems and checks that several test files share."""

import numpy as np
import pytest

import pdectrl as pc
from pdectrl import Dt, dot, dx, grad
from pdectrl.spaces.topology import number_sets, side_vertices


def facets_in(mesh, group):
    """As columns of scikit-fem's `mesh.grid.facets`."""
    numbers = number_sets(side_vertices(mesh.cell, mesh.cell_nodes))
    return np.sort(numbers[mesh.sides_in(group)])


def diffusion(y, k=1.0):
    return (Dt(y) * y.test + k * dot(grad(y), grad(y.test))) * dx


def rod(cells=8, degree=1, **changes):
    """A small nonlinear problem with a random start."""
    from scipy.stats import uniform

    V = pc.Lagrange(pc.interval(cells), degree)
    size = pc.Parameter("size", 1.0, prior=uniform(0.5, 1))
    k = pc.Parameter("k", 0.1, prior=uniform(0.05, 0.1))
    y = pc.State("y", V, initial=size * pc.sin(pc.pi * V.x[0]), dirichlet=0)
    u = pc.Control("u", lower=-2, upper=3)
    return pc.Problem(
        form=diffusion(y, k) + (y**3 - u) * y.test * dx,
        running_cost=y**2 * dx + 0.1 * u**2,
        final_cost=y**2 * dx,
        horizon=1.0,
        steps=6,
    ).replace(**changes)


def orders(errors):
    return np.log2(np.array(errors[:-1]) / np.array(errors[1:]))


def play(env, actions, **reset):
    """The return and the observations of one episode."""
    seen, total = [env.reset(**reset)[0]], 0.0
    for action in actions:
        observation, reward, terminated, truncated, _ = env.step(action)
        seen.append(observation)
        total += reward
    assert terminated or truncated
    return total, np.array(seen)


def check_derivatives(problem, **arguments):
    found = pc.taylor_test(problem, **arguments)
    assert found.gradient > 1.9
    assert found.hessian > 2.8


def check_everything(problem, agreement=1e-6):
    """The derivatives are exact, the methods agree, and the return is minus the cost."""
    check_derivatives(problem)
    adjoint, direct = (pc.solve(problem, method) for method in ("adjoint", "direct"))
    assert adjoint.cost == pytest.approx(direct.cost, rel=agreement)
    assert pc.simulate(problem, direct).cost == pytest.approx(direct.cost, rel=1e-7)

    env = pc.make_env(problem)
    actions = np.random.default_rng(0).uniform(-0.3, 0.3, (problem.steps, *env.action_space.shape))
    params = env.reset(seed=1)[1]["params"]
    total, _ = play(env, actions, seed=2, options={"params": params})
    replayed = pc.simulate(problem, Replay(actions), params, seed=2)
    controls = {control.name: replayed[control.name] for control in problem.controls}
    assert total == pytest.approx(-pc.simulate(problem, controls, params, seed=2).cost, rel=1e-9)
    return direct


class Replay:
    def __init__(self, actions):
        self.actions = actions

    def reset(self):
        self.left = iter(self.actions)

    def predict(self, observation, deterministic):
        return next(self.left), None
