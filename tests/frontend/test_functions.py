"""Funcs, templates, arguments, results and classes."""

import dataclasses
import enum
import gc
import typing
import weakref

import numpy as np
import pytest

import sparsefield as sf
from sparsefield.runtime.backend import Backend

vec2 = sf.types.vector(2, sf.f32)


def test_kernel_is_jit():
    assert sf.kernel is sf.jit


def test_keywords_defaults_and_unannotated_arguments():
    @sf.jit
    def affine(x, scale: float = 2, *, shift=1):
        return x * scale + shift

    assert [affine(3), affine(scale=3, x=1.5), affine(1, shift=np.int8(4))] == [7, 5.5, 6]
    with pytest.raises(TypeError, match="affine.*'x'"):
        affine()


def test_an_unannotated_argument_keeps_its_own_type():
    @sf.jit
    def twice(x):
        return x + x

    assert [twice(2**40), twice(0.1), twice(np.int8(100)), twice(np.float32(0.5))] == [2**41, 0.2, -56, 1]
    assert twice(sf.Vector([1, 2])).to_list() == [2, 4]


def test_results_are_cast_as_annotated():
    pair = sf.types.struct(at=vec2, count=sf.i32)

    @sf.jit
    def several(x: float) -> tuple[sf.i32, vec2, pair, bool, sf.u64]:
        return x, sf.Vector([1, 2]), pair([x, x], 3), x > 0, sf.u64(2**64 - 1)

    whole, vector, record, truth, large = several(2.5)
    assert (whole, vector.to_list(), record.at.to_list(), record.count) == (2, [1, 2], [2.5, 2.5], 3)
    assert truth is True and large == 2**64 - 1 and type(whole) is int


def test_vectors_matrices_and_structs_as_arguments():
    body = sf.types.struct(at=vec2, mass=sf.f64)

    @sf.jit
    def moment(turn: sf.types.matrix(2, 2, sf.f32), b: body, shift: vec2) -> vec2:
        return (turn @ b.at + shift) * b.mass

    assert moment([[0, -1], [1, 0]], body([1, 2], 3), np.array([1, 1])).to_list() == [-3, 6]


def test_early_returns():
    @sf.func
    def first_above(a, limit):
        for i in range(a.shape[0]):
            if a[i] > limit:
                return i
        return -1

    @sf.jit
    def find(a, limit: int) -> int:
        if limit < 0:
            return -2
        return first_above(a, limit)

    assert [find(np.arange(0, 50, 10), limit) for limit in (-1, 15, 99)] == [-2, 2, -1]


def test_a_path_that_returns_nothing_raises_only_when_it_is_taken():
    @sf.func
    def sign(n):
        if n > 0:
            return 1, sf.Vector([n, n])
        elif n < 0:
            return -1, sf.Vector([0.5, 0])

    @sf.jit
    def run(n: int) -> float:
        whole, vector = sign(n)
        return whole + vector.x

    assert (run(2), run(-2)) == (3, -0.5)
    with pytest.raises(RuntimeError, match="sign ended without returning a value"):
        run(0)


def test_funcs_take_values_by_copy_and_templates_by_reference():
    x = sf.field(sf.i32, shape=2)

    @sf.func
    def bump(copy, reference: sf.template(), field):
        copy += 1
        reference += 1
        field[1] = 9

    @sf.jit
    def run():
        a, b, v = 0, 0, sf.Vector([0, 0])
        bump(a, b, x)
        bump(v, x[0], x)
        bump(x[0], v, x)
        return a, b, v.sum()

    assert run() == (0, 1, 2)
    assert x.to_numpy().tolist() == [1, 9]


def test_func_annotations_cast_and_a_scalar_one_casts_each_entry():
    @sf.func
    def whole(v, scale: sf.i32 = 2) -> sf.i32:
        return v * scale

    @sf.jit
    def run(x: float):
        return whole(x, scale=x), whole(sf.Vector([x, -x]))

    assert (run(2.75)[0], run(2.75)[1].to_list()) == (5, [5, -5])


def test_static_recursion_and_funcs_as_arguments():
    @sf.func
    def repeat(step: sf.template(), times: sf.template(), x):
        if sf.static(times == 0):
            return x
        else:
            return repeat(step, times - 1, step(x))

    @sf.func
    def double(x):
        return 2 * x

    @sf.jit
    def run(step: sf.template(), x: int) -> int:
        return repeat(step, 5, x) + repeat(double, 1, x)

    assert run(double, 1) == 34
    assert run(sf.abs, -3) == -3


