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

PACKAGE = Path(__file__).parents[1]
SHIPPED = PACKAGE / "machine_code"  # only in a wheel from `make wheel`
SEAL_BYTES = hashlib.sha256().digest_size


def cache_folders() -> list[Path]:
    """Where entries may be kept, best first.

    Never inside the package: what pip left of it would still import, as an empty one.
    """
    this_install = f"fastconv-{hashlib.sha256(bytes(PACKAGE)).hexdigest()[:16]}"
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, this_install)]
    personal = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [PACKAGE.with_name(".fastconv_cache"), Path(personal, this_install)]


def write_to_first(folders: list[Path], name: str, content: bytes) -> Path | None:
    """Write a whole file into the first folder that takes it, and return its path."""
    for folder in folders:
        draft = folder / f"{uuid.uuid4().hex}.draft"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(content)
            return draft.replace(folder / name)
        except OSError:
            with contextlib.suppress(OSError):
                draft.unlink()
    return None


@functools.cache
def _hash_of_sources(device: str) -> bytes:
    digest = hashlib.sha256()
    for folder in ("core", device):
        for source in sorted((PACKAGE / folder).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.digest()


def entry_name(key: str) -> str:
    return f"{key.partition(' ')[0]}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"


class CodeCache:
    """One device's entries. Make it at import, so that it describes the code that was loaded.

    Portable entries serve whichever compiler is installed, and may come with the package.
    """

    def __init__(self, device: str, *tool_versions: str, is_portable: bool = False) -> None:
        tools = [] if is_portable else [numba.__version__, llvmlite.__version__, *tool_versions]
        self._origin = _hash_of_sources(device) + " ".join(tools).encode()
        self._suffix, self._folders = ".portable" if is_portable else ".code", cache_folders()
        self._searched = [SHIPPED, *self._folders] if is_portable else self._folders

    def _seal(self, key: str, code: bytes) -> bytes:
        return hashlib.sha256(self._origin + key.encode() + code).digest()

    def load(self, key: str) -> bytes | None:
        name = entry_name(key) + self._suffix
        for folder in self._searched:
            with contextlib.suppress(OSError):
                entry = (folder / name).read_bytes()
                if entry[:SEAL_BYTES] == self._seal(key, entry[SEAL_BYTES:]):
                    return entry[SEAL_BYTES:]
        return None

    def save(self, key: str, code: bytes) -> None:
        """Keep `code` in the first folder that takes it, or nowhere."""
        write_to_first(self._folders, entry_name(key) + self._suffix, self._seal(key, code) + code)
