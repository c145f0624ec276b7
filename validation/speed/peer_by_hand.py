"""heat2d and burgers1d without pdectrl: python peer_by_hand.py METHOD PROBLEM CELLS [LIMIT]

"adjoint" is scikit-fem with an adjoint derived on paper, under SciPy's L-BFGS-B. "direct" is
CasADi's Opti with IPOPT. Prints the cost, and the CPU seconds from mesh to optimum, as JSON.
"""

import json
import sys
import time

import casadi
import numpy as np
import scipy.sparse as sp
import skfem
from descend import descend
from scipy.sparse.linalg import splu
from skfem.models import laplace, mass


class Parabolic:
    """M (y' - y) / dt + diffusion K y' + convection(y') = M u on the free nodes."""

    def __init__(self, basis, diffusion, steps):
        self.basis, self.steps, self.dt = basis, steps, 1 / steps
        self.free = basis.complement_dofs(basis.get_dofs())
        self.mass = mass.assemble(basis)
        self.load = self.mass[self.free]
        self.step = (self.mass + self.dt * diffusion * laplace.assemble(basis))[self.free]

    def norm(self, rows):
        return np.vdot(rows, rows @ self.mass)

    def backward(self, factors, sources):
        """The adjoint states, from the cost's derivative by each new state."""
        adjoint = np.zeros((self.steps + 1, self.basis.N))
        for n in range(self.steps)[::-1]:
            right = self.load @ (adjoint[n + 1] + sources[n])
            adjoint[n, self.free] = factors[n].solve(right, "T")
        return adjoint[:-1]

    def unknown_states(self, opti, initial):
        inner = opti.variable(len(self.free), self.steps)
        opti.set_initial(inner, np.outer(initial[self.free], np.ones(self.steps)))
        states = constant(sp.eye(self.basis.N, format="csc")[:, self.free]) @ inner
        return states, casadi.horzcat(initial, states[:, :-1])


class Heat(Parabolic):
    def __init__(self, cells):
        mesh = skfem.MeshTri.init_tensor(*[np.linspace(0, 1, cells + 1)] * 2)
        super().__init__(skfem.Basis(mesh, skfem.ElementTriP1()), 0.1, 50)
        bump = (4 * mesh.p * (1 - mesh.p)).prod(axis=0)
        self.wanted = np.sin(np.pi * np.linspace(0, 1, 51)[1:, None]) * bump
        self.factors = None

    def reduced(self, u):
        self.factors = self.factors or [splu(self.step[:, self.free].tocsc())] * self.steps
        states, y = np.zeros(u.shape), np.zeros(self.basis.N)
        for n, lu in enumerate(self.factors):
            states[n, self.free] = lu.solve(self.load @ (y + self.dt * u[n]))
            y = states[n]
        miss = states - self.wanted
        slope = self.backward(self.factors, 2 * self.dt * miss) + 2e-3 * u
        return self.dt * (self.norm(miss) + 1e-3 * self.norm(u)), self.dt * slope @ self.mass

    def program(self, opti, u):
        (y, old), M = self.unknown_states(opti, np.zeros(self.basis.N)), constant(self.mass)
        balance = constant(self.step) @ y - constant(self.load) @ (old + self.dt * u)
        miss = y - self.wanted.T
        return balance, self.dt * (casadi.dot(miss, M @ miss) + 1e-3 * casadi.dot(u, M @ u))


class Burgers(Parabolic):
    def __init__(self, cells):
        x = np.linspace(0, 1, cells + 1)
        super().__init__(skfem.Basis(skfem.MeshLine(x), skfem.ElementLineP1()), 0.01, 64)
        self.initial, self.wanted = np.sin(2 * np.pi * x), np.sin(np.pi * x) / 2
        self.tangent = skfem.BilinearForm(lambda d, v, w: (w.y * d.grad + d * w.y.grad)[0] * v)

    def reduced(self, u):
        y, factors = self.initial.copy(), []
        for force in u:
            given, residual = self.load @ (y + self.dt * force), 1.0
            while np.max(np.abs(residual)) > 1e-12:
                # The convection is quadratic, so it is half its own Jacobian times y.
                slope = self.dt * self.tangent.assemble(self.basis, y=y)[self.free]
                residual = self.step @ y + slope @ y / 2 - given
                lu = splu((self.step + slope)[:, self.free].tocsc())
                y[self.free] -= lu.solve(residual)
            factors.append(lu)
        sources = np.zeros(u.shape)
        sources[-1] = 200 * (y - self.wanted)
        cost = 100 * self.norm(y - self.wanted) + self.dt * self.norm(u)
        return cost, self.dt * (self.backward(factors, sources) + 2 * u) @ self.mass

    def program(self, opti, u):
        (y, old), M = self.unknown_states(opti, self.initial), constant(self.mass)
        convection = (y[2:, :] - y[:-2, :]) * (y[2:, :] + y[1:-1, :] + y[:-2, :]) / 6
        balance = constant(self.step) @ y - constant(self.load) @ (old + self.dt * u)
        miss = y[:, -1] - self.wanted
        cost = 100 * casadi.dot(miss, M @ miss) + self.dt * casadi.dot(u, M @ u)
        return balance + self.dt * convection, cost


def constant(matrix):
    return casadi.DM(sp.csc_matrix(matrix).sorted_indices())


def by_adjoint(problem, limit):
    def flat(x):
        cost, gradient = problem.reduced(x.reshape(problem.steps, -1))
        return cost, gradient.ravel()

    return descend(flat, np.zeros(problem.steps * problem.basis.N), limit)


def by_opti(problem, limit):
    opti = casadi.Opti()
    u = opti.variable(problem.basis.N, problem.steps)
    balance, cost = problem.program(opti, u)
    opti.minimize(cost)
    opti.subject_to(balance[:] == 0)
    if limit:
        opti.subject_to(opti.bounded(-limit, u[:], limit))
    # IPOPT's default tolerance leaves a barrier error above 1e-6 of this cost.
    ipopt = {"tol": 1e-12 if limit else 1e-8, "print_level": 0, "sb": "yes"}
    opti.solver("ipopt", {"detect_simple_bounds": True, "print_time": False}, ipopt)
    return opti.solve().value(cost)


if __name__ == "__main__":
    method, name, cells, *rest = sys.argv[1:]
    started = time.process_time()
    made = {"heat2d": Heat, "burgers1d": Burgers}[name](int(cells))
    found = {"adjoint": by_adjoint, "direct": by_opti}[method](
        made, float(rest[0]) if rest else None
    )
    print(json.dumps({"cost": float(found), "seconds": time.process_time() - started}))
