"""The worker threads, and the machine code in which they and their callers share out tasks.

Workers are native threads that the interpreter never sees, so nothing can wait to join them or
turn them into greenlets. Each spins on its mailbox for about 0.1 ms after a job, so that a run of
short calls pays under a microsecond for each hand-off, and then sleeps on a lock. A caller hires
whichever workers are free, takes a share itself, and withdraws the offers that nobody picked up:
it never waits for a thread that has not started. Workers take on its floating-point mode.

Another library's OpenMP threads spin for milliseconds when idle, on the cores that the workers
need. Between that library's own calls, a caller can give the seats to its team instead.
"""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from fastconv.core.problem import WANTS_PRECISION
from fastconv.cpu.runtime import advance, inline, routine
from fastconv.cpu.runtime.atomics import atomic_load, fetch_add, pause, replace_if
from fastconv.cpu.runtime.float_state import read_mode, write_mode
from fastconv.cpu.runtime.host import BOUNDS_CHECKED, CACHE_LINE
from fastconv.cpu.runtime.pointer import POINTER_WORDS, address_of, words_at
from fastconv.cpu.runtime.record import DATA, OWN_AREA, Layout, whole_lines
from fastconv.cpu.runtime.routines import call_unchecked

MAX_WORKERS = 256
SPINS = 4096  # pauses of about 25 ns
NAP_MICROSECONDS = 30
LINE = CACHE_LINE // 8

# The words of a job's header; the record and then its patches follow.
POOL, FIT, TASK, RECORD_WORDS, PATCHES, AREA_BYTES, TUPLE_ITEMS, HEADER_WORDS = range(8)
# The words of a post, which opens each thread's part of the scratch memory.
NEXT, STOP, FINISHED, STATUS, SEAT, SEATS, JOB, OPERANDS, HIRED, MODE = range(10)
POST_BYTES = 2 * CACHE_LINE
# The pool's own words, and those of each worker's line after them.
THREADS, ALWAYS_LOCKED, ACQUIRE, RELEASE, DETACH, ATTACH, FROM_PYTHON, TO_PYTHON = range(LINE)
MAILBOX, LOCK, OWN_POOL = range(3)
PARALLEL, MEMBER = range(2)  # the words of a team: `GOMP_parallel`, and what its threads run
IDLE, ASLEEP, BUSY = range(3)  # any other value in a mailbox is the address of a post

C_FUNCTIONS = {
    ACQUIRE: "PyThread_acquire_lock_timed",
    RELEASE: "PyThread_release_lock",
    DETACH: "PyEval_SaveThread",
    ATTACH: "PyEval_RestoreThread",
    FROM_PYTHON: "PyLong_AsLongLong",
    TO_PYTHON: "PyLong_FromLongLong",
}
NAME, METH_FASTCALL = b"run_tasks", 0x80  # of the builtin, as profilers show it
# NumPy's stable layout. A tuple's differs between Pythons that share a wheel, so each job tells it.
ARRAY_DATA = object.__basicsize__ // 8
ARRAY_SHAPE = ARRAY_DATA + 2  # it points at the sizes, which the strides follow


@inline
def _data(array: int) -> int:
    return words_at(array)[ARRAY_DATA]


@inline
def linger(pool: int, spins: int) -> int:
    """Wait a moment for another thread, and count that."""
    pause()
    if spins > SPINS:  # it may be waiting for this very core
        call_unchecked(words_at(pool)[ACQUIRE], words_at(pool)[ALWAYS_LOCKED], NAP_MICROSECONDS, 0)
    return spins + 1


@routine
def _copy_record(post_address: int) -> int:
    """Make this thread's own copy of the job's record. Returns the most tasks that there are."""
    post = words_at(post_address)
    job, record = words_at(post[JOB]), advance(post, POST_BYTES)
    for i in range(job[RECORD_WORDS]):
        record[i] = job[HEADER_WORDS + i]
    patches = job + (HEADER_WORDS + job[RECORD_WORDS])
    for i in range(job[PATCHES]):
        word, source, part = patches[3 * i], patches[3 * i + 1], patches[3 * i + 2]
        if part == OWN_AREA:
            record[word] += address_of(record)
            continue
        array = words_at(words_at(post[OPERANDS])[job[TUPLE_ITEMS] + source])
        if BOUNDS_CHECKED:  # each operand is then an array of its two pointers' words
            for j in range(POINTER_WORDS):
                record[word + j] = words_at(array[ARRAY_DATA])[part * POINTER_WORDS + j]
        else:
            record[word] = array[ARRAY_DATA if part == DATA else ARRAY_SHAPE]
    return call_unchecked(job[FIT], record) if job[FIT] else sys.maxsize


