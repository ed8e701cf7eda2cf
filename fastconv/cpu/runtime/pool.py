"""The worker threads, and the machine code in which they and their callers share out tasks.

Workers are native threads that the interpreter never sees, so nothing can wait to join them or
turn them into greenlets. Each spins on its mailbox for about 0.1 ms after a job, so that a run of
short calls pays under a microsecond for each hand-off, and then sleeps on a lock. A caller hires
whichever workers are free, takes a share itself, and withdraws the offers that nobody picked up:
it never waits for a thread that has not started. Workers take on its floating-point mode.
"""

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from fastconv.cpu.runtime import advance, call, inline, routine
from fastconv.cpu.runtime.atomics import atomic_load, fetch_add, pause, replace_if
from fastconv.cpu.runtime.float_state import read_mode, write_mode
from fastconv.cpu.runtime.host import BOUNDS_CHECKED, CACHE_LINE
from fastconv.cpu.runtime.pointer import POINTER_WORDS, address_of, words_at
from fastconv.cpu.runtime.record import OWN_AREA, Layout, whole_lines

MAX_WORKERS = 256
SPINS = 4096  # pauses of about 25 ns
NAP_MICROSECONDS = 30
LINE = CACHE_LINE // 8

# The words of a job's header; the record and then its patches follow.
POOL, WORK, TASK, RECORD_WORDS, PATCHES, AREA_BYTES, HEADER_WORDS = range(7)
# The words of a post, which opens each thread's part of the scratch memory.
NEXT, STOP, FINISHED, STATUS, SEAT, SEATS, JOB, OPERANDS, HIRED, MODE = range(10)
POST_BYTES = 2 * CACHE_LINE
# The pool's own words, and those of each worker's line after them.
THREADS, ALWAYS_LOCKED, ACQUIRE, RELEASE, DETACH, ATTACH, FROM_PYTHON, TO_PYTHON = range(LINE)
MAILBOX, LOCK, OWN_POOL, OWN_WORK = range(4)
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
# CPython's and NumPy's stable layouts: a tuple's items, and an array's data.
TUPLE_ITEMS, ARRAY_DATA = tuple.__basicsize__ // 8, object.__basicsize__ // 8


@inline
def _data(array: int) -> int:
    return words_at(array)[ARRAY_DATA]


@inline
def _operand(operands: int, position: int) -> int:
    return _data(words_at(operands)[TUPLE_ITEMS + position])


@inline
def linger(pool: int, spins: int) -> int:
    """Wait a moment for another thread, and count that."""
    pause()
    if spins > SPINS:  # it may be waiting for this very core
        call(words_at(pool)[ACQUIRE], words_at(pool)[ALWAYS_LOCKED], NAP_MICROSECONDS, 0)
    return spins + 1


@routine
def _work(post_address: int) -> int:
    """Copy the job's record for this thread, then run its own tasks and whatever others left."""
    post = words_at(post_address)
    job, record = words_at(post[JOB]), advance(post, POST_BYTES)
    for i in range(job[RECORD_WORDS]):
        record[i] = job[HEADER_WORDS + i]
    patches = job + (HEADER_WORDS + job[RECORD_WORDS])
    for i in range(job[PATCHES]):
        word, source = patches[2 * i], patches[2 * i + 1]
        if source == OWN_AREA:
            record[word] += address_of(record)
        elif BOUNDS_CHECKED:  # each operand is then an array of its pointer's words
            for j in range(POINTER_WORDS):
                record[word + j] = words_at(_operand(post[OPERANDS], source))[j]
        else:
            record[word] = _operand(post[OPERANDS], source)
    seat, seats, status = post[SEAT], post[SEATS], 0
    for i in range(seats):
        owner = advance(post, ((seat + i) % seats - seat) * (POST_BYTES + job[AREA_BYTES]))
        while True:
            index = fetch_add(owner + NEXT, 1)
            if index >= owner[STOP]:
                break
            status |= call(job[TASK], record, index)
    return status


