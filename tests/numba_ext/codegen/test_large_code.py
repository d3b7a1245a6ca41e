"""Large funcs stay functions, large matrices become loops, and long bodies are cut, with the same results."""

import numpy as np
import pytest
from forced_lanes import forced_lanes

import sparsefield as sf

pytestmark = pytest.mark.cpu_only


@sf.func
def swirl(p, turns):
    q = p
    for k in sf.static(range(20)):
        q = sf.Vector([q.x * 0.8 - q.y * 0.6 + k, q.x * 0.6 + q.y * 0.8])
    for _ in range(turns):
        if q.x > q.y:
            return q, 1
        q *= 0.5
    return -q, 0


def swirled(p):
    total = 0
    for k in range(6):
        q, side = swirl(sf.Vector([p + k, -p]), k % 3)
        total += q.norm() + side
    return total


@pytest.mark.parametrize("width", [0, 4, 16])
def test_a_large_func_is_called_not_copied(init, width):
    init(default_fp=sf.f64, disabled_passes=[] if width else ["lanes"])

    @sf.jit
    def run(x):
        for i in x:
            x[i] = swirled(x[i])

    x = np.linspace(-300, 300, 21)
    expected = [swirled(float(p)) for p in x]
    with forced_lanes(width or 8):
        run(x)
    np.testing.assert_allclose(x, expected, rtol=1e-12)
    assert "invoke" in run.inspect_ir() and ("vector lanes" in run.explain()) == bool(width)


def test_a_large_func_that_reads_a_cell_is_inlined_and_sees_each_store():
    x = sf.field(sf.f32, ())

    @sf.func
    def scaled(p):
        return swirl(sf.Vector([p, p]), 1)[0].x * 0 + x[None]

    @sf.jit
    def run() -> float:
        total = 0.0
        if x[None] == 0:
            for k in sf.static(range(8)):
                x[None] = k
                total += scaled(1.0)
        return total

    assert run() == 28


@pytest.mark.parametrize("width", [0, 8])
def test_a_large_product_is_a_loop_and_its_copies_are_independent(init, width):
    init(disabled_passes=[] if width else ["lanes"])
    n = 17

    @sf.jit
    def run(a, out):
        for e in range(a.shape[0]):
            A = sf.Matrix.zero(sf.i32, n, n)
            for i, j in sf.ndrange(n, n):
                A[i, j] = a[e, i, j]
            B = A
            A[e % n, 1] += 5
            C = A @ B
            B[2, e % n] = 0
            for i, j in sf.ndrange(n, n):
                out[e, i, j] = C[i, j] + B[i, j]

    a = np.random.default_rng(0).integers(-9, 9, (11, n, n), dtype=np.int32)
    out, changed, cut, each = np.zeros_like(a), a.copy(), a.copy(), np.arange(11)
    with forced_lanes(8):
        run(a, out)
    changed[each, each, 1] += 5
    cut[each, 2, each] = 0
    np.testing.assert_array_equal(out, changed @ a + cut)
    assert len(run.inspect_ir().splitlines()) < 500


@pytest.mark.parametrize("stop", [0, 333, 699, 700])
def test_a_break_leaves_from_any_part_of_a_long_body(stop):
    @sf.jit
    def bump(a) -> int:
        total = 0
        for j in sf.static(range(700)):
            if a[j] < 0:
                break
            a[j] += 1
            total += a[j]
        return total

    a = np.ones(701, np.int32)
    a[stop] = -1
    assert bump(a) == 2 * stop and (a[stop + 1 :] == 1).all()


class Box:
    def __init__(self, held=None):
        self.held = held

    def put(self, held):
        self.held = held


SHARED = Box()


@sf.func
def settle(s):
    for _ in sf.static(range(100)):
        s = s * 0.5 + 1.0
    return s


@sf.func
def from_object(box, s):
    return settle(s) + box.held


@sf.func
def from_global(s):
    return settle(s) + SHARED.held


@sf.func
def into_object(box, s, v):
    box.put(v * 1.0)
    return settle(s)


@sf.func
def as_object(s, v):
    return Box(v * 1.0), settle(s)


@pytest.mark.filterwarnings("ignore::sparsefield.CompileWarning")
@pytest.mark.parametrize("way", ["object", "global", "into", "result", "constant"])
def test_a_large_func_sees_the_values_that_python_objects_hold(way):
    out, kept = np.zeros(4, np.float32), Box()

    @sf.jit
    def run(out):
        for i in out:
            s, total = 0.0, 0.0
            for turn in sf.static(range(8)):
                v = i * 10.0 + turn
                if sf.static(way == "object"):
                    total += from_object(Box(v), s)
                elif sf.static(way == "global"):
                    SHARED.put(v)
                    total += from_global(s)
                elif sf.static(way == "into"):
                    box = sf.static(Box())
                    total += into_object(box, s, v)
                    total += box.held
                elif sf.static(way == "result"):
                    box, settled = as_object(s, v)
                    total += box.held + settled
                else:
                    kept.put(turn)
                    total += from_object(kept, s) + i * 10.0
            out[i] = total

    run(out)
    assert out.tolist() == [8 * (2 + 10 * i) + 28 for i in range(4)]
