"""Times each feature on a small and a large unstructured mesh.

Prints a table in JSON: CPU seconds, and on the large mesh the ratio to plain heat.
"""

import json
import time
from importlib.resources import files

import numpy as np

import pdectrl as pc
from pdectrl import Dt, at, div, dot, ds, dx, grad, inner, sin, t

STEPS = 10
PLATE = pc.read_mesh(str(files("pdectrl.meshes") / "heated_plate.msh"))


def heat(V, source=None, dirichlet=None, initial=0, cost=None, measure=dx, **changes):
    """Heat tracking. `source` and `cost` are functions of the state and its test function."""
    y, q = pc.State("y", V, initial, dirichlet), pc.Control("q", lower=-9, upper=9)
    form = (Dt(y) * y.test + 0.01 * dot(grad(y), grad(y.test))) * measure
    form -= q * y.test * dx("heater_left") + (source(y, y.test) if source else 0)
    running = (y - 5 * V.x[0]) ** 2 * dx + 1e-4 * q**2 + (cost(y) if cost else 0)
    changes = {k: make(y) if callable(make) else make for k, make in changes.items()}
    return pc.Problem(form=form, running_cost=running, horizon=1, steps=STEPS, **changes)


def field(V, measure, **arguments):
    u = pc.Control("u", V, **{"lower": -2, "upper": 2} | arguments)
    return u, lambda y: 1e-3 * u**2 * measure


def confined(V):
    u, cost = field(V, dx, on="heater_right")
    return heat(V, lambda y, v: u * v * dx, cost=cost)


def bilinear(V):
    u, cost = field(V, dx)
    return heat(V, lambda y, v: u * y * v * dx, initial=1, cost=cost)


def boundary(V):
    u, cost = field(V, ds, on="holes")
    return heat(V, dirichlet={"holes": u}, cost=cost)


def static(V):
    u, cost = field(V, dx, static=True)
    return heat(V, initial=u, cost=cost)


def data(V):
    other = pc.Lagrange(PLATE, 2)
    load = pc.Data(np.outer([0, 1, 0], other.points[:, 0]), other, times=[0, 0.3, 1])
    return heat(V, lambda y, v: load * v * dx)


def points(V):
    places = np.column_stack([np.linspace(0.01, 0.29, 50), np.full(50, 0.005)])
    return heat(V, cost=lambda y: 1e-3 * at(y, places) ** 2, sensors=lambda y: {"s": at(y, places)})


def flow(V):
    W = pc.Lagrange(V.mesh, 2, shape=(2,))
    q = pc.Control("q", lower=-1, upper=1)
    u, p = pc.State("u", W, dirichlet={"holes": (q, 0.1)}), pc.State("p", V)
    form = dot(Dt(u) + grad(u) * u, u.test) + 0.01 * inner(grad(u), grad(u.test))
    form -= p * div(u.test) + p.test * div(u)
    cost = (u[0] - 0.1) ** 2 * dx
    return pc.Problem(form=form * dx, running_cost=cost, horizon=1, steps=STEPS)


FEATURES = {
    "plain heat": heat,
    "degree 2": lambda V: heat(pc.Lagrange(V.mesh, 2)),
    "lumped mass": lambda V: heat(V, measure=dx(scheme="nodal")),
    "by region": lambda V: heat(V, lambda y, v: -pc.by_region({"plate": 1}, 5) * y * v * dx),
    "moving source": lambda V: heat(V, lambda y, v: sin(20 * V.x[0] - 3 * t) * v * dx),
    "Data": data,
    "cubic": lambda V: heat(V, lambda y, v: -(y**3) * v * dx),
    "cubic, imex": lambda V: heat(V, lambda y, v: -(y**3) * v * dx, scheme="imex"),
    "abs": lambda V: heat(V, lambda y, v: -y * abs(y) * v * dx),
    "integral in the form": lambda V: heat(V, lambda y, v: -(y * dx) * v * dx),
    "integral in the cost": lambda V: heat(V, cost=lambda y: (y**2 * dx) ** 2),
    "50 points": points,
    "confined control": confined,
    "Dirichlet control": boundary,
    "bilinear control": bilinear,
    "static control": static,
    "pointwise constraint": lambda V: heat(
        V, constraints=lambda y: [pc.Constraint("c", y, upper=0.3)]
    ),
    "Navier-Stokes": flow,
}


def seconds(job):
    start = time.process_time()
    job()
    return time.process_time() - start


def measure(make, refinements):
    """Declaration with the first simulation, a second simulation, and the optimum."""
    # A flow has nine times the unknowns, so its large mesh is one refinement coarser.
    V, made = pc.Lagrange(PLATE.refined(refinements - (make is flow and refinements > 0))), []
    first = seconds(lambda: (made.append(make(V)), pc.simulate(made[0], {"q": 1})))
    again = seconds(lambda: pc.simulate(made[0], {"q": 1}))
    return np.array([first, again, seconds(lambda: pc.solve(made[0], "adjoint"))])


if __name__ == "__main__":
    for refinements in (0, 1):
        measure(FEATURES["cubic"], refinements)  # Loads the compiled loops.
    sizes = [pc.Lagrange(PLATE.refined(k)).size for k in (0, 3)]
    rows = [["Feature", f"{sizes[0]} nodes", f"{sizes[1]:,} nodes", "Ratio to plain"]]
    plain = measure(heat, 3)
    for name, make in FEATURES.items():
        small, large = (measure(make, refinements) for refinements in (0, 3))
        cells = [", ".join(f"{value:.2g}" for value in row) for row in (small, large)]
        rows.append([name, *cells, ", ".join(f"{ratio:.1f}" for ratio in large / plain)])
    print(json.dumps(rows))
