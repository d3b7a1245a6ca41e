"""NVIDIA's assembler, which needs no device."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

PTXAS = next(Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/ptxas"), None) or shutil.which("ptxas")


def assert_assembles(ptx, folder, architecture="sm_90"):
    (folder / "k.ptx").write_text(ptx)
    command = [PTXAS, f"-arch={architecture}", "k.ptx", "-o", "k.cubin"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
