"""A kernel uses the storage and the funcs that its names hold now, and keeps its first numbers."""

import collections
import functools
import gc
import types
import warnings
import weakref

import numba
import numpy as np
import pytest
import scipy.sparse

import sparsefield as sf
from sparsefield.runtime.backend import Backend
from sparsefield.runtime.kernel import Kernel
from sparsefield.runtime.repeats import repeats

pytestmark = pytest.mark.filterwarnings("error::sparsefield.CompileWarning")
# Enough calls for each form of a call to become native.
ROUNDS = 12


@pytest.fixture(autouse=True)
def seen(monkeypatch):
    """How often users' kernels were traced, launched from Python and compiled."""
    counts = collections.Counter()
    monkeypatch.setattr(repeats, "spent", 10**6)

    def count(owner, method, name, is_library):
        original = getattr(owner, method)

        def counted(self, *arguments):
            counts[name] += not is_library(self, *arguments)
            return original(self, *arguments)

        monkeypatch.setattr(owner, method, counted)

    count(Kernel, "_trace", "traces", lambda kernel, *_: kernel.source.is_library)
    count(Kernel, "_launch_from_python", "python", lambda kernel, *_: kernel.source.is_library)
    count(Backend, "compile", "compiles", lambda _, program: program.is_routine)
    return counts


def holding(value, shape=2, dtype=int, **options):
    field = sf.field(dtype, shape=shape, **options)
    field[0] = value
    return field


class Slotted:
    __slots__ = ("x",)


class Pair:
    def __init__(self, *fields):
        self.fields, self.turn = list(fields), 0

    @property
    def front(self):
        return self.fields[self.turn]

    @property
    def both(self):
        return self.fields[self.turn], self.fields[1 - self.turn]

    @property
    def corner(self):
        return self.fields[0][0]

    def __iter__(self):
        return iter(self.fields[:1])

    def __add__(self, number):
        return self.fields[0][0] + number

    def first(self):
        return self.fields[0]

    @sf.func
    def __getitem__(self, i):
        return self.fields[0][i]


Named = collections.namedtuple("Named", "x")
chosen = None


def by_global():
    @sf.jit
    def run() -> int:
        return chosen[0]

    return run, functools.partial(globals().__setitem__, "chosen")


def by_cell_of_a_func():
    x = None

    @sf.func
    def inner():
        return x[0]

    @sf.jit
    def run() -> int:
        return inner()

    def put(field):
        nonlocal x
        x = field

    return run, put


def by_attribute(make):
    def way():
        outer = types.SimpleNamespace(inner=make())

        @sf.jit
        def run() -> int:
            return outer.inner.x[0]

        return run, functools.partial(setattr, outer.inner, "x")

    way.__name__ = f"by_attribute_of_{type(make()).__name__}"
    return way


def by_new_holder():
    outer = types.SimpleNamespace()

    @sf.jit
    def run(given: sf.template()) -> int:
        return given.outer.inner.x[0]

    template = Pair()
    template.outer = outer
    return functools.partial(run, template), lambda field: setattr(outer, "inner", Named(field))


def by_entry():
    table = {"fields": [None, None]}

    @sf.jit
    def run() -> int:
        return table["fields"][-1][0]

    return run, functools.partial(table["fields"].__setitem__, 1)


def by_static_loop():
    table = {"a": None}

    @sf.jit
    def run() -> int:
        total = 0
        for _, (_, field) in sf.static(enumerate(table.items())):
            total += field[0]
        return total

    return run, functools.partial(table.__setitem__, "a")


def by_default_argument():
    holder = Slotted()

    @sf.func
    def inner(given=holder):
        return given.x[0]

    @sf.jit
    def run() -> int:
        return inner()

    return run, functools.partial(setattr, holder, "x")


