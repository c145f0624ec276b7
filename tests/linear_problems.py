"""Small linear problems that several test files share."""

from helpers import diffusion

import pdectrl as pc
from pdectrl import Constraint, Control, Dt, State, ds, dx, pi, sin, t

V = pc.Lagrange(pc.interval(12), 2)
(X,) = V.x


def heat(source=None, dirichlet=0, initial=None, space=V, **changes):
    u = Control("u", scale=2)
    y = State(
        "y",
        space,
        sin(pi * X) if initial is None else initial,
        dirichlet(u) if callable(dirichlet) else dirichlet,
    )
    form = diffusion(y, 0.1) - (source(y, u) if source else u * X * y.test * dx)
    changes = {name: make(y, u) if callable(make) else make for name, make in changes.items()}
    settings = {"running_cost": y**2 * dx + 0.1 * u**2, "horizon": 1, "steps": 8} | changes
    return pc.Problem(form=form, **settings)


def mixed():
    y, w, u = State("y", V, X), State("w", V), Control("u", V, on="left")
    form = (
        Dt(y) * y.test - 0.01 * w.dx(0) * y.test.dx(0) + w * w.test + y.dx(0) * w.test.dx(0)
    ) * dx
    cost = (y**2 + 1e-3 * w**2) * dx + u**2 * ds
    return pc.Problem(
        form=form - u * y.test * ds, running_cost=cost, horizon=1, steps=5, scheme="crank_nicolson"
    )


LINEAR = {
    "tracking": lambda: heat(
        running_cost=lambda y, u: (y - X * sin(3 * t)) ** 2 * dx + 0.1 * u**2 + u * t,
        final_cost=lambda y, u: (y * dx - 1) ** 2,
    ),
    "Dirichlet control": lambda: heat(
        lambda y, u: 0, lambda u: {"left": u, "right": t}, 1, scheme="crank_nicolson", substeps=2
    ),
    "rates": lambda: heat(
        running_cost=lambda y, u: (y - 1) ** 2 * dx + 0.1 * Dt(u) ** 2, substeps=3
    ),
    "time-varying": lambda: heat(lambda y, u: (sin(4 * t) * y + (1 + t) * u) * y.test * dx),
    "explicit": lambda: heat(scheme="explicit_euler", horizon=0.01),
    "mixed form": mixed,
    "stationary": lambda: pc.load_problem("poisson", cells=6),
    "elements": lambda: pc.load_problem("heat2d", cells=6, steps=10),
    "wavelets": lambda: pc.load_problem("wavelet_heat", level=5, steps=20),
    "wavelets in 2D": lambda: pc.load_problem("wavelet_heat", dim=2, level=3, steps=10),
}


def null_control(kind):
    W = pc.Lagrange(pc.interval(30))
    u = Control("u", W) if kind == "part" else Control("u")
    y = State("y", W, sin(pi * X), dirichlet={"left": 0, "right": u if kind == "boundary" else 0})
    inside = pc.conditional(X < 0.5, u, 0) if kind == "part" else 0
    return pc.Problem(
        form=diffusion(y, 0.3) - inside * y.test * dx,
        running_cost=u**2 * dx,
        constraints=[Constraint("rest", y, 0, 0, final=True)],
        horizon=0.5,
        steps=40,
    )
