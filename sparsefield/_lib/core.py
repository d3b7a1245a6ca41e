"""Which back ends there are, as Taichi's examples ask it."""

import sys
from importlib.util import find_spec

from sparsefield.dtypes import DataType
from sparsefield.runtime.backend import backend_for

__all__ = ["GGUI_AVAILABLE", "DataType", "with_cuda", "with_metal", "with_opengl", "with_vulkan"]

taichi_python = sys.modules[__name__]
GGUI_AVAILABLE = find_spec("pygfx") is not None


def with_cuda() -> bool:
    """Whether kernels can run on a CUDA device here."""
    try:
        backend_for("cuda")
    except RuntimeError:
        return False
    return True


def with_vulkan() -> bool:
    """Kernels never run on Vulkan, Metal or OpenGL."""
    return False


with_metal = with_opengl = with_vulkan
