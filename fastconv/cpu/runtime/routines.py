"""Routines: functions that are compiled apart, once for each choice of dtypes, and call each other.

One routine calls another by name. That goes through a slot, which gets the address when the caller
is loaded, so each is compiled and cached once however many callers it has.
"""

import functools
import json
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, Generic, ParamSpec

import numpy as np
from llvmlite import ir
from numba import types

from fastconv.core.code_cache import CodeCache, entry_name
from fastconv.core.float_mode import lasting
from fastconv.core.problem import NOT_COMPILED
from fastconv.cpu.runtime import compiler
from fastconv.cpu.runtime.host import (
    BOUNDS_CHECKED,
    FAMILY,
    RUNS_PORTABLE_CODE,
    TARGET,
    VECTORS,
    Target,
)
from fastconv.cpu.runtime.numba_internals import TypingError, alloca_once_value, register_function
from fastconv.cpu.runtime.pointer import WORD
from fastconv.cpu.runtime.signatures import AddressType, Dtypes, checked_call

Arguments = ParamSpec("Arguments")
ADDRESS, IS_WANTED = range(2)  # the words of a slot
SLOT_PREFIX = "fastconv_slot_"

_cache, _portable_cache = CodeCache("cpu"), CodeCache("cpu", is_portable=True)


class Compiled(int):
    """The address of a routine's machine code, which a record can check against its field."""

    function: Callable


class _Variant:
    """A routine for one choice of dtypes."""

    def __init__(self, routine: "Routine", dtypes: Dtypes) -> None:
        self.routine, self.dtypes, self.slot = routine, dtypes, np.zeros(2, np.int64)
        self.address: Compiled | None = None  # set once all that it calls are ready too

    @property
    def symbol(self) -> str:
        """Its slot's name in machine code, from which `_variant_named` finds it again."""
        function, dtypes = self.routine.__wrapped__, {n: d.str for n, d in self.dtypes.items()}
        name = json.dumps([function.__module__, function.__qualname__, dtypes], sort_keys=True)
        return SLOT_PREFIX + name.encode().hex()

    @property
    def key(self) -> str:
        """All that shapes its machine code, but for the sources and the processor."""
        function = self.routine.__wrapped__
        dtypes = sorted((name, dtype.str) for name, dtype in self.dtypes.items())
        build = f"{sys.platform} {VECTORS} {BOUNDS_CHECKED} {object.__basicsize__}"
        return f"{function.__name__} {_describe(function)} {dtypes} {build}"

    def find_or_compile(self, cache: CodeCache, key: str, target: Target) -> bytes:
        """A line that names the slots of the variants that it calls, and then its machine code."""
        entry = cache.load(key)
        if entry is None:
            name = entry_name(self.key)
            symbols, code = compiler.object_code(
                self.routine.__wrapped__, self.dtypes, target, name
            )
            slots = " ".join(symbol for symbol in symbols if symbol.startswith(SLOT_PREFIX))
            cache.save(key, entry := slots.encode() + b"\n" + code)
        return entry

    def object_code(self) -> tuple[list["_Variant"], bytes]:
        """The variants that it calls, and its own machine code."""
        entry = _portable_cache.load(f"{self.key} {FAMILY}") if RUNS_PORTABLE_CODE else None
        entry = entry or self.find_or_compile(_cache, f"{self.key} {TARGET}", TARGET)
        header, _, code = entry.partition(b"\n")
        return list(map(_variant_named, header.decode().split())), code


_variants: dict[tuple, _Variant] = {}


def _variant_named(symbol: str) -> _Variant:
    module, name, dtypes = json.loads(bytes.fromhex(symbol.removeprefix(SLOT_PREFIX)))
    return getattr(sys.modules[module], name).variant(dtypes)


def _load(first: _Variant) -> None:
    """Load it with all that it calls, and only then let any of them be called."""
    addresses, waiting = {}, [first]
    for variant in waiting:
        if variant.address is None and variant not in addresses:
            callees, code = lasting(variant.object_code)
            slots = {callee.symbol: callee.slot.ctypes.data for callee in callees}
            address = Compiled(compiler.load(code, entry_name(variant.key), slots))
            addresses[variant] = address
            address.function = variant.routine.__wrapped__
            waiting += [callee for callee in callees if not callee.routine.is_on_demand]
    # Other threads may be waiting for an on-demand slot, so the first one is filled last.
    for variant, address in reversed(addresses.items()):
        variant.slot[ADDRESS] = address
    for variant, address in addresses.items():
        variant.address = address


