"""Idioms of programs written for Taichi."""

import numpy as np
import pytest

import sparsefield as sf


def test_a_numpy_array_can_be_starred():
    extents = np.array([3, 4])

    @sf.jit
    def count() -> int:
        total = 0
        for _ in sf.grouped(sf.ndrange(*(extents - 1))):
            total += 1
        return total + max(1, *extents)

    assert count() == 2 * 3 + 4


def test_a_method_changes_its_struct_whatever_it_calls_it():
    @sf.dataclass
    class Counter:
        count: int

        @sf.func
        def bump(this):
            this.count += 1

    @sf.func
    def bump_a_copy(counter):
        counter.count += 100

    counters = Counter.field(shape=())

    @sf.jit
    def run():
        counters[None].bump()
        bump_a_copy(counters[None])

    run()
    assert counters[None].count == 1


def test_vector_annotations_on_a_func_keep_the_entries_type():
    @sf.func
    def same(v: sf.math.vec2) -> sf.math.vec2:
        return v

    @sf.jit
    def inside_a_func(x: sf.f64) -> sf.f64:
        return same(sf.Vector([x, x])).x

    @sf.jit
    def on_a_kernel(x: sf.f64) -> sf.math.vec2:
        return sf.Vector([x, x])

    @sf.jit
    def wrong_shape():
        same(sf.math.vec3(0))

    assert inside_a_func(0.1) == 0.1
    assert on_a_kernel(0.1).x == float(np.float32(0.1))
    with pytest.raises(sf.CompileError, match="3-vector to a 2-vector"):
        wrong_shape()


@pytest.mark.parametrize("ndim", [1, 2])
def test_an_unrolled_ndrange_gives_tuples_in_any_dimension(ndim):
    x = sf.field(int, (3,) * ndim)

    @sf.jit
    def run():
        for offset in sf.static(sf.ndrange(*x.shape)):
            x[offset] = offset[0] + sf.Vector(offset).sum()

    run()
    indices = np.indices(x.shape)
    assert np.array_equal(x.to_numpy(), indices[0] + indices.sum(axis=0))


def test_f64_prints_twelve_decimals_and_f32_six(capfd):
    @sf.jit
    def show(x: sf.f64):
        print(x, sf.f32(x), sf.Vector([x]), f"{x:.2f}")

    show(1 / 3)
    sf.sync()
    assert capfd.readouterr().out == "0.333333333333 0.333333 [0.333333333333] 0.33\n"
