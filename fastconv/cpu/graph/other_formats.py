"""Sparse matrices that are not stored by rows, read in place.

A reader turns some of its format's items (entries, edges or BSR blocks) into lists of rows, sources
and values that stay in L1. Formats, casts and range checks end here, so the loops see none of them.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from fastconv.cpu.graph.csr import check_indices, check_indptr
from fastconv.cpu.graph.tasks import SparseClass, SparseSizes, narrows
from fastconv.cpu.products.sparse import Index, Sizes, Value, is_broken, outside
from fastconv.cpu.runtime import (
    Address,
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
from fastconv.cpu.runtime.indices import clamp
from fastconv.cpu.simd import lanes, lanes_of, splat, store

Given = Annotated[Any, "Given"]  # the matrix's own index dtype
LISTED_ENTRIES = 1024
UNREADABLE = -1  # in place of a count
ENTRIES_A_ROW, MOST_PARTS, PART_ENTRIES = 3, 8, 4096


class SparseFormat(NamedTuple):
    """The two index arrays of each, and its item:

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
    def item_entries(self) -> int:
        return {"edges": 2, "bsr": self.height * self.width}.get(self.name, 1)


class Entries:
    """Contiguous arrays whose lengths agree. The reader checks their contents."""

    __slots__ = "form", "format", "name", "operands", "rows", "sources", "values"

    def __init__(
        self,
        format: SparseFormat,
        one: np.ndarray,
        two: np.ndarray,
        values: np.ndarray,
        shape: tuple[int, int],
        name: str,
    ) -> None:
        self.format, self.values, self.name = format, values, name
        self.rows, self.sources = shape
        items = len(values) if format.name == "bsr" else values.size
        sizes = SparseSizes(*shape, items, one.dtype, values.dtype)
        self.form, self.operands = sizes.form, (sizes.operand, one, two, values)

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


class _StoredEntries(NamedTuple):
    one: Pointer[Given]
    two: Pointer[Given]
    values: Pointer[Value]
    height: int
    width: int
    block_rows: Pointer[Index]


def _read_items(reader: Pointer[Any], stored: Pointer[Any], first: int, count: int) -> int:
    """The arguments of each format's routine. It returns the entries listed, or UNREADABLE."""
    raise NotImplementedError


class EntryReader(NamedTuple):
    """For a job whose first operands are those of an `Entries`, and whose tasks are its parts."""

    read: Address[_read_items]
    stored: Pointer[Any]
    sizes: Pointer[Sizes]  # `entries` counts the items
    items_a_list: int
    parts: int
    narrows: int
    rows: Pointer[Index]
    sources: Pointer[Index]
    values: Pointer[Real]


@inline
def items_of(reader: EntryReader, part: int) -> tuple[int, int]:
    items = reader.sizes[0].entries
    return items * part // reader.parts, items * (part + 1) // reader.parts


@inline
def list_entries(reader: Pointer, first: int, stop: int) -> int:
    """List as many entries as fit, from item `first` on. Returns their number, or UNREADABLE."""
    count = clamp(stop - first, 0, reader[0].items_a_list)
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
def _owner(indptr: Pointer, lines: int, item: int) -> int:
    """The last line that starts at or before `item`. It never falls, even if `indptr` does."""
    low, high = 0, lines - 1 if item else 0
    while low < high:
        middle = (low + high + 1) >> 1
        if indptr[middle] <= item:
            low = middle
        else:
            high = middle - 1
    return low


@inline
def _list_owners(
    indptr: Pointer, lines: int, items: int, first: int, count: int, owners: Pointer
) -> Any:
    """The line of each item, with two vectors of excess. Returns whether `indptr` is broken."""
    size = lanes(owners)
    for line in range(_owner(indptr, lines, first), _owner(indptr, lines, first + count) + 1):
        if is_broken(indptr[line], indptr[line + 1], items):
            return True
        if indptr[line] == indptr[line + 1]:
            continue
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
def _list(lists: EntryReader, at: int, row: int, source: int, value: Any) -> None:
    lists.rows[at], lists.sources[at], lists.values[at] = row, source, value


@routine
def _read_coo(
    reader: Pointer[EntryReader], stored: Pointer[_StoredEntries], first: int, count: int
) -> int:
    lists, matrix = reader[0], stored[0]
    rows, sources, _ = lists.sizes[0]
    stray = _copy_indices(matrix.one + first, lists.rows, count, rows)
    stray |= _copy_indices(matrix.two + first, lists.sources, count, sources)
    _copy_values(matrix.values + first, lists.values, count)
    return UNREADABLE if stray else count


