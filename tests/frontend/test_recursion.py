"""A `real_func` that calls itself gives what Python gives."""

import numpy as np
import pytest

import sparsefield as sf

pytestmark = pytest.mark.cpu_only
Span = sf.types.struct(low=sf.f64, count=sf.i32)


@sf.real_func
def paths(rows: int, columns: int) -> int:
    if rows == 0 or columns == 0:
        return 1
    return paths(rows - 1, columns) + paths(rows, columns - 1)


@sf.real_func
def in_loops(n: int) -> int:
    total, k = n, 0
    for i in range(n):
        if i == 1:
            continue
        total += i * in_loops(i)
        if total > 60:
            break
    while k < n - 3 and in_loops(k) < 5:
        k += 1
    for i, j in sf.ndrange((1, n - 2), 2):
        total += (i + 2 * j) * (in_loops(i - j) if j else -in_loops(i))
    return total + k


@sf.real_func
def is_even(n: int) -> bool:
    return n == 0 or is_odd(n - 1)


@sf.real_func
def is_odd(n: int) -> bool:
    if n > 4:
        return is_odd(n - 2)
    return n != 0 and is_even(n - 1)


@sf.real_func
def with_tables(n: int) -> int:
    small, large = sf.Vector([n, 1, 2]), sf.Vector.zero(int, 300)
    small[n % 3] += 5
    large[n * 7] = n
    inner = with_tables(n - 1) if n else 0
    return 2 * inner + small[n % 3] + large[n * 7] + large[7]


@pytest.mark.parametrize(
    ("function", "rest"), [(paths, (4,)), (in_loops, ()), (is_even, ()), (with_tables, ())]
)
def test_each_iteration_recurses_as_python_does(function, rest):
    @sf.jit
    def run(out):
        for i in out:
            out[i] = function(i % 9, *rest)

    run(out := np.zeros(90, np.int32))
    assert out.tolist() == [function(n, *rest) for n in range(9)] * 10


def test_fields_references_and_compound_results():
    tree, visits = sf.field(sf.f64, 15), sf.field(int, ())
    tree.from_numpy(np.arange(15.0))

    @sf.real_func
    def gather(x: sf.template(), node: int, leaves: sf.ref(int), seen: sf.ref(int)) -> tuple[Span, int]:
        seen += 1
        if node >= 7:
            leaves += 1
            return Span(x[node], 1), 0
        own = 0
        left, depth = gather(x, 2 * node + 1, own, seen)
        x[node] += gather(x, 2 * node + 2, leaves, seen)[0].low
        leaves += own
        return Span(min(left.low, x[node]), left.count + 1), depth + 1

    @sf.jit
    def run():
        leaves = 0
        span, depth = gather(tree, 0, leaves, visits[None])
        return span.low, span.count, depth, leaves

    assert (run(), visits[None]) == ((7, 4, 3, 8), 15)
    assert tree.to_numpy()[:7].tolist() == [11, 10, 15, 11, 14, 17, 20]


def test_runaway_depth_raises_and_deep_recursion_works():
    @sf.real_func
    def down(n: int) -> sf.i64:
        return 0 if n == 0 else n + down(n - 1)

    @sf.jit
    def run(n: int, count: int):
        total = 0
        for _ in range(count):
            total += down(n)
        return total

    with pytest.raises(RecursionError, match="down calls itself over 1,000,000 deep"):
        run(-1, 100_000)
    assert run(500_000, 2) == 500_000 * 500_001


def test_what_cannot_recurse_says_why():
    x = sf.field(int, 4)

    @sf.real_func
    def untyped(n: int):
        return untyped(n - 1) if n else 0

    @sf.real_func
    def over_cells(n: int):
        for i in x:
            over_cells(i)

    @sf.jit
    def run(function: sf.template(), n: int):
        function(n)

    for function, message in (untyped, "annotate its result"), (over_cells, "loop over a field"):
        with pytest.raises(sf.CompileError, match=message):
            run(function, 1)
    with pytest.raises(sf.CompileError, match="only the CPU"):
        run.inspect_ptx(is_even, 1)
