"""Whether a cost curves upwards everywhere, and if not, a direction in which it does not."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import sympy
from scipy.sparse.linalg import LinearOperator, cg

from pdectrl.forms.algebra import split
from pdectrl.forms.leaves import TIME, Leaf
from pdectrl.forms.measures import Functional, Region
from pdectrl.forms.symbols import ControlVariable, DataVariable, ParameterVariable, StateVariable
from pdectrl.trajectory.horizon import Horizon
from pdectrl.trajectory.metric import Metric

# The search for negative curvature ends at this relative residual, or after this many products.
_RESIDUAL, _PRODUCTS = 1e-4, 20


def is_plainly_convex(horizon: Horizon) -> bool:
    """Linear equations and constraints, and costs that are written as sums of squares."""
    problem = horizon.model.problem
    return horizon.is_quadratic and _is_convex(problem.running_cost + problem.final_cost, horizon)


def _varies(leaf: Leaf) -> bool:
    return isinstance(leaf.variable, StateVariable | ControlVariable)


def _is_convex(part: sympy.Expr, horizon: Horizon) -> bool:
    if isinstance(part, Functional):
        return _is_convex(part.integrand, horizon)
    if part.is_Add:
        return all(_is_convex(term, horizon) for term in part.args)
    if part.is_Pow and part.exp == 2 and split(part.base, _varies).rest == 0:
        return True
    moving = [f for f in part.args if any(map(_varies, f.atoms(Leaf)))] if part.is_Mul else []
    if len(moving) == 1 and all(_is_weight(f, horizon) for f in part.args if f not in moving):
        return _is_convex(moving[0], horizon)
    return split(part, _varies).rest == 0


def _is_weight(part: sympy.Expr, horizon: Horizon) -> bool:
    """Whether it is nowhere negative, as far as its form shows."""
    if isinstance(part, Leaf):
        variable = part.variable
        if part.axes or (variable.space and variable.space.degree > 1):
            return False
        if isinstance(variable, ParameterVariable) or variable == TIME:
            return bool(horizon.start[horizon.model.layout.span(variable)].min() >= 0)
        data = isinstance(variable, DataVariable) and variable.samples.min() >= 0
        return bool(data) or isinstance(variable, Region)
    if isinstance(part, Functional) or (part.is_Pow and _is_weight(part.base, horizon)):
        return _is_weight(part.args[0], horizon)
    if part.is_Add or part.is_Mul:
        return all(_is_weight(arg, horizon) for arg in part.args)
    return bool(part.is_nonnegative)


def bend(
    hessp: Callable[[np.ndarray], np.ndarray], metric: Metric, free: np.ndarray
) -> np.ndarray | None:
    """A direction of curvature -1. Symmetry may hide one from a gradient, but not from noise."""
    roots, found, curvatures = np.sqrt(metric.diagonal), [], [0.0]

    def product(scaled: np.ndarray) -> np.ndarray:
        image = hessp(scaled / roots) * free / roots
        curvatures.append(scaled @ image / (scaled @ scaled))
        if curvatures[-1] < -1e-12 * max(curvatures):
            found.append(scaled / roots / np.sqrt(-scaled @ image))
        if not curvatures[-1] > 1e-12 * max(curvatures):
            raise StopIteration
        return image

    H, M = (
        LinearOperator((len(free),) * 2, function, dtype=float)
        for function in (product, lambda r: metric.solve(r * roots) * roots * free)
    )
    noise = np.random.default_rng(0).normal(size=len(free)) * free
    with suppress(StopIteration):
        cg(H, noise, rtol=_RESIDUAL, maxiter=_PRODUCTS, M=M)
    return found[0] if found else None
