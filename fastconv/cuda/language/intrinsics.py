"""The intrinsics as NVVM code. `simulated.py` says what each one means."""

import functools
from collections.abc import Callable
from itertools import accumulate
from types import FunctionType
from typing import Any, TypeAlias

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.core.targetconfig import ConfigStack
from numba.cuda.extending import intrinsic

from fastconv.cuda.language.target import cuda

Intrinsic = tuple[Any, Callable[..., Any]] | None  # a signature, and what writes its code
Pointer: TypeAlias = Any
Run: TypeAlias = Any
Constant: TypeAlias = types.Literal
INT32, INT64, VOID = ir.IntType(32), ir.IntType(64), ir.VoidType()
SHARED_SPACE = 3
ASYNC_COPIES_SINCE = (8, 0)

inline = cuda.jit(device=True, inline="always")


def adopt(function: Any) -> Any:
    names = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    called = {name: adopt(value) for name, value in names.items() if type(value) is FunctionType}
    return inline(FunctionType(function.__code__, function.__globals__ | called))


def with_constants(typer: Callable[..., Intrinsic]) -> Any:
    """An intrinsic that declines until Numba offers its `Constant` arguments as literals."""
    kinds = list(typer.__annotations__.values())[:-1]

    @functools.wraps(typer)
    def typed(*given: Any) -> Intrinsic:
        constants = (value for value, kind in zip(given, kinds, strict=True) if kind is Constant)
        return typer(*given) if all(isinstance(c, types.Literal) for c in constants) else None

    return intrinsic(typed)


def _call(builder: Any, name: str, returns: ir.Type, *values: ir.Value) -> ir.Value:
    kind = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _ptx(builder: Any, code: str, constraints: str, returns: ir.Type, *values: ir.Value) -> Any:
    kind = ir.FunctionType(returns, [value.type for value in values])
    return builder.asm(kind, code, constraints, values, side_effect=returns == VOID)


def _slots(builder: Any, pointer: ir.Value, step: ir.Value, count: int) -> list[ir.Value]:
    """Each from the last: two additions, where a 64-bit product would take four instructions."""
    return list(accumulate([step] * (count - 1), lambda p, s: builder.gep(p, [s]), initial=pointer))


def _convert(context: Any, builder: Any, value: ir.Value, given: Any, wanted: Any) -> ir.Value:
    """Numba's own float16 casts would need NVRTC and the toolkit's headers."""
    if given == wanted or types.float16 not in (given, wanted):
        return context.cast(builder, value, given, wanted)
    if given == types.float16:
        value = _ptx(builder, "cvt.f32.f16 $0, $1;", "=f,h", ir.FloatType(), value)
        return context.cast(builder, value, types.float32, wanted)
    if given == types.float64:
        return _ptx(builder, "cvt.rn.f16.f64 $0, $1;", "=h,d", ir.IntType(16), value)
    value = context.cast(builder, value, given, types.float32)
    return _ptx(builder, "cvt.rn.f16.f32 $0, $1;", "=h,f", ir.IntType(16), value)


def _store(context: Any, builder: Any, value: ir.Value, given: Any, slot: Any, kind: Any) -> None:
    context.pack_value(builder, kind, _convert(context, builder, value, given, kind), slot)


def _special_register(name: str) -> Any:
    def emit(_: Any, builder: Any, *__: Any) -> ir.Value:
        return builder.zext(_call(builder, f"llvm.nvvm.read.ptx.sreg.{name}.x", INT32), INT64)

    return intrinsic(lambda _: (types.int64(), emit))


thread_index, block_index = _special_register("tid"), _special_register("ctaid")
barrier = cuda.syncthreads


def _shared_array(dtype: Any, length: Constant) -> Callable:
    def emit(context: Any, builder: Any, *_: Any) -> ir.Value:
        element = context.get_data_type(dtype)
        kind = ir.ArrayType(element, length.literal_value)
        array = cgutils.add_global_variable(builder.module, kind, "shared", SHARED_SPACE)
        array.linkage, array.align, array.initializer = "internal", 16, kind(ir.Undefined)
        return builder.addrspacecast(array, element.as_pointer())

    return emit


@with_constants
def shared_memory(_: Any, like: Pointer, length: Constant) -> Intrinsic:
    return types.CPointer(like.dtype)(like, length), _shared_array(like.dtype, length)


@with_constants
def shared_indices(_: Any, length: Constant) -> Intrinsic:
    return types.CPointer(types.int32)(length), _shared_array(types.int32, length)


