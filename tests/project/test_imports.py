"""Imports point down the table in docs/architecture.md, and never in a circle."""

import ast
import graphlib
import importlib.util
import re

from tests.checks import ROOT

FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "fastconv").rglob("*.py")
}


def imported_by(module):
    """Our modules that it names, inside its functions too."""
    path = FILES[module]
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in FILES)
        elif isinstance(node, ast.ImportFrom):
            home = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names if home in FILES else ():
                yield inner if (inner := f"{home}.{alias.name}") in FILES else home


IMPORTS = {module: set(imported_by(module)) for module in FILES}


def part_of(module):
    return module.partition(".")[2].partition(".")[0]


def rows_of_parts():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    cells = re.findall(r"^\| (`.*?) \|", page.partition("## Layout")[2].partition("\n## ")[0], re.M)
    rows = {part: row for row, cell in enumerate(cells) for part in re.findall(r"`(\w+)", cell)}
    return rows | {"__main__": rows["cli"], "": rows["acceleration"], "reference": len(cells)}


def test_imports_point_down_the_table():
    rows = rows_of_parts()
    assert set(map(part_of, FILES)) == set(rows), "the table must name each part of the package"
    upward = [
        (module, other)
        for module, others in IMPORTS.items()
        for other in others
        if rows[part_of(other)] < rows[part_of(module)]
    ]
    assert not upward


def test_the_devices_and_the_reference_stand_apart():
    crossings = {(part_of(m), part_of(other)) for m, others in IMPORTS.items() for other in others}
    assert not crossings & {("cpu", "cuda"), ("cuda", "cpu")}
    assert {pair for pair in crossings if "reference" in pair} <= {("reference", "reference")}


def test_no_imports_form_a_circle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(FILES)


def files_with(pattern):
    sources = {module: path.read_text(encoding="utf-8") for module, path in FILES.items()}
    return {module for module, text in sources.items() if re.search(pattern, text, re.M)}


def test_few_files_rest_on_unstable_interfaces():
    assert len(files_with(r"^(from|import) numba\.(core|cpython|np)")) <= 2
    rooms = {module.split(".")[2] for module in files_with("^from llvmlite") if ".cpu." in module}
    assert rooms == {"runtime", "simd"}


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in FILES.values())
    names = [node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]
    assert not {name for name in names if names.count(name) > 1}