def by_code(which):
    def way():
        pair = Pair(None, None)

        def helper():
            return pair.fields[0]

        @sf.jit
        def run() -> int:
            if sf.static(which == "method"):
                return pair.first()[0]
            if sf.static(which == "helper"):
                return helper()[0]
            if sf.static(which == "getattr"):
                return getattr(pair, "fields")[0][0]  # noqa: B009
            if sf.static(which == "unpacking"):
                (only,) = pair
                return only[0]
            if sf.static(which == "operator"):
                return pair + 0
            if sf.static(which == "vars"):
                return vars(pair)["fields"][0][0]
            if sf.static(which == "index"):
                return pair[0]
            if sf.static(which == "fresh_tuple"):
                return pair.both[0][0]
            return pair.corner if sf.static(which == "element") else pair.front[0]

        return run, functools.partial(pair.fields.__setitem__, 0)

    way.__name__ = f"by_{which}"
    return way


HOLDERS = Slotted, Pair, lambda: types.ModuleType("settings"), lambda: type("Settings", (), {})
PLAIN = [by_global, by_cell_of_a_func, by_new_holder, by_entry, by_static_loop, by_default_argument]
PLAIN += map(by_attribute, HOLDERS)
HELPERS = list(
    map(by_code, ["method", "helper", "getattr", "index", "element", "unpacking", "operator", "vars"])
)
PROPERTIES = list(map(by_code, ["property", "fresh_tuple"]))


@pytest.mark.parametrize("way", PLAIN + HELPERS + PROPERTIES)
def test_a_swap_is_seen_and_costs_one_trace(way, seen):
    (run, put), fields = way(), [holding(1), holding(2)]
    put(fields[0])
    assert run() == 1
    seen.clear()
    for _ in range(2):
        seen["python"] = 0
        for turn in range(ROUNDS):
            put(fields[turn % 2])
            assert run() == 1 + turn % 2
    assert (seen["traces"], seen["compiles"]) == (1, 0)
    assert not seen["python"] or sf.cfg.arch != sf.cpu


@pytest.mark.parametrize("way", PLAIN + PROPERTIES)
@pytest.mark.parametrize("other", [None, 3.5, np.zeros(2)], ids=["None", "number", "array"])
def test_something_of_another_kind_leaves_the_latest(way, other):
    (run, put), fields = way(), [holding(1), holding(2)]
    for latest in (0, 1, 0):
        for turn in range(ROUNDS + 1):
            put(fields[(turn + latest) % 2])
            run()
        put(other)
        assert {run() for _ in range(ROUNDS)} == {1 + latest}
    del fields
    gc.collect()
    assert run() == 1


@pytest.mark.parametrize("way", PLAIN + HELPERS + PROPERTIES)
def test_fields_that_are_replaced_are_freed_at_once(way):
    run, put = way()
    trees = []
    gc.disable()
    try:
        for value in range(3):
            put(field := holding(value))
            trees.append(weakref.ref(field.snode.tree))
            assert {run() for _ in range(ROUNDS)} == {value}
        assert [tree() is None for tree in trees] == [True, True, False]
    finally:
        gc.enable()


def test_a_property_may_choose_by_a_number():
    pair = Pair(holding(1), holding(2))

    @sf.jit
    def run() -> int:
        return pair.front[0]

    for pair.turn in (0, 1) * ROUNDS:
        assert run() == 1 + pair.turn


def test_a_dict_whose_keys_are_attributes():
    class Bag(dict):
        __getattr__ = dict.__getitem__

    bag, fields = Bag(), [holding(1), holding(2)]

    @sf.jit
    def run() -> int:
        return bag.x[0]

    for turn in (0, 1) * ROUNDS:
        bag["x"] = fields[turn]
        assert run() == 1 + turn


def test_ctrl_c_in_a_property_comes_through():
    class Impatient(Pair):
        @property
        def front(self):
            if self.turn:
                raise KeyboardInterrupt
            return self.fields[0]

    pair = Impatient(holding(1))

    @sf.jit
    def run() -> int:
        return pair.front[0]

    assert {run() for _ in range(ROUNDS)} == {1}
    pair.turn = 1
    with pytest.raises(KeyboardInterrupt):
        run()


