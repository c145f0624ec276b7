"""Calls between kernels by name. Numba would optimize a callee again inside every caller."""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import binding
from numba.core import cgutils, sigutils, types
from numba.core.typing import signature
from numba.extending import intrinsic


def linked(kernel: Any, spelled: str) -> Callable:
    """Stands for a kernel with a given signature. Call its `link()` before any caller runs."""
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
