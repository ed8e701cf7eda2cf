import os

import pytest

from fastconv.bench.case import BenchError
from fastconv.bench.gate import revisions
from fastconv.bench.gate.revisions import Project, Revision, build, resolve


def installed(made):
    return {file.name: file.read_text() for file in (made.site / "fastconv").glob("*.py")}


def snapshot(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def test_each_side_gets_its_own_files_and_the_checkout_is_untouched(
    repository, tmp_path, monkeypatch
):
    repository.commit({".gitignore": "ignored.py", "fastconv/gone.py": "1", "fastconv/a.py": "1"})
    repository.write({"fastconv/a.py": "2"})
    repository.git("add", "--all")
    repository.write({"fastconv/a.py": "3", "fastconv/new.py": "3", "fastconv/ignored.py": "3"})
    (repository.path / "fastconv/gone.py").unlink()
    before = snapshot(repository.path)
    monkeypatch.setenv("GIT_DIR", str(repository.path / ".git"))  # as in a hook

    sides = [resolve(repository.path, name) for name in ("main", None)]
    base, head = (build(Project(repository.path), side, tmp_path / "cache") for side in sides)

    assert installed(base) == {"__init__.py": "", "a.py": "1", "gone.py": "1"}
    assert installed(head) == {"__init__.py": "", "a.py": "3", "new.py": "3"}
    assert base.compile_cache != head.compile_cache
    assert snapshot(repository.path) == before

    # Once committed, the same files find the build that the working tree left.
    commit = repository.commit({})
    (head.site / "mark").touch()
    again = build(Project(repository.path), resolve(repository.path, commit), tmp_path / "cache")
    assert (again.site / "mark").exists()


def test_a_failed_build_says_why_and_leaves_nothing(repository, tmp_path):
    commit = repository.commit({"backend.py": "raise RuntimeError('no compiler')"})
    with pytest.raises(BenchError, match=r"(?s)the build of main failed.*no compiler"):
        build(Project(repository.path), Revision("main", commit), tmp_path / "cache")
    assert not any((tmp_path / "cache").iterdir())


def test_a_build_finds_its_version_in_git_and_its_submodules(repository, tmp_path):
    inner = type(repository)(repository.path / "src/inner")
    inner.commit({"a.py": "1"})
    describe = "import subprocess\nopen('fastconv/v.py', 'wb').write(subprocess.check_output({}))"
    backend = (repository.path / "backend.py").read_text()
    repository.commit({"backend.py": backend + describe.format(["git", "describe", "--tags"])})
    repository.git("tag", "v7")
    inner.commit({"a.py": "2"})
    for name, text in ("v7", "1"), (None, "2"):
        made = build(Project(repository.path), resolve(repository.path, name), tmp_path / "cache")
        assert installed(made)["v.py"] == "v7\n"
        assert (made.site / "inner/a.py").read_text() == text


def test_names_resolve_as_in_git(repository):
    first, second = repository.commit({}, "First"), repository.commit({}, "Second")
    repository.git("tag", "--annotate", "v1", "--message", "A release", first)
    names = "v1", "HEAD~1", ":/First", "main", second[:7]
    assert [resolve(repository.path, name).commit for name in names] == [first] * 3 + [second] * 2


@pytest.mark.parametrize("name", ["nope", "", "--all", "HEAD~5", "HEAD:backend.py"])
def test_a_bad_revision_is_named(repository, name):
    repository.commit({})
    with pytest.raises(BenchError, match="is not a commit of"):
        resolve(repository.path, name)


def test_a_range_is_told_to_be_two_arguments(repository):
    repository.commit({})
    repository.commit({})
    with pytest.raises(BenchError, match="as two arguments"):
        resolve(repository.path, "HEAD~1..HEAD")


def test_a_shallow_clone_is_told_how_to_deepen(repository, tmp_path):
    repository.commit({})
    repository.commit({})
    repository.git("clone", "--depth=1", repository.path.as_uri(), tmp_path / "clone")
    with pytest.raises(BenchError, match="shallow clone: run `git fetch --unshallow`"):
        resolve(tmp_path / "clone", "HEAD~1")


def test_only_the_oldest_builds_are_dropped(tmp_path):
    names = [f"build-{number:016x}" for number in range(revisions.KEPT_BUILDS + 2)]
    for age, name in enumerate([*names, "build-of-the-user"]):
        (tmp_path / name).mkdir()
        os.utime(tmp_path / name, (1000 - age, 1000 - age))
    revisions.drop_old_builds(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {*names[:-2], "build-of-the-user"}
