"""The processor that the loops are compiled for."""

import os
from typing import NamedTuple

import llvmlite.binding as llvm
from numba import config

from fastconv.cpu.runtime.numba_internals import get_host_cpu_features


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str


class Vectors(NamedTuple):
    name: str
    bytes: int
    registers: int


VECTOR_SETS = {
    vectors.name: vectors
    for vectors in (
        Vectors("avx512", 64, 32),
        Vectors("avx2", 32, 16),
        Vectors("neon", 16, 32),
        Vectors("sse2", 16, 16),
    )
}


def _vectors_of(target: Target) -> Vectors:
    """The widest vectors of `target`. LLVM splits or joins them if FASTCONV_VECTORS differs."""
    if forced := os.environ.get("FASTCONV_VECTORS"):
        if forced not in VECTOR_SETS:
            raise ValueError(f"FASTCONV_VECTORS is {forced!r}; use one of {list(VECTOR_SETS)}")
        return VECTOR_SETS[forced]
    features = target.features.split(",")
    if "+avx512f" in features:
        return VECTOR_SETS["avx512"]
    if "+avx" in features:
        return VECTOR_SETS["avx2"]
    return VECTOR_SETS["neon" if target.triple.startswith(("aarch64", "arm64")) else "sse2"]


TARGET = Target(
    llvm.get_process_triple(),
    config.CPU_NAME or llvm.get_host_cpu_name(),
    get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES,
)
VECTORS = _vectors_of(TARGET)
IS_X86, IS_ARM = TARGET.triple.startswith("x86"), TARGET.triple.startswith(("aarch64", "arm64"))
CACHE_LINE = 64
BOUNDS_CHECKED = bool(config.BOUNDSCHECK)