def test_another_shape_type_or_tree():
    @sf.jit
    def total() -> float:
        found = 0.0
        for i in x:
            found += x[i] + 1
        return found + x.shape[0]

    x = holding(1)
    assert total() == 5
    x = holding(0.5, 3, float)
    assert total() == 6.5
    x, builder = sf.field(int), sf.FieldsBuilder()
    builder.pointer(sf.i, 8).place(x)
    x[3] = 2
    assert total() == 11


def test_nodes_ndarrays_and_builders():
    x, y = sf.field(int), sf.field(int)
    nodes = [sf.root.pointer(sf.i, 4), sf.root.pointer(sf.i, 4)]
    nodes[0].place(x), nodes[1].place(y)
    arrays = [sf.ndarray(int, 1), sf.ndarray(int, 3)]
    builders = [sf.linalg.SparseMatrixBuilder(n, n, 100) for n in (2, 3)]

    @sf.jit
    def run(k: int):
        sf.activate(node, k)
        array[0] += array.shape[0]
        builder[0, 0] += k + 1

    for k in (0, 1) * ROUNDS:
        node, array, builder = nodes[k], arrays[k], builders[k]
        run(k)
    assert [field.to_sparse()[0].tolist() for field in (x, y)] == [[[0]], [[1]]]
    assert [each[0] for each in arrays] == [ROUNDS, 3 * ROUNDS]
    assert builders[0].build()[0, 0] == ROUNDS
    builder = builder.build()
    run(1)
    assert (builder[0, 0], builders[1].build()[0, 0]) == (2 * ROUNDS, 2)
    old = weakref.ref(builders.pop())
    builder = sf.linalg.SparseMatrixBuilder(2, 2, 100)
    run(0)
    gc.collect()
    assert old() is None


def test_a_list_may_grow_and_shrink():
    fields = []

    @sf.jit
    def total() -> int:
        found = 0
        for field, weight in sf.static(fields):
            found += weight * field[0]
        return found

    for change, expected in [
        (lambda: None, 0),
        (lambda: fields.append((holding(1), 10)), 10),
        (lambda: fields.append((holding(2), 100)), 210),
        (fields.reverse, 210),
        (fields.pop, 200),
    ]:
        change()
        assert {total() for _ in range(ROUNDS)} == {expected}


def test_an_entry_by_itself_ignores_the_rest_of_its_list(seen):
    fields = [holding(1)]

    @sf.jit
    def run() -> int:
        return fields[0][0]

    for _ in range(3):
        assert run() == 1
        fields.append(holding(2))
    assert seen["traces"] == 1


def test_two_names_of_one_object_may_part():
    a = b = Pair(holding(1))

    @sf.jit
    def run() -> int:
        return 10 * a.fields[0][0] + b.fields[0][0]

    other = Pair(holding(2))
    for b in (a, other) * ROUNDS:
        assert run() == 10 + b.fields[0][0]


@pytest.mark.parametrize("decorate", [sf.func, sf.real_func, sf.jit, lambda f: f, numba.njit])
def test_a_function_that_is_defined_again(decorate):
    @sf.jit
    def run(v: float) -> float:
        return law(v)

    for scale in (2.0, 3.0):

        @decorate
        def law(v: float) -> float:
            return scale * v  # noqa: B023

        assert {run(2) for _ in range(ROUNDS)} == {2 * scale}
    law = None  # noqa: F811
    assert run(2) == 6


def test_an_object_with_other_methods(seen):
    class Soft:
        @sf.func
        def stress(self):
            return 1

    class Hard:
        @sf.func
        def stress(self):
            return 2

    @sf.jit
    def run() -> int:
        return material.stress()

    @sf.func
    def three():
        return 3

    for _ in range(ROUNDS):
        for expected, material in enumerate([Soft(), Hard(), types.SimpleNamespace(stress=three)], 1):  # noqa: B007
            assert run() == expected
    assert seen["traces"] == 3


