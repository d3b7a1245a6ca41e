"""The build backend: setuptools', with the routines compiled first. It imports nothing of the package.

`SPARSEFIELD_PRECOMPILE` lists the targets, or is `none`. By default a wheel gets all of them, since it may
travel, and an editable install only this processor.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tomllib
from pathlib import Path

from setuptools import build_meta
from setuptools.build_meta import build_sdist as build_sdist
from setuptools.build_meta import get_requires_for_build_sdist as get_requires_for_build_sdist
from setuptools.build_meta import prepare_metadata_for_build_editable as prepare_metadata_for_build_editable
from setuptools.build_meta import prepare_metadata_for_build_wheel as prepare_metadata_for_build_wheel

Options = dict[str, str | list[str] | None] | None
_ROOT = Path(__file__).resolve().parents[2]
_CHOSEN = os.environ.get("SPARSEFIELD_PRECOMPILE", "").replace(",", " ").split()


def _precompile(*usual: str) -> None:
    if _CHOSEN == ["none"]:
        return
    path = os.pathsep.join(filter(None, [str(_ROOT), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "sparsefield.building", *(_CHOSEN or usual)]
    if subprocess.run(command, env={**os.environ, "PYTHONPATH": path}).returncode:
        if _CHOSEN:
            raise RuntimeError(f"the routines could not be compiled for {', '.join(_CHOSEN)}")
        print(
            "warning: the routines could not be compiled now; each will be at its first use", file=sys.stderr
        )


def get_requires_for_build_wheel(config_settings: Options = None) -> list[str]:
    project = tomllib.loads((_ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    return [] if _CHOSEN == ["none"] else list(project["dependencies"])


get_requires_for_build_editable = get_requires_for_build_wheel


def build_wheel(
    wheel_directory: str, config_settings: Options = None, metadata_directory: str | None = None
) -> str:
    _precompile("native", "avx512", "avx2")
    return str(build_meta.build_wheel(wheel_directory, config_settings, metadata_directory))


def build_editable(
    wheel_directory: str, config_settings: Options = None, metadata_directory: str | None = None
) -> str:
    _precompile("native")
    return str(build_meta.build_editable(wheel_directory, config_settings, metadata_directory))
