"""Calls between kernels by name. Numba would optimize a callee again inside every caller."""

from functools import cache
from typing import Any

from llvmlite import binding
from numba.core import cgutils, sigutils, types
from numba.core.typing import signature
from numba.extending import intrinsic

from pdectrl.kernels import lu, machine, sparse, stepping, triangular


def _linked(kernel: Any, spelled: str) -> Any:
    """Stands for a kernel with a given signature."""
    arguments, result = sigutils.normalize_signature(spelled)
    name = f"{kernel.__module__}.{kernel.__name__}"

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = context.call_conv.get_function_type(result, arguments)
        callee = cgutils.get_or_insert_function(builder.module, kind, name)
        given = cgutils.unpack_tuple(builder, values[0])
        status, value = context.call_conv.call_function(builder, callee, result, arguments, given)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return value

    @intrinsic
    def call(_: Any, *given: Any) -> tuple:
        return signature(result, types.StarArgTuple.from_types(arguments)), generate

    @cache
    def link() -> None:
        kernel.compile(arguments)
        compiled = kernel.overloads[arguments]
        assert compiled.signature.return_type == result
        address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        binding.add_symbol(name, address)

    call.link = link
    return call


_A, _STARTS, _INDEX = "f8[:, ::1]", "u8[::1]", "u4[::1]"
accumulate = _linked(sparse.accumulate, f"void({_STARTS}, {_INDEX}, {_A}, {_A}, {_A}, f8, b1)")
run = _linked(machine.run, f"void(u8[:, ::1], u8[:, ::1], i4[::1], f8[::1], {_A}, {_A}, {_A})")
factorize = _linked(lu.factorize_batch, f"void(u8[:, ::1], {_INDEX}, {_A})")
solve = _linked(
    triangular.solve_in_place,
    f"void(u8[:, ::1], {_INDEX}, {_INDEX}, intp, {_A}, {_A}, {_A}, b1)",
)
clear = _linked(stepping.clear, f"void({_A})")
copy = _linked(stepping.copy_rows, f"void({_A}, {_A}, intp)")
update = _linked(stepping.update, f"Tuple((intp, intp, f8))({_A}, {_A}, {_A}, {_STARTS}, f8, {_A})")


def link(*kernels: Any) -> None:
    """Compile or load them, by default all. That must precede any kernel that calls them."""
    for kernel in kernels or (accumulate, run, factorize, solve, clear, copy, update):
        kernel.link()
