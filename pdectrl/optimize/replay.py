"""Runs a model's functions on CasADi symbols, in place of the machine."""

from collections.abc import Callable

import casadi as ca
import numpy as np
import scipy.sparse as sp

from pdectrl.assembly.function import Function
from pdectrl.kernels.machine import OPS

# The machine's other pointwise instructions have CasADi's names.
_POINTWISE: dict[str, Callable[..., ca.SX]] = {
    "multiply": ca.times,
    "chain": ca.times,
    "add": ca.plus,
    "where": ca.if_else,
    "positive": lambda a: a > 0,
    "reciprocal": lambda a: 1 / a,
}


def replayed(function: Function, z: ca.SX, numbers: np.ndarray) -> ca.SX:
    """`function(z)`, where `numbers` is a vector with the same parameters."""
    segments, code, integers, reals = function.remainder.arrays
    out = _sparse(function.matrix(numbers).scipy()) @ z
    padded = ca.vertcat(z, 0)  # The index -1 reads zero.
    for start, stop, cells, _ in segments.tolist():
        # A value has a row for each cell, and a column for each of its registers.
        values: dict[int, ca.SX] = {}
        for op, rows, target, *places, data in code[start:stop].tolist():
            args = [values[at] for at, width in zip(places[:3], places[3:], strict=True) if width]
            name, size = OPS[op], rows * cells
            if name == "gather":
                value = ca.reshape(padded[integers[data : data + size].tolist()], cells, rows)
            elif name == "load":
                value = ca.SX(reals[data : data + size].reshape(rows, cells).T)
            elif name == "scatter":
                index = integers[data : data + size]
                kept = np.flatnonzero(index >= 0)
                sums = sp.coo_array((np.ones(len(kept)), (index[kept], kept)), (out.numel(), size))
                value = args[0]
                out = out + _sparse(sums) @ ca.vec(value)
            elif name == "linear":
                table = reals[data : data + rows * places[3]].reshape(rows, -1)
                value = ca.densify(args[0] @ _sparse(table.T))
                value = value + _widened(args[1], rows) if args[1:] else value
            elif name == "fill":
                value = reals[data + 1] * ca.SX.ones(cells, rows)
            elif name == "affine":
                value = args[0] * reals[data] + reals[data + 1]
            else:
                value = (_POINTWISE.get(name) or getattr(ca, name))(
                    *(_widened(arg, rows) for arg in args)
                )
            values[target] = ca.densify(value)
    return ca.densify(out)


def _widened(value: ca.SX, columns: int) -> ca.SX:
    return ca.repmat(value, 1, columns // value.shape[1])


def _sparse(matrix: np.ndarray | sp.sparray) -> ca.DM:
    columns = sp.csc_matrix(matrix, copy=True)
    columns.sum_duplicates()  # Unsorted indices abort the interpreter.
    columns.eliminate_zeros()
    return ca.DM(columns)
