"""Python function → Numba's LLVM IR → one optimised object file → an address.

`numba.cfunc` optimises and assembles every helper on its own before inlining it. Linking the
unoptimised IR first does that work once, and gives an object file that needs none of Numba's
run time to load.
"""

import contextlib
import copy
import functools
import gc
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Annotated, Any, TypeVar, get_args, get_origin

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, compiler, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target

from fastconv.core.code_cache import CodeCache
from fastconv.core.first_use import locks_for_fork, uninterrupted
from fastconv.core.float_mode import lasting
from fastconv.cpu.runtime.host import BOUNDS_CHECKED, TARGET, VECTORS, Target
from fastconv.cpu.runtime.pointer import WORD, PointerTo, PointerType, register_function
from fastconv.cpu.runtime.record import field_types

Function = TypeVar("Function", bound=Callable[..., Any])
ENTRY = "entry"
_cache = CodeCache("cpu")
# The collector takes the second lock too, whenever it frees one of LLVM's objects.
locks_for_fork += global_compiler_lock, llvm.ffi.lib._lock


class _Fragments(JITCodeLibrary):
    """Collects a function's IR, and that of all it calls, as text."""

    def __init__(self, name: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.texts: dict[str, None] = {}  # an ordered set

    def add_ir_module(self, module: ir.Module) -> None:
        self.texts[cgutils.normalize_ir_text(str(module))] = None

    def add_linking_library(self, library: Any) -> None:
        ours = isinstance(library, _Fragments)
        self.texts |= library.texts if ours else {str(library._get_module_for_linking()): None}


class _Pipeline(compiler.CompilerBase):
    """The passes that plain loops need. Numba's others serve arrays and closures."""

    def define_pipelines(self) -> list[PassManager]:
        passes = PassManager("fastconv")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.DeadBranchPrune,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.IRLegalization,
            typed_passes.AnnotateTypes,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(step)
        passes.finalize()
        return [passes]


@functools.cache
def _typing_context() -> Any:
    """A copy of Numba's that remembers its answers: inference asks each question many times."""
    context = copy.copy(cpu_target.typing_context)
    resolve = context.resolve_function_type
    remembered = functools.cache(lambda f, args, named: resolve(f, args, dict(named)))
    context.resolve_function_type = lambda f, args, named: remembered(
        f, tuple(args), tuple(dict(named).items())
    )
    return context


@functools.cache
def _translate(function: Callable, arguments: tuple, returns: Any = None) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.no_rewrites = flags.forceinline = True
    flags.error_model = "numpy"
    contexts = _typing_context(), cpu_target.target_context
    library = _Fragments(function.__name__)
    return compiler.compile_extra(
        *contexts, function, arguments, returns, flags, {}, library, _Pipeline
    )


def inline(function: Function) -> Function:
    """Let routines call `function`, by position. It is compiled for their types and inlined."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        helper = _translate(function, signature.args)
        context.add_linking_libs([helper.library])
        return context.call_internal_no_propagate(builder, helper.fndesc, signature, args)[1]

    register_function(function, lambda *kinds: _translate(function, kinds).signature, emit)
    return function


def _numba_type(annotation: Any, dtypes: dict[str, np.dtype]) -> types.Type:
    if annotation in (int, float):
        return types.int64 if annotation is int else types.float64
    if get_origin(annotation) is not PointerTo:
        fields = [_numba_type(field, dtypes) for field in field_types(annotation).values()]
        return types.BaseTuple.from_types(fields, annotation)
    (target,) = get_args(annotation)
    if get_origin(target) is Annotated:
        return PointerType(dtypes[target.__metadata__[0]])
    if target is Any:  # only passed on, to a routine that knows what it points at
        return PointerType(np.dtype(np.uint8))
    if get_origin(target) is PointerTo or issubclass(target, tuple):
        return PointerType(_numba_type(target, dtypes))
    return PointerType(np.dtype(np.int64 if target is int else target))


@functools.cache
def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    return _new_machine(target)


def _new_machine(target: Target) -> llvm.TargetMachine:
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu,
        features=target.features,
        opt=2,
        reloc="static" if target.triple.startswith("x86") else "default",
        codemodel="jitdefault",
        jit=True,
    )


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A compile makes so many objects that collecting during it takes a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Routine:
    """A function that returns an int, to be compiled once for each choice of dtypes."""

    def __init__(self, function: Callable[..., int]) -> None:
        self._function = function
        self._addresses: dict[tuple, int] = {}

    def on_demand(self, **dtypes: Any) -> np.ndarray:
        """Room for the address, for a routine that most programs never need: see `demand`."""
        return _demands.setdefault((self, tuple(dtypes.items())), np.zeros(2, np.int64))

    def compile(self, **dtypes: Any) -> int:
        """The address of the machine code, given a dtype for Real and its like."""
        choice = tuple(dtypes.items())
        if choice not in self._addresses:
            if global_compiler_lock.is_locked():  # by this thread, so a helper would wait for ever
                self._add(choice)
            else:
                uninterrupted(lambda: self._add(choice))
        return self._addresses[choice]

    def _add(self, choice: tuple) -> None:
        with global_compiler_lock, np.errstate(all="ignore"):
            if choice not in self._addresses:
                self._addresses[choice] = _load(lasting(self._object_code, dict(choice)))

    def assembly(self, target: Target = TARGET, **dtypes: Any) -> str:
        with global_compiler_lock:
            return _machine(target).emit_assembly(self._module(target, dtypes))

    def _object_code(self, dtypes: dict[str, Any]) -> bytes:
        function = self._function
        key = (
            f"{function.__name__} {_describe(function)} "
            f"{[(name, np.dtype(dtype).str) for name, dtype in dtypes.items()]} "
            f"{TARGET} {VECTORS} {BOUNDS_CHECKED} {object.__basicsize__} {tuple.__basicsize__}"
        )
        code = _cache.load(key)
        if code is None:
            with _collector_paused():
                code = _machine(TARGET).emit_object(self._module(TARGET, dtypes))
            _cache.save(key, code)
        return code

    def _module(self, target: Target, dtypes: dict[str, Any]) -> llvm.ModuleRef:
        if config.DISABLE_JIT:
            raise RuntimeError("fastconv has to compile its loops: unset NUMBA_DISABLE_JIT")
        bound = {name: np.dtype(dtype) for name, dtype in dtypes.items()}
        annotations = [
            kind for name, kind in field_types(self._function).items() if name != "return"
        ]
        arguments = tuple(_numba_type(annotation, bound) for annotation in annotations)
        body = _translate(self._function, arguments, types.int64)

        module = llvm.parse_assembly(str(_entry_point(body)))
        for text in reversed(body.library.texts):  # callers first, or unused helpers are dropped
            module.link_in(llvm.parse_assembly(text))
        for symbol in (*module.functions, *module.global_variables):
            if not symbol.is_declaration and symbol.name != ENTRY:
                symbol.linkage = "internal"
        machine = _machine(target)
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_unrolling = False  # tiles are unrolled by hand, to fit the registers exactly
        tuning.loop_interleaving = False  # rows are short, and would end in long scalar tails
        tuning.loop_vectorization = not BOUNDS_CHECKED
        passes = llvm.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        return module


_demands: dict[tuple[Routine, tuple], np.ndarray] = {}


@inline
def demand(room: PointerTo[int]) -> int:
    """The address in `room`, or 0 after asking for it: the caller then stops and starts again."""
    if not room[0]:
        room[1] = 1
    return room[0]


def compile_demanded() -> None:
    for (wanted, choice), room in list(_demands.items()):
        if room[1]:
            room[0] = wanted.compile(**dict(choice))


def _describe(constant: Any) -> str:
    """A closure variable in words that are the same in every process."""
    if not isinstance(constant, FunctionType):
        return repr(constant)
    inner = [_describe(cell.cell_contents) for cell in constant.__closure__ or ()]
    return f"{constant.__module__}.{constant.__qualname__}{inner}"


def routine(function: Callable[..., int]) -> Routine:
    """Mark a function as a `Routine`. Constants and functions that it closes over join its key."""
    return Routine(function)


def _entry_point(body: Any) -> ir.Module:
    context = cpu_target.target_context
    module = context.create_module(ENTRY)
    kind = ir.FunctionType(WORD, [context.get_value_type(t) for t in body.signature.args])
    entry = ir.Function(module, kind, ENTRY)
    entry.attributes.add("nounwind")
    builder = ir.IRBuilder(entry.append_basic_block())
    _, result = context.call_internal_no_propagate(builder, body.fndesc, body.signature, entry.args)
    builder.ret(result)
    return module


def _load(code: bytes) -> int:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(TARGET))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = engine.get_function_address(ENTRY)
    engine.detach()  # never unloaded: worker threads are still in this code at exit
    return address


def call(address: int, *arguments: Any) -> int:
    """Call the routine at `address`. Nothing checks the arguments against its signature."""
    raise TypeError("call() works only inside a routine")


def _emit_indirect_call(_: Any, builder: ir.IRBuilder, __: Any, args: Any) -> ir.Value:
    kind = ir.FunctionType(WORD, [value.type for value in args[1:]])
    return builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])


register_function(call, lambda *kinds: types.int64(*kinds), _emit_indirect_call)
