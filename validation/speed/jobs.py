"""pdectrl's side of each benchmark: python jobs.py JOB ARGUMENT ...

The arguments are JSON, and so is what it prints.
"""

import json
import resource
import sys
import time
import timeit
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import plants
import psutil
from rate import steps_per_second

import pdectrl as pc
from pdectrl import Dt, dot, dx, grad, pi, sin, t

MESHES = Path(__file__).parents[2] / "output"


def timed(job):
    started = time.process_time()
    found = job()
    return time.process_time() - started, found


def fastest(job, runs=5):
    job()
    return min(timeit.repeat(job, timer=time.process_time, number=1, repeat=runs))


def solve(method, name, arguments):
    """From declaration to answer: first in this process, and then from a new declaration."""
    import casadi  # noqa: F401  The peer's clock, too, starts after its imports.

    runs = [timed(lambda: pc.solve(pc.load_problem(name, **arguments), method)) for _ in range(2)]
    return {"first": runs[0][0], "again": runs[1][0], "cost": runs[1][1].cost}


def player(problem, count):
    env = pc.make_env(problem) if count == 1 else pc.make_vec_env(problem, count)
    shape = (problem.steps, *env.action_space.shape)
    actions = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)

    def episode():
        env.reset(seed=0 if not episode.rewards else None)
        episode.rewards = [env.step(action)[1] for action in actions]
        return count * len(actions)

    episode.rewards = []
    return episode


def plant(name):
    return plants.forced_burgers() if name == "forced" else plants.like_controlgym(name)


def environment(name, count):
    return {"rate": steps_per_second(player(plant(name), count))}


def threads(name, count):
    """By the wall clock, with the first episode's return to show that the numbers are the same."""
    episode = player(plant(name), count)
    episode()
    check = np.sum(episode.rewards).hex()
    return {"rate": steps_per_second(episode, clock=time.perf_counter), "check": check}


def gradient(name, arguments):
    """A cost with its gradient over a simulation, at controls that differ each time."""
    problem, rng = pc.load_problem(name, **arguments), np.random.default_rng(0)
    f = pc.objective(problem)
    flats = [np.clip(rng.uniform(0, 0.1, f.size), f.lower, f.upper) for _ in range(6)]
    controls = f.controls(flats[0])
    simulation = fastest(lambda: pc.simulate(problem, controls))
    return {"ratio": fastest(lambda: f.value_and_grad(flats.pop())) / simulation}


def training(name):
    """The part of PPO's time that goes to the environment, resets included."""
    from pdectrl.envs.sb3 import VecEnv

    spent, step = [], VecEnv.step_wait

    def counted(env):
        seconds, found = timed(lambda: step(env))
        spent.append(seconds)
        return found

    VecEnv.step_wait, problem = counted, pc.load_problem(name)
    pc.train(problem, "ppo", steps=1000, seed=0)
    spent.clear()
    return {"share": 1 / timed(lambda: pc.train(problem, "ppo", 320_000, 0))[0] * sum(spent)}


def methods(name):
    problem, seconds = pc.load_problem(name), {}
    for method in ("auto", "adjoint", "direct", "riccati", "hum"):
        try:
            if timed(lambda m=method: pc.solve(problem.replace(), m))[0] > 20:
                continue
        except pc.PdectrlError:
            continue
        seconds[method] = fastest(lambda m=method: pc.solve(problem.replace(), m), 2)
    return seconds


def growth():
    """Megabytes gained over 1,000 gradients, and over a million steps of an environment."""
    f, episode = pc.objective(pc.load_problem("burgers1d")), player(plant("forced"), 1)
    rng, gained = np.random.default_rng(0), {}
    jobs = {"gradients": lambda: f.value_and_grad(rng.uniform(0, 1, f.size)), "steps": episode}
    for (name, job), count in zip(jobs.items(), (1000, 31_250), strict=True):
        timeit.timeit(job, "gc.enable()", number=20, globals={"gc": import_module("gc")})
        before = psutil.Process().memory_info().rss
        for _ in range(count):
            job()
        gained[name] = (psutil.Process().memory_info().rss - before) / 1e6
    return gained