@routine
def _work(post_address: int) -> int:
    """Run this thread's own tasks, and then whatever others left."""
    post = words_at(post_address)
    job, record = words_at(post[JOB]), advance(post, POST_BYTES)
    seat, seats, status = post[SEAT], post[SEATS], 0
    for i in range(seats):
        owner = advance(post, ((seat + i) % seats - seat) * (POST_BYTES + job[AREA_BYTES]))
        while True:
            index = fetch_add(owner + NEXT, 1)
            if index >= owner[STOP]:
                break
            status |= call_unchecked(job[TASK], record, index)
            if status & WANTS_PRECISION:
                return status
    return status


@routine
def _take_seat(posts_address: int) -> int:
    """One thread of a team. The caller is among them, and the team may have any size."""
    posts = words_at(posts_address)
    seat = fetch_add(posts + HIRED, 1)
    if seat < posts[SEATS]:
        post = advance(posts, seat * (POST_BYTES + words_at(posts[JOB])[AREA_BYTES]))
        own_mode = read_mode()
        write_mode(posts[MODE])
        if seat:
            _copy_record(address_of(post))
        post[STATUS] = _work(address_of(post))
        write_mode(own_mode)
    return 0


@routine
def _lead(team: int, arguments: int, _: int) -> int:
    """The builtin `lead(job, scratch, operands, first, stop, seats)`: run tasks first to stop.

    Python calls it directly, since ctypes would take as long as a small filter.
    """
    given = words_at(arguments)
    job, operands = _data(given[0]), given[2]
    pool = words_at(words_at(job)[POOL])
    first, stop = (
        call_unchecked(pool[FROM_PYTHON], given[3]),
        call_unchecked(pool[FROM_PYTHON], given[4]),
    )
    seats = call_unchecked(pool[FROM_PYTHON], given[5])
    if seats < 1:
        return 0  # no integer: the exception is set
    interpreter = call_unchecked(pool[DETACH])
    posts = words_at((_data(given[1]) + CACHE_LINE - 1) & -CACHE_LINE)
    spacing = POST_BYTES + words_at(job)[AREA_BYTES]
    posts[JOB], posts[OPERANDS] = job, operands
    count = _copy_record(address_of(posts))
    stop = count if count < stop else stop
    seats = seats if seats < stop - first else stop - first if stop > first else 1
    for seat in range(seats):
        post = advance(posts, seat * spacing)
        # Neighbouring tasks stay with one thread, and with the same one in the next call.
        post[NEXT] = first + (stop - first) * seat // seats
        post[STOP] = first + (stop - first) * (seat + 1) // seats
        post[SEAT], post[SEATS], post[JOB], post[OPERANDS] = seat, seats, job, operands
        post[FINISHED] = post[STATUS] = 0
    if team and seats > 1:
        posts[HIRED], posts[MODE], entries = 0, read_mode(), words_at(_data(team))
        # Always the whole team: OpenMP ends the threads that a smaller one leaves out.
        call_unchecked(entries[PARALLEL], entries[MEMBER], address_of(posts), 0, 0)
        status = 0
        for seat in range(seats):
            status |= advance(posts, seat * spacing)[STATUS]
        call_unchecked(pool[ATTACH], interpreter)
        return call_unchecked(pool[TO_PYTHON], status)
    hired, worker = 0, 1
    while hired + 1 < seats and worker <= pool[THREADS]:
        mailbox, post = pool + worker * LINE, advance(posts, (hired + 1) * spacing)
        post[MODE], state = read_mode(), atomic_load(mailbox)
        if state < BUSY and replace_if(mailbox, state, address_of(post)):
            post[HIRED] = worker
            hired += 1
            if state == ASLEEP:
                call_unchecked(pool[RELEASE], mailbox[LOCK])
        worker += 1
    status = _work(address_of(posts))
    for seat in range(hired):
        post = advance(posts, (seat + 1) * spacing)
        if not replace_if(pool + post[HIRED] * LINE, address_of(post), IDLE):
            spins = 0
            while not atomic_load(post + FINISHED):
                spins = linger(address_of(pool), spins)
            status |= post[STATUS]
    call_unchecked(pool[ATTACH], interpreter)
    return call_unchecked(pool[TO_PYTHON], status)


