"""Vectors and matrices of expressions, with UFL's rules in place of SymPy's and NumPy's."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import sympy

from pdectrl.errors import DeclarationError
from pdectrl.habits import Scalar, refusal


class _IndexError(DeclarationError, IndexError):
    pass


class Declared:
    """Gives a symbol the attributes of its declaration."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name in ("space", "initial", "dirichlet", "lower", "upper", "scale", "value", "prior"):
            return getattr(self.variable, name)
        return Scalar.__getattr__(self, name)  # type: ignore[arg-type]

    @property
    def test(self) -> Any:
        if not hasattr(self.variable, "dirichlet"):
            raise DeclarationError(
                f"{self.variable.name!r} has no test function, because it is not a State. "
                "Use the test function of the state whose equation this is."
            )
        return self.variable.symbol("test")

    def dx(self, *axes: int) -> Any:
        """The derivative along the given axes."""
        found = {s.axis: s for s in self.free_symbols if getattr(s, "kind", None) == "x"}
        if not found.keys() >= set(axes):
            raise DeclarationError(f"{self} varies along the axes {sorted(found)}, not {axes}.")
        return sympy.diff(self, *(found[axis] for axis in axes))


class Shaped(Declared, sympy.ImmutableDenseMatrix):
    """A vector (one column) or a matrix. Lists and arrays take part as vectors and matrices."""

    # NumPy would broadcast a column against a row, so it must leave the arithmetic to us.
    __array_ufunc__, _op_priority = None, 11.0

    __lt__ = __le__ = __gt__ = __ge__ = __rtruediv__ = __float__ = refusal(
        "{} is a vector or a matrix. Take a component, or its length sqrt(dot(u, u))."
    )

    @property
    def variable(self) -> Any:
        variable = getattr(self[0, 0], "variable", None)
        if variable is not None and list(self) == variable.leaves():
            return variable
        raise AttributeError("This vector is an expression, not a declared symbol.")

    def __iter__(self) -> Iterator[sympy.Expr]:
        return iter(self.flat())

    def __getitem__(self, key: Any) -> Any:
        """One index of a matrix gives a row. A row is a vector like any other."""
        is_row = isinstance(key, Integral) and self.cols > 1
        try:
            part = super().__getitem__((key, slice(None)) if is_row else key)
        except IndexError:
            raise _IndexError(f"{self.tolist()} has no entry {key}. Count from 0.") from None
        return part.T if isinstance(part, Shaped) and part.rows == 1 else part

    def __pow__(self, exponent: Any) -> Any:
        if exponent != 2:
            raise DeclarationError("A vector has only the power 2. Take one of dot(u, u) instead.")
        return sympy.Add(*(entry**2 for entry in self))

    def __mul__(self, other: Any) -> Any:
        other = _operand(other)
        if isinstance(other, Shaped) and self.cols != other.rows:
            raise DeclarationError(
                f"The shapes {self.shape} and {other.shape} do not fit in a product. Use dot or "
                "inner for two vectors."
            )
        return super().__mul__(other)

    def __rmul__(self, other: Any) -> Any:
        other = _operand(other)
        return Shaped.__mul__(other, self) if isinstance(other, Shaped) else super().__rmul__(other)

    def __matmul__(self, other: Any) -> Any:
        if self.cols > 1 or not isinstance(other := _operand(other), Shaped):
            return self * other
        row = self.T * other
        return row.T if other.cols > 1 else row[0, 0]

    def __rmatmul__(self, other: Any) -> Any:
        return _operand(other) @ self

    def __truediv__(self, other: Any) -> Any:
        if isinstance(other := _operand(other), Shaped):
            raise DeclarationError("A vector cannot divide. Divide each component, in as_vector.")
        return self * (sympy.S.One / other)

    def __add__(self, other: Any) -> Any:
        other = _operand(other)
        if getattr(other, "shape", ()) == self.shape:
            return Shaped(*self.shape, [a + b for a, b in zip(self, other, strict=True)])
        if other == 0:
            return self
        raise DeclarationError(
            f"Shapes differ in the sum of {self.tolist()} and {other}. Take a component, as in "
            "grad(y)[0], or build a vector with as_vector. Values at the nodes go in "
            "Data(values, V)."
        )

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -_operand(other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other


def _operand(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        rows = [row if isinstance(row, list | tuple) else [row] for row in value]
        return Shaped([[sympy.sympify(entry, strict=True) for entry in row] for row in rows])
    return Shaped(value) if isinstance(value, sympy.MatrixBase) else value
