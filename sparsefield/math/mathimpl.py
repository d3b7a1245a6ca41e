"""Where Taichi defines the names of `sf.math`."""

from sparsefield.math import *  # noqa: F403
from sparsefield.math import __all__ as __all__
