"""Random forms against scikit-fem's own assembly: python validation/random_forms.py [COUNT]

Each term is written once, over an arithmetic that is either pdectrl's symbols or scikit-fem's
arrays. The reference Jacobian is a complex-step derivative of the reference residual.
"""

import sys
from types import SimpleNamespace

import numpy as np
import skfem
import sympy
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import pdectrl as pc
from pdectrl.model.episode import Episode, model_of

DT, DEGREE = 0.1, 6
# Small enough that every step has a solution, though the terms are not coercive.
WEIGHTS = {"dx": 0.02, "ds": 0.001}
CELLS = {
    "line": (skfem.MeshLine1, 1, [skfem.ElementLineP1, skfem.ElementLineP2]),
    "tri": (skfem.MeshTri1, 2, [skfem.ElementTriP1, skfem.ElementTriP2, skfem.ElementTriP3]),
    "quad": (skfem.MeshQuad1, 2, [skfem.ElementQuad1, skfem.ElementQuad2]),
    "tet": (skfem.MeshTet1, 3, [skfem.ElementTetP1, skfem.ElementTetP2]),
    "hex": (skfem.MeshHex1, 3, [skfem.ElementHex1]),
}
# `a` is the state whose equation it is, `b` any state, and `v` the test function of `a`.
TERMS = [
    lambda e: e.b * e.v,
    lambda e: (1 + e.x[0]) * e.k * e.dot(e.db, e.dv),
    lambda e: e.a * e.db[-1] * e.v,
    lambda e: e.f.exp(e.a / 2) * e.dot(e.da, e.dv),
    lambda e: e.f.sin(e.a * e.b + e.t) * e.v,
    lambda e: e.u * e.a * e.v,
    lambda e: e.f.tanh(e.u + e.b) * e.x[-1] * e.dv[0],
    lambda e: e.f.sqrt(1 + e.dot(e.da, e.da)) * e.v,
    lambda e: e.q * e.f.cos(e.x[0]) * e.f.exp(-e.t) * e.v,
    lambda e: e.b**3 / (2 + e.q**2) * e.v,
    lambda e: e.f.log(2 + e.a**2) * e.k * e.v,
    lambda e: (2 + e.b**2) ** (e.k + e.u / 4) * e.v,
    lambda e: e.where(e.x[0] - 0.4321, e.a**2, e.b) * e.v,
]
FACET_TERMS = [*TERMS, lambda e: e.dot(e.da, e.n) * e.b * e.v, lambda e: e.n[-1] * e.u * e.v]
PLACES = [("dx", None), ("dx", "part"), ("ds", None), ("ds", "low"), ("ds", "high")]


@st.composite
def cases(draw):
    cell = draw(st.sampled_from(sorted(CELLS)))
    degree = st.integers(1, len(CELLS[cell][2]))
    # (degree, components, group with a Dirichlet value)
    state = st.tuples(degree, st.sampled_from([1, 1, 2]), st.sampled_from([None, "low", "high"]))
    index = st.integers(0, 99)
    term = st.tuples(st.sampled_from(PLACES), index, index, index)
    return SimpleNamespace(
        cell=cell,
        states=draw(st.lists(state, min_size=1, max_size=2)),
        control=draw(degree),
        terms=draw(st.lists(term, min_size=1, max_size=5)),
        scheme=draw(st.sampled_from(["implicit_euler", "crank_nicolson"])),
        seed=draw(st.integers(0, 2**16)),
    )


def make_mesh(case, rng):
    kind, dim, _ = CELLS[case.cell]
    mesh = kind.init_tensor(*[np.linspace(0, 1, {1: 6, 2: 4, 3: 3}[dim])] * dim)
    groups = {"low": lambda x: x[0] < 1e-9, "high": lambda x: x[-1] > 1 - 1e-9}
    boundaries = {name: mesh.facets_satisfying(test) for name, test in groups.items()}
    moved = kind(mesh.p + rng.uniform(-0.04, 0.04, mesh.p.shape), mesh.t)
    part = np.arange(0, mesh.nelements, 2)
    return moved.with_boundaries(boundaries).with_subdomains({"part": part})


