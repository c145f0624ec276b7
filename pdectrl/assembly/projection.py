"""L² projection onto wavelets."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse.linalg import splu

from pdectrl.assembly.clock import MOMENT
from pdectrl.assembly.evaluator import Evaluator
from pdectrl.assembly.layout import Layout
from pdectrl.assembly.tensor import TensorFunction
from pdectrl.errors import InputError
from pdectrl.forms import checks, values
from pdectrl.forms.leaves import variables_in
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


def project(function: Any, space: Wavelets) -> np.ndarray:
    value = values.expression(function, "the function to project")
    checks.check_expression(value, "the function to project", space.mesh)
    if any(v.changes or not isinstance(v, DataVariable) for v in variables_in(value)):
        raise InputError("Only x and Data without times may stand in a function to project.")
    if len(values.components(value)) != space.components:
        raise InputError(f"The function to project needs {space.components} component(s).")
    layout = Layout()
    for key in MOMENT:
        layout.add(*key)
    return Projector(value, space, layout, space)(np.ones((layout.size, 1)))[:, 0]
