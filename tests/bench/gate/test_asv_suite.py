"""`fastconv gate` on other projects. Their benchmarks keep a made-up clock, so nothing is timed."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from fastconv.bench.case import BenchError
from fastconv.bench.gate import compare, decide, pair

pytest.importorskip("asv")

PACKAGE = """
import os, sys, time
assert "numpy" not in sys.modules and os.environ["FROM_MATRIX"] == "first"
HEAD = {head}
"""
BENCHMARKS = """
import os, time
from asv_runner.benchmarks.mark import SkipNotImplemented, skip_for_params
from theirs import HEAD

now, calls, cases = 0, 0, set()

def timer():
    return now

def work(case, cost=1):
    global now
    now += cost
    cases.add(case)
    assert len(cases) == 1 or os.name != "posix", "another case ran in this process"
    time.sleep(0.0003)

class Sizes:
    params = [1, 2, 3], ["a b"]
    param_names = "n", "text"

    def setup(self, n, text):
        if n == 2 and HEAD:
            raise NotImplementedError

    @skip_for_params([(3, "a b")])
    def time_it(self, n, text):
        work(n, 1.05 if HEAD else 1)

class Consumed:
    number = 1
    file = None

    def setup_cache(self):
        with open("made", "x") as file:
            file.write(str(HEAD))
        return HEAD

    def setup(self, cached):
        assert self.file is None and cached == HEAD
        self.file = open("made")
        work("consumed", 100 * HEAD)

    def teardown(self, cached):
        self.file = self.file.close()

    def time_read(self, cached):
        assert self.file.read() == str(HEAD)
        work("consumed")

class BadCache:
    def setup_cache(self):
        assert not HEAD, "no data"

    def time_it(self):
        work("cache")

def time_occasional():
    global calls
    calls += 1
    work("occasional", 51 if HEAD and calls % 50 == 0 else 1)

def time_hangs():
    time.sleep(60 * HEAD)

time_hangs.timeout = 1

def time_crashes():
    if HEAD:
        os._exit(3)

def time_skips():
    raise SkipNotImplemented

