"""Random vectors with which a factorization tests itself. They are the same on every run."""

from __future__ import annotations

from typing import Any

import numpy as np


def probes(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Values with mean 0 and variance 1."""
    values = np.random.default_rng(0).random(shape, dtype)
    values -= 0.5
    values *= 12**0.5
    return values