def test_new_unknowns_at_each_step(seen):
    heat = sf.field(float)
    sf.root.pointer(sf.i, 8).bitmasked(sf.i, 8).place(heat)

    @sf.jit
    def run():
        return unknowns[40], len(unknowns)

    earlier = []
    for step in range(4):
        heat[40 - step] = 1
        unknowns = sf.linalg.Unknowns(heat)
        earlier += weakref.ref(unknowns), weakref.ref(unknowns._numbers.snode.tree)
        seen.clear()
        assert run() == (step, step + 1)
        assert not (step and seen["compiles"])
    gc.collect()
    assert [thing() for thing in earlier[:-2]] == [None] * 6


def test_a_matrix(seen):
    @sf.jit
    def run(i: int):
        A[0, 0] += 1
        total = 0.0
        for _, value in A.row(i):
            total += value
        return total, A.shape[1]

    earlier = []
    for n in (2, 3):
        seen.clear()
        A = sf.linalg.SparseMatrix.from_scipy(scipy.sparse.eye_array(n, dtype=np.float32).tocsr())
        earlier.append(weakref.ref(A))
        assert [run(0) for _ in range(ROUNDS)] == [(2 + k, n) for k in range(ROUNDS)]
        assert n == 2 or not seen["compiles"]
        A[0, 0] = 20
        assert run(0) == (21, n)
        A[0, 1] = 5
        assert (run(0), A[0, 0], len(run._launches())) == ((27, n), 22, 1)
    assert earlier[0]() is None


def test_the_shape_of_a_matrix_may_be_static():
    A = sf.linalg.SparseMatrix(2, 3)

    @sf.jit
    def run():
        return sf.Vector([k for k in sf.static(range(A.m))])

    assert run().to_list() == [0, 1, 2]


def test_constants_stay_through_a_swap_and_a_number_warns_once(seen):
    x, scale, table, shift = holding(1), 2, np.array([1, 2]), sf.Vector([1, 2])
    options = types.SimpleNamespace(sizes=[1, 2], name="a")

    @sf.jit
    def run(i: int):
        return x[0], scale, table[i], shift[0], sum(options.sizes), len(options.name)

    assert {run(0) for _ in range(ROUNDS)} == {(1, 2, 1, 1, 3, 1)}
    scale, table[0], shift[0] = 3, 9, 9
    options.sizes.append(3)
    with pytest.warns(sf.CompileWarning, match="`scale` is now 3, and the kernel keeps the 2") as caught:
        assert run(0) == (1, 2, 1, 1, 3, 1)
    assert [warning.filename for warning in caught] == [__file__]
    x, options = holding(5, 7), None
    for scale in range(2 * ROUNDS):  # noqa: B007
        seen.clear()
        assert run(0) == (5, 2, 1, 1, 3, 1)
    assert not seen["python"] or sf.cfg.arch != sf.cpu


def test_a_number_that_chooses_a_field_warns():
    pair = Pair(holding(1), holding(2))

    def front():
        return pair.fields[pair.turn]

    @sf.jit
    def run(helped: sf.template()) -> int:
        return front()[0] if sf.static(helped) else pair.fields[pair.turn][0]

    assert {run(helped) for helped in (False, True) * ROUNDS} == {1}
    pair.turn = 1
    for helped in (False, True):
        with pytest.warns(sf.CompileWarning, match="turn` is now 1"):
            assert run(helped) == 1


def test_an_equal_number_is_quiet():
    @sf.jit
    def run() -> float:
        return step

    for count in range(1, 2 * ROUNDS):
        step = count / (2 * count)
        assert run() == 0.5


def test_an_object_with_other_fields_brings_its_own_numbers():
    @sf.jit
    def run() -> int:
        return grid.x[0] * grid.n

    for n in (2, 3, 4):
        grid = types.SimpleNamespace(x=holding(10), n=n)
        assert run() == 10 * n


def test_a_swap_that_the_trace_makes_is_not_traced_again(seen):
    fields = [holding(1), holding(2)]

    @sf.jit
    def run() -> int:
        first = fields[0][0]
        fields.reverse()
        return 10 * first + fields[0][0]

    assert (run(), run(), seen["traces"]) == (12, 12, 1)


