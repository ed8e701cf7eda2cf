"""A NamedTuple of settings, laid out in 64-bit words for a routine to read.

A field annotated `int`, `float` or `Address` is one word, and a NamedTuple lies inline.
A `Pointer` field takes an array, an `Operand`, a `Scratch`, another record, or a list of records.
"""

import functools
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.cpu.runtime.pointer import POINTER_WORDS
from fastconv.cpu.runtime.signatures import (
    field_types,
    is_record,
    prototype_of,
    serves_as,
    target_of,
)

DATA, SHAPE, OWN_AREA = range(3)  # what a patch points a word at


def Operand(position: int) -> Any:
    """Stands for the array that each call passes at this position."""
    return _Operand(position, DATA)


def ShapeOf(position: int) -> Any:
    """Stands for that array's size along each axis, and after those its strides in bytes."""
    return _Operand(position, SHAPE)


def Scratch(kind: Any, count: int = 1) -> Any:
    """Stands for each thread's own room for so many records, or numbers of a dtype.

    It starts on a cache line, and is not cleared. Fields that are given the same object share the
    memory, and so do records and lists.
    """
    return _Scratch(size_of(kind) * count)


@functools.cache
def size_of(kind: Any) -> int:
    """The bytes of a record, of one of its fields, or of a number."""
    if is_record(kind):
        return sum(map(size_of, field_types(kind).values()))
    if target_of(kind):
        return 8 * POINTER_WORDS
    return 8 if kind is int or prototype_of(kind) else np.dtype(kind).itemsize


class _Operand(NamedTuple):
    position: int
    part: int


class _Scratch(NamedTuple):
    nbytes: int


UNUSED: Any = _Scratch(0)  # for a pointer that this job never follows


def whole_lines(nbytes: int) -> int:
    return -(-nbytes // CACHE_LINE) * CACHE_LINE


def pointer_words(array: np.ndarray) -> list[int]:
    address = array.__array_interface__["data"][0]
    return [address, *byte_bounds(array)] if POINTER_WORDS > 1 else [address]


@functools.cache
def _fields(record: type) -> list[tuple]:
    """Each field's annotation, its prototype if an address, and its record if it points at one."""
    kinds = field_types(record).values()
    return [(k, prototype_of(k), is_record(target_of(k)) and target_of(k)) for k in kinds]


class Layout:
    """The words of a record, and the patches that complete them in each thread's own copy.

    A patch is (word, operand, part): point the word at that part, or add the address of OWN_AREA.
    """

    def __init__(self, record: tuple) -> None:
        self.words: list[int] = []
        self.patches: list[tuple[int, int, int]] = []
        self.arrays: list[np.ndarray] = []  # kept alive for the addresses among the words
        self._pointed: list[tuple[int, Any]] = []
        self._add(record)
        places: dict[int, tuple[int, int]] = {}
        for _, target in self._pointed:  # grows as records point at further records
            if id(target) not in places and not isinstance(target, _Scratch):
                start = len(self.words)
                for item in target if isinstance(target, list) else [target]:
                    self._add(item)
                places[id(target)] = 8 * start, 8 * len(self.words)
        self.area_bytes = whole_lines(8 * len(self.words))
        for word, target in self._pointed:
            if id(target) not in places:
                places[id(target)] = self.area_bytes, self.area_bytes + target.nbytes
                self.area_bytes += whole_lines(target.nbytes)
            self._point(word, *places[id(target)])

    def _add(self, record: tuple) -> None:
        words = self.words
        for value, (kind, prototype, target) in zip(record, _fields(type(record)), strict=True):
            if kind is int:
                words.append(value)
            elif kind is float:
                words += struct.unpack("q", struct.pack("d", value))
            elif prototype:
                if value and not serves_as(value.function, prototype):
                    raise TypeError(f"{value.function} lacks the arguments of {prototype}")
                words.append(value)
            elif type(value) is kind:
                self._add(value)
            elif isinstance(value, np.ndarray):
                self.arrays.append(value)
                words += pointer_words(value)
            else:
                if isinstance(value, _Operand):
                    self.patches.append((len(words), *value))
                else:
                    if target and type(value) not in (target, list, _Scratch):
                        raise TypeError(f"a pointer to {target} was given {type(value)}")
                    self._pointed.append((len(words), value))
                words += [0] * POINTER_WORDS

    def _point(self, word: int, start: int, stop: int) -> None:
        self.words[word : word + POINTER_WORDS] = (start, start, stop)[:POINTER_WORDS]
        self.patches += [(word + i, 0, OWN_AREA) for i in range(POINTER_WORDS)]
