"""How generated kernels are spelt and called in Taichi's language."""

from collections.abc import Callable

import numpy as np

import sparsefield as sf
from benchmarks.generated import Spelling

SPELLING = Spelling(
    prelude="import sparsefield as sf",
    kernel="@sf.kernel\ndef kernel(x: sf.template(), y: sf.template()):\n    for i in range(x.shape[0]):",
    func="@sf.func\ndef {name}(A, B):",
    matrix="sf.Matrix([[{}, {}, {}], [{}, {}, {}], [{}, {}, {}]])",
    unrolled="sf.static(range({}))",
)


def prepare(kernel: Callable, values: np.ndarray) -> tuple:
    """A function that calls the kernel, and a function that returns its output."""
    x, y = (sf.field(sf.f32, shape=values.shape) for _ in range(2))
    x.from_numpy(values)
    return lambda: kernel(x, y), y.to_numpy