def test_an_instance_is_freed_with_its_fields():
    class Solver:
        def __init__(self):
            self.x, self.parts = holding(1), [types.SimpleNamespace(owner=self)]

            @sf.func
            def law():
                return self.x[0]

            self.law = law

        @sf.jit
        def step(self) -> int:
            return self.law() + self.parts[0].owner.x[0]

    solver = Solver()
    assert {solver.step() for _ in range(ROUNDS)} == {2}
    tree = weakref.ref(solver.x.snode.tree)
    del solver
    gc.collect()
    gc.collect()
    assert tree() is None


def test_a_warning_of_the_compiler_is_given_once():
    @sf.jit
    def run():
        x[0] = 1
        sf.loop_config(serialize=True)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            x = holding(0)
            run()
    assert len(caught) == 1


@sf.data_oriented
class Squares:
    """`size` chooses whether the gradient needs a second trace, as it does for a large matrix product."""

    def __init__(self, size=1):
        self.old, self.new = self.fields = [holding(v, dtype=float, needs_grad=True) for v in (2, 0)]
        self.size = size

    @sf.jit
    def step(self):
        for i in self.old:
            m = sf.Matrix.identity(float, self.size) * self.old[i]
            self.new[i] = (m @ m)[0, 0]

    def swap(self):
        self.old, self.new = self.new, self.old


def test_a_tape_differentiates_each_call_with_its_own_fields():
    squares, loss = Squares(), sf.field(float, (), needs_grad=True)

    @sf.jit
    def measure():
        loss[None] += squares.old[0]

    with sf.ad.Tape(loss):
        for _ in range(3):
            squares.step()
            squares.swap()
        measure()
        first, squares.old, squares.new = squares.fields[0], None, holding(0)
    assert (loss[None], first.grad[0]) == (2**8, 8 * 2**7)


def test_checkpointed_steps_that_swap_are_right_or_refused():
    squares, loss = Squares(), sf.field(float, (), needs_grad=True)
    with pytest.raises(sf.ad.GradientError), sf.ad.Tape(loss):
        sf.ad.checkpointed(lambda _: (squares.step(), squares.swap()), 3, every=1)


@pytest.mark.parametrize("size", [1, 9])
def test_grad_follows_the_latest_call(size):
    squares = Squares(size)
    squares.step()
    squares.swap()
    squares.fields[1].grad[0] = 1
    squares.step.grad()
    assert squares.fields[0].grad[0] == 4


def test_grad_follows_a_loop_that_is_wound_back():
    @sf.jit
    def step():
        new[0] = old[0] ** 2

    frames = [holding(2, dtype=float, needs_grad=True) for _ in range(4)]
    for old, new in zip(frames, frames[1:], strict=False):  # noqa: B007, RUF007
        step()
    frames[3].grad[0] = 1
    for t in (2, 1, 0):
        old, new = frames[t : t + 2]
        step.grad()
    assert frames[0].grad[0] == 8 * 2**7


def test_a_captured_matrix_on_a_tape():
    x, loss = (sf.field(sf.f64, (), needs_grad=True) for _ in range(2))
    x[None] = 3
    A = sf.linalg.SparseMatrix.from_scipy(scipy.sparse.eye_array(2).tocsr())

    @sf.jit
    def add():
        A[0, 0] += x[None] ** 2

    @sf.jit
    def measure():
        loss[None] += 2 * A[0, 0]

    with sf.ad.Tape(loss):
        add()
        measure()
    assert (loss[None], x.grad[None]) == (20, 12)


@pytest.mark.cpu_only
@pytest.mark.parametrize("way", [by_global, by_cell_of_a_func, PROPERTIES[0]])
def test_a_kernel_that_njit_calls(way, seen):
    (run, put), fields = way(), [holding(1), holding(2)]

    @numba.njit
    def many():
        total = 0
        for _ in range(50):
            total += run()
        return total

    for turn in (0, 1, 0):
        put(fields[turn])
        seen.clear()
        assert many() == 50 * (1 + turn)
        assert seen["python"] <= 2
    put(holding(7))
    assert many() == 350