@routine
def _serve(line: int) -> int:
    """The whole life of a worker."""
    mailbox = words_at(line)
    pool, spins = words_at(mailbox[OWN_POOL]), 0
    while pool[THREADS]:
        state = atomic_load(mailbox)
        if state > BUSY and replace_if(mailbox, state, BUSY):
            post = words_at(state)
            write_mode(post[MODE])
            _copy_record(state)
            post[STATUS] = _work(state)
            replace_if(mailbox, BUSY, IDLE)
            fetch_add(post + FINISHED, 1)
            spins = 0
        elif spins > SPINS and replace_if(mailbox, IDLE, ASLEEP):
            call_unchecked(pool[ACQUIRE], mailbox[LOCK], -1, 0)
            spins = 0
        else:
            pause()
            spins += 1
    return 0


def _c_function(name: str, *arguments: Any, returns: Any = ctypes.c_void_p) -> Any:
    return ctypes.PYFUNCTYPE(returns, *arguments)((name, ctypes.pythonapi))


def _lasting(nbytes: int) -> int:
    """Memory that is never freed, since it is still in use while the interpreter shuts down."""
    return _c_function("PyMem_RawMalloc", ctypes.c_size_t)(nbytes)


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _builtin(address: int, team: np.ndarray | None = None) -> Callable[..., int]:
    method = _MethodDef.from_address(_lasting(ctypes.sizeof(_MethodDef)))
    method.name, method.function, method.flags, method.doc = NAME, address, METH_FASTCALL, None
    new = _c_function("PyCFunction_NewEx", *[ctypes.c_void_p] * 3, returns=ctypes.py_object)
    return new(ctypes.addressof(method), None if team is None else id(team), None)


@functools.cache
def team_lead(parallel: int) -> Callable[..., int]:
    """`Pool.lead` on the calling thread's OpenMP team, given the address of `GOMP_parallel`."""
    team = np.array([parallel, _take_seat.compile()], np.int64)
    return _builtin(_lead.compile(), team)


class Pool:
    """The process's one pool. Its locks are CPython's: portable, and usable without the GIL."""

    def __init__(self) -> None:
        words = (MAX_WORKERS + 1) * LINE
        self.address = whole_lines(_lasting(8 * words + CACHE_LINE))
        self._words: Any = (ctypes.c_int64 * words).from_address(self.address)
        self._serve = _serve.compile()
        self.lead = _builtin(_lead.compile())
        for word, name in C_FUNCTIONS.items():
            self._words[word] = ctypes.cast(_c_function(name), ctypes.c_void_p).value or 0
        self._empty()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._empty)

    def _empty(self) -> None:
        self.threads = 0
        self._growing = threading.Lock()
        self._words[THREADS] = 0
        self._words[ALWAYS_LOCKED] = self._held_lock()

    def _held_lock(self) -> int:
        lock = _c_function("PyThread_allocate_lock")()
        _c_function("PyThread_acquire_lock", ctypes.c_void_p, ctypes.c_int)(lock, 0)
        return lock

    def grow(self, threads: int) -> None:
        start = _c_function("PyThread_start_new_thread", ctypes.c_void_p, ctypes.c_void_p)
        with self._growing:
            for worker in range(self.threads + 1, threads + 1):
                line = [IDLE, self._held_lock(), self.address]
                self._words[worker * LINE : worker * LINE + len(line)] = line
                self._words[THREADS] = self.threads = worker
                # If the system refuses the thread, callers just withdraw their offers to it.
                start(self._serve, self.address + worker * CACHE_LINE)

    def job_words(self, task: int, fit: int, layout: Layout) -> np.ndarray:
        header = [self.address, fit, task]
        sizes = [
            len(layout.words),
            len(layout.patches),
            layout.area_bytes,
            tuple.__basicsize__ // 8,
        ]
        patches = [word for patch in layout.patches for word in patch]
        return np.array(header + sizes + layout.words + patches, np.int64)


shared_pool = functools.cache(Pool)  # two first callers may each build one, which is harmless