@routine
def _lead(_: int, arguments: int, __: int) -> int:
    """The builtin `lead(job, scratch, operands, first, stop, seats)`: run tasks first to stop.

    Python calls it directly, since ctypes would take as long as a small filter.
    """
    given = words_at(arguments)
    job, operands = _data(given[0]), given[2]
    pool = words_at(words_at(job)[POOL])
    first, stop = call(pool[FROM_PYTHON], given[3]), call(pool[FROM_PYTHON], given[4])
    seats = call(pool[FROM_PYTHON], given[5])
    if seats < 1:
        return 0  # no integer: the exception is set
    interpreter = call(pool[DETACH])
    posts = words_at((_data(given[1]) + CACHE_LINE - 1) & -CACHE_LINE)
    spacing = POST_BYTES + words_at(job)[AREA_BYTES]
    for seat in range(seats):
        post = advance(posts, seat * spacing)
        # Neighbouring tasks stay with one thread, and with the same one in the next call.
        post[NEXT] = first + (stop - first) * seat // seats
        post[STOP] = first + (stop - first) * (seat + 1) // seats
        post[SEAT], post[SEATS], post[JOB], post[OPERANDS] = seat, seats, job, operands
        post[FINISHED] = 0
    hired, worker = 0, 1
    while hired + 1 < seats and worker <= pool[THREADS]:
        mailbox, post = pool + worker * LINE, advance(posts, (hired + 1) * spacing)
        post[MODE], state = read_mode(), atomic_load(mailbox)
        if state < BUSY and replace_if(mailbox, state, address_of(post)):
            post[HIRED] = worker
            hired += 1
            if state == ASLEEP:
                call(pool[RELEASE], mailbox[LOCK])
        worker += 1
    status = call(words_at(job)[WORK], address_of(posts))
    for seat in range(hired):
        post = advance(posts, (seat + 1) * spacing)
        if not replace_if(pool + post[HIRED] * LINE, address_of(post), IDLE):
            spins = 0
            while not atomic_load(post + FINISHED):
                spins = linger(address_of(pool), spins)
            status |= post[STATUS]
    call(pool[ATTACH], interpreter)
    return call(pool[TO_PYTHON], status)


@routine
def _serve(line: int) -> int:
    """The whole life of a worker."""
    mailbox = words_at(line)
    pool, work, spins = words_at(mailbox[OWN_POOL]), mailbox[OWN_WORK], 0
    while pool[THREADS]:
        state = atomic_load(mailbox)
        if state > BUSY and replace_if(mailbox, state, BUSY):
            post = words_at(state)
            write_mode(post[MODE])
            post[STATUS] = call(work, state)
            replace_if(mailbox, BUSY, IDLE)
            fetch_add(post + FINISHED, 1)
            spins = 0
        elif spins > SPINS and replace_if(mailbox, IDLE, ASLEEP):
            call(pool[ACQUIRE], mailbox[LOCK], -1, 0)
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


def _builtin(address: int) -> Callable[..., int]:
    method = _MethodDef.from_address(_lasting(ctypes.sizeof(_MethodDef)))
    method.name, method.function, method.flags, method.doc = NAME, address, METH_FASTCALL, None
    new = _c_function("PyCFunction_NewEx", *[ctypes.c_void_p] * 3, returns=ctypes.py_object)
    return new(ctypes.addressof(method), None, None)


class Pool:
    """The process's one pool. Its locks are CPython's: portable, and usable without the GIL."""

    def __init__(self) -> None:
        words = (MAX_WORKERS + 1) * LINE
        self.address = whole_lines(_lasting(8 * words + CACHE_LINE))
        self._words: Any = (ctypes.c_int64 * words).from_address(self.address)
        self._work, self._serve = _work.compile(), _serve.compile()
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
                line = [IDLE, self._held_lock(), self.address, self._work]
                self._words[worker * LINE : worker * LINE + len(line)] = line
                self._words[THREADS] = self.threads = worker
                # If the system refuses the thread, callers just withdraw their offers to it.
                start(self._serve, self.address + worker * CACHE_LINE)

    def job_words(self, task: int, layout: Layout) -> np.ndarray:
        header = [self.address, self._work, task]
        sizes = [len(layout.words), len(layout.patches), layout.area_bytes]
        patches = [word for patch in layout.patches for word in patch]
        return np.array(header + sizes + layout.words + patches, np.int64)


shared_pool = functools.cache(Pool)  # two first callers may each build one, which is harmless