def make_mesh(dim, size):
    """Gmsh's own mesh of the unit square or cube, numbered as Gmsh leaves it."""
    if not (path := MESHES / f"cube-{dim}-{size}.msh").exists():
        import gmsh

        gmsh.initialize()
        gmsh.option.setNumber("General.Terminal", 0)
        gmsh.option.setNumber("Mesh.MeshSizeMin", size)
        gmsh.option.setNumber("Mesh.MeshSizeMax", size)
        shapes = gmsh.model.occ
        shapes.addRectangle(0, 0, 0, 1, 1) if dim == 2 else shapes.addBox(0, 0, 0, 1, 1, 1)
        shapes.synchronize()
        gmsh.model.mesh.generate(dim)
        MESHES.mkdir(exist_ok=True)
        gmsh.write(str(path))
    return {}


def heat_on(mesh):
    """heat2d's equation and costs."""
    V = pc.Lagrange(mesh)
    y, f = pc.State("y", V, dirichlet=0), pc.Control("f", V)
    bump = np.prod(4 * V.points * (1 - V.points), axis=1)
    return pc.Problem(
        form=((Dt(y) - f) * y.test + 0.1 * dot(grad(y), grad(y.test))) * dx,
        running_cost=((y - pc.Parameter("d", bump, V) * sin(pi * t)) ** 2 + 1e-3 * f**2) * dx,
        horizon=1.0,
        steps=50,
    )


def scale(dim, size):
    reading, mesh = timed(lambda: pc.read_mesh(MESHES / f"cube-{dim}-{size}.msh"))
    seconds, best = timed(lambda: pc.solve(heat_on(mesh), "adjoint"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024e-9
    found = {"nodes": mesh.points.shape[1], "products": best.products}
    return found | {"reading": reading, "seconds": seconds, "peak": peak}


def files(dim, size):
    """Each thing that is done with a large result, beside the simulation that made it."""
    problem = heat_on(pc.read_mesh(MESHES / f"cube-{dim}-{size}.msh"))
    seconds, run = timed(lambda: pc.simulate(problem, {"f": 1.0}))
    with TemporaryDirectory() as folder:
        jobs = {
            "simulate again": lambda: pc.simulate(problem, {"f": 2.0}),
            "plot": lambda: np.ravel(run.plot())[0].figure.savefig(f"{folder}/run.png"),
            "save": lambda: run.save(f"{folder}/run.h5"),
            "load": lambda: pc.load(f"{folder}/run.h5"),
            "export": lambda: run.export(f"{folder}/run.xdmf"),
        }
        return {"simulate": seconds} | {name: timed(job)[0] for name, job in jobs.items()}


def interfaces(name, arguments, exact):
    """`exact` is a further method of `solve` that applies. The direct one is left out if large."""
    pc.compare(small := pc.load_problem("heat2d", cells=16), {"": pc.train(small, "apg", 99)}, 1)
    pc.solve(pc.load_problem("cart"), "direct")
    seconds, problem = timed(lambda: pc.load_problem(name, **arguments))
    found = {"declare": seconds + timed(lambda: pc.simulate(problem))[0]}
    env, size = pc.make_env(problem), sum(state.size for state in problem.states)
    episode = player(problem, 1)
    found |= {"simulate": fastest(lambda: pc.simulate(problem), 1), "reset": fastest(env.reset)}
    found["step"] = (fastest(episode, 1) - found["reset"]) / problem.steps
    jobs = {
        "adjoint": lambda: pc.solve(problem, "adjoint"),
        "direct": (lambda: pc.solve(problem, "direct")) if size * problem.steps < 30_000 else None,
        "exact": (lambda: pc.solve(problem, exact)) if exact else None,
        "train": lambda: pc.train(problem, "apg", 64 * problem.steps, 0),
        "compare": lambda: pc.compare(problem, {"none": None}, 2),
    }
    return {"size": size} | found | {k: job and timed(job)[0] for k, job in jobs.items()}


if __name__ == "__main__":
    jobs = globals() | {"error": lambda name: {"error": plants.error(name)}}
    print(json.dumps(jobs[sys.argv[1]](*map(json.loads, sys.argv[2:]))))
