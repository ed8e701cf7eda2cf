import csv
import io
import json

import pytest

from fastconv.bench.case import BenchError
from fastconv.bench.report.spreadsheet import as_csv
from fastconv.bench.results import Results
from tests.checks import ROOT


@pytest.fixture
def stored(tmp_path, make_results):
    make_results({64: {"fastconv": 1e-5, "opencv": "missing"}}).save(tmp_path / "results.json")
    return tmp_path / "results.json"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d.update(format_version=3, novelty=1), "version 3, newer than .* upgrade"),
        (lambda d: d.pop("format_version"), "format_version is None"),
        (lambda d: d.pop("rows"), "does not hold"),
        (lambda d: d["rows"][0].pop("backend"), "backend"),
        (lambda d: d["rows"][0].update(seconds="fast"), "seconds is 'fast'"),
        (lambda d: d["rows"][0].update(samples=[-1]), "samples is"),
    ],
)
def test_a_file_that_cannot_be_understood_is_refused(stored, damage, message):
    damage(document := json.loads(stored.read_text()))
    stored.write_text(json.dumps(document))
    with pytest.raises(BenchError, match=message):
        Results.load(stored)


def test_a_failed_write_leaves_the_old_file(stored, make_results, monkeypatch):
    def write_half(path, content):
        path.write_text("{")
        raise OSError("disk full")

    before = Results.load(stored)
    monkeypatch.setattr("pathlib.Path.write_bytes", write_half)
    with pytest.raises(OSError, match="disk full"):
        make_results({}).save(stored)
    assert Results.load(stored) == before
    assert list(stored.parent.iterdir()) == [stored]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", '=a,"b"\nc'])
def test_csv_keeps_names_as_text(make_results, name):
    text = as_csv({name: make_results({64: {name: 1e-5}})}).decode()
    (line,) = csv.DictReader(io.StringIO(text, newline=""))
    assert line["run"] == line["backend"] == f"'{name}"
    assert (line["size"], float(line["gflops"])) == ("64x64", pytest.approx(7.3728))
    assert float(line["low_seconds"]) < float(line["seconds"]) < float(line["high_seconds"])


def test_the_stored_runs_open_whole():
    stored = list((ROOT / "reports").glob("amd-*/results.json"))
    assert stored
    for path in [*stored, ROOT / "tests/bench/results-format-1.json"]:  # from version 0.1.0
        rows = json.loads(path.read_text(encoding="utf-8"))["rows"]
        for row, written in zip(Results.load(path).rows, rows, strict=True):
            assert {key: getattr(row, key) for key in written} == written
            assert not row.seconds or row.low_seconds <= row.seconds < row.high_seconds
