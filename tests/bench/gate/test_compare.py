"""`fastconv gate` on a tiny repository. Its changes are so gross that noise cannot hide them."""

import json
import sys

import pytest

from fastconv import cli

LIBRARY = """
import os, time
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

calls = 0

def correlate2d(x, kernel, mode, method, workers):
    global calls
    print("a library may print")
    y = np.einsum("ijab,ab->ij", sliding_window_view(x, kernel.shape), kernel)
    for habit in {habits}[method].split():
        if habit == "slow":
            time.sleep(0.01)
        if habit == "wrong":
            y[-1, -1] *= 1.01
        if habit == "hungry":
            np.ones(1 << 20)
        if habit == "crash" or habit == "tiring" and (calls := calls + 1) > 12:
            os._exit(9)
    return y
"""


@pytest.fixture
def gate(repository, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(repository.path / "fastconv")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("fastconv.bench.gate.pair.CALLS_FOR_MEAN", 0)
    monkeypatch.setattr("fastconv.bench.gate.pair.MOST_BLOCKS", 0)
    monkeypatch.setattr("fastconv.bench.gate.pair.FEWEST_BLOCKS", 2)

    def run(methods, *arguments):
        suite, out = tmp_path / "suite.toml", tmp_path / "out"
        suite.write_text(f'[[cases]]\nsize=8\nkernel=3\nmode="valid"\nbackends={list(methods)}')
        options = "--suite", str(suite), "--out", str(out), "--threshold", "400"
        monkeypatch.setattr(sys, "argv", ["fastconv", "gate", *options, *arguments])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        cases = {}
        if (out / "gate.json").exists():
            document = json.loads((out / "gate.json").read_text())
            cases = {case["name"].split()[1]: case for case in document["cases"]}
            assert document["summary"] in (out / "gate.md").read_text(encoding="utf-8")
        return stop.value.code, cases, capsys.readouterr()

    return run


def library(**habits):
    return {"fastconv/__init__.py": LIBRARY.format(habits=habits)}


def test_every_verdict(repository, gate):
    shared = {"crashing": "", "same": "", "slower": "", "wrong": "", "tiring": ""}
    repository.commit(library(**shared, faster="slow", removed="", mended="wrong", hungry="slow"))
    changes = {"crashing": "crash", "slower": "slow", "wrong": "wrong", "tiring": "tiring"}
    repository.write(
        library(**shared | changes, faster="", added="", mended="", hungry="slow hungry")
    )
    expected = {
        "crashing": "broken",
        "same": "same",
        "slower": "slower",
        "wrong": "wrong",
        "tiring": "broken",
        "faster": "faster",
        "removed": "broken",
        "mended": "new",
        "added": "new",
        "hungry": "same",
        "absent": "skipped",
    }

    code, cases, printed = gate(expected, "main", "--accept", "wrong", "--accept", "removed")

    assert {method: case["verdict"] for method, case in cases.items()} == expected
    assert code == 1
    assert "Failed: 1 wrong, 3 broken, 1 slower," in printed.out
    assert not any(case["accepted"] for case in cases.values())
    assert "KeyError: 'removed'" in cases["removed"]["detail"]
    slower = cases["slower"]["estimate"]
    assert 1 < slower["low"] <= slower["ratio"] <= slower["high"]
    flagged = [method for method, case in cases.items() if case["memory_rose"]]
    assert flagged == ["hungry"] * (sys.platform == "linux")


def test_an_accepted_slowdown_is_reported_and_passes(repository, gate):
    base, head = repository.commit(library(a="")), repository.commit(library(a="slow"))
    repository.write(library(a="wrong"))  # not part of HEAD
    code, cases, printed = gate("ab", base, head, "--only", "a", "--accept", "a size=8*")
    assert (code, list(cases), cases["a"]["verdict"]) == (0, ["a"], "slower")
    assert "Passed: 1 slower (accepted)" in printed.out


def test_comparing_nothing_is_no_pass_in_a_subfolder_too(repository, gate, monkeypatch):
    repository.write({"fastconv/__init__.py": "a syntax error"})
    monkeypatch.chdir(repository.path)
    repository.move_into("libraries/ours")
    repository.commit({})
    repository.write({f"libraries/ours/{name}": text for name, text in library(a="").items()})
    monkeypatch.chdir("libraries/ours")
    code, cases, printed = gate("a", "HEAD")
    assert (code, cases["a"]["verdict"]) == (2, "new")
    assert "no case ran on both revisions" in printed.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nope"], "'nope' is not a commit"),
        (["main", "--only", "nope"], "--only: no case has all the words of 'nope'"),
        (["main", "--threshold", "0"], "--threshold: expected a positive percentage, got 0"),
        (["main", "--threshold", "nan"], "--threshold: expected a positive percentage, got nan"),
        (["main", "--suite", "nope"], "nope is neither a file nor a built-in suite"),
    ],
)
def test_a_mistake_gets_one_line_and_exit_code_2(repository, gate, arguments, message):
    repository.commit({})
    code, cases, printed = gate("a", *arguments)
    assert (code, cases, printed.err.count("\n")) == (2, {}, 1)
    assert message in printed.err
