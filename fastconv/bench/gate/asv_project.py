"""Where an asv configuration says that its project is, and how to build it."""

import os
import shutil
import site
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from asv.config import Config
from asv.util import interpolate_command

from ..case import BenchError
from .revisions import Project, find_repository, git, pip_install, run_build_step

BUILD_FILES = "pyproject.toml", "setup.py"


@dataclass(frozen=True, kw_only=True)
class AsvProject(Project):
    commands: list[str]  # `build_command`, which leaves a wheel
    variables: dict[str, str]  # of the environment

    @classmethod
    def from_config(cls, config: Config, home: Path) -> Self:
        """`home` is the configuration's folder."""
        # `repo` may be a URL, of which the enclosing repository is taken to be a clone.
        local = (home / os.path.expanduser(config.repo)).resolve()
        repository = find_repository(local if local.is_dir() else home)
        folder = (local if local.is_dir() else repository) / config.repo_subdir
        commands = config.build_command or []
        if not (commands or any((folder / name).is_file() for name in BUILD_FILES)):
            raise BenchError(
                f"{folder} has no {' or '.join(BUILD_FILES)}; `repo` and `repo_subdir` "
                "in asv.conf.json must lead to the project, in a clone on this machine"
            )
        variables = {"ASV": "true", "ASV_PROJECT": config.project, "ASV_CONF_DIR": str(home)}
        return cls(
            repository,
            folder.relative_to(repository),
            commands=[commands] if isinstance(commands, str) else commands,
            variables=variables | matrix_variables(config, "env"),
        )

    def install(self, source: Path, site: Path) -> None:
        environment, wheels = os.environ | self.variables, site.parent.with_name("wheels")
        if self.commands:
            wheels.mkdir()
            self._run_commands(source, wheels, environment)
        built = list(wheels.glob("*.whl"))
        pip_install(built[0] if len(built) == 1 else source, site, environment)

    def _run_commands(self, source: Path, wheels: Path, environment: dict[str, str]) -> None:
        """In a virtualenv that sees this one's packages, since they may install their own tools."""
        home = wheels.with_name("env")
        virtualenv = sys.executable, "-m", "virtualenv", "--no-periodic-update", "--no-setuptools"
        run_build_step([*virtualenv, home], wheels)
        paths = sysconfig.get_paths("venv", {"base": str(home), "platbase": str(home)})
        Path(paths["purelib"], "outer.pth").write_text("\n".join(site.getsitepackages()))
        path = os.pathsep.join([paths["scripts"], *os.get_exec_path()])
        places = {"ASV_BUILD_DIR": source, "ASV_BUILD_CACHE_DIR": wheels, "ASV_ENV_DIR": home}
        ours = self.variables | {name: str(place) for name, place in places.items()}
        ours["ASV_COMMIT"] = git(source, "rev-parse", "HEAD")
        fields = {name.removeprefix("ASV_").lower(): value for name, value in ours.items()}
        for command in self.commands:
            (program, *arguments), variables, codes, directory = interpolate_command(
                command, fields
            )
            run_build_step(
                [shutil.which(program, path=path) or program, *arguments],
                source / (directory or ""),
                environment | ours | {"PATH": path, "VIRTUAL_ENV": str(home)} | variables,
                codes,
            )


def matrix_variables(config: Config, section: str) -> dict[str, str]:
    """The environment variables in a section of `matrix`, each with its first value."""
    listed = config.matrix.get(section, {}).items()
    first = {name: (v or [""])[0] if isinstance(v, list) else v for name, v in listed}
    return {name: value for name, value in first.items() if value is not None}