def timeraw_import(): return "pass"
def peakmem_it(): pass
def track_it(): return 1
"""
NEW_MODULE = "import theirs\nassert theirs.HEAD\ndef time_it(): pass"
EXTENSION = """
#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "native"};
PyMODINIT_FUNC PyInit_native(void) {
    PyObject *made = PyModule_Create(&module);
    PyModule_AddIntConstant(made, "COST", %d * FACTOR);
    return made;
}
"""
COMPILE = """
import subprocess, sys, sysconfig
include = "-I" + sysconfig.get_path("include")
subprocess.check_call(["cc", "-shared", "-fPIC", include, *sys.argv[1:], "native.c"])
"""


def config(**keys):
    return "// a comment\n" + json.dumps({"version": 1, "repo": "."} | keys)


@pytest.fixture
def project(repository, tmp_path, monkeypatch):
    shutil.rmtree(repository.path / "fastconv")
    monkeypatch.chdir(repository.path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(decide, "SCREENING_PAIRS", 2)
    monkeypatch.setattr(decide, "CONFIRMING_PAIRS", (2,))
    monkeypatch.setattr(pair, "FEWEST_BLOCKS", 2)
    return repository


def gate(*only):
    return compare.compare("main", None, [], only, [], 3, lambda _: None)


def test_benchmarks_mean_what_they_mean_in_asv(project, monkeypatch):
    # With one run to a block, the occasional cost comes out the same in every pair.
    monkeypatch.setattr(pair, "RUNS", (1,))
    monkeypatch.setattr(pair, "RUN_SECONDS", 1e-9)
    matrix = {"env_nobuild": {"FROM_MATRIX": ["first", "second"]}}
    project.commit(
        {
            "src/theirs/__init__.py": PACKAGE.format(head=False),
            "asv/asv.conf.json": config(repo="..", matrix=matrix),
            "asv/benchmarks/__init__.py": "import os, theirs; os.system('echo noise')",
            "asv/benchmarks/some.py": BENCHMARKS,
        }
    )
    changes = {"src/theirs/__init__.py": PACKAGE.format(head=True)}
    project.write(changes | {"asv/benchmarks/added.py": NEW_MODULE})
    before = project.git("status", "--short", "--untracked-files")

    outcome = gate()

    found = {finding.name.removeprefix("some."): finding for finding in outcome.findings}
    assert {name: finding.verdict for name, finding in found.items()} == {
        "Sizes.time_it n=1 text=ab": "slower",
        "Sizes.time_it n=2 text=ab": "skipped",
        "Sizes.time_it n=3 text=ab": "skipped",
        "Consumed.time_read": "same",
        "BadCache.time_it": "broken",
        "time_occasional": "slower",
        "time_hangs": "broken",
        "time_crashes": "broken",
        "time_skips": "skipped",
        "added.time_it": "new",
    }
    assert found["Sizes.time_it n=1 text=ab"].estimate.ratio == pytest.approx(1.05)
    assert found["time_occasional"].detail == "by the mean; the usual call's ratio is 1.000"
    assert found["BadCache.time_it"].detail == "setup_cache: AssertionError: no data"
    assert found["time_hangs"].detail == "no result within 1 s"
    assert "exit code 3" in found["time_crashes"].detail
    assert outcome.notes[0].endswith(": some.peakmem_it, some.timeraw_import, some.track_it")
    assert project.git("status", "--short", "--untracked-files") == before


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="it compiles C")
def test_a_compiled_extension_in_a_subfolder_with_its_own_build_command(project):
    commands = [
        "python compile.py -DFACTOR=7 -o {build_dir}/src/theirs/native.so",
        "python -c \"import backend; backend.build_wheel('{build_cache_dir}')\"",
    ]
    benchmark = (
        "from theirs.native import COST\n"
        "import itertools\n"
        "timer = itertools.count(0, COST).__next__\n"
        "number = 1\n"
        "def time_it(): pass\n"
        "def time_other(): pass\n"
    )
    project.write({"native.c": EXTENSION % 1, "compile.py": COMPILE, "src/theirs/__init__.py": ""})
    project.move_into("python")
    settings = config(
        repo="https://example.invalid/x.git",
        repo_subdir="python",
        build_command=commands,
        launch_method="spawn",
    )
    project.commit(
        {"asv.conf.json": settings, "benchmarks/__init__.py": "", "benchmarks/a.py": benchmark}
    )
    project.write({"python/native.c": EXTENSION % 2})
    (finding,) = gate("time_it").findings
    assert (finding.verdict, finding.base_seconds) == ("slower", 7)
    assert finding.head_seconds == pytest.approx(14)


def test_output_need_not_be_utf_8(project):
    benchmark = "def time_日本(): raise ValueError('≠')"
    project.commit(
        {"asv.conf.json": config(), "benchmarks/__init__.py": "", "benchmarks/a.py": benchmark}
    )
    done = subprocess.run(
        [sys.executable, "-m", "fastconv", "gate", "main"],
        env=os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
    )
    assert done.returncode == 2
    assert b"Could not measure (no case ran on both revisions): 1 skipped" in done.stdout
    assert "ValueError: ≠" in (project.path / "reports/latest/gate.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "neither an asv.conf.json nor fastconv's source"),
        ({"a/asv.conf.json": "", "b/asv.conf.json": ""}, "one of a/asv.conf.json, b/asv.conf.json"),
        ({"asv.conf.json": "{"}, r"asv\.conf\.json: "),
        ({"asv.conf.json": config()}, "its benchmark_dir, .*, is not a folder"),
        ({"a/asv.conf.json": config()}, "has no pyproject.toml or setup.py"),
    ],
)
def test_a_mistake_is_named(project, files, message):
    project.commit(files)
    with pytest.raises(BenchError, match=message):
        gate()