@intrinsic
def at(_: Any, pointer: Pointer, offset: Any) -> Intrinsic:
    signature = types.CPointer(pointer.dtype)(pointer, types.int64)
    return signature, lambda _, builder, __, args: builder.gep(args[0], [args[1]])


@intrinsic
def misalignment(_: Any, pointer: Pointer) -> Intrinsic:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> ir.Value:
        past = builder.and_(builder.ptrtoint(args[0], INT64), INT64(15))
        return builder.udiv(
            past, INT64(context.get_abi_sizeof(context.get_data_type(pointer.dtype)))
        )

    return types.int64(pointer), emit


def _division(word: ir.IntType) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        number, divisor = (builder.trunc(value, word) for value in args)
        quotient = builder.udiv(number, divisor)
        parts = quotient, builder.sub(number, builder.mul(quotient, divisor))
        wide = [builder.zext(part, INT64) for part in parts]
        return context.make_tuple(builder, signature.return_type, wide)

    signature = types.UniTuple(types.int64, 2)(types.int64, types.int64)
    return intrinsic(lambda _, number, divisor: (signature, emit))


divide, divide_small = _division(INT64), _division(INT32)


@intrinsic
def within(_: Any, index: Any, size: Any) -> Intrinsic:
    signature = types.boolean(types.int64, types.int64)
    return signature, lambda _, builder, __, args: builder.icmp_unsigned("<", *args)


@intrinsic
def nearest(_: Any, value: Any) -> Intrinsic:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> ir.Value:
        if isinstance(value, types.Integer):
            return args[0]
        suffix = "f" if value == types.float32 else "d"
        return _call(builder, f"llvm.nvvm.round.{suffix}", args[0].type, *args)  # ties to even

    return value(value), emit


@intrinsic
def convert(_: Any, value: Any, like: Pointer) -> Intrinsic:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> ir.Value:
        return _convert(context, builder, args[0], value, like.dtype)

    return like.dtype(value, like), emit


@intrinsic
def write(_: Any, pointer: Pointer, value: Any) -> Intrinsic:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        _store(context, builder, args[1], value, args[0], pointer.dtype)

    return types.void(pointer, value), emit


@intrinsic
def raise_to_magnitude(_: Any, largest: Pointer, value: Any) -> Intrinsic:
    signed = isinstance(value, types.Integer) and value.signed

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        slot, number = args
        if signed:
            negative = builder.icmp_signed("<", number, INT64(0))
            number = builder.select(negative, builder.neg(number), number)
        with builder.if_then(builder.icmp_unsigned(">", number, builder.load(slot))):
            builder.atomic_rmw("umax", slot, number, "monotonic")

    return types.void(largest, types.int64 if signed else types.uint64), emit


@with_constants
def zeros(_: Any, like: Pointer, length: Constant) -> Intrinsic:
    run = types.UniTuple(like.dtype, length.literal_value)
    return run(like, length), lambda context, *_: context.get_constant_null(run)


@intrinsic
def pick(_: Any, run: Run, index: Any) -> Intrinsic:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> ir.Value:
        picked, *others = cgutils.unpack_tuple(builder, args[0])
        for i, value in enumerate(others, 1):
            picked = builder.select(builder.icmp_signed("==", args[1], INT64(i)), value, picked)
        return picked

    return run.dtype(run, types.int64), emit


@intrinsic
def put(_: Any, run: Run, index: Any, value: Any) -> Intrinsic:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> ir.Value:
        values = [
            builder.select(builder.icmp_signed("==", args[1], INT64(i)), args[2], kept)
            for i, kept in enumerate(cgutils.unpack_tuple(builder, args[0]))
        ]
        return context.make_tuple(builder, run, values)

    return run(run, types.int64, run.dtype), emit


@with_constants
def load_run(_: Any, pointer: Pointer, step: Any, length: Constant) -> Intrinsic:
    run = types.UniTuple(pointer.dtype, length.literal_value)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> ir.Value:
        slots = _slots(builder, args[0], args[1], run.count)
        values = [context.unpack_value(builder, pointer.dtype, slot) for slot in slots]
        return context.make_tuple(builder, run, values)

    return run(pointer, types.int64, length), emit


