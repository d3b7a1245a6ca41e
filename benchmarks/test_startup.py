"""A whole process that runs one kernel, with the compile cache filled and with it off."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.libraries("sparsefield", "taichi", "quadrants", "warp", "numba")
@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_process(library, measure, cache):
    script = Path(__file__).parent / "programs" / f"start_{library.dialect}.py"
    command = [sys.executable, script, cache, library.package]

    def run():
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    assert "42" in measure(f"start-up: {cache}", run, size="whole process", rounds=3).splitlines()
