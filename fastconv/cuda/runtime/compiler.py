"""From a kernel to machine code, which takes neither a GPU nor a driver."""

import gc
from typing import Any

import numba_cuda
import numpy as np
from cuda.bindings import nvjitlink
from llvmlite import ir
from numba.cuda import types
from numba.cuda.datamodel import PrimitiveModel
from numba.cuda.extending import register_model
from numba.cuda.typing.typeof import typeof

from fastconv.core.code_cache import CodeCache
from fastconv.core.first_use import announced, uninterrupted
from fastconv.cuda.language.target import cuda
from fastconv.cuda.runtime.launch import INLINE_ALIGNMENT, GpuKernel, Inline

Capability = tuple[int, int]
_cache = CodeCache("cuda", numba_cuda.__version__)


class _InlineType(types.CPointer):
    def __init__(self, dtype: Any, length: int) -> None:
        self.length = length
        super().__init__(dtype)
        self.name = f"Inline[{length} x {dtype}]"

    @property
    def key(self) -> tuple:
        return self.dtype, self.length


class _ByValue(ir.values.ArgumentAttributes):
    def _to_list(self, _: Any) -> list[str]:
        return ["byval", f"align {INLINE_ALIGNMENT}"]  # NVVM's spelling has no type

    def __bool__(self) -> bool:
        return True


@register_model(_InlineType)
class _InlineModel(PrimitiveModel):
    """A pointer inside the kernel, and an array among its parameters."""

    def __init__(self, manager: Any, kind: _InlineType) -> None:
        self._array = ir.ArrayType(manager.lookup(kind.dtype).get_data_type(), kind.length)
        super().__init__(manager, kind, self._array.element.as_pointer())

    def get_argument_type(self) -> ir.Type:
        return self._array.as_pointer()

    def from_argument(self, builder: Any, value: Any) -> ir.Value:
        value.attributes = _ByValue()
        return builder.bitcast(value, self.be_type)


def _operand_type(operand: np.dtype | Inline) -> Any:
    if isinstance(operand, Inline):
        return _InlineType(_operand_type(operand.dtype).dtype, operand.length)
    return types.CPointer(types.boolean if operand.kind == "b" else getattr(types, operand.name))


def lower(kernel: GpuKernel, job: tuple, capability: Capability) -> bytes:
    """The kernel as LTO IR. From plain PTX, nvJitLink would make slower, relocatable code."""
    signature = *map(_operand_type, kernel.operands), types.int64, typeof(job)
    function = kernel.define(*kernel.constants)
    bounds = (kernel.threads, kernel.resident) if kernel.resident else kernel.threads
    options = {"cc": capability, "launch_bounds": bounds, "output": "ltoir"}
    code = cuda.compile(function, signature, device=False, abi="numba", **options)[0]
    # Typing leaves exceptions in cycles, whose frames hold the callers' frames and so their arrays.
    gc.collect()
    return code


def link(code: bytes, capability: Capability, form: str = "cubin") -> tuple[bytes, str]:
    """A "cubin" with the report of ptxas on it, or the "ptx" that ptxas gets."""
    options = ["-arch=sm_{}{}".format(*capability), "-lto"]
    options += ["-ptx"] if form == "ptx" else ["-verbose", "-Xptxas=-v"]
    linker = nvjitlink.create(len(options), options)
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.LTOIR, code, len(code), "kernel")
        nvjitlink.complete(linker)
        linked = bytearray(getattr(nvjitlink, f"get_linked_{form}_size")(linker))
        getattr(nvjitlink, f"get_linked_{form}")(linker, linked)
        report = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_info_log(linker, report)
    finally:
        nvjitlink.destroy(linker)
    return bytes(linked), report.decode()


def machine_code(kernel: GpuKernel, job: tuple, capability: Capability) -> bytes:
    """The kernel's cubin, from the disk if it has been compiled before."""
    name = f"{kernel.define.__module__}.{kernel.define.__name__}"
    key = f"{name} {kernel[1:]} {typeof(job)} {capability}"
    code = _cache.load(key)
    if code is None:
        with announced():
            code = uninterrupted(lambda: link(lower(kernel, job, capability), capability)[0])
        _cache.save(key, code)
    return code
