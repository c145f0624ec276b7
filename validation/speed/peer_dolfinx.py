"""heat2d and burgers1d in dolfinx-adjoint: python peer_dolfinx.py PROBLEM CELLS

It needs its own environment. The clock starts once the forms are compiled and the tape is recorded,
and the heat equation keeps its factors. Prints the cost and the CPU seconds as JSON.
"""

import json
import sys
import time

import dolfinx
import dolfinx_adjoint as adjoint
import numpy as np
import pyadjoint
import ufl
from descend import descend
from mpi4py import MPI
from pyadjoint.reduced_functional_numpy import ReducedFunctionalNumPy

DIRECT = {"ksp_type": "preonly", "pc_type": "lu"}
NEWTON = {"snes_atol": 1e-12, "snes_rtol": 0, "snes_stol": 0, "snes_linesearch_type": "none"}


class March:
    """Implicit Euler on P1 with zero walls, for one control field at each step."""

    def __init__(self, mesh, steps, diffusion):
        self.space, self.steps = dolfinx.fem.functionspace(mesh, ("Lagrange", 1)), steps
        self.points, self.diffusion = self.space.tabulate_dof_coordinates().T, diffusion
        edge = mesh.topology.dim - 1
        mesh.topology.create_connectivity(edge, edge + 1)
        outer = dolfinx.mesh.exterior_facet_indices(mesh.topology)
        fixed = dolfinx.fem.locate_dofs_topological(self.space, edge, outer)
        self.walls = [dolfinx.fem.dirichletbc(0.0, fixed, self.space)]
        self.new, self.old, self.force = map(self.field, (0, 0, 0))
        self.test, self.controls = ufl.TestFunction(self.space), []

    def field(self, values):
        made = adjoint.Function(self.space)
        made.x.array[:] = values
        return made

    def sides(self, y):
        """The terms in the new state, and those in what is known."""
        stiffness = self.diffusion * ufl.dot(ufl.grad(y), ufl.grad(self.test))
        known = self.steps * self.old + self.force
        return (self.steps * y * self.test + stiffness) * ufl.dx, known * self.test * ufl.dx

    def record(self, solver, running):
        total = 0
        for step in range(1, self.steps + 1):
            self.controls.append(self.field(0))
            adjoint.assign(self.controls[-1], self.force)
            solver.solve()
            adjoint.assign(self.new, self.old)
            integrand = running(step / self.steps, self.controls[-1]) / self.steps
            total += adjoint.assemble_scalar(integrand * ufl.dx)
        return total


def heat2d(cells):
    march = March(dolfinx.mesh.create_unit_square(MPI.COMM_WORLD, cells, cells), 50, 0.1)
    bump = (4 * march.points[:2] * (1 - march.points[:2])).prod(axis=0)
    kept = DIRECT | {"ksp_reuse_preconditioner": True}
    settings = {"bcs": march.walls, "petsc_options": kept, "adjoint_petsc_options": kept}
    sides = march.sides(ufl.TrialFunction(march.space))
    solver = adjoint.LinearProblem(*sides, u=march.new, **settings)

    def running(t, f):
        return (march.new - march.field(np.sin(np.pi * t) * bump)) ** 2 + 1e-3 * f**2

    return march.record(solver, running), march


def burgers1d(cells):
    march = March(dolfinx.mesh.create_unit_interval(MPI.COMM_WORLD, cells), 64, 0.01)
    y, x = march.new, march.points[0]
    y.x.array[:] = march.old.x.array[:] = np.sin(2 * np.pi * x)
    left, right = march.sides(y)
    form = left - right + y * y.dx(0) * march.test * ufl.dx
    settings = {"petsc_options": DIRECT | NEWTON, "adjoint_petsc_options": DIRECT}
    solver = adjoint.NonlinearProblem(form, y, bcs=march.walls, **settings)
    cost = march.record(solver, lambda _, a: a**2)
    miss = y - march.field(np.sin(np.pi * x) / 2)
    return cost + adjoint.assemble_scalar(100 * miss**2 * ufl.dx), march


if __name__ == "__main__":
    cost, march = {"heat2d": heat2d, "burgers1d": burgers1d}[sys.argv[1]](int(sys.argv[2]))
    controls = [pyadjoint.Control(control) for control in march.controls]
    reduced = ReducedFunctionalNumPy(pyadjoint.ReducedFunctional(cost, controls))
    start = np.zeros(march.steps * march.points.shape[1])

    def value_and_gradient(flat):
        return float(reduced(flat)), reduced.derivative()

    value_and_gradient(start)  # This compiles the adjoint's forms.
    started = time.process_time()
    best = descend(value_and_gradient, start)
    print(json.dumps({"cost": best, "seconds": time.process_time() - started}))
