"""Whether two arrays at different addresses are the same bytes of a file or of shared memory."""

import contextlib
import mmap
import os
import sys
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

Place = tuple[Any, int]  # a file, or None for memory of the process's own, and an offset in it
MAPS = "/proc/self/maps" if sys.platform == "linux" else ""

# A map keeps its file and its offset for life, and Linux takes long to list them.
_starts: weakref.WeakKeyDictionary[mmap.mmap, Place] = weakref.WeakKeyDictionary()


def _owners(array: np.ndarray) -> list[Any]:
    """The array, the object whose memory it views, and so on."""
    owners: list[Any] = [array]
    while True:
        last = owners[-1]
        owner = last.obj if isinstance(last, memoryview) else getattr(last, "base", None)
        if owner is None:
            return owners
        owners.append(owner)


def _place_of_address(address: int) -> Place:
    with open(MAPS, "rb") as lines:
        for line in lines:
            span, _, offset, device, inode, *_ = line.split(maxsplit=5)
            start, stop = (int(end, 16) for end in span.split(b"-"))
            if start <= address < stop and int(inode):
                return (device, inode), int(offset, 16) + address - start
    return None, 0


def _place(owners: list[Any], address: int) -> Place | None:
    """Where an address in the array lies, or None if the system does not tell."""
    with contextlib.suppress(OSError):
        if not isinstance(whole := owners[-1], mmap.mmap):
            return _place_of_address(address)
        origin = np.frombuffer(whole, np.uint8).ctypes.data
        file, offset = _starts.get(whole) or _starts.setdefault(whole, _place_of_address(origin))
        return file, offset + address - origin
    with contextlib.suppress(OSError):
        if isinstance(whole := owners[-2], np.memmap) and whole.filename:
            status = os.stat(whole.filename)
            return (status.st_dev, status.st_ino), whole.offset + address - whole.ctypes.data
    return None


def share_a_file(one: np.ndarray, other: np.ndarray) -> bool:
    """For arrays that view other objects. True where that cannot be ruled out for a map."""
    owners, other_owners = _owners(one), _owners(other)
    roots = owners[-1], other_owners[-1]
    if not (isinstance(roots[0], mmap.mmap) or isinstance(roots[1], mmap.mmap)):
        return False
    if any(isinstance(root, np.ndarray | bytes | bytearray) for root in roots):
        return False
    (low, high), (other_low, other_high) = byte_bounds(one), byte_bounds(other)
    place, other_place = _place(owners, low), _place(other_owners, other_low)
    if place is None or other_place is None:
        return True
    (file, start), (other_file, other_start) = place, other_place
    meet = start < other_start + other_high - other_low and other_start < start + high - low
    return meet and file is not None and file == other_file


def _path(array: Any) -> Path | None:
    """The file or folder that holds all its samples, if it names one."""
    name, inner = None, ""
    if isinstance(array, np.ndarray):
        name = next((o.filename for o in _owners(array) if isinstance(o, np.memmap)), None)
    elif hasattr(array, "is_virtual"):  # HDF5
        name = None if array.is_virtual or array.external else array.file.filename
    elif hasattr(array, "store") and hasattr(array, "path"):  # zarr
        name, inner = getattr(array.store, "root", getattr(array.store, "path", None)), array.path
    if not (name and isinstance(name, str | os.PathLike) and os.path.exists(Path(name, inner))):
        return None
    return Path(name, inner).resolve()


def lie_apart(one: Any, other: Any) -> bool:
    """Whether two arrays, at least one of them stored, surely share no sample."""
    if hasattr(one, "is_virtual") and hasattr(other, "is_virtual"):
        is_whole = not any(a.is_virtual or a.external for a in (one, other))
        if is_whole and one.id.fileno == other.id.fileno:  # of one open file
            return bool(one.id != other.id)
    path, other_path = _path(one), _path(other)
    if path and other_path:
        nested = path.is_relative_to(other_path) or other_path.is_relative_to(path)
        return not (nested or path.samefile(other_path))
    in_memory = other if path else one
    is_own = isinstance(in_memory, np.ndarray) and isinstance(_owners(in_memory)[-1], np.ndarray)
    return is_own and bool(path or other_path)
