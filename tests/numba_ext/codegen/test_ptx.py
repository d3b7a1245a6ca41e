"""What is emitted for the device. None of this needs one."""

import re

import numpy as np
import pytest
from ptxas import PTXAS, assert_assembles, registers_and_spills

import sparsefield as sf
from sparsefield.frontend import raw
from sparsefield.routines import device_collection, device_listing
from sparsefield.runtime.routine import Routine

pytestmark = pytest.mark.cpu_only


def in_loops(ptx):
    """The instructions that lie between a label and a later branch back to it."""
    lines, labels, inside = ptx.splitlines(), {}, set()
    for number, line in enumerate(lines):
        if match := re.match(r"(\$L\w+):", line):
            labels[match[1]] = number
        elif (match := re.search(r"bra(?:\.uni)?\s+(\$L\w+)", line)) and match[1] in labels:
            inside.add((labels[match[1]], number))
    innermost = [(a, b) for a, b in inside if not any(a < c and d <= b for c, d in inside)]
    return "\n".join(line for a, b in innermost for line in lines[a:b])


def representative_kernels():
    grid, cells, members = sf.Vector.field(2, sf.f32), sf.field(sf.f64), sf.field(sf.i32)
    blocks = sf.root.pointer(sf.ij, 8)
    blocks.dense(sf.ij, 3).place(grid)
    blocks.bitmasked(sf.ij, 3).place(cells)
    blocks.dynamic(sf.k, 100).place(members)
    builder = sf.linalg.SparseMatrixBuilder(24, 24, max_num_triplets=100, dtype=sf.f64)

    @sf.jit
    def structure(n: sf.i32):
        for p in range(n):
            grid[p % 24, p // 24] += [1, sf.random()]
            members[p % 8, 0].append(p)
        for i, j, k in members:
            cells[i, j] = sf.max(cells[i, j], members[i, j, k])
        for i, j in blocks:
            if not sf.is_active(cells, [i, j]):
                sf.deactivate(blocks, [i, j])
        if n > 0:
            for i, j in cells:
                print(i, j, cells[i, j])

    @sf.jit
    def mathematics(a: sf.types.ndarray(), K: sf.types.sparse_matrix_builder()) -> sf.f64:
        total, least, product = sf.f64(0), 1 << 30, 1.0
        for i in a:
            U, S, V = sf.svd(sf.Matrix([[a[i], 1, 0], [0, sf.sin(a[i]), 2], [sf.exp(a[i]), 0, 1]]))
            total += S[0, 0] ** sf.f64(a[i])
            sf.atomic_min(least, i // int(a[0]))
            product *= sf.atan2(a[i], 2)
            K[i, i] += total
        return total + least + product

    yield structure.inspect_ptx(5)
    yield mathematics.inspect_ptx(np.ones(4, np.float32), builder)
    root = blocks.level.layout.levels[0]
    yield Routine(device_collection.collect_in_parallel, arch="cuda").inspect_ptx(root, 0)
    for field in (grid, cells, members):
        yield Routine(device_listing.list_in_parallel, arch="cuda").inspect_ptx(
            field.snode.level.anchor, 0, 0, 0
        )


@pytest.mark.skipif(PTXAS is None, reason="ptxas comes with the dev extra on Linux")
def test_ptxas_accepts_a_representative_set(tmp_path):
    for ptx in representative_kernels():
        assert ".entry stage" in ptx
        for architecture in ("sm_80", "sm_90"):
            assert_assembles(ptx, tmp_path, architecture)


@pytest.mark.parametrize("dtype", [sf.f32, sf.f64])
def test_float_adds_are_native(init, dtype):
    """Recording a fault takes a swap too."""
    init(out_of_bounds="zero")
    x, target = sf.field(dtype, 16), sf.field(sf.i32, 1000)

    @sf.jit
    def scatter():
        for p in target:
            x[target[p]] += 0.5

    ptx = scatter.inspect_ptx()
    body = ptx[ptx.index(".entry") :]
    assert re.search(rf"(atom|red)[.\w]*\.global\.add\.{dtype}", body)
    assert ".cas." not in body


def test_a_reduction_crosses_the_block_and_leaves_no_atomic_in_its_loop():
    x = sf.field(sf.f32, 1000)

    @sf.jit
    def total():
        result = 0.0
        for i in x:
            result += x[i]
        return result

    ptx = total.inspect_ptx()
    assert ptx.count("shfl.sync.down") == 5 and ptx.count("bar.sync") == 2
    assert "ld.global" in in_loops(ptx)
    assert not re.search(r"\b(atom|red)\.", in_loops(ptx))


@pytest.mark.parametrize("is_optimised", [True, False])
def test_hoisted_loads_are_outside_their_loop(init, is_optimised):
    init(advanced_optimization=is_optimised)
    v, out = sf.field(sf.f64, 512), sf.field(sf.f64, 512)
    d = sf.field(sf.f32, 512)

    @sf.jit
    def in_place():
        for i in range(512):
            for j in range(512):
                out[i] += v[i] * d[j]

    loop = in_loops(in_place.inspect_ptx())
    assert re.search(r"ld\.global[.\w]*\.[bf]32", loop)
    assert bool(re.search(r"(ld|st|atom|red)[.\w]*\.global[.\w]*\.[bf]64", loop)) != is_optimised


def test_triplets_take_one_counter_update_for_a_warp():
    @sf.jit
    def fill(A: sf.types.sparse_matrix_builder()):
        for i in range(8):
            A[i, i] += 1

    ptx = fill.inspect_ptx(sf.linalg.SparseMatrixBuilder(8, 8, max_num_triplets=8))
    assert "match.any.sync" in ptx and "shfl.sync.idx" in ptx


def test_inspect_ptx_follows_the_latest_call_and_keeps_no_array_alive():
    @sf.jit
    def double(f: sf.template(), a, by):
        for i in f:
            f[i] = a[i] * by

    x, a = sf.field(sf.f64, 4), np.ones(4)
    double(x, a, 2.0)
    a.resize(5, refcheck=True)
    assert re.search(r"mul[.\w]*\.f64", double.inspect_ptx())


@pytest.mark.parametrize(
    ("ordering", "steps"),
    [
        ("monotonic", "atom"),
        ("acquire", "atom fence"),
        ("release", "fence atom"),
        ("seq_cst", "fence atom fence"),
    ],
)
def test_an_ordered_update_keeps_its_ordering(ordering, steps):
    def update(address):
        return raw.fetch("add", sf.i64, address, 1, ordering)

    assert re.findall(r"\b(fence|atom)\.", Routine(update, arch="cuda").inspect_ptx(0)) == steps.split()


def test_without_fast_math_ptxas_may_fuse_nothing(init):
    """It contracts a multiply and an add unless they name their rounding."""
    init(fast_math=False)

    @sf.jit
    def difference(a):
        for i in a:
            a[i] = a[i] * a[0] - a[1] * a[2]

    operations = re.findall(
        r"\b(?:add|sub|mul|fma)[.\w]*\.f32", difference.inspect_ptx(np.ones(4, np.float32))
    )
    assert set(operations) == {"mul.rn.f32", "sub.rn.f32"}


@pytest.mark.skipif(not PTXAS, reason="needs ptxas")
def test_a_sparse_scatter_takes_few_registers(tmp_path):
    x, v, C = (
        sf.Vector.field(2, float, 999),
        sf.Vector.field(2, float, 999),
        sf.Matrix.field(2, 2, float, 999),
    )
    mass, momentum = sf.field(float), sf.Vector.field(2, float)
    sf.root.pointer(sf.ij, 16).dense(sf.ij, 8).place(mass, momentum)

    @sf.jit
    def scatter():
        for p in x:
            corner = int(x[p] - 0.5)
            t = x[p] - corner
            w = [0.5 * (1.5 - t) ** 2, 0.75 - (t - 1) ** 2, 0.5 * (t - 0.5) ** 2]
            for d in sf.static(sf.grouped(sf.ndrange(3, 3))):
                weight = w[d[0]].x * w[d[1]].y
                mass[corner + d] += weight
                momentum[corner + d] += weight * (v[p] + C[p] @ (d - t))

    registers, spills = registers_and_spills(scatter.inspect_ptx(), tmp_path)
    assert registers <= 72 and not spills