@routine
def _read_edges(
    reader: Pointer[EntryReader], stored: Pointer[_StoredEntries], first: int, count: int
) -> int:
    lists, matrix, listed = reader[0], stored[0], 0
    nodes = lists.sizes[0].rows
    for edge in range(first, first + count):
        row, source, value = matrix.one[edge], matrix.two[edge], matrix.values[edge]
        if outside(row, nodes) or outside(source, nodes):
            return UNREADABLE
        _list(lists, listed, row, source, value)
        _list(lists, listed + 1, source, row, value)
        listed += 1 + (row != source)
    return listed


@routine
def _read_csc(
    reader: Pointer[EntryReader], stored: Pointer[_StoredEntries], first: int, count: int
) -> int:
    lists, matrix = reader[0], stored[0]
    rows, sources, items = lists.sizes[0]
    stray = _copy_indices(matrix.two + first, lists.rows, count, rows)
    stray |= _list_owners(matrix.one, sources, items, first, count, lists.sources)
    _copy_values(matrix.values + first, lists.values, count)
    return UNREADABLE if stray else count


@routine
def _read_bsr(
    reader: Pointer[EntryReader], stored: Pointer[_StoredEntries], first: int, count: int
) -> int:
    """Zeros pad the blocks, and are no entries."""
    lists, matrix = reader[0], stored[0]
    height, width, block_rows = matrix.height, matrix.width, matrix.block_rows
    rows, sources, items = lists.sizes[0]
    if _list_owners(matrix.one, rows // height, items, first, count, block_rows):
        return UNREADABLE
    listed, block_columns = 0, sources // width
    values = matrix.values + first * height * width
    for block in range(count):
        top, column = block_rows[block] * height, matrix.two[first + block]
        if outside(column, block_columns):
            return UNREADABLE
        for row in range(top, top + height):
            for i in range(width):
                _list(lists, listed, row, column * width + i, values[i])
                listed += values[i] != 0
            values += width
    return listed


@routine
def _read_dia(
    reader: Pointer[EntryReader], stored: Pointer[_StoredEntries], first: int, count: int
) -> int:
    """Zeros pad the diagonals, and are no entries."""
    lists, offsets, values, width = reader[0], stored[0].one, stored[0].values, stored[0].width
    (rows, sources, _), listed = lists.sizes[0], 0
    for diagonal in range(first // width, (first + count - 1) // width + 1):
        offset, start = clamp(offsets[diagonal], -rows, sources), diagonal * width
        low = clamp(first - start, 0, width)
        high = clamp(first + count - start, 0, width if width < sources else sources)
        for source in range(clamp(offset, low, high), clamp(offset + rows, 0, high)):
            _list(lists, listed, source - offset, source, values[start + source])
            listed += values[start + source] != 0
    return listed


_READERS = {
    "coo": _read_coo,
    "edges": _read_edges,
    "csc": _read_csc,
    "bsr": _read_bsr,
    "dia": _read_dia,
}


def index_dtype(format: SparseFormat, form: SparseClass) -> np.dtype:
    """Of the lists, and of the same matrix as CSR."""
    largest = max(form.rows, form.sources, form.entries * format.item_entries)
    return np.dtype(np.int32 if largest < 2**31 else np.int64)


def make_reader(
    format: SparseFormat, form: SparseClass, dtype: np.dtype, most_parts: int = MOST_PARTS
) -> EntryReader:
    """Each part costs its job a pass over all the rows, so there are few, in a power of two."""
    entries, index = form.entries * format.item_entries, index_dtype(format, form)
    parts = min(most_parts, entries // PART_ENTRIES, entries // (ENTRIES_A_ROW * form.rows or 1))
    items = max(1, LISTED_ENTRIES // format.item_entries)
    room = items * format.item_entries
    rows, sources, block_rows = (Scratch(index, room + 2 * lanes_of(index)) for _ in range(3))
    dtypes = {"Given": form.index_dtype, "Value": form.value_dtype, "Index": index, "Real": dtype}
    return EntryReader(
        read=_READERS[format.name].compile(**dtypes),
        stored=_StoredEntries(
            one=Operand(1),
            two=Operand(2),
            values=Operand(3),
            height=format.height,
            width=format.width,
            block_rows=block_rows,
        ),
        sizes=Operand(0),
        items_a_list=items,
        parts=1 << max(1, parts).bit_length() - 1,
        narrows=narrows(form.value_dtype, dtype),
        rows=rows,
        sources=sources,
        values=Scratch(dtype, room),
    )
