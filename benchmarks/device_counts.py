"""Launches, waits and atomics of the CUDA path, counted without a GPU: `python -m benchmarks.device_counts`.

The PTX runs on the host, on the tests' device. A call of CuPy's counts as one launch, a sort included.
"""

import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import scipy.sparse

import sparsefield as sf

ELEMENTS, CELLS, UNKNOWNS, ITERATIONS = 1024, 16_384, 256, 16
COLUMNS = "launches", "sorts", "waits", "atomics"


def assembly(device):
    @sf.jit
    def fill(A):
        for e in range(ELEMENTS):
            for a, b in sf.ndrange(8, 8):
                A[e + a, e + b] += 1

    builder = sf.linalg.SparseMatrixBuilder(ELEMENTS + 8, ELEMENTS + 8, 64 * ELEMENTS)
    for case in ("a new pattern", "a repeated pattern"):
        with device.counting() as filling:
            fill(builder)
        with device.counting() as building:
            builder.build()
        yield f"`build()` of {64 * ELEMENTS:,} triplets, {case}", building
    yield f"{ELEMENTS // 32} warps of elements with 64 triplets", filling


def reduction(device):
    x, total = sf.field(sf.f32, CELLS), sf.field(sf.f32, ())
    x.fill(1)

    @sf.jit
    def add_up():
        for i in x:
            total[None] += x[i]

    with device.counting() as done:
        add_up()
    yield f"A sum over {CELLS // 128} blocks", done


def iterations(device):
    """The difference between two solves, which leaves out their start and end."""
    A = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(UNKNOWNS, UNKNOWNS))
    for method in ("cg", "bicgstab", "minres"):
        solves = []
        for limit in (2, 2 + ITERATIONS):
            with device.counting() as done, warnings.catch_warnings(action="ignore"):
                getattr(sf.linalg, method)(A, np.arange(float(UNKNOWNS)), M="jacobi", maxiter=limit)
            solves.append(done)
        each = Counter({name: count / ITERATIONS for name, count in (solves[1] - solves[0]).items()})
        yield f"One `{method}` iteration with Jacobi, {UNKNOWNS // 128} blocks", each


def main():
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
    import ptx_device

    ptx_device.install()
    sf.init(arch=sf.cuda, enable_fallback=False)
    print(f"| Work | {' | '.join(name.title() for name in COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
    for cases in (assembly, reduction, iterations):
        for label, counts in cases(ptx_device.device):
            print(f"| {label} | {' | '.join(f'{round(counts[name], 2):,g}' for name in COLUMNS)} |")


if __name__ == "__main__":
    main()
