"""A repeated call that native code makes gives what Python's would, and declines whatever differs."""

import collections
import gc
import weakref

import numpy as np
import pytest

import sparsefield as sf
from sparsefield.runtime.kernel import Kernel
from sparsefield.runtime.repeats import repeats

pytestmark = pytest.mark.cpu_only


@pytest.fixture(autouse=True)
def from_python(monkeypatch):
    """The kernels that Python has launched itself."""
    calls, original = [], Kernel._launch_from_python
    monkeypatch.setattr(repeats, "spent", 10**6)

    def counted(kernel, arguments):
        calls.append(kernel.__name__)
        return original(kernel, arguments)

    monkeypatch.setattr(Kernel, "_launch_from_python", counted)
    return calls


@pytest.fixture
def natively(from_python):
    def call(kernel, *arguments, **keywords):
        for _ in range(70):
            from_python.clear()
            result = kernel(*arguments, **keywords)
            if not from_python:
                return result
        pytest.fail("the call never became native")

    return call


@sf.jit
def echo(a: sf.i8, b: sf.u64, c: sf.f32, d: sf.f64 = 0.1, *, e: sf.u1 = True):
    return a, b, c, d, e


@pytest.mark.parametrize("real", [float, int, bool, np.float32, np.float64, np.int32, np.int64])
def test_numbers(natively, real):
    natively(echo, 1, 2, real(0), real(0))
    assert echo(-128, 2**63 - 1, real(1), real(1)) == (-128, 2**63 - 1, 1, 1, True)
    assert natively(echo, np.int32(-3), c=0.1, e=False, b=np.int64(5)) == (-3, 5, np.float32(0.1), 0.1, False)


def test_numbers_that_do_not_fit(natively):
    natively(echo, 1, 2, 3)
    assert echo(1, 2**64 - 1, 2**70)[1:3] == (2**64 - 1, 2.0**70)
    for wrong, error in [((128, 2), OverflowError), ((1, -1), OverflowError), ((1.0, 2), TypeError)]:
        with pytest.raises(error):
            echo(*wrong, 3)
    with pytest.raises(TypeError, match="missing"):
        echo(1, 2)


@sf.jit
def store_both(a, b) -> int:
    a[0] = 1
    b[0] = 2
    return 10 * a[0] + a.shape[0]


def test_arrays_that_differ_in_any_way(natively):
    a, b = np.zeros(3, np.int32), np.zeros(3, np.int32)
    assert natively(store_both, a, b) == 13
    wide = np.zeros(8, np.int32)
    assert [store_both(a, a), store_both(wide[:2], wide), store_both(wide[1:], wide[:1])] == [23, 22, 17]
    assert [store_both(wide[::2], b), store_both(np.zeros(5), b), store_both(a[::-1], b)] == [14, 15, 13]
    assert a.tolist() == [2, 0, 1]
    with pytest.raises(ValueError, match="read-only"):
        store_both(np.broadcast_to(a, 3), b)
    with pytest.raises(TypeError, match="masked"):
        store_both(np.ma.array(a), b)
    with pytest.raises(TypeError, match="aligned"):
        store_both(np.zeros(13, np.uint8)[1:].view(np.int32), b)
    with pytest.raises(sf.CompileError):
        store_both(a.reshape(1, 3), b)


def test_an_array_that_is_a_view_of_what_the_kernel_captures(natively):
    x, y = sf.field(sf.i32, 2), sf.ndarray(sf.i32, 2)

    @sf.jit
    def store(a: sf.types.ndarray()) -> int:
        a[0] = 1
        x[0], y[0] = 2, 3
        return a[0]

    assert natively(store, np.zeros(2, np.int32)) == 1
    assert [store(given) for given in (np.asarray(x), y, y.array, sf.ndarray(sf.i32, 2)) * 9] == [
        2,
        3,
        3,
        1,
    ] * 9


def test_arrays_of_vectors(natively):
    @sf.jit
    def last(a: sf.types.ndarray(element_dim=1)) -> int:
        return a[0][a.n - 1]

    assert natively(last, np.array([[1, 2]])) == 2
    assert last(np.array([[1, 2, 3]])) == 3
    owner = sf.Vector.ndarray(2, sf.i32, 1)
    owner[0] = [4, 5]
    assert natively(last, owner) == 5


