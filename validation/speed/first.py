"""A new problem's first answers in a new process: python first.py CELLS HORIZON DIFFUSION

Prints as JSON the seconds from the start of the imports, and how many kernels were compiled.
"""

import json
import sys
import time

if __name__ == "__main__":
    started = time.perf_counter()
    from numba.core import event

    import pdectrl as pc
    from pdectrl import Dt, dx, exp, pi, sin

    cells, horizon, diffusion = map(json.loads, sys.argv[1:])
    with event.install_recorder("numba:compile") as compiled:
        V = pc.Lagrange(pc.interval(cells))
        y, u = pc.State("y", V, initial=sin(pi * V.x[0]), dirichlet=0), pc.Control("u", V)
        flux = pc.Parameter("k", diffusion) * (1 + y**2) * y.dx(0)
        form = ((Dt(y) - exp(y) / 2 - u) * y.test + flux * y.test.dx(0)) * dx
        pc.solve(pc.Problem(form=form, running_cost=(y**2 + u**2) * dx, horizon=horizon, steps=20))
    print(
        json.dumps(
            {"seconds": time.perf_counter() - started, "compiled": len(compiled.buffer) // 2}
        )
    )
