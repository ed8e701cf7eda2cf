import re

import numpy as np
import pytest

from fastconv.bench.measure.backends import choose
from fastconv.bench.operation import Unsupported, laid_out
from fastconv.bench.operations import operations
from fastconv.bench.suites import load_suite

CASES = load_suite("random", count=200)


def test_a_case_depends_on_its_seed_and_not_on_the_others():
    layers = [case for case in CASES if case.suite == "random.layers"]
    assert load_suite("random.layers", count=7) == layers[:7]
    assert not [case for case in load_suite("random.layers", seed=1, count=7) if case in layers]


def test_a_label_in_a_suite_file_gives_the_same_case(tmp_path):
    tables = [
        "[[cases]]" + re.sub(r" (\w+)=(\S+)", r'\n\1 = "\2"', f" operation={case.name}")
        for case in CASES
    ]
    (path := tmp_path / "again.toml").write_text("\n".join(tables))
    assert [case.params for case in load_suite(path)] == [case.params for case in CASES]


@pytest.mark.parametrize("name", sorted({case.operation for case in CASES}))
def test_every_value_of_a_key_is_drawn(name):
    """Of the keys that choose among layouts, formats and conventions."""
    drawn = [case for case in CASES if case.operation == name]
    words = {"layout", "mode", "form", "call"} | ({"boundary"} if name != "signal" else set())
    for word in operations()[name].keys.keys() & words:
        options = operations()[name].keys[word].expected.removeprefix("one of ").split(", ")
        assert {case[word] for case in drawn} == set(options)


@pytest.mark.parametrize("family", ["filters", "large", "matrices", "graphs"])
def test_numpy_and_scipy_pass_the_checks_of_small_cases(family):
    """They need no compiling, so every dtype is cheap to try."""
    passed = 0
    for case in (case for case in CASES if case.suite.endswith(family)):
        operation = operations()[case.operation]
        work = operation.work(case)
        if work.read + work.written > 30_000 or case.params.get("data") == "nan":
            continue
        inputs = laid_out(case, operation.inputs(case))
        check = operation.check(case, inputs)
        for named in choose(case, [], ["scipy", "numpy"]):
            peer = named.load(operation)
            try:
                call = peer.prepare(case, inputs)
            except Unsupported:
                continue
            accuracy = check(call.collect(call.run()))
            assert not accuracy.complaint(False, call.tolerance or peer.tolerance), case.name
            passed += 1
    assert passed > 20


@pytest.mark.parametrize(
    ("layout", "strides"), [("fortran", (8, 24)), ("strided", (64, 16)), ("cropped", (56, 8))]
)
def test_a_layout_changes_the_strides_alone(layout, strides):
    case = next(case for case in CASES if case.params.get("layout") == layout)
    x = np.arange(12.0).reshape(3, 4)
    changed = laid_out(case, {"x": x})["x"]
    assert (changed.strides, changed.tolist()) == (strides, x.tolist())