def chosen(case, count):
    """(place, term, component tested, component coupled to)"""
    for place, term, a, b in case.terms:
        terms = TERMS if place[0] == "dx" else FACET_TERMS
        yield place, terms[term % len(terms)], a % count, b % count


def boundary_value(x, t, q, component):
    return (1 + component) * x[0] * q + t * q**2


def declare(case, mesh):
    W = pc.Lagrange(mesh, case.control)
    u, q, k = pc.Control("u", W), pc.Control("q"), pc.Parameter("k", 0.7)
    fields, tests = [], []
    for index, (degree, count, group) in enumerate(case.states):
        V = pc.Lagrange(mesh, degree, shape=(count,) if count > 1 else ())
        values = [boundary_value(W.x, pc.t, q, c) for c in range(count)]
        y = pc.State(f"y{index}", V, initial=0.3, dirichlet={group: values} if group else None)
        fields += list(y) if count > 1 else [y]
        tests += list(y.test) if count > 1 else [y.test]
    dx = pc.dx(degree=DEGREE)
    form = sum((pc.Dt(y) - u - q - k) * v * dx for y, v in zip(fields, tests, strict=True))
    e = SimpleNamespace(f=sympy, dot=pc.dot, x=W.x, n=W.n, t=pc.t, u=u, q=q, k=k)
    e.where = lambda sign, yes, no: pc.conditional(sign > 0, yes, no)
    for (kind, group), term, a, b in chosen(case, len(fields)):
        e.a, e.b, e.v = fields[a], fields[b], tests[a]
        e.da, e.db, e.dv = pc.grad(e.a), pc.grad(e.b), pc.grad(e.v)
        form += WEIGHTS[kind] * term(e) * getattr(pc, kind)(group, degree=DEGREE)
    return pc.Problem(
        form=form,
        running_cost=(sum((y - 1) ** 4 for y in fields) + u**2) * pc.dx + q**2,
        final_cost=pc.exp(fields[0] * pc.ds / 5),
        horizon=2 * DT,
        steps=2,
        scheme=case.scheme,
    )


