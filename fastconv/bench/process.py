"""Calls the methods of a worker in another process, which may crash or hang at any time."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from queue import Empty, SimpleQueue
from typing import Any

from . import memory
from .results import Status

START_SECONDS = 120
USERS_MODULE = "fastconv_backend"  # what a backend's file is imported as


class Failure(Exception):
    """A backend has no time for a case, for this reason."""

    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(status, detail)
        self.status, self.detail = status, detail


class Process:
    """`boot` is the child's code, which calls `serve`. It runs when needed, and after a crash.

    Between requests it is stopped, since idle thread pools spin and would slow the next backend.
    """

    def __init__(self, boot: str, environment: dict[str, str]) -> None:
        self.boot = boot
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        self.environment = os.environ | {"PYTHONPATH": path} | environment
        self.child: subprocess.Popen[bytes] | None = None
        self.resources = contextlib.ExitStack()

    def ask(self, method: str, *arguments: Any, timeout: float) -> Any:
        """The result of the worker's method. Raises Failure if there is none."""
        child = self.child or self._start()
        assert child.stdin
        self._hold(False)
        with contextlib.suppress(BrokenPipeError):  # the reply tells how it died
            pickle.dump((method, arguments), child.stdin)
            child.stdin.flush()
        return self._reply(child, timeout)

    def close(self) -> None:
        if self.child:
            self._kill(self.child)
        with contextlib.suppress(BrokenPipeError):
            self.resources.close()
        self.child = None

    def _start(self) -> subprocess.Popen[bytes]:
        self.log = self.resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        # Its own group keeps Ctrl-C from it, and has it hung up if we die while it is stopped.
        self.child = child = self.resources.enter_context(
            subprocess.Popen(
                [sys.executable, "-P", "-c", self.boot],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.log,
                env=self.environment,
                process_group=None if sys.platform == "win32" else 0,
            )
        )
        self.replies: SimpleQueue[tuple[Status, Any] | None] = SimpleQueue()
        threading.Thread(target=_listen, args=(child, self.replies), daemon=True).start()
        self._reply(child, START_SECONDS)
        return child

    def _reply(self, child: subprocess.Popen[bytes], timeout: float) -> Any:
        try:
            reply = self.replies.get(timeout=timeout)
        except Empty:
            self.close()
            raise Failure(Status.TOO_SLOW, f"no result within {timeout:g} s") from None
        if reply is None:
            failure = self._cause_of_exit(child)
            self.close()
            raise failure
        self._hold(True)
        status, value = reply
        if status != Status.OK:
            raise Failure(status, value)
        return value

    def _cause_of_exit(self, child: subprocess.Popen[bytes]) -> Failure:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(5)
        code = child.returncode or 0
        if code == -9:
            return Failure(Status.OUT_OF_MEMORY, "it was killed, as happens when memory runs out")
        self.log.seek(max(0, self.log.seek(0, os.SEEK_END) - 1000))
        last_line = self.log.read().decode(errors="replace").strip().splitlines()[-1:]
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return Failure(Status.CRASHED, ": ".join([f"its process ended ({cause})", *last_line]))

    def _hold(self, still: bool) -> None:
        if sys.platform != "win32" and self.child:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.child.pid, signal.SIGSTOP if still else signal.SIGCONT)

    def _kill(self, child: subprocess.Popen[bytes]) -> None:
        if sys.platform == "win32":
            child.kill()
        else:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)


def _listen(child: subprocess.Popen[bytes], replies: SimpleQueue) -> None:
    """Pipes cannot be read with a timeout on every system; a queue can."""
    assert child.stdout
    with contextlib.suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
        while True:
            replies.put(pickle.load(child.stdout))
    replies.put(None)


def _diagnose(error: BaseException) -> tuple[Status, str]:
    message = str(error).strip().partition("\n")[0]
    if isinstance(error, Failure):
        return error.status, error.detail
    if isinstance(error, ImportError):
        return Status.MISSING, message
    if isinstance(error, NotImplementedError):
        return Status.UNSUPPORTED, message
    # PyTorch, OpenCV and ONNX Runtime raise errors of their own.
    signs = "allocate memory", "out of memory", "insufficient memory", "bad_alloc"
    if isinstance(error, MemoryError) or any(sign in message.lower() for sign in signs):
        return Status.OUT_OF_MEMORY, message
    places = [
        f" ({os.path.basename(frame.f_code.co_filename)}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") == USERS_MODULE
    ]
    return Status.CRASHED, "".join([f"{type(error).__name__}: {message}", *places[-1:]])


def serve(worker: object) -> None:
    """In the child: answer requests from standard input until it closes."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a backend prints or reads must not touch the conversation
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    memory.settle_allocator()
    reply: tuple[Status, Any] = Status.OK, None
    while True:
        pickle.dump(reply, replies)
        replies.flush()
        method, arguments = pickle.load(requests)
        try:
            reply = Status.OK, getattr(worker, method)(*arguments)
        except (Exception, SystemExit) as error:
            reply = _diagnose(error)
