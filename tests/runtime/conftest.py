"""Running a script as a user would: in a process of its own, with a cache of its own."""

import os
import subprocess
import sys
import textwrap

import pytest


class Scripts:
    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text))

    def start(self, *arguments, **variables):
        """A variable given as None is removed from the environment."""
        chosen = {"SPARSEFIELD_CACHE_DIR": self.cache, "PYTHONDONTWRITEBYTECODE": 1, **variables}
        environment = {name: str(value) for name, value in (os.environ | chosen).items() if value is not None}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, *arguments], cwd=self.folder, env=environment, **options)

    def finish(self, process, status=0):
        try:
            out, errors = process.communicate(timeout=120)
        finally:
            process.kill()
        assert (process.returncode, errors) == (status, "")
        return out.strip()

    def run(self, *arguments, **variables):
        return self.finish(self.start(*arguments, **variables))


@pytest.fixture
def scripts(tmp_path):
    return Scripts(tmp_path)
