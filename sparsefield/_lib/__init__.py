"""Where programs written for Taichi look for its native core."""

from sparsefield._lib import core

__all__ = ["core"]
