"""Machine code on disk.

Numba's own cache watches only the file that holds a function, and would run stale code after an
edit to a helper. An entry here is sealed with a hash of its code and of every source that can
reach a loop, so a stale, damaged or half-written one is simply compiled again.
"""

import contextlib
import hashlib
import os
import uuid
from pathlib import Path

import llvmlite
import numba

PACKAGE = Path(__file__).parents[1]
SEAL_BYTES = hashlib.sha256().digest_size


def _folders(device: str) -> list[Path]:
    """Where entries may be kept, in the order that Numba tries its own."""
    this_install = f"fastconv-{hashlib.sha256(bytes(PACKAGE)).hexdigest()[:16]}"
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, this_install)]
    personal = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [PACKAGE / device / "__pycache__", Path(personal, this_install)]


def _file_name(key: str) -> str:
    return f"{key.partition(' ')[0]}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.code"


class CodeCache:
    """One device's entries. Make it at import, so that it describes the code that was loaded."""

    def __init__(self, device: str, *tool_versions: str) -> None:
        digest = hashlib.sha256(
            " ".join([numba.__version__, llvmlite.__version__, *tool_versions]).encode()
        )
        for folder in ("core", device):
            for source in sorted((PACKAGE / folder).rglob("*.py")):
                digest.update(source.read_bytes())
        self._sources, self._folders = digest.digest(), _folders(device)

    def _seal(self, key: str, code: bytes) -> bytes:
        return hashlib.sha256(self._sources + key.encode() + code).digest()

    def load(self, key: str) -> bytes | None:
        for folder in self._folders:
            with contextlib.suppress(OSError):
                entry = (folder / _file_name(key)).read_bytes()
                if entry[:SEAL_BYTES] == self._seal(key, entry[SEAL_BYTES:]):
                    return entry[SEAL_BYTES:]
        return None

    def save(self, key: str, code: bytes) -> None:
        """Keep `code` in the first folder that takes it, or nowhere."""
        for folder in self._folders:
            draft = folder / f"{uuid.uuid4().hex}.draft"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(self._seal(key, code) + code)
                draft.replace(folder / _file_name(key))
                return
            except OSError:
                with contextlib.suppress(OSError):
                    draft.unlink()
