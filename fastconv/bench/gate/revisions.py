"""Install revisions of a git repository side by side, without touching the checkout."""

import contextlib
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..case import BenchError

KEPT_BUILDS = 8
SUBMODULE = "160000"  # git's file mode for one
# A git hook sets these, and they would turn a command meant for a copy on the user's repository.
GIT_PLACES = "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"


@dataclass(frozen=True)
class Project:
    """What pip installs: a folder of a repository."""

    repository: Path = field(repr=False)  # the repr and the files tell builds apart
    folder: Path = Path()  # from the repository's root

    def install(self, source: Path, site: Path) -> None:
        """Install `source`, a copy of the folder, in `site`."""
        pip_install(source, site)


def pip_install(source: Path, site: Path, environment: Mapping[str, str] | None = None) -> None:
    # Both revisions run on this environment's packages, so only their own code differs.
    pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"
    run_build_step([*pip, site, source], site.parent, environment)


def run_build_step(
    command: Sequence[str | Path],
    directory: Path,
    environment: Mapping[str, str] | None = None,
    good_codes: Container[int] | None = (0,),  # None is any
) -> None:
    done = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True, errors="replace"
    )
    if good_codes and done.returncode not in good_codes:
        raise BenchError(done.stderr.strip() or done.stdout.strip())


@dataclass(frozen=True)
class Revision:
    """A commit under the name that the user gave it, or the working tree (no commit)."""

    name: str
    commit: str | None


@dataclass(frozen=True)
class Build:
    """An installed revision, with a compile cache that no other revision shares."""

    root: Path

    @property
    def site(self) -> Path:
        return self.root / "site"

    @property
    def compile_cache(self) -> Path:
        return self.root / "compiled"


def cache_directory() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(home, "fastconv", "gate").resolve()


def find_repository(start: Path) -> Path:
    return Path(git(start, "rev-parse", "--show-toplevel"))


def resolve(repository: Path, name: str | None) -> Revision:
    if name is None:
        return Revision("working tree", None)
    try:
        found = git(repository, "rev-parse", "--verify", "--end-of-options", name)
        return Revision(name, git(repository, "rev-parse", "--verify", f"{found}^{{commit}}"))
    except BenchError:
        problem = f"{name!r} is not a commit of {repository}"
    if ".." in name:
        problem += "; give BASE and HEAD as two arguments, not as a range"
    elif git(repository, "rev-parse", "--is-shallow-repository") == "true":
        problem += (
            ", which is a shallow clone: run `git fetch --unshallow`,"
            " or give actions/checkout `fetch-depth: 0`"
        )
    raise BenchError(problem)


def build(project: Project, revision: Revision, cache: Path) -> Build:
    """Install the revision under `cache`, or find the same files already installed there."""
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        source, staged = Path(scratch, "source"), Build(Path(scratch, "build"))
        _export(project.repository, revision.commit, source)
        root = cache / f"build-{_digest(source, project)}"
        if not root.exists():
            if not (source / project.folder).is_dir():
                raise BenchError(f"{revision.name} has no folder {project.folder}")
            with contextlib.suppress(BenchError):  # a build that needs it will say so
                _add_history(project.repository, revision.commit, source)
            staged.root.mkdir()
            try:
                project.install(source / project.folder, staged.site)
            except (BenchError, OSError) as error:
                raise BenchError(f"the build of {revision.name} failed:\n{error}") from error
            try:
                staged.root.rename(root)
            except OSError:
                if not root.exists():  # otherwise a concurrent build of the same files won
                    raise
    os.utime(root)
    return Build(root)


def drop_old_builds(cache: Path) -> None:
    builds = sorted(cache.glob("build-" + "[0-9a-f]" * 16), key=lambda root: root.stat().st_mtime)
    for root in builds[:-KEPT_BUILDS]:
        shutil.rmtree(root, ignore_errors=True)


def git(directory: Path, *arguments: str, **environment: str) -> str:
    inherited = {name: value for name, value in os.environ.items() if name not in GIT_PLACES}
    done = subprocess.run(
        ["git", *arguments], cwd=directory, env=inherited | environment, capture_output=True
    )
    if done.returncode:
        raise BenchError(f"git {arguments[0]} in {directory}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).rstrip("\n")


def _export(repository: Path, commit: str | None, source: Path) -> None:
    """Copy the files of a commit or the working tree, with the submodules that are checked out."""
    source.mkdir(parents=True, exist_ok=True)
    if commit:
        index = f"{source}.index"  # our own, so that the user's staged changes stay
        git(repository, "read-tree", commit, GIT_INDEX_FILE=index)
        git(repository, "checkout-index", "--all", f"--prefix={source}/", GIT_INDEX_FILE=index)
        os.remove(index)
        for entry in git(repository, "ls-tree", "-rz", commit).split("\0"):
            facts, _, name = entry.partition("\t")
            if facts.startswith(SUBMODULE) and (repository / name / ".git").exists():
                _export(repository / name, facts.split()[-1], source / name)
        return
    listed = git(repository, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in filter(None, set(listed.split("\0"))):
        path = repository / name
        if path.is_file() or path.is_symlink():  # a tracked file may have been deleted
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, source / name, follow_symlinks=path.is_file())
        elif (path / ".git").exists():
            _export(path, None, source / name)


def _add_history(repository: Path, commit: str | None, source: Path) -> None:
    """Make the copy a clone, since many builds ask git for their version."""
    commit, clone = commit or git(repository, "rev-parse", "HEAD"), source.with_name("clone")
    git(repository, "clone", "--shared", "--no-checkout", "--origin=origin", ".", str(clone))
    (clone / ".git").rename(source / ".git")
    git(source, "fetch", "--update-shallow", "origin", commit)  # a shallow clone shares nothing
    git(source, "reset", commit, "--")


def _digest(source: Path, project: Project) -> str:
    digest = hashlib.sha256(ascii((sys.version, sys.prefix, project)).encode())
    for file in sorted(source.rglob("*")):
        if file.is_file():
            digest.update(os.fsencode(file.relative_to(source)))
            digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()[:16]
