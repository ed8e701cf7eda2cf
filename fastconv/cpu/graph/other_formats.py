"""Sparse matrices that are not stored by rows, read in place a chunk of entries at a time.

A reader turns a run of its format's units (entries, edges or blocks) into lists of rows, sources
and values that stay in L1. Formats, casts and range checks end here, so the loops see none of them.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from fastconv.cpu.graph.csr import check_indices, check_indptr
from fastconv.cpu.graph.tasks import Form, measure, narrows
from fastconv.cpu.products.sparse import Index, Sizes, Value, is_broken, outside
from fastconv.cpu.runtime import (
    Operand,
    Pointer,
    Real,
    Scratch,
    call,
    element,
    inline,
    itemsize,
    routine,
)
from fastconv.cpu.runtime.float_state import left_range, watch_range
from fastconv.cpu.runtime.host import VECTORS
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.simd import lanes, splat, store

Given = Annotated[Any, "Given"]  # the matrix's own index dtype
CHUNK_ENTRIES = 1024
UNREADABLE = -1  # in place of a count
ENTRIES_A_ROW, MOST_PARTS, PART_ENTRIES = 3, 8, 4096


class Format(NamedTuple):
    """The two index arrays of each, and its unit:

    coo    rows and sources; an entry
    edges  the same; an entry and, unless it is a loop, its mirror image
    csc    indptr and indices; an entry
    bsr    indptr and indices; a block of `height` × `width`
    dia    the offsets, twice; a slot, of which each diagonal has `width`
    """

    name: str
    height: int = 1
    width: int = 1

    @property
    def unit_entries(self) -> int:
        return {"edges": 2, "bsr": self.height * self.width}.get(self.name, 1)


class Entries:
    """Contiguous arrays whose lengths agree. The reader checks their contents."""

    __slots__ = "form", "format", "name", "operands", "rows", "sources", "values"

    def __init__(
        self,
        format: Format,
        one: np.ndarray,
        two: np.ndarray,
        values: np.ndarray,
        shape: tuple[int, int],
        name: str,
    ) -> None:
        self.format, self.values, self.name = format, values, name
        self.rows, self.sources = shape
        units = len(values) if format.name == "bsr" else values.size
        sizes, self.form = measure(*shape, units, one.dtype, values.dtype)
        self.operands = sizes, one, two, values

    def with_values(self, values: np.ndarray) -> "Entries":
        _, one, two, _ = self.operands
        return Entries(self.format, one, two, values, (self.rows, self.sources), self.name)

    def check(self) -> None:
        """Raise an error that says what is wrong with the structure, if anything is."""
        (_, one, two, _), (layout, _, width) = self.operands, self.format
        if layout in ("csc", "bsr"):
            length = self.rows if layout == "csc" else self.sources // width
            check_indptr(self.name, one)
            check_indices(self.name, "indices", two, length)
        elif layout != "dia":
            check_indices(self.name, "row", one, self.rows)
            check_indices(self.name, "col", two, self.sources)


class _Stored(NamedTuple):
    one: Pointer[Given]
    two: Pointer[Given]
    values: Pointer[Value]
    height: int
    width: int
    block_rows: Pointer[Index]


class Reader(NamedTuple):
    """For a job whose first operands are those of an `Entries`, and whose tasks are its parts."""

    read: int
    stored: Pointer[Any]
    sizes: Pointer[Sizes]  # `entries` counts the units
    units_a_chunk: int
    parts: int
    narrows: int
    rows: Pointer[Index]
    sources: Pointer[Index]
    values: Pointer[Real]


@inline
def units_of(reader: Reader, part: int) -> tuple[int, int]:
    units = reader.sizes[0].entries
    return units * part // reader.parts, units * (part + 1) // reader.parts


@inline
def read_chunk(reader: Pointer, first: int, stop: int) -> int:
    """List the entries of the chunk at unit `first`. Returns their number, or UNREADABLE."""
    count = clamp(stop - first, 0, reader[0].units_a_chunk)
    if reader[0].narrows:
        watch_range()
    listed = call(reader[0].read, reader, reader[0].stored, first, count)
    return UNREADABLE if reader[0].narrows and left_range() else listed


@inline
def _copy_indices(given: Pointer, listed: Pointer, count: int, length: int) -> Any:
    """Whether any is out of range."""
    highest = np.int64(2**63 - 1) >> 64 - 8 * itemsize(given)
    stray, last = False, element(given, clamp(length - 1, -1, highest))
    for i in range(count):
        index = listed[i] = given[i]
        stray |= (index < 0) | (index > last)
    return stray


@inline
def _copy_values(given: Pointer, listed: Pointer, count: int) -> None:
    for i in range(count):
        listed[i] = given[i]


@inline
def _owner(indptr: Pointer, lines: int, unit: int) -> int:
    """The last line that starts at or before `unit`. It never falls, even if `indptr` does."""
    low, high = 0, lines - 1 if unit else 0
    while low < high:
        middle = (low + high + 1) >> 1
        if indptr[middle] <= unit:
            low = middle
        else:
            high = middle - 1
    return low


@inline
def _list_owners(
    indptr: Pointer, lines: int, units: int, first: int, count: int, owners: Pointer
) -> Any:
    """The line of each unit, with two vectors of excess. Returns whether `indptr` is broken."""
    size = lanes(owners)
    for line in range(_owner(indptr, lines, first), _owner(indptr, lines, first + count) + 1):
        if is_broken(indptr[line], indptr[line + 1], units):
            return True
        at, vector = clamp(indptr[line] - first, 0, count), splat(owners, line)
        end = clamp(indptr[line + 1] - first, 0, count)
        while True:  # most lines take one turn, so that the branch is predicted
            store(owners + at, vector)
            store(owners + (at + size), vector)
            at += 2 * size
            if at >= end:
                break
    return False


@inline
def _list(chunk: Reader, at: int, row: int, source: int, value: Any) -> None:
    chunk.rows[at], chunk.sources[at], chunk.values[at] = row, source, value


@routine
def _read_coo(reader: Pointer[Reader], stored: Pointer[_Stored], first: int, count: int) -> int:
    chunk, matrix = reader[0], stored[0]
    rows, sources, _ = chunk.sizes[0]
    stray = _copy_indices(matrix.one + first, chunk.rows, count, rows)
    stray |= _copy_indices(matrix.two + first, chunk.sources, count, sources)
    _copy_values(matrix.values + first, chunk.values, count)
    return UNREADABLE if stray else count


@routine
def _read_edges(reader: Pointer[Reader], stored: Pointer[_Stored], first: int, count: int) -> int:
    chunk, matrix, listed = reader[0], stored[0], 0
    nodes = chunk.sizes[0].rows
    for edge in range(first, first + count):
        row, source, value = matrix.one[edge], matrix.two[edge], matrix.values[edge]
        if outside(row, nodes) or outside(source, nodes):
            return UNREADABLE
        _list(chunk, listed, row, source, value)
        _list(chunk, listed + 1, source, row, value)
        listed += 1 + (row != source)
    return listed


@routine
def _read_csc(reader: Pointer[Reader], stored: Pointer[_Stored], first: int, count: int) -> int:
    chunk, matrix = reader[0], stored[0]
    rows, sources, units = chunk.sizes[0]
    stray = _copy_indices(matrix.two + first, chunk.rows, count, rows)
    stray |= _list_owners(matrix.one, sources, units, first, count, chunk.sources)
    _copy_values(matrix.values + first, chunk.values, count)
    return UNREADABLE if stray else count


@routine
def _read_bsr(reader: Pointer[Reader], stored: Pointer[_Stored], first: int, count: int) -> int:
    """Zeros pad the blocks, and are no entries."""
    chunk, (indptr, indices, values, height, width, block_rows) = reader[0], stored[0]
    rows, sources, units = chunk.sizes[0]
    if _list_owners(indptr, rows // height, units, first, count, block_rows):
        return UNREADABLE
    listed, block_columns = 0, sources // width
    values += first * height * width
    for block in range(count):
        top, column = block_rows[block] * height, indices[first + block]
        if outside(column, block_columns):
            return UNREADABLE
        for row in range(top, top + height):
            for i in range(width):
                _list(chunk, listed, row, column * width + i, values[i])
                listed += values[i] != 0
            values += width
    return listed


@routine
def _read_dia(reader: Pointer[Reader], stored: Pointer[_Stored], first: int, count: int) -> int:
    """Zeros pad the diagonals, and are no entries."""
    chunk, (offsets, _, values, _, width, _) = reader[0], stored[0]
    (rows, sources, _), listed = chunk.sizes[0], 0
    for diagonal in range(first // width, (first + count - 1) // width + 1):
        offset, start = clamp(offsets[diagonal], -rows, sources), diagonal * width
        low = clamp(first - start, 0, width)
        high = clamp(first + count - start, 0, width if width < sources else sources)
        for source in range(clamp(offset, low, high), clamp(offset + rows, 0, high)):
            _list(chunk, listed, source - offset, source, values[start + source])
            listed += values[start + source] != 0
    return listed


_READERS = {
    "coo": _read_coo,
    "edges": _read_edges,
    "csc": _read_csc,
    "bsr": _read_bsr,
    "dia": _read_dia,
}


def index_dtype(format: Format, form: Form) -> np.dtype:
    """Of the lists, and of the same matrix as CSR."""
    largest = max(form.rows, form.sources, form.entries * format.unit_entries)
    return np.dtype(np.int32 if largest < 2**31 else np.int64)


def make_reader(
    format: Format, form: Form, dtype: np.dtype, most_parts: int = MOST_PARTS
) -> Reader:
    """Each part costs its job a pass over all the rows, so there are few, in a power of two."""
    entries, index = form.entries * format.unit_entries, index_dtype(format, form)
    parts = min(most_parts, entries // PART_ENTRIES, entries // (ENTRIES_A_ROW * form.rows or 1))
    units = max(1, CHUNK_ENTRIES // format.unit_entries)
    room = units * format.unit_entries
    rows, sources, block_rows = (
        Scratch(room * index.itemsize + 2 * VECTORS.bytes) for _ in range(3)
    )
    dtypes = {"Given": form.index_dtype, "Value": form.value_dtype, "Index": index, "Real": dtype}
    return Reader(
        _READERS[format.name].compile(**dtypes),
        _Stored(Operand(1), Operand(2), Operand(3), format.height, format.width, block_rows),
        Operand(0),
        units,
        1 << max(1, parts).bit_length() - 1,
        narrows(form.value_dtype, dtype),
        rows,
        sources,
        Scratch(room * dtype.itemsize),
    )
