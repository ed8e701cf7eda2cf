"""Writes api.md from the docstrings: `python docs/api.py`."""

import inspect
import re
import textwrap
from pathlib import Path

import fastconv

MODULES = [fastconv, fastconv.ndimage, fastconv.kernels, fastconv.nn, fastconv.graph]
HEAD = """# API reference

Written from the docstrings by `python docs/api.py`. Every function obeys the
[result rules](results.md).
"""


def call_form(name, function):
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    text = name + str(signature.replace(parameters=bare, return_annotation=signature.empty))
    return textwrap.fill(text, 96, subsequent_indent="    ")


def markdown(docstring):
    """Turn the sections of a NumPy-style docstring into lists."""
    summary, *sections = re.split(r"(?m)^(\w[\w ]*)\n-{3,}\n", docstring)
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        summary += f"{title}:\n\n" + re.sub(r"(?m)^(\S.*)\n    ", r"- `\1`: ", body)
    return summary.strip()


def page():
    parts = [HEAD]
    for module in MODULES:
        parts.append(f"## {module.__name__}\n\n{markdown(inspect.getdoc(module))}\n")
        for name in module.__all__:
            function = getattr(module, name)
            parts.append(f"### {name}\n\n```text\n{call_form(name, function)}\n```\n")
            parts.append(markdown(inspect.getdoc(function)) + "\n")
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
