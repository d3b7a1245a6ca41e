"""How generated kernels are spelt and called in Warp."""

import numpy as np
import warp as wp

from benchmarks.generated import Spelling

SPELLING = Spelling(
    prelude="import warp as wp\nwp.set_module_options({'max_unroll': 1_000_000})",
    kernel="@wp.kernel\ndef kernel(x: wp.array2d(dtype=float), y: wp.array2d(dtype=float)):\n"
    "        i = wp.tid()",
    func="@wp.func\ndef {name}(A: wp.mat33, B: wp.mat33):",
    matrix="wp.mat33({}, {}, {}, {}, {}, {}, {}, {}, {})",
    unrolled="range({})",
)


def prepare(kernel: wp.Kernel, values: np.ndarray) -> tuple:
    x, y = wp.array(values), wp.zeros(values.shape, dtype=float)
    return lambda: wp.launch(kernel, dim=len(values), inputs=[x, y]), y.numpy