def test_templates_specialise_on_values():
    class Mode(enum.Enum):
        ADD, SCALE = "add", "scale"

    @sf.jit
    def apply(mode: sf.template(), amount: sf.template(), dtype: sf.template(), x: float) -> float:
        sf.static_assert(amount > 0)
        if sf.static(mode is Mode.ADD):
            x += amount
        elif sf.static(mode == "keep" or mode is None):
            pass
        else:
            x *= amount
        return sf.cast(x, dtype)

    cases = [(Mode.ADD, 1, sf.f32), (Mode.ADD, 2, sf.i32), (Mode.SCALE, 3, float), (None, 1, sf.f64)]
    assert [apply(*case, 1.5) for case in cases] == [2.5, 3, 4.5, 1.5]


def test_a_second_field_of_one_layout_reuses_the_code(monkeypatch):
    @sf.jit
    def fill(f: sf.template(), value: int):
        for i in f:
            f[i] = value + f.shape[0]

    a, b = sf.field(sf.i32, shape=5), sf.field(sf.i32, shape=5)
    fill(a, 1)
    monkeypatch.setattr(Backend, "compile", lambda *_: pytest.fail("compiled again"))
    monkeypatch.setattr("sparsefield.runtime.cache.read", lambda *_: pytest.fail("loaded again"))
    fill(b, 2)
    monkeypatch.undo()
    assert (a[4], b[4]) == (6, 7)


def test_static_print_runs_once_at_compile_time(capsys):
    @sf.jit
    def announce(n: sf.template()):
        sf.static_print("compiling for", n)

    for n in (1, 1, 2):
        announce(n)
    assert capsys.readouterr().out == "compiling for 1\ncompiling for 2\n"


@sf.data_oriented
class Counter:
    UNIT = 1

    def __init__(self, size):
        self.cells, self.__hidden = sf.field(sf.i32, shape=size), 100

    @property
    def size(self):
        return self.cells.shape[0]

    @sf.func
    def amount(self, i):
        return i * self.UNIT + self.__hidden

    @sf.jit
    def advance(self):
        for i in range(self.size):
            self.cells[i] += self.amount(i)

    @property
    @sf.jit
    def total(self) -> int:
        total = 0
        for i in self.cells:
            total += self.cells[i]
        return total

    @staticmethod
    @sf.jit
    def square(x: int) -> int:
        return x * x

    @classmethod
    @sf.jit
    def unit(cls) -> int:
        return cls.UNIT


class Tens(Counter):
    UNIT = 10

    @sf.func
    def amount(self, i):
        return super().amount(i) - 100


def test_instances_subclasses_and_properties():
    counters = Counter(2), Counter(2), Counter(3), Tens(3)
    for counter in (*counters, counters[0]):
        counter.advance()
    assert [counter.total for counter in counters] == [402, 201, 303, 30]
    assert (Counter.square(3), counters[0].square(4), Counter.unit(), counters[3].unit()) == (9, 16, 1, 10)


def test_an_instance_as_a_template_is_not_kept_alive():
    @sf.jit
    def first(counter: sf.template()) -> int:
        return counter.amount(counter.size)

    for size in (1, 2, 3):
        counter = Counter(size)
        counter.advance()
        assert first(counter) == 100 + size
        gone = weakref.ref(counter)
        del counter
        gc.collect()
        assert gone() is None


def test_an_unhashable_python_dataclass_can_own_kernels():
    @sf.data_oriented
    @dataclasses.dataclass
    class Gain:
        factor: float

        @sf.jit
        def __call__(self, x: float) -> float:
            return self.factor * x

    assert (Gain(2)(3), Gain(4)(3)) == (6, 12)


def test_dataclass_values_methods_and_fields():
    @sf.dataclass
    class Ball:
        at: vec2
        radius: float

        @sf.func
        def grow(self, by):
            self.radius += by

        @sf.func
        def reach(self):
            return self.at.norm() + self.radius

    balls = Ball.field(shape=3)

    @sf.jit
    def run() -> float:
        for i in balls:
            balls[i] = Ball(at=vec2(3, 4) * i, radius=1)
            balls[i].grow(i)
        copy = balls[2]
        copy.grow(100)
        return copy.reach()

    assert run() == pytest.approx(113)
    assert balls.radius.to_numpy().tolist() == [1, 2, 3]


def test_postponed_annotations_may_name_locals():
    real = sf.f64

    @sf.jit
    def same(x: "real") -> "real":
        return x

    assert same(0.1) == 0.1


def test_kernels_compile_afresh_after_init(init):
    @sf.jit
    def third() -> float:
        return 1 / 3

    assert third() == np.float32(1 / 3)
    init(default_fp=sf.f64)
    assert third() == 1 / 3


def test_a_tuple_annotation_may_name_no_items():
    @sf.func
    def pair(a: int) -> typing.Tuple:  # noqa: UP006
        return a, a + 1

    @sf.jit
    def total() -> int:
        a, b = pair(1)
        return a + b

    assert total() == 3
