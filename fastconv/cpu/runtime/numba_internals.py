"""What the loops need from Numba beyond its public extension API.

Numba may change any of this in a release. Only this file and `compiler.py` import such things.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core.cgutils import (
    alloca_once,
    alloca_once_value,
    for_range,
    for_range_slice,
    gep_inbounds,
    get_or_insert_function,
    pack_array,
    printf,
    raw_memcpy,
    unpack_tuple,
)
from numba.core.codegen import get_host_cpu_features
from numba.core.errors import TypingError
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numba.extending import lower_builtin

__all__ = [
    "TypingError",
    "alloca_once",
    "alloca_once_value",
    "for_range",
    "for_range_slice",
    "gep_inbounds",
    "get_host_cpu_features",
    "get_or_insert_function",
    "leading_zeros",
    "pack_array",
    "printf",
    "raw_memcpy",
    "register_function",
    "trailing_zeros",
    "unpack_tuple",
]


def register_function(function: Any, typer: Callable, emit: Callable, patterns: tuple = ()) -> None:
    """Teach Numba a function, for arguments of these type classes or, given none, for any.

    `numba.extending.overload` would compile one more function for each combination of types.
    """

    class Template(AbstractTemplate):
        key = function

        def generic(self, args: tuple, kws: dict) -> Any:
            fits = len(args) == len(patterns) and all(map(isinstance, args, patterns))
            return (
                typer(*map(types.unliteral, args)) if (fits or not patterns) and not kws else None
            )

    infer_global(function, types.Function(Template))
    lower_builtin(function, *(patterns or [types.VarArg(types.Any)]))(emit)
