"""Imports and compiles that wait for a first call, and must never be left half done.

Ctrl-C would leave them so, and Python raises it in the main thread alone. That thread therefore
hands such work to another, and only waits. A fork would too, so it waits until they are over.
"""

import contextlib
import contextvars
import functools
import importlib
import logging  # noqa: F401  (its fork hook must run after ours, as imports need its lock)
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from fastconv.core.float_mode import current_mode, float_mode, lasting

# SciPy imports this, which fails once the main thread has ended: too late for a first call.
with contextlib.suppress(RuntimeError):
    importlib.import_module("concurrent.futures.thread")

Result = TypeVar("Result")
POLL_SECONDS = 0.05  # not every system's signals end a wait
SILENT_SECONDS = 1.0
NOTICE = "fastconv: compiling for this machine, once (see `fastconv compile`)"

locks_for_fork: list[Any] = []  # a fork takes these in turn, so that the child finds them free
_importers: list[int] = []  # the threads that are inside `load`
_importers_changed = threading.Condition()


def _started(thread: threading.Thread) -> bool:
    try:
        thread.start()
    except RuntimeError:  # the system has no thread to spare, or Python is shutting down
        return False
    return True


def uninterrupted(work: Callable[[], Result], stop: Callable[[], None] | None = None) -> Result:
    """`work()`. Ctrl-C reaches the caller at once, while the work goes on to its end.

    Given a way to `stop` the work early, the caller uses that and waits for it first.
    """
    if threading.get_ident() != threading.main_thread().ident or sys.is_finalizing():
        return work()
    mode, context, running = current_mode(), contextvars.copy_context(), threading.Lock()
    results: list[Result] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            with float_mode(mode):
                results.append(context.run(work))
        except BaseException as error:
            errors.append(error)
        finally:
            running.release()

    running.acquire()
    thread = threading.Thread(target=run, name="fastconv")
    try:
        if not _started(thread):
            return work()
        while not running.acquire(timeout=POLL_SECONDS):  # an interrupted `join` disowns the thread
            pass
    except BaseException:
        if stop:
            stop()
            if thread.is_alive():
                thread.join()
        raise
    thread.join()
    if errors:
        raise errors.pop()
    return results.pop()


class _Wait:
    """Compiles that follow each other closely, which a user sees as one."""

    seconds, ended, is_announced = 0.0, 0.0, False
    total = 0.0  # of all waits

    def announce(self) -> None:
        self.is_announced = True
        with contextlib.suppress(OSError, ValueError):
            print(NOTICE, file=sys.stderr, flush=True)


_wait = _Wait()


def seconds_waited() -> float:
    """For compiles, by this process so far."""
    return _Wait.total


def _is_watched() -> bool:
    """Whether messages go to a terminal or a notebook."""
    with contextlib.suppress(AttributeError, OSError, ValueError):  # no stream, or a closed one
        return (
            type(sys.stderr).__module__.startswith(("ipykernel", "marimo")) or sys.stderr.isatty()
        )
    return False


@contextlib.contextmanager
def announced() -> Iterator[None]:
    """Around a compile: says in one line what the user waits for, once that takes a second."""
    global _wait
    start = time.monotonic()
    wait = _wait = _wait if start - _wait.ended < SILENT_SECONDS else _Wait()
    timer = threading.Timer(SILENT_SECONDS - wait.seconds, wait.announce)
    is_timed = not wait.is_announced and _is_watched() and _started(timer)
    try:
        yield
    finally:
        wait.ended = time.monotonic()
        wait.seconds += wait.ended - start
        _Wait.total += wait.ended - start
        if is_timed:
            timer.cancel()
            timer.join()


def _import(name: str) -> Any:
    with _importers_changed:
        _importers.append(threading.get_ident())
    try:
        with np.errstate(all="ignore"):
            return lasting(importlib.import_module, name)
    finally:
        with _importers_changed:
            _importers.remove(threading.get_ident())
            _importers_changed.notify_all()


@functools.cache
def load(name: str) -> Any:
    """The module of this name. Every import that happens during a call goes through here."""
    if name in sys.modules:  # perhaps still being imported, by this very thread
        return importlib.import_module(name)
    return uninterrupted(lambda: _import(name))


_held = contextlib.ExitStack()


def _before_fork() -> None:
    _importers_changed.acquire()
    _importers_changed.wait_for(lambda: set(_importers) <= {threading.get_ident()})
    for lock in locks_for_fork:
        _held.enter_context(lock)


def _after_fork() -> None:
    _held.close()
    _importers_changed.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
