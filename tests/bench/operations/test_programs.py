"""Streams of new shapes and first sessions measure what a loop leaves out."""

import numpy as np
import pytest

from fastconv.bench.case import BenchError
from fastconv.bench.operations import _first_calls, operations
from fastconv.bench.suites import load_suite
from fastconv.bench.suites.tables import expand
from fastconv.core import caching

STREAM, SESSION = operations()["stream"], operations()["session"]


def case_of(**table):
    return next(expand(table, suite=""))


@pytest.mark.parametrize("name", ["cutouts", "signals", "sigmas", "sequences"])
def test_no_item_of_a_stream_repeats_another(name):
    inputs = STREAM.inputs(case_of(operation="stream", stream=name, items=100))
    assert len(set(inputs["weights" if name == "sigmas" else "shapes"])) == 100


def test_every_pass_starts_with_no_plans():
    case, built = case_of(operation="stream", stream="cutouts", items=3), []
    plan, call = caching.cached(built.append), STREAM.call(case, STREAM.inputs(case), "auto")
    for _ in range(2):
        call.run()
        plan("kept")
    assert len(built) == 2


def test_a_wrong_item_is_named():
    case = case_of(operation="stream", stream="cutouts", items=20)
    inputs = STREAM.inputs(case)
    results = STREAM.call(case, inputs, "auto").run()
    results[19][3, 4] += 1
    assert "at [19, 3, 4]" in STREAM.check(case, inputs)(results).complaint()


def test_a_stream_cannot_be_longer_than_its_shapes(tmp_path):
    (path := tmp_path / "s.toml").write_text(
        '[[cases]]\noperation = "stream"\nstream = "sequences"\nitems = 902'
    )
    with pytest.raises(BenchError, match="only 901 shapes"):
        load_suite(path)


@pytest.mark.parametrize("backend", [SESSION.ours(), *SESSION.peers()], ids=lambda b: b.name)
def test_a_session_is_right_and_each_of_its_calls_is_checked(backend):
    case = case_of(operation="session", timed="calls")
    inputs = SESSION.inputs(case)
    results, check = backend.prepare(case, inputs).run(), SESSION.check(case, inputs)
    assert len(results) == len(_first_calls.CALLS) == 20
    assert not check(results).complaint(backend.method is not None, backend.tolerance)
    for number, result in enumerate(results):
        assert check.checks[number](np.flip(result)).complaint(False, backend.tolerance)


def test_the_default_suite_leaves_out_programs_that_lack_the_dtype():
    programs = {"stream", "hard_data", "session"}
    assert programs <= {case.operation for case in load_suite("default")}
    assert not programs & {case.operation for case in load_suite("default", {"dtype": ["int16"]})}
