"""Python function → Numba's LLVM IR → one optimised object file → an address.

`numba.cfunc` optimises and assembles every helper on its own before inlining it. Linking the
unoptimised IR first does that work once, and gives an object file that needs none of Numba's
run time to load.
"""

import contextlib
import copy
import ctypes
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, compiler, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target

from fastconv.core.first_use import announced, locks_for_fork, uninterrupted
from fastconv.cpu.runtime.host import BOUNDS_CHECKED, TARGET, Target
from fastconv.cpu.runtime.numba_internals import register_function
from fastconv.cpu.runtime.pointer import WORD
from fastconv.cpu.runtime.signatures import Dtypes, numba_type, parameters

Function = TypeVar("Function", bound=Callable[..., Any])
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


def exclusively(work: Callable[[], None]) -> None:
    """Compile or load, in one thread at a time, and so that Ctrl-C cannot leave it half done."""

    def locked() -> None:
        with global_compiler_lock, np.errstate(all="ignore"):
            work()

    if global_compiler_lock.is_locked():  # by this thread, so a helper would wait for ever
        locked()
    else:
        uninterrupted(locked)


def object_code(
    function: Callable, dtypes: Dtypes, target: Target, name: str
) -> tuple[list[str], bytes]:
    """The variables that the code expects from outside, and an object file that defines `name`."""
    with announced(), _collector_paused():
        module = _optimised(function, dtypes, target, name)
        outside = [symbol.name for symbol in module.global_variables if symbol.is_declaration]
        return outside, _machine(target).emit_object(module)


def assembly(function: Callable, dtypes: Dtypes, target: Target) -> str:
    with global_compiler_lock:
        return _machine(target).emit_assembly(_optimised(function, dtypes, target, "entry"))


def _optimised(function: Callable, dtypes: Dtypes, target: Target, name: str) -> llvm.ModuleRef:
    if config.DISABLE_JIT:
        raise RuntimeError("fastconv has to compile its loops: unset NUMBA_DISABLE_JIT")
    arguments = tuple(numba_type(kind, dtypes) for kind in parameters(function).values())
    body = _translate(function, arguments, types.int64)

    module = llvm.parse_assembly(str(_entry_point(body, name)))
    for text in reversed(body.library.texts):  # callers first, or unused helpers are dropped
        module.link_in(llvm.parse_assembly(text))
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != name:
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


def _entry_point(body: Any, name: str) -> ir.Module:
    context = cpu_target.target_context
    module = context.create_module(name)
    kind = ir.FunctionType(WORD, [context.get_value_type(t) for t in body.signature.args])
    entry = ir.Function(module, kind, name)
    entry.attributes.add("nounwind")
    builder = ir.IRBuilder(entry.append_basic_block())
    _, result = context.call_internal_no_propagate(builder, body.fndesc, body.signature, entry.args)
    builder.ret(result)
    return module


@functools.cache
def _loader() -> llvm.ExecutionEngine:
    """One for all routines, since making it takes several times as long as loading one."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(TARGET))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # workers are still in its code at exit
    return engine


def load(code: bytes, name: str, variables: dict[str, int]) -> int:
    """The address of the function `name`, given those of the variables that it expects."""
    for variable, address in variables.items():
        llvm.add_symbol(variable, address)
    _loader().add_object_file(llvm.ObjectFileRef.from_data(code))
    _loader().finalize_object()
    return _loader().get_function_address(name)