class Reference:
    """The residual of the first step, by scikit-fem alone."""

    def __init__(self, case, mesh):
        self.case, self.mesh, self.bases = case, mesh, {}
        self.degrees = [degree for degree, count, _ in case.states for _ in range(count)]

    def basis(self, degree, place=PLACES[0]):
        if (degree, place) not in self.bases:
            element, (kind, group) = CELLS[self.case.cell][2][degree - 1](), place
            reference = self.mesh.refdom if kind == "dx" else self.mesh.brefdom
            options = {"quadrature": self.rule(reference)}
            if kind == "dx":
                basis = skfem.CellBasis(self.mesh, element, elements=group, **options)
            else:
                basis = skfem.FacetBasis(self.mesh, element, facets=group, **options)
            self.bases[degree, place] = basis
        return self.bases[degree, place]

    def rule(self, reference):
        """pdectrl's own points, so that integrands that are not polynomials agree too."""
        from pdectrl.spaces.elements import Cell
        from pdectrl.spaces.quadrature import cell_rule

        names = {"Line": "LINE", "Tri": "TRIANGLE", "Quad": "QUADRILATERAL", "Tet": "TETRAHEDRON"}
        name = reference.__name__.removeprefix("Ref")
        if name == "Point":
            return np.zeros((0, 1)), np.ones(1)
        return cell_rule(Cell[names.get(name, "HEXAHEDRON")], DEGREE, False)

    def split(self, flat):
        parts = []
        for degree, count, _ in self.case.states:
            size = self.basis(degree).N * count
            parts, flat = parts + [flat[c:size:count] for c in range(count)], flat[size:]
        return parts

    def integral(self, place, term, a, b, fields, time, u, q):
        def field(degree, values):
            real, imaginary = (
                self.basis(degree, place).interpolate(p) for p in (values.real, values.imag)
            )
            return np.asarray(real) + 1j * np.asarray(imaginary), real.grad + 1j * imaginary.grad

        e = SimpleNamespace(f=np, dot=lambda p, r: (p * r).sum(axis=0), t=time, q=q, k=0.7)
        e.where = lambda sign, yes, no: np.where(sign > 0, yes, no)
        (e.a, e.da), (e.b, e.db) = (field(self.degrees[c], fields[c]) for c in (a, b))
        e.u = field(self.case.control, u)[0]

        def integrand(v, w):
            e.v, e.dv, e.x, e.n = np.asarray(v), v.grad, np.asarray(w.x), np.asarray(w.get("n", 0))
            return term(e)

        return skfem.LinearForm(integrand, dtype=complex).assemble(
            self.basis(self.degrees[a], place)
        )

    def __call__(self, new, old, u, q):
        new, old = self.split(new), self.split(old)
        rates = [(a - b) / DT for a, b in zip(new, old, strict=True)]
        rows = [
            self.integral(PLACES[0], lambda e: (e.a - e.u - e.q - e.k) * e.v, c, c, rates, 0, u, q)
            for c in range(len(new))
        ]
        ends = [(new, DT), (old, 0.0)][: 2 if self.case.scheme == "crank_nicolson" else 1]
        for place, term, a, b in chosen(self.case, len(new)):
            for fields, time in ends:
                rows[a] += (
                    WEIGHTS[place[0]]
                    / len(ends)
                    * self.integral(place, term, a, b, fields, time, u, q)
                )
        blocks = []
        for degree, count, group in self.case.states:
            block, values, rows, new = rows[:count], new[:count], rows[count:], new[count:]
            dofs = self.basis(degree).get_dofs(group).all() if group else []
            x = self.basis(degree).doflocs[:, dofs]
            for c in range(count):
                block[c][dofs] = values[c][dofs] - boundary_value(x, DT, q, c)
            blocks.append(np.stack(block, axis=1).ravel())
        return np.concatenate(blocks)


def check(case):
    rng = np.random.default_rng(case.seed)
    mesh = make_mesh(case, rng)
    problem = declare(case, mesh)
    model, reference = model_of(problem), Reference(case, mesh)
    episode = Episode(model, [{}])
    episode.advance(model.no_control, traced=False)
    z, span = episode.z, slice(0, model.earlier.stop)
    z[span] = rng.uniform(-1, 1, z[span].shape)
    direction = rng.uniform(-1, 1, z[span].shape)

    moved = (z[span] + 1e-30j * direction)[:, 0]
    count, where = sum(state.size for state in problem.states), model.layout.span
    u, q = (moved[where(problem.variables[name])] for name in "uq")
    expected = reference(moved[:count], moved[model.earlier][:count], u, q[0])
    function = model.dynamics.function
    derivative = function.jacobian(span)
    slope = derivative.at(z, function.matrix(z)).times(direction)
    for found, wanted in ((function(z), expected.real), (slope, expected.imag * 1e30)):
        np.testing.assert_allclose(found[:count, 0], wanted, rtol=0, atol=1e-11 * abs(wanted).max())

    orders = pc.taylor_test(problem, seed=case.seed)
    assert orders.gradient > 1.9 and orders.hessian > 2.7, orders


def run(count):
    """Gives the number of forms that were checked."""
    checked = []

    def check_and_count(case):
        check(case)
        checked.append(case)

    chosen_settings = settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # Shrinking a failure would take many minutes.
        suppress_health_check=list(HealthCheck),
    )
    chosen_settings(given(cases())(check_and_count))()
    return len(checked)


if __name__ == "__main__":
    total = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print(f"{run(total)} random forms agree with scikit-fem and pass their Taylor tests.")
