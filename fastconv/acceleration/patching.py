"""Puts a few first statements into each of SciPy's functions, which offer the call to fastconv.

The function objects stay the same and only their code changes. So every reference to them is
reached, however early it was taken, and they pickle as before. A call that is declined runs on in
SciPy's own body and frame, so its warnings and tracebacks name the usual lines.
"""

import ast
import functools
import inspect
import os
import traceback
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from scipy.ndimage import _filters
from scipy.signal import _signaltools, _upfirdn

from fastconv.acceleration import ndimage_calls, reasons, signal_calls
from fastconv.acceleration.report import CallLog, TimedCall
from fastconv.cpu import tuning

RULES = ndimage_calls.RULES, signal_calls.RULES, signal_calls.RULES
HOMES = _filters, _signaltools, _upfirdn  # where the functions are defined, for each table of rules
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

_originals: dict[FunctionType, CodeType] = {}


class _Hook:
    """All that the new statements use."""

    def __init__(self, rule: Callable, record: Callable, twins: dict[Any, Callable]) -> None:
        self._rule, self.record, self.twins = rule, record, twins
        self.ndarray, self.least_samples = np.ndarray, tuning.LEAST_SERVED_SAMPLES
        # SciPy starts by doing the same, unless it is set to keep other libraries' arrays.
        self.as_array = (lambda x: x) if os.environ.get("SCIPY_ARRAY_API") else np.asarray

    def offer(self, arguments: dict[str, Any]) -> Any:
        """The result, or as a string the reason to leave the call to SciPy."""
        try:
            return self._rule(arguments)
        except Exception as error:
            if not _is_refusal(error):
                raise
            return f"fastconv raised {type(error).__name__}"  # SciPy serves it, or raises its own


def _is_refusal(error: Exception) -> bool:
    """Rather than a warning made an error, or the program's own, as from a signal's handler."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    library = frame.f_globals.get("__name__", "").partition(".")[0]
    return library in ("fastconv", "numpy", "scipy") and not isinstance(error, Warning)


def _first_statements(function: ast.FunctionDef, template: str) -> ast.Module:
    names = [parameter.arg for parameter in function.args.args + function.args.kwonlyargs]
    operands = [name for name in names if name in OPERANDS and template]
    entries = [f"{name!r}: {name}" for name in names]
    entries += [f"**{function.args.kwarg.arg}"] if function.args.kwarg else []
    used = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
    is_large = 'type({0}) is "HOOK".ndarray and {0}.size >= "HOOK".least_samples'.format
    lines = [f'{name} = "HOOK".as_array({name})' for name in operands]
    # SciPy's functions call each other, and what is left to it must not be offered again.
    for name in sorted(used & {name for rules in RULES for name in rules}):
        lines.append(f'{name} = "HOOK".twins.get({name} := globals()[{name!r}], {name})')
    offer = template.format(
        arguments=f"{{{', '.join(entries)}}}",
        is_large=" or ".join(map(is_large, operands)),
        too_small=reasons.TOO_SMALL,
    )
    return ast.parse("\n".join([*lines, offer]))


@functools.cache
def _recompiled(original: CodeType, template: str) -> CodeType:
    lines, first_line = inspect.getsourcelines(original)
    module = ast.parse("\n" * (first_line - 1) + "".join(lines))
    function: Any = module.body[0]
    first = _first_statements(function, template)
    for node in ast.walk(first):
        ast.copy_location(node, function.args.args[0])
    innermost: Any = first.body[-1] if template is RECORDED else first
    innermost.body += function.body
    function.body = first.body
    compiled = compile(module, original.co_filename, "exec", dont_inherit=True)
    return next(code for code in compiled.co_consts if isinstance(code, CodeType))


def _with_hook(original: CodeType, template: str, hook: _Hook) -> CodeType:
    code = _recompiled(original, template)
    return code.replace(co_consts=tuple([hook if c == "HOOK" else c for c in code.co_consts]))


def _functions() -> Iterator[tuple[FunctionType, str, Callable]]:
    """With their public names and their rules. One that the program has replaced is left out."""
    for home, rules in zip(HOMES, RULES, strict=True):
        for name, rule in rules.items():
            function = getattr(home, name, None)
            if isinstance(function, FunctionType) and function.__globals__ is vars(home):
                yield function, f"{home.__package__}.{name}", rule


def patch(logs: list[CallLog]) -> None:
    """Patch every function, so that it records its calls in these logs."""
    patched = {}
    twins: dict[Any, Callable] = {}  # the same functions, but making no offer
    for function, name, rule in _functions():
        original = _originals.setdefault(function, function.__code__)
        hook = _Hook(rule, functools.partial(TimedCall, name, logs), twins)
        patched[function] = _with_hook(original, RECORDED if logs else PLAIN, hook)
        twin = FunctionType(_with_hook(original, "", hook), function.__globals__)
        twin.__defaults__, twin.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        twins[function] = twin
    for function, code in patched.items():
        function.__code__ = code


def restore() -> None:
    for function, code in _originals.items():
        function.__code__ = code
    _originals.clear()
