"""Orders of convergence on manufactured solutions: python validation/convergence.py"""

from collections.abc import Callable

import numpy as np
import skfem

import pdectrl as pc
from pdectrl import Dt, cos, div, dot, ds, dx, exp, grad, inner, pi, sin, t


def _grid(kind: type, dim: int) -> Callable[[int], skfem.Mesh]:
    return lambda n: kind.init_tensor(*[np.linspace(0, 1, n + 1)] * dim).with_defaults()


def _disc(n: int) -> skfem.Mesh:
    mesh = skfem.MeshTri2.init_circle(int(np.log2(n)))
    return mesh.with_boundaries({"left": lambda x: x[0] < 0, "right": lambda x: x[0] > 0})


MESHES = {
    "lines": pc.interval,
    "triangles": lambda n: pc.rectangle(n, n),
    "quadrilaterals": _grid(skfem.MeshQuad, 2),
    "curved triangles": _disc,
    "tetrahedra": lambda n: pc.box(n, n, n),
    "hexahedra": _grid(skfem.MeshHex, 3),
}


def _error(result: pc.Result, difference: object) -> float:
    return float(np.sqrt(result[inner(difference, difference) * dx][-1]))


def space_error(cells: str, degree: int, n: int) -> float:
    """Nonlinear diffusion with Dirichlet, Robin and Neumann sides; exact in time."""
    V = pc.Lagrange(MESHES[cells](n), degree)
    exact = (1 + t) * sin(1 + sum((k + 1) * x for k, x in enumerate(V.x)) / 2)
    y = pc.State("y", V, initial=exact, dirichlet={"left": exact})
    v, flux = y.test, (1 + exact**2) * grad(exact)
    inside = (Dt(y) - exact.diff(t) + div(flux)) * v + (1 + y**2) * dot(grad(y), grad(v))
    form = inside * dx - dot(flux, V.n) * v * ds + 2 * (y - exact) * v * ds("right")
    return _error(pc.simulate(pc.Problem(form=form, horizon=0.5, steps=2)), y - exact)


def time_error(scheme: str, steps: int) -> float:
    """A field coupled to an ODE. It is quadratic in space, so exact there."""
    V = pc.Lagrange(pc.interval(4), 2)
    (x,) = V.x
    field, number = cos(2 * t) * (1 + x - x**2), exp(-t)
    y, m = pc.State("y", V, initial=field), pc.State("m", initial=1)
    source = field.diff(t) - field.diff(x, 2) / 10 + number * field**2
    inside = (Dt(y) + m * y**2 - source) * y.test + dot(grad(y), grad(y.test)) / 10
    form = inside * dx - dot(grad(field), V.n) * y.test / 10 * ds
    form += (Dt(m) + m - (y - field) * dx) * m.test
    problem = pc.Problem(form=form, horizon=1, steps=steps, scheme=scheme)
    return _error(pc.simulate(problem), y - field)


def stokes_error(n: int) -> float:
    """Taylor-Hood velocity."""
    mesh = pc.rectangle(n, n)
    V, Q = pc.Lagrange(mesh, 2, shape=(2,)), pc.Lagrange(mesh)
    flow, pressure = pc.curl(sin(pi * V.x[0]) * exp(V.x[1])), cos(pi * V.x[0])
    u, p, mean = pc.State("u", V, dirichlet=flow), pc.State("p", Q), pc.State("mean")
    force = grad(pressure) - div(grad(flow))
    momentum = inner(grad(u), grad(u.test)) - p * div(u.test) - dot(force, u.test)
    form = (momentum - (div(u) + mean) * p.test - p * mean.test) * dx
    return _error(pc.simulate(pc.Problem(form=form)), u - flow)


def mixed_form_error(steps: int) -> float:
    """Kuramoto-Sivashinsky by Crank-Nicolson, against twice the steps."""
    ends = [
        pc.simulate(pc.load_problem("kuramoto_sivashinsky", steps=n, horizon=4.0))["y"][-1]
        for n in (steps, 2 * steps)
    ]
    return float(abs(ends[0] - ends[1]).max())


def order(error: Callable[..., float], *arguments: object, n: int) -> float:
    return float(np.log2(error(*arguments, n) / error(*arguments, 2 * n)))


# (what, error, its arguments, coarser size, expected order)
STUDIES = [
    *(("space", space_error, ("lines", p), 8, p + 1) for p in (1, 2, 3)),
    *(("space", space_error, ("triangles", p), 16, p + 1) for p in (1, 2, 3)),
    *(("space", space_error, ("quadrilaterals", p), 8, p + 1) for p in (1, 2, 3)),
    *(("space", space_error, ("curved triangles", p), 16, p + 1) for p in (1, 2)),
    ("space", space_error, ("tetrahedra", 1), 8, 2),
    ("space", space_error, ("tetrahedra", 2), 4, 3),
    *(("space", space_error, ("hexahedra", p), 3, p + 1) for p in (1, 2)),
    ("Stokes", stokes_error, (), 8, 3),
    ("time", time_error, ("implicit_euler",), 40, 1),
    ("time", time_error, ("imex",), 40, 1),
    ("time", time_error, ("crank_nicolson",), 20, 2),
    ("mixed form", mixed_form_error, (), 40, 2),
]

if __name__ == "__main__":
    for what, error, arguments, size, expected in STUDIES:
        label = " ".join(map(str, (what, *arguments)))
        print(f"{label:28} order {order(error, *arguments, n=size):.2f}, expected {expected}")
