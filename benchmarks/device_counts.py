"""Launches, waits and atomics of the CUDA path, counted without a GPU: `python -m benchmarks.device_counts`.

The PTX runs on the host, on the tests' device. A call of CuPy's counts as one launch, a sort included.
The times are those of our own code, with CuPy's launch left out.
"""

import sys
import timeit
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import scipy.sparse

import sparsefield as sf
from examples.mpm import two_blocks
from sparsefield.linalg.iterative.krylov import Workspace, conjugate_gradients
from sparsefield.linalg.iterative.space import Space
from sparsefield.runtime.backend import backends

ELEMENTS, CELLS, UNKNOWNS, ITERATIONS = 1024, 16_384, 256, 16
COLUMNS = "launches", "sorts", "waits", "atomics", "longest"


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


def product(device):
    builder = sf.linalg.SparseMatrixBuilder(ELEMENTS, ELEMENTS, ELEMENTS)
    builder.add_triplets(*[np.arange(ELEMENTS)] * 3)
    A, x = builder.build(), sf.ndarray(sf.f32, ELEMENTS).array
    with device.counting() as done:
        A @ x
    yield "The first `A @ x` after a build", done


def long_list(device):
    x = sf.field(sf.i32)
    sf.root.dynamic(sf.i, 1 << 20, chunk_size=1024).place(x)
    x[(1 << 20) - 1] = 1
    with device.counting() as listing:
        x.snode.tree.list_active(x.snode.level, 0)
    x.deactivate()
    with device.counting() as emptying:
        x.snode.tree.collect()
    yield "Listing a list of 2²⁰", listing
    yield "Freeing its chunks", emptying


def scatter(device):
    """Atomics for each particle, on blocks that exist."""
    x, mass, momentum = sf.Vector.field(2, sf.f32, ELEMENTS), sf.field(sf.f32), sf.Vector.field(2, sf.f32)
    sf.root.pointer(sf.ij, 8).dense(sf.ij, 8).place(mass, momentum)

    @sf.jit
    def spread():
        for p in x:
            for d in sf.static(sf.grouped(sf.ndrange(3, 3))):
                mass[int(x[p]) + d] += 1
                momentum[int(x[p]) + d] += x[p]

    for each in (1, 4, 8):
        x.from_numpy(np.stack(np.divmod(np.arange(ELEMENTS) // each, 32), axis=1))
        spread()
        with device.counting() as done:
            spread()
        done["atomics"] /= ELEMENTS
        yield f"A particle's 27 adds, with {each} to a cell in cell order", done


def python_times():
    """With launches that do nothing."""
    from sparsefield.linalg.csr.device_algebra import Multiplier

    @sf.jit
    def add(a: sf.types.ndarray(), b: sf.types.ndarray(), c: sf.types.ndarray()):
        for i in a:
            c[i] = a[i] + b[i]

    sf.init(arch=sf.cuda, enable_fallback=False)
    backends["cuda"].driver.bound = lambda *_: tuple
    a, b, c = (sf.ndarray(sf.f64, 9) for _ in range(3))
    plain, solid = (a.array, b.array, c.array), two_blocks(side=2)
    product = Multiplier(sf.linalg.SparseMatrix(9, dtype=sf.f64)._csr)
    plan = conjugate_gradients(Workspace(Space(9, np.dtype(float), True), product, None, a.array, b.array))
    cases = {
        "A launch with three CuPy arrays": lambda: add(*plain),
        "A launch with three `sf.ndarray`s": lambda: add(a, b, c),
        "A `cg` iteration, where no graph can be made": lambda: [launch() for launch in plan.iteration],
        "A step of `examples/mpm.py`": lambda: solid.advance(1),
    }
    for label, action in cases.items():
        yield label, 1e3 * min(timeit.repeat(action, number=1000, repeat=20))


def iterations(device):
    """The difference between two solves, which leaves out their start and end."""
    A = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(UNKNOWNS, UNKNOWNS))
    for method in ("cg", "bicgstab", "minres"):
        solves = []
        for limit in (2, 2, 2 + ITERATIONS):
            with device.counting() as done, warnings.catch_warnings(action="ignore"):
                getattr(sf.linalg, method)(A, np.arange(float(UNKNOWNS)), M="jacobi", maxiter=limit)
            solves.append(done)
        each = Counter({name: count / ITERATIONS for name, count in (solves[2] - solves[1]).items()})
        each["longest"] = solves[2]["longest"]
        yield f"One `{method}` iteration with Jacobi, {UNKNOWNS // 128} blocks", each


def main():
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
    import ptx_device

    ptx_device.install()
    sf.init(arch=sf.cuda, enable_fallback=False)
    print(f"| Work | {' | '.join(name.title() for name in COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
    for cases in (assembly, product, reduction, long_list, scatter, iterations):
        for label, counts in cases(ptx_device.device):
            print(f"| {label} | {' | '.join(f'{round(counts[name], 2):,g}' for name in COLUMNS)} |")
    print("\n| Work | µs of Python |\n|---|--:|")
    for label, microseconds in python_times():
        print(f"| {label} | {microseconds:.1f} |")


if __name__ == "__main__":
    main()
