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


class Family(NamedTuple):
    """The processors that can all run one piece of portable code."""

    cpu: str  # as LLVM names it
    needs: str  # every feature that this implies
    tuning: str = ""


X86_V3 = "cx16 sahf popcnt sse3 ssse3 sse4.1 sse4.2 avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
X86_V4 = X86_V3 + " avx512f avx512bw avx512cd avx512dq avx512vl"
X86_FAMILIES = {
    "avx2": Family("x86-64-v3", X86_V3),
    "avx512": Family("x86-64-v4", X86_V4, "-prefer-256-bit"),
}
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
# By the vectors that their loops are tiled for, which must be the ones that Python plans for.
FAMILIES = X86_FAMILIES if IS_X86 else {"neon": Family("generic", "")} if IS_ARM else {}
FAMILY = FAMILIES.get(VECTORS.name)
RUNS_PORTABLE_CODE = (
    FAMILY is not None
    and not config.CPU_NAME
    and {f"+{feature}" for feature in FAMILY.needs.split()} <= set(TARGET.features.split(","))
)
HAS_ADDERS = TARGET.cpu.startswith("znver")  # for vectors of floats, beside its FMA units
CACHE_LINE = 64
BOUNDS_CHECKED = bool(config.BOUNDSCHECK)
