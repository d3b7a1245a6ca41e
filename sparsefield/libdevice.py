"""Finding libdevice, the bitcode of CUDA's math functions."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

# NVIDIA's installer, Debian's package and Arch's.
USUAL_TOOLKITS = ("/usr/local/cuda", "/usr/lib/cuda", "/opt/cuda")


def _candidates() -> Iterator[Path]:
    try:
        from cuda.pathfinder import find_bitcode_lib

        yield Path(find_bitcode_lib("device"))
    except (ImportError, RuntimeError):
        pass
    compiler = shutil.which("nvcc")
    named = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH")]
    for toolkit in (*named, compiler and Path(compiler).resolve().parent.parent, *USUAL_TOOLKITS):
        if toolkit:
            yield Path(toolkit, "nvvm", "libdevice", "libdevice.10.bc")


def find() -> Path:
    """In NVIDIA's wheels, a conda environment, or a toolkit on the system."""
    for path in _candidates():
        if path.is_file():
            return path
    raise RuntimeError(
        "CUDA's math functions need libdevice, which was not found; "
        "install sparsefield's cuda12 or cuda13 extra, or set CUDA_HOME to a CUDA toolkit"
    )