@intrinsic
def store_run(_: Any, pointer: Pointer, step: Any, run: Run, count: Any) -> Intrinsic:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        start, step, values, count = args

        def store(i: int, slot: ir.Value) -> None:
            value = builder.extract_value(values, i)
            _store(context, builder, value, run.dtype, slot, pointer.dtype)

        with builder.if_else(builder.icmp_signed(">=", count, INT64(run.count))) as (whole, part):
            with whole:
                for i, slot in enumerate(_slots(builder, start, step, run.count)):
                    store(i, slot)
            with part:
                for i, slot in enumerate(_slots(builder, start, step, run.count)):
                    with builder.if_then(builder.icmp_signed(">", count, INT64(i))):
                        store(i, slot)

    return types.void(pointer, types.int64, run, types.int64), emit


def _copies_asynchronously() -> bool:
    return ConfigStack().top().compute_capability >= ASYNC_COPIES_SINCE


@with_constants
def start_copy(
    _: Any, shared: Pointer, source: Pointer, step: Any, length: Constant, wide: Constant
) -> Intrinsic:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        count = length.literal_value
        targets = [builder.gep(args[0], [INT64(i)]) for i in range(count)]
        origins = _slots(builder, args[1], args[2], count)
        if shared.dtype != source.dtype or not _copies_asynchronously():
            values = [context.unpack_value(builder, source.dtype, origin) for origin in origins]
            for value, target in zip(values, targets, strict=True):
                _store(context, builder, value, source.dtype, target, shared.dtype)
            return
        cache, nbytes = ("cg", 16) if wide.literal_value else ("ca", shared.dtype.bitwidth // 8)
        in_shared = context.get_data_type(shared.dtype).as_pointer(SHARED_SPACE)
        code = f"cp.async.{cache}.shared.global [$0], [$1], {nbytes};"
        for target, origin in zip(targets[: 1 if nbytes == 16 else count], origins, strict=False):
            target = builder.addrspacecast(target, in_shared)
            _ptx(builder, code, "r,l,~{memory}", VOID, builder.ptrtoint(target, INT32), origin)

    return types.void(shared, source, types.int64, length, wide), emit


@intrinsic
def await_copies(_: Any) -> Intrinsic:
    def emit(_: Any, builder: Any, *__: Any) -> None:
        if _copies_asynchronously():
            _ptx(builder, "cp.async.wait_all;", "~{memory}", VOID)

    return types.void(), emit


def _multiply_add(builder: Any, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    if isinstance(a.type, ir.IntType):
        return builder.add(builder.mul(a, b), c)
    return _call(builder, f"llvm.fma.{a.type.intrinsic_name}", a.type, a, b, c)


@with_constants
def slide(
    _: Any,
    sums: Run,
    samples: Pointer,
    output_step: Constant,
    tap_step: Constant,
    weights: Pointer,
    weight_step: Any,
    first: Any,
    taps: Constant,
) -> Intrinsic:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> ir.Value:
        totals, loaded = cgutils.unpack_tuple(builder, args[0]), {}
        window = builder.gep(args[1], [builder.mul(args[6], INT64(tap_step.literal_value))])
        kernel = builder.gep(args[4], [builder.mul(args[6], args[5])])
        for tap, slot in enumerate(_slots(builder, kernel, args[5], taps.literal_value)):
            weight = builder.load(slot)
            for i, total in enumerate(totals):
                offset = i * output_step.literal_value + tap * tap_step.literal_value
                if offset not in loaded:
                    loaded[offset] = builder.load(builder.gep(window, [INT64(offset)]))
                totals[i] = _multiply_add(builder, loaded[offset], weight, total)
        return context.make_tuple(builder, sums, totals)

    return sums(sums, samples, output_step, tap_step, weights, types.int64, types.int64, taps), emit


@intrinsic
def carry(_: Any, totals: Run, sums: Run) -> Intrinsic:
    def add(builder: Any, total: ir.Value, part: ir.Value) -> tuple[ir.Value, ir.Value]:
        if isinstance(total.type, ir.IntType):
            return builder.add(total, part), total.type(0)
        added, zero = builder.fadd(total, part), total.type(0)
        lost = builder.fsub(part, builder.fsub(added, total))
        finite = builder.fcmp_ordered("==", builder.fsub(added, added), zero)
        return added, builder.select(finite, lost, zero)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        pairs = zip(*(cgutils.unpack_tuple(builder, run) for run in args), strict=True)
        columns = zip(*(add(builder, *pair) for pair in pairs), strict=True)
        runs = [context.make_tuple(builder, sums, column) for column in columns]
        return context.make_tuple(builder, signature.return_type, runs)

    return types.UniTuple(sums, 2)(totals, sums), emit
