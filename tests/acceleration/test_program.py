"""`fastconv run` starts a program as `python` does."""

import os

import pytest

from tests.acceleration.test_patching import IS_ACCELERATED
from tests.checks import ROOT, run_python

PROGRAM = f"""
import atexit, pickle, sys
if "-q" not in sys.argv:
    from statistics import of_its_own
def late():
    print(pickle.loads(pickle.dumps(late)) is late, {IS_ACCELERATED})
atexit.register(late)
print(__name__, __file__, sys.argv, sys.path[0], sys.stdout.errors)
if "--fail" in sys.argv:
    raise OSError("from the program")
sys.exit(3)
"""


@pytest.mark.parametrize(
    "command", [["{}/job.py", "--report", "-h"], ["-m", "job", "-q", "--fail"], ["{}", "a b"]]
)
def test_a_program_sees_what_it_would_under_python(tmp_path, command):
    neighbours = {} if "-m" in command else {"statistics": "of_its_own = 1"}
    for name, text in ({"job": PROGRAM, "__main__": PROGRAM} | neighbours).items():
        (tmp_path / f"{name}.py").write_text(text)
    command = [word.format(tmp_path).replace("/", os.sep) for word in command]
    path = {"PYTHONPATH": str(tmp_path)} if "-m" in command else {"PYTHONPATH": str(ROOT)}
    plain = run_python(*command, **path)
    ours = run_python("-m", "fastconv", "run", "--report", *command, **path)
    assert plain.stdout.endswith("True False\n")
    assert ours.stdout == plain.stdout.replace("True False", "True True")
    assert ours.returncode == plain.returncode != 0
    assert ours.stderr.startswith(plain.stderr + "Served by fastconv")
    assert "scipy.ndimage.uniform_filter1d" in ours.stderr


def test_a_missing_script_is_named():
    process = run_python("-m", "fastconv", "run", "absent.py")
    assert (process.returncode, process.stderr) == (2, "fastconv: there is no script absent.py\n")
