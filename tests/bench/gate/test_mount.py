"""The gate and asv put today's `bench` on old revisions, whose private modules have other names."""

import ast
import importlib.util

import pytest

import fastconv
from tests.checks import ROOT

BENCH = ROOT / "fastconv/bench"
# Only `fastconv bench` loads measure/, and the package's own file imports it inside `run`.
MOUNTED = [
    path
    for path in [*BENCH.rglob("*.py"), *(ROOT / "benchmarks").glob("*.py")]
    if path.parent != BENCH / "measure" and path != BENCH / "__init__.py"
]
PUBLIC = {*fastconv.__all__, "bench", "cuda", "graph", "kernels", "ndimage", "nn", "torch"}


def names_used(source, package):
    """Whatever the source imports, inside its functions too, or takes from `fastconv`."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            home = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{home}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "fastconv":
            yield f"fastconv.{node.attr}"


def is_private(name):
    match name.split("."):
        case ["fastconv", "bench", room, *_]:
            return room == "measure"
        case ["fastconv", part, *inner]:
            return part not in PUBLIC or bool(inner)
    return False


def test_what_is_mounted_names_only_the_public_api():
    private = [
        (path.name, name)
        for path in MOUNTED
        for name in names_used(path.read_bytes(), ".".join(path.parent.relative_to(ROOT).parts))
        if is_private(name)
    ]
    # A stream has to empty the plan caches. A revision that cannot is left out of the comparison.
    assert private == [("streams.py", "fastconv.core.caching")]


@pytest.mark.parametrize(
    "source",
    [
        "def late():\n    from fastconv.cuda.anything import peak",
        "from fastconv import core",
        "import fastconv.cpu",
        "fastconv.cpu.anything",
        "from ..measure import machine",
    ],
)
def test_a_private_name_would_be_found(source):
    assert any(map(is_private, names_used(source, "fastconv.bench.gate")))
