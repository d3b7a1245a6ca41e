"""NVIDIA's assembler, which needs no device."""

import re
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


def registers_and_spills(ptx, folder):
    """The most registers of any kernel for `sm_90`, and the bytes that are spilled."""
    (folder / "k.ptx").write_text(ptx)
    command = [PTXAS, "-v", "-arch=sm_90", "k.ptx", "-o", "k.cubin"]
    report = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    registers, spills = (re.findall(rf"(\d+) {unit}", report) for unit in ("registers", "bytes spill"))
    return max(map(int, registers)), sum(map(int, spills))
