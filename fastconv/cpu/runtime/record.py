"""A NamedTuple of settings, laid out in 64-bit words for a routine to read.

A field annotated `int` or `float` is one word, and a NamedTuple lies inline. A `Pointer` field
takes an array, an `Operand`, a `Scratch`, another record, or a list of records.
"""

import functools
import struct
from typing import Any, NamedTuple, get_type_hints

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fastconv.cpu.runtime.host import CACHE_LINE
from fastconv.cpu.runtime.pointer import POINTER_WORDS

field_types = functools.cache(functools.partial(get_type_hints, include_extras=True))
OWN_AREA = -1  # in a patch: the word counts from the thread's own area, not from an operand


def Operand(position: int) -> Any:
    """Stands for the array that each call passes at this position."""
    return _Operand(position)


def Scratch(nbytes: int) -> Any:
    """Stands for this many bytes of each thread's own: aligned to a cache line, not cleared.

    Fields that are given the same object share the memory, and so do records and lists.
    """
    return _Scratch(nbytes)


class _Operand(NamedTuple):
    position: int


class _Scratch(NamedTuple):
    nbytes: int


def whole_lines(nbytes: int) -> int:
    return -(-nbytes // CACHE_LINE) * CACHE_LINE


def pointer_words(array: np.ndarray) -> list[int]:
    address = array.__array_interface__["data"][0]
    return [address, *byte_bounds(array)] if POINTER_WORDS > 1 else [address]


class Layout:
    """The words of a record, and the patches that complete them in each thread's own copy.

    A patch is (word, source): add the address of operand `source`, or of OWN_AREA.
    """

    def __init__(self, record: tuple) -> None:
        self.words: list[int] = []
        self.patches: list[tuple[int, int]] = []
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
        for value, kind in zip(record, field_types(type(record)).values(), strict=True):
            if kind is int:
                words.append(value)
            elif kind is float:
                words += struct.unpack("q", struct.pack("d", value))
            elif type(value) is kind:
                self._add(value)
            elif isinstance(value, np.ndarray):
                self.arrays.append(value)
                words += pointer_words(value)
            else:
                if isinstance(value, _Operand):
                    self.patches.append((len(words), value.position))
                else:
                    self._pointed.append((len(words), value))
                words += [0] * POINTER_WORDS

    def _point(self, word: int, start: int, stop: int) -> None:
        self.words[word : word + POINTER_WORDS] = (start, start, stop)[:POINTER_WORDS]
        self.patches += [(word + i, OWN_AREA) for i in range(POINTER_WORDS)]
