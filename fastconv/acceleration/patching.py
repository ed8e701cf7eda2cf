"""Puts a few first statements into each of SciPy's functions, which offer the call to fastconv.

The function objects stay the same and only their code changes. So every reference to them is
reached, however early it was taken, and they pickle as before. A call that is declined runs on in
SciPy's own body and frame, so its warnings and tracebacks name the usual lines.
"""

import ast
import functools
import inspect
import os
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import scipy.ndimage
import scipy.signal

from fastconv.acceleration import ndimage_calls, reasons, signal_calls
from fastconv.acceleration.report import CallLog, TimedCall
from fastconv.cpu import tuning

OPERANDS = "input", "in1", "in2", "x"  # the parameters that hold samples
# No name is added to SciPy's modules: the string "HOOK" is replaced in the compiled constants.
OFFER = '"HOOK".offer({arguments}) if {is_large} else {too_small!r}'
PLAIN = f"""
if type(answer := {OFFER}) is not str:
    return answer
"""
RECORDED = f"""
with "HOOK".record() as recorded:
    if type(answer := recorded.keep({OFFER})) is not str:
        return answer
"""

_RULES = {
    inspect.unwrap(getattr(module, name)): (f"{module.__name__}.{name}", rule)
    for module, rules in ((scipy.ndimage, ndimage_calls.RULES), (scipy.signal, signal_calls.RULES))
    for name, rule in rules.items()
}
_originals: dict[FunctionType, CodeType] = {}


class _Hook:
    """All that the new statements use."""

    def __init__(self, rule: Callable, record: Callable, unpatched: dict[str, Any]) -> None:
        self._rule, self.record, self.unpatched = rule, record, unpatched
        self.ndarray, self.least_samples = np.ndarray, tuning.LEAST_SERVED_SAMPLES
        # SciPy starts by doing the same, unless it is set to keep other libraries' arrays.
        self.as_array = (lambda x: x) if os.environ.get("SCIPY_ARRAY_API") else np.asarray

    def offer(self, arguments: dict[str, Any]) -> Any:
        """The result, or as a string the reason to leave the call to SciPy."""
        try:
            return self._rule(arguments)
        except Warning:  # one of SciPy's, which the program has made an error
            raise
        except Exception as error:  # SciPy either serves the call or raises its own
            return f"fastconv raised {type(error).__name__}"


def _first_statements(function: ast.FunctionDef, template: str, siblings: set[str]) -> ast.Module:
    names = [parameter.arg for parameter in function.args.args + function.args.kwonlyargs]
    operands = [name for name in names if name in OPERANDS]
    entries = [f"{name!r}: {name}" for name in names]
    entries += [f"**{function.args.kwarg.arg}"] if function.args.kwarg else []
    used = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
    is_large = 'type({0}) is "HOOK".ndarray and {0}.size >= "HOOK".least_samples'.format
    lines = [f'{name} = "HOOK".as_array({name})' for name in operands]
    # SciPy's functions call each other, and what is left to it must not be offered again.
    lines += [f'{name} = "HOOK".unpatched[{name!r}]' for name in sorted(used & siblings)]
    offer = template.format(
        arguments=f"{{{', '.join(entries)}}}",
        is_large=" or ".join(map(is_large, operands)),
        too_small=reasons.TOO_SMALL,
    )
    return ast.parse("\n".join([*lines, offer]))


@functools.cache
def _with_offer(original: CodeType, template: str) -> CodeType:
    lines, first_line = inspect.getsourcelines(original)
    module = ast.parse("\n" * (first_line - 1) + "".join(lines))
    function: Any = module.body[0]
    siblings = {
        f.__name__ for f, code in _originals.items() if code.co_filename == original.co_filename
    }
    first = _first_statements(function, template, siblings)
    for node in ast.walk(first):
        ast.copy_location(node, function.args.args[0])
    innermost: Any = first.body[-1] if template is RECORDED else first
    innermost.body += function.body
    function.body = first.body
    compiled = compile(module, original.co_filename, "exec", dont_inherit=True)
    return next(code for code in compiled.co_consts if isinstance(code, CodeType))


def _unpatched_modules() -> dict[str, dict[str, Any]]:
    """A copy of each module's names, in which the functions keep their own code."""
    copies: dict[str, dict[str, Any]] = {}
    for function, code in _originals.items():
        names = copies.get(code.co_filename) or dict(function.__globals__)
        twin = names[function.__name__] = FunctionType(code, names, None, function.__defaults__)
        twin.__kwdefaults__, copies[code.co_filename] = function.__kwdefaults__, names
    return copies


def patch(logs: list[CallLog]) -> None:
    """Patch every function, so that it records its calls in these logs."""
    for function in _RULES:
        _originals.setdefault(function, function.__code__)
    patched, unpatched = {}, _unpatched_modules()
    for function, (name, rule) in _RULES.items():
        code = _with_offer(_originals[function], RECORDED if logs else PLAIN)
        hook = _Hook(rule, functools.partial(TimedCall, name, logs), unpatched[code.co_filename])
        constants = [hook if constant == "HOOK" else constant for constant in code.co_consts]
        patched[function] = code.replace(co_consts=tuple(constants))
    for function, code in patched.items():
        function.__code__ = code


def restore() -> None:
    for function, code in _originals.items():
        function.__code__ = code
    _originals.clear()