class Routine(Generic[Arguments]):
    """A function that returns an int. Other routines can call it; Python runs it in a `Job`."""

    __wrapped__: Callable[Arguments, int]

    def __init__(self, function: Callable[Arguments, int], is_on_demand: bool = False) -> None:
        functools.update_wrapper(self, function)
        self.is_on_demand = is_on_demand
        self._addresses: dict[tuple, Compiled] = {}
        register_function(self, self._type_call, self._emit_call)

    def __call__(self, *arguments: Arguments.args, **_: Arguments.kwargs) -> int:
        raise TypeError(f"only another routine can call {self!r}")

    def __repr__(self) -> str:
        return _describe(self.__wrapped__)

    def variant(self, dtypes: dict[str, Any]) -> _Variant:
        chosen = {name: np.dtype(dtype) for name, dtype in dtypes.items()}
        return _variants.setdefault((self, *sorted(chosen.items())), _Variant(self, chosen))

    def compile(self, **dtypes: Any) -> Compiled:
        """The address of the machine code, given a dtype for Real and its like."""
        choice = tuple(dtypes.items())
        if choice not in self._addresses:
            variant = self.variant(dtypes)
            if variant.address is None:
                compiler.exclusively(lambda: _load(variant))
            assert variant.address is not None
            self._addresses[choice] = variant.address
        return self._addresses[choice]

    def assembly(self, target: Target = TARGET, **dtypes: Any) -> str:
        return compiler.assembly(self.__wrapped__, self.variant(dtypes).dtypes, target)

    def _type_call(self, *kinds: types.Type) -> Any:
        if "<locals>" in self.__wrapped__.__qualname__:
            raise TypingError(f"{self!r} has no lasting name: call it through an Address")
        return types.int64(*checked_call(self.__wrapped__, kinds)[0])

    def _emit_call(self, _: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        symbol = self.variant(checked_call(self.__wrapped__, signature.args)[1]).symbol
        slot = builder.module.globals.get(symbol) or ir.GlobalVariable(builder.module, WORD, symbol)
        address = builder.load(slot, typ=WORD)
        if not self.is_on_demand:
            return _emit_call_at(builder, address, args)
        status = alloca_once_value(builder, WORD(NOT_COMPILED))
        with builder.if_else(builder.icmp_signed("!=", address, WORD(0))) as (ready, missing):
            with ready:
                builder.store(_emit_call_at(builder, address, args), status)
            with missing:
                builder.store(WORD(1), builder.gep(slot, [WORD(IS_WANTED)], source_etype=WORD))
        return builder.load(status, typ=WORD)


def routine(function: Callable[Arguments, int]) -> Routine[Arguments]:
    """Mark a function as a `Routine`. Constants and functions that it closes over join its key."""
    return Routine(function)


def on_demand(function: Callable[Arguments, int]) -> Routine[Arguments]:
    """A routine that most programs never need. Until it is compiled, calls return NOT_COMPILED.

    The job passes that on, and Python runs it again after `compile_demanded`.
    """
    return Routine(function, is_on_demand=True)


def compile_demanded() -> None:
    for variant in list(_variants.values()):
        if variant.slot[IS_WANTED]:
            variant.routine.compile(**variant.dtypes)


def loaded_variants() -> list[_Variant]:
    return [variant for variant in list(_variants.values()) if variant.address is not None]


def save_portable_code() -> None:
    """Compile all that is loaded for the family with these vectors, which need not be ours."""
    assert FAMILY is not None
    target = Target(TARGET.triple, FAMILY.cpu, FAMILY.tuning)

    def save() -> None:
        for variant in loaded_variants():
            variant.find_or_compile(_portable_cache, f"{variant.key} {FAMILY}", target)

    compiler.exclusively(save)


def _describe(constant: Any) -> str:
    """A closure variable in words that are the same in every process."""
    if not isinstance(constant, FunctionType):
        return repr(constant)
    inner = [_describe(cell.cell_contents) for cell in constant.__closure__ or ()]
    return f"{constant.__module__}.{constant.__qualname__}{inner}"


def call(address: Any, *arguments: Any) -> int:
    """Call the routine in an `Address`, with the arguments that its annotation states."""
    raise TypeError("call() works only inside a routine")


def call_unchecked(address: int, *arguments: Any) -> int:
    """Call a bare address: only for the pool, which runs C functions and tasks of every kind."""
    raise TypeError("call_unchecked() works only inside a routine")


def _type_call(address: types.Type, *kinds: types.Type) -> Any:
    if not isinstance(address, AddressType):
        raise TypingError(f"call needs a field of type Address[...], not {address}")
    return types.int64(address, *checked_call(address.prototype, kinds)[0])


def _emit_call_at(builder: ir.IRBuilder, address: ir.Value, arguments: Any) -> ir.Value:
    kind = ir.FunctionType(WORD, [value.type for value in arguments])
    return builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


for _function, _typer in (call, _type_call), (call_unchecked, types.int64):
    register_function(
        _function, _typer, lambda _, builder, __, args: _emit_call_at(builder, args[0], args[1:])
    )
