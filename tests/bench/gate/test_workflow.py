"""The pull-request script, with a stand-in for the command that it runs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[3] / ".github/gate.sh"


@pytest.mark.skipif(sys.platform == "win32", reason="the job runs on Linux")
def test_it_gates_against_the_merge_base_with_the_trailers(repository, tmp_path):
    fork = repository.commit({}, "Start\n\nAccept-Slowdown: not of this branch")
    repository.commit({}, "Move main on")
    repository.git("switch", "--create", "branch", fork)
    repository.commit({}, "Trade speed\n\nAccept-Slowdown: toeplitz *=7x7 $(date)")
    repository.commit({}, "Tidy")
    (tmp_path / "fastconv").write_text('#!/bin/sh\nprintf "%s\\n" "$@" > "$5/gate.md"; exit 1')
    (tmp_path / "fastconv").chmod(0o755)
    summary = tmp_path / "summary"
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "GITHUB_STEP_SUMMARY": str(summary)}

    done = subprocess.run(
        ["bash", SCRIPT, "main", tmp_path], cwd=repository.path, env=os.environ | variables
    )

    assert done.returncode == 1
    expected = ["gate", fork, "HEAD", "--out", str(tmp_path), "--accept=toeplitz *=7x7 $(date)"]
    assert summary.read_text().splitlines() == expected
