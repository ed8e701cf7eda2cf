"""Machine code on disk.

Numba's own cache watches only the file that holds a function, and would run stale code after an
edit to a helper. An entry here is sealed with a hash of its code and of every source that can
reach a loop, so a stale, damaged or half-written one is simply compiled again.
"""

import contextlib
import functools
import hashlib
import os
import uuid
from pathlib import Path

import llvmlite
import numba

from fastconv.cpu.host import CACHE_DIRECTORY

PACKAGE = Path(__file__).parents[2]
SEAL_BYTES = hashlib.sha256().digest_size


def _fingerprint_sources() -> bytes:
    digest = hashlib.sha256(f"{numba.__version__} {llvmlite.__version__}".encode())
    for folder in ("core", "cpu"):
        for source in sorted((PACKAGE / folder).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.digest()


_SOURCES = _fingerprint_sources()  # at import, so that it describes the code that was loaded


@functools.cache
def _folders() -> list[Path]:
    """Where entries may be kept, in the order that Numba tries its own."""
    this_install = f"fastconv-{hashlib.sha256(bytes(PACKAGE)).hexdigest()[:16]}"
    if CACHE_DIRECTORY:
        return [Path(CACHE_DIRECTORY, this_install)]
    personal = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [PACKAGE / "cpu" / "__pycache__", Path(personal, this_install)]


def _file_name(key: str) -> str:
    return f"{key.partition(' ')[0]}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.code"


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(_SOURCES + key.encode() + code).digest()


def load(key: str) -> bytes | None:
    for folder in _folders():
        with contextlib.suppress(OSError):
            entry = (folder / _file_name(key)).read_bytes()
            if entry[:SEAL_BYTES] == _seal(key, entry[SEAL_BYTES:]):
                return entry[SEAL_BYTES:]
    return None


def save(key: str, code: bytes) -> None:
    """Keep `code` in the first folder that takes it, or nowhere."""
    for folder in _folders():
        draft = folder / f"{uuid.uuid4().hex}.draft"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(_seal(key, code) + code)
            draft.replace(folder / _file_name(key))
            return
        except OSError:
            with contextlib.suppress(OSError):
                draft.unlink()
