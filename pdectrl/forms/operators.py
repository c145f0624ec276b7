"""Derivatives and tensor algebra, spelled as in UFL."""

from typing import Any

import sympy

from pdectrl.arguments import count
from pdectrl.errors import DeclarationError
from pdectrl.forms.leaves import Difference, dimension, leaves_in
from pdectrl.forms.values import Expression, expression
from pdectrl.shaped import Shaped
from pdectrl.spaces.coordinates import X


def Dt(value: Any) -> Expression:
    """The time derivative: the difference of `value` over a step, divided by the step."""
    inside = expression(value, "the argument of Dt")
    if inside.has(Difference):
        raise DeclarationError(
            "Dt cannot be nested. Write a first-order system: for Dt(Dt(y)) = f, declare a State w "
            "and use (Dt(y) - w) * y.test + (Dt(w) - f) * w.test."
        )
    moving = {leaf.role for leaf in leaves_in(inside) if leaf.variable.changes}
    if moving == {"test"}:
        raise DeclarationError("A test function is constant in time. Put Dt on the state.")
    return (
        Shaped(inside.applyfunc(Difference)) if isinstance(inside, Shaped) else Difference(inside)
    )


def grad(value: Any) -> Shaped:
    """The gradient; of a vector, the matrix of d u[i] / d x[j]."""
    field = expression(value, "the argument of grad")
    axes = X.get(dimension(field))
    if not axes:
        raise DeclarationError(
            f"{field} does not vary in space, so it has no gradient. Declare it with a space."
        )
    if not isinstance(field, Shaped):
        return Shaped([field.diff(x) for x in axes])
    return Shaped([[part.diff(x) for x in axes] for part in _vector(field, "grad")])


def nabla_grad(value: Any) -> Shaped:
    """As `grad`, but of a vector the matrix of d u[j] / d x[i]."""
    return grad(value).T if isinstance(value, sympy.MatrixBase) else grad(value)


def div(value: Any) -> Expression:
    """The divergence; of a matrix, that of each row."""
    field = _shaped(value, "div")
    if field.cols > 1:
        return Shaped([div(field[i]) for i in range(field.rows)])
    if field.rows > 3 or dimension(field) not in (0, field.rows):
        raise DeclarationError("div needs a vector with one component for each axis of the mesh.")
    return sympy.Add(*(part.diff(x) for part, x in zip(field, X[field.rows], strict=True)))


def curl(value: Any) -> Expression:
    """The curl: in 2D, a scalar for a vector and a vector for a scalar."""
    g = grad(value)
    if g.shape == (2, 1):
        return Shaped([g[1], -g[0]])
    if g.shape == (2, 2):
        return g[1, 0] - g[0, 1]
    if g.shape != (3, 3):
        raise DeclarationError("curl needs a scalar or a vector in 2D, or a vector in 3D.")
    return Shaped([g[2, 1] - g[1, 2], g[0, 2] - g[2, 0], g[1, 0] - g[0, 1]])


def dot(left: Any, right: Any) -> Expression:
    """The contraction of the last axis of `left` with the first of `right`."""
    a, b = (expression(value, "an argument of dot") for value in (left, right))
    if not (isinstance(a, Shaped) and isinstance(b, Shaped)) or a.cols == b.cols == 1:
        return inner(a, b)
    if (a.cols if a.cols > 1 else a.rows) != b.rows:
        raise DeclarationError(f"dot got the shapes {a.shape} and {b.shape}, which do not match.")
    return a * b if a.cols > 1 else b.T * a


def inner(left: Any, right: Any) -> sympy.Expr:
    """The sum of the products of all components."""
    a, b = (expression(value, "an argument of inner") for value in (left, right))
    a, b = (value if isinstance(value, Shaped) else Shaped([value]) for value in (a, b))
    if a.shape != b.shape:
        raise DeclarationError(
            f"dot and inner need equal shapes, not {a.shape} and {b.shape}. To scale, use *."
        )
    return sympy.Add(*(p * q for p, q in zip(a, b, strict=True)))


def outer(left: Any, right: Any) -> Shaped:
    return _vector(left, "outer") * _vector(right, "outer").T


def cross(left: Any, right: Any) -> Shaped:
    a, b = _vector(left, "cross"), _vector(right, "cross")
    if a.rows != 3 or b.rows != 3:
        raise DeclarationError("cross needs two vectors of three components.")
    return Shaped(sympy.Matrix(a).cross(sympy.Matrix(b)))


def transpose(value: Any) -> Shaped:
    return _shaped(value, "transpose").T


def sym(value: Any) -> Shaped:
    return (_square(value, "sym") + transpose(value)) / 2


def skew(value: Any) -> Shaped:
    return (_square(value, "skew") - transpose(value)) / 2


def tr(value: Any) -> sympy.Expr:
    return _square(value, "tr").trace()


def det(value: Any) -> sympy.Expr:
    return sympy.Matrix(_square(value, "det")).det(method="laplace")


def inv(value: Any) -> Shaped:
    return Shaped(sympy.Matrix(_square(value, "inv")).adjugate(method="laplace")) / det(value)


def Identity(dim: int) -> Shaped:
    return Shaped(sympy.eye(count(dim, "The size of Identity", DeclarationError)))


def as_vector(parts: Any) -> Shaped:
    return _vector(list(parts), "as_vector")


def as_matrix(rows: Any) -> Shaped:
    return _shaped(rows, "as_matrix")


def _shaped(value: Any, operator: str) -> Shaped:
    shaped = expression(value, f"the argument of {operator}")
    if not isinstance(shaped, Shaped):
        raise DeclarationError(f"{operator} needs a vector or a matrix, not the scalar {shaped}.")
    return shaped


def _vector(value: Any, operator: str) -> Shaped:
    if (shaped := _shaped(value, operator)).cols > 1:
        raise DeclarationError(f"{operator} needs a vector, not a matrix. Take it row by row.")
    return shaped


def _square(value: Any, operator: str) -> Shaped:
    if not (shaped := _shaped(value, operator)).is_square:
        raise DeclarationError(f"{operator} needs a square matrix, such as grad of a vector field.")
    return shaped
