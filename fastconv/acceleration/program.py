"""`fastconv run`: a program under `accelerate()`, started as `python` would start it."""

import atexit
import builtins
import os
import pkgutil
import runpy
import sys
import types
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path

from fastconv.acceleration import Acceleration, accelerate


def run_program(target: str, arguments: list[str], is_module: bool, report: bool) -> None:
    """Its exit status is this process's. `target` is a script, a folder, a zip file or a module."""
    handle = accelerate(report=report)
    if report:
        atexit.register(_print_report, handle, os.getpid())
    # `runpy.run_path` would take this module away again while threads and pools still need it.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    sys.argv[:] = [target, *arguments]
    is_script = not is_module and pkgutil.get_importer(target) is None
    path = Path.cwd() if is_module else Path(target).resolve()
    if not (sys.flags.safe_path and (is_module or is_script)):
        sys.path[: not sys.flags.safe_path] = [str(path.parent if is_script else path)]
        _forget_modules_named_like(sys.path[0])
    try:
        if is_script:
            main.__file__ = file = os.path.abspath(target)
            main.__loader__ = SourceFileLoader("__main__", file)
            exec(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True), vars(main))
        else:  # as the interpreter does
            runpy._run_module_as_main(target if is_module else "__main__", is_module)  # type: ignore[attr-defined]
    except Exception as error:
        frames = error.__traceback__ and error.__traceback__.tb_next  # the program's own
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)


def _forget_modules_named_like(folder: str) -> None:
    """The program's own `statistics.py`, say, comes before the one that we have imported."""
    for _, name, _ in pkgutil.iter_modules([folder]):
        loaded = getattr(sys.modules.get(name), "__spec__", None)
        own = loaded and loaded.has_location and PathFinder.find_spec(name, [folder])
        if loaded and own and own.origin != loaded.origin and name != "fastconv":
            del sys.modules[name]


def _print_report(handle: Acceleration, process: int) -> None:
    if os.getpid() == process:  # and not in a child of `fork`
        sys.stdout.flush()
        print(handle.report(), file=sys.stderr)