def test_vectors_and_structs(natively):
    Body = sf.types.struct(mass=sf.f32, at=sf.math.vec2)

    @sf.jit
    def moment(body: Body, along: sf.math.vec2, more):
        return body.mass * body.at.dot(along) + more[0] + more[1][0]

    assert natively(moment, Body(2, [1, 2]), sf.Vector([1.0, 0.0]), (1, (2.0,))) == 5
    assert moment(Body(3, [1, 2]), sf.Vector([0.0, 1.0]), (2, (3.0,))) == 11
    assert natively(moment, Body(3, [1, 2]), (1, 1), (0, (0.0,))) == 9
    with pytest.raises(TypeError):
        moment(Body(), sf.Vector([1.0, 0.0, 0.0]), (1, (2.0,)))


@sf.data_oriented
class Counter:
    def __init__(self, step):
        self.step, self.total = step, sf.field(sf.i32, ())

    @sf.func
    def once(self):
        return self.step

    @sf.func
    def twice(self):
        return 2 * self.step

    @sf.kernel
    def apply(self, how: sf.template(), times: sf.template()) -> int:
        return how() * sum(times)


def test_templates_and_methods(natively):
    Pair, counters = collections.namedtuple("Pair", "a b"), [Counter(1), Counter(5)]
    cases = [(c, how, times) for c in counters for how in ("once", "twice") for times in ([1], Pair(1, 2))]
    for _ in range(2):
        assert [natively(c.apply, getattr(c, how), times) for c, how, times in cases] == [
            1,
            3,
            2,
            6,
            5,
            15,
            10,
            30,
        ]


def test_many_values_of_a_template_all_stay_native(natively, from_python):
    @sf.jit
    def ignore(value: sf.template()):
        pass

    for value in range(20):
        natively(ignore, value)
    for value in range(20):
        ignore(value)
    assert from_python == []


def test_a_template_is_neither_kept_alive_nor_mistaken_for_its_successor(natively):
    gc.disable()
    try:
        for step in range(6):
            counter = Counter(step)
            assert natively(counter.apply, counter.once, [1]) == step
            gone = weakref.ref(counter)
            del counter
            assert gone() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("kind", ["dense", "bitmasked"])
def test_listings_and_collections_follow_every_change(natively, kind):
    x, top = sf.field(sf.i32), sf.root.pointer(sf.i, 64)
    getattr(top, kind)(sf.i, 1).place(x)

    @sf.jit
    def step(gained: int, lost: int) -> int:
        x[gained] = 1
        for i in range(1):
            sf.deactivate(top, lost + i)
        total = 0
        for i in x:
            total += i
        return total

    @sf.jit
    def count() -> int:
        total = 0
        for _ in x:
            total += 1
        return total

    assert (natively(step, 3, 0), natively(count)) == (3, 1)
    assert [step(5, 0), count(), step(9, 3), count()] == [8, 2, 14, 2]
    x[20] = 1
    assert count() == 3
    sf.deactivate(top, 5)
    assert [count(), step(1, 9), top.stats().blocks] == [2, 21, 2]
    with pytest.raises(IndexError, match="64"):
        step(64, 1)
    assert step(2, 1) == 22
    x.snode.tree.destroy()
    with pytest.raises(RuntimeError, match="destroyed"):
        count()


def test_a_field_that_numba_has_given_back_is_native_again(natively):
    import numba

    x = sf.field(sf.i32)
    sf.root.bitmasked(sf.i, 8).place(x)

    @sf.jit
    def total() -> int:
        found = 0
        for i in x:
            found += i
        return found

    @numba.njit
    def touch(field, index):
        field[index] = 1

    for index, expected in [(2, 2), (5, 7)]:
        touch(x, index)
        assert (total(), natively(total)) == (expected, expected)


def test_random_numbers_printing_and_the_latest_call(natively, from_python, capsys):
    @sf.jit
    def draw(label: sf.template()) -> float:
        print(label)
        return sf.random()

    drawn = [draw("a") for _ in range(12)]
    assert len(from_python) < 12 == len(set(drawn))
    assert capsys.readouterr().out == "a\n" * 12
    first = draw._latest
    draw("b"), draw("a")
    assert draw._latest is first
    sf.init()
    assert [draw(str(k // 3)) for k in range(12)] == drawn
