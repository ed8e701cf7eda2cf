import os
import subprocess

import pytest

# A build backend in the repository itself, so that a build fetches nothing.
PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """
import glob, os, zipfile

def build_wheel(directory, config_settings=None, metadata_directory=None):
    name, info = "fastconv-0-py3-none-any.whl", "fastconv-0.dist-info"
    with zipfile.ZipFile(f"{directory}/{name}", "w") as wheel:
        for file in glob.glob("fastconv/*.py") + glob.glob("src/*/*.*"):
            wheel.write(file, file.removeprefix("src" + os.sep))
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: fastconv\\nVersion: 0\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return name
"""


class Repository:
    """A tiny project that installs a package named fastconv, and any in src/."""

    def __init__(self, path):
        self.path = path
        self.write({"pyproject.toml": PYPROJECT, "backend.py": BACKEND, "fastconv/__init__.py": ""})
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        identity = "-c", "user.name=Test", "-c", "user.email=test@example.com"
        environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        command = ["git", *identity, *arguments]
        return subprocess.check_output(command, cwd=self.path, env=environment, text=True).strip()

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text, encoding="utf-8")

    def move_into(self, folder):
        """Make the project a folder of the repository."""
        files = [file for file in self.path.iterdir() if file.name != ".git"]
        (self.path / folder).mkdir(parents=True)
        for file in files:
            file.rename(self.path / folder / file.name)

    def commit(self, files, message="A change"):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "a project")
