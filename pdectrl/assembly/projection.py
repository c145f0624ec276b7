"""L² projections."""

from typing import Any, cast

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import cg, splu

from pdectrl.assembly.clock import MOMENT
from pdectrl.assembly.evaluator import Evaluator
from pdectrl.assembly.function import Function
from pdectrl.assembly.layout import Layout, stored_dofs
from pdectrl.assembly.tensor import TensorFunction
from pdectrl.assembly.terms import Term
from pdectrl.errors import InputError
from pdectrl.forms import checks, values
from pdectrl.forms.leaves import Variable, variables_in
from pdectrl.forms.measures import Measure, dx
from pdectrl.forms.symbols import DataVariable
from pdectrl.kernels.kronecker import along_axes
from pdectrl.spaces import splines
from pdectrl.spaces.space import Space
from pdectrl.spaces.wavelets import Wavelets


class Projector:
    """Evaluates an expression as its projection, on vectors that begin as `layout` says."""

    def __init__(
        self, value: values.Expression, onto: Wavelets, layout: Layout, finest: Space
    ) -> None:
        self._onto = onto
        self._loads = Evaluator([(value, onto)], layout, finest)
        # Data that are products along the axes are projected one axis at a time.
        if separable := isinstance(self._loads.function, TensorFunction):
            self._loads.function.premultiply(np.linalg.inv(splines.gram(onto.level).toarray()))
        self._solved = separable

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return self._loads(z) if self._solved else solve_mass(self._onto, self._loads(z))


def solve_mass(space: Wavelets, columns: np.ndarray) -> np.ndarray:
    mass = splines.gram(space.level)
    if space.dim == 1:
        return space.by_axis(splu(mass.tocsc()).solve, columns.T).T.copy()
    inverse, by_node = np.linalg.inv(mass.toarray()), columns.reshape(space.nodes, -1)
    return along_axes([inverse] * space.dim, by_node).reshape(columns.shape)


def project(expression: Any, space: Space) -> np.ndarray:
    """The numbers in `space` of the L² projection of an expression in position and `Data`."""
    if not isinstance(space, Space):
        raise InputError(f"project takes an expression and then a space, not {space!r:.80}.")
    value = values.expression(expression, "the function to project")
    checks.check_expression(value, "the function to project", space.mesh)
    if any(v.changes or not isinstance(v, DataVariable) for v in variables_in(value)):
        raise InputError("Only x and Data without times may stand in a function to project.")
    if len(values.components(value)) != space.components:
        raise InputError(f"The function to project needs {space.components} component(s).")
    layout = Layout()
    for key in MOMENT:
        layout.add(*key)
    z = np.ones((layout.size, 1))
    if isinstance(space, Wavelets):
        return Projector(value, space, layout, space)(z)[:, 0]
    loads = Evaluator([(value, space)], layout, space)(z)[:, 0]
    mass = mass_matrix(Variable("field", space, space.shape), dx)
    return cg(mass, loads, rtol=1e-14, M=sp.diags_array(1 / mass.diagonal()))[0]


def mass_matrix(field: Variable, measure: Measure, mesh: Any = None) -> sp.csr_array:
    """On the numbers that are stored of a field. `mesh` may be finer than its own."""
    inputs, outputs = Layout(), Layout()
    inputs.add(field, "", stored_dofs(field))
    outputs.add(field, "test", stored_dofs(field))
    terms = [Term(leaf * leaf.as_role("test"), measure) for leaf in field.leaves()]
    function = Function(terms, inputs, outputs, mesh or cast(Space, field.space).mesh)
    return function.matrix(np.ones((inputs.size, 1))).scipy()
