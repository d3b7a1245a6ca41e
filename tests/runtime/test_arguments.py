"""Arguments as users have them: each works in place, or is refused by name with a remedy."""

import array
import collections
import warnings

import numba
import numpy as np
import pytest

import sparsefield as sf


@sf.jit
def number(out: sf.types.ndarray()):
    for i, j in out:
        out[i, j] += 10 * i + j


@sf.jit
def total(values: sf.types.ndarray()) -> sf.f64:
    result = sf.f64(0)
    for I in sf.grouped(values):
        result += values[I]
    return result


@sf.jit
def inferred(values) -> sf.f64:
    return total(values)


class Exported:
    """Offers an array only through DLPack."""

    def __init__(self, source):
        self.__dlpack_device__, self.source = source.__dlpack_device__, source

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)


VIEWS = {
    "whole": lambda a: a,
    "strided": lambda a: a[::2, 1::3],
    "reversed": lambda a: a[::-1, ::-2],
    "fortran": lambda a: a.T,
    "column": lambda a: a[:, 2:3],
    "empty": lambda a: a[:0],
    "empty and strided": lambda a: a[::2, 3:3],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_are_written_in_place(view):
    base, expected = np.ones((2, 6, 8), np.float32)
    i, j = np.indices(view(base).shape)
    view(expected)[...] += 10 * i + j
    number(view(base))
    np.testing.assert_array_equal(base, expected)
    assert total(view(base)) == view(expected).sum()


def test_subclasses_records_and_dlpack_are_written_in_place(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        matrix = np.matrix(np.zeros((2, 2)))
    mapped = np.memmap(tmp_path / "data", np.float64, "w+", shape=(2, 2))
    records, exported = np.zeros((2, 2), [("a", "f8"), ("b", "f8")]), np.zeros((2, 2))
    for target in (matrix, mapped, records["b"], Exported(exported)):
        number(target)
    for target in (matrix, mapped, records["b"], exported):
        assert target.tolist() == [[0, 1], [10, 11]]
    assert not records["a"].any()


def test_read_only_and_broadcast_arrays_can_be_read_but_not_written():
    frozen = np.ones((2, 3))
    number(frozen)
    frozen.flags.writeable = False
    spread = np.broadcast_to(np.arange(3.0), (4, 3))
    paired = np.broadcast_arrays(np.arange(3.0), np.ones((2, 1)))[0]
    with warnings.catch_warnings(action="error"):
        assert [total(a) for a in (frozen, spread, paired)] == [42, 12, 6]
    for a in (frozen, spread, paired):
        with pytest.raises(ValueError, match="`out`, which is read-only; pass a copy"):
            number(a)


def test_updates_to_an_array_that_overlaps_itself_all_count():
    cell = np.zeros(1, np.int64)
    number(np.lib.stride_tricks.as_strided(cell, (3000, 2), (0, 0)))
    assert cell[0] == 20 * sum(range(3000)) + 3000


def test_an_array_of_no_axes():
    @sf.jit
    def bump(cell: sf.types.ndarray(), by: float):
        cell[None] += by

    cell = np.array(1.5)
    bump(cell, np.array(2.0))
    assert cell == total(cell) == 3.5


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "q", "u8", "f2", "f4"])
def test_each_dtype_gets_its_own_code(dtype):
    assert total(np.array([1, 0, 1], dtype)) == inferred(np.array([1, 0, 1], dtype)) == 2


REFUSED = {
    "newbyteorder": np.ones(3, ">f4"),
    "complex128.*astype": np.ones(3, complex),
    "object.*astype": np.ones(3, object),
    "aligned.*copy": np.zeros(13, np.uint8)[1:].view(np.float32),
    "masked.*filled": np.ma.masked_less([1.0, 2.0], 2),
    "list.*numpy.a": [1.0, 2.0],
    "array, not array.*numpy.asarray": array.array("f", [1]),
    "DLPack.*NumPy": Exported(np.ones(3, ">f4")),
}


@pytest.mark.parametrize("remedy", REFUSED)
@pytest.mark.parametrize("kernel", [total, inferred], ids=["annotated", "inferred"])
def test_what_cannot_be_taken_is_refused_by_name(kernel, remedy):
    with pytest.raises(TypeError, match=f"argument `values`.*{remedy}"):
        kernel(REFUSED[remedy])


def test_annotations_are_checked():
    @sf.jit
    def heights(points: sf.types.ndarray(dtype=sf.math.vec3, ndim=1)) -> float:
        return points[1].z

    assert heights(np.arange(6, dtype=np.float32).reshape(3, 2).T) == 5
    assert heights(np.arange(6.0).reshape(2, 3)) == 5
    for wrong in (sf.Vector.ndarray(3, sf.f64, 2), np.zeros((2, 4), np.float32)):
        with pytest.raises(TypeError, match=r"`points` must hold vector\(3, f32\).*astype"):
            heights(wrong)
    with pytest.raises(ValueError, match="`points` must have 1 axes, not 2"):
        heights(np.zeros((2, 2, 3), np.float32))


def test_fields_and_arrays_each_point_to_the_other_annotation():
    @sf.jit
    def first(x: sf.template()) -> float:
        return x[0]

    with pytest.raises(TypeError, match=r"`x`.*sf.types.ndarray\(\)"):
        first(np.ones(2))
    with pytest.raises(TypeError, match=r"`values`.*sf.template\(\)"):
        total(sf.field(sf.f32, shape=2))


def test_ndarrays_pass_as_arguments_templates_and_captures(arch):
    if arch == "emulated":
        pytest.skip("an emulated device's arrays are NumPy's, so they are copied like the host's")
    vectors = sf.ndarray(sf.math.vec2, 3)

    @sf.jit
    def bump(a: sf.types.ndarray(), b: sf.template()):
        for i in a:
            a[i].x = i
            b[i].y = a[i].x + 1
            vectors[i] *= 2

    bump(vectors, vectors)
    assert vectors.to_numpy().tolist() == [[0, 2], [2, 4], [4, 6]]


@pytest.mark.cpu_only
def test_an_axis_longer_than_32_bits():
    @sf.jit
    def last(a):
        return a.shape[0], a[a.shape[0] - 1]

    assert [last(np.broadcast_to(np.int8(7), n)) for n in (5, 2**33)] == [(5, 7), (2**33, 7)]


def test_scalars_are_converted_or_refused():
    @sf.jit
    def echo(n: sf.i16, x: sf.f32, flag: bool, wide: np.dtype("float64")):
        return n, x, flag, wide / 3

    assert echo(np.uint64(7), 2, 5, np.float32(1)) == (7, 2, True, 1 / 3)
    assert echo(True, 1e300, np.False_, 3) == (1, np.inf, False, 1)
    for bad, error, remedy in [
        (1.5, TypeError, r"int\("),
        (2**15, OverflowError, "wider"),
        ("1", TypeError, ""),
    ]:
        with pytest.raises(error, match=f"argument `n`.*{remedy}"):
            echo(bad, 0, 0, 0)


def test_named_tuples_pass_run_time_values_and_dicts_compile_time_ones():
    Scene = collections.namedtuple("Scene", "values gain")

    @sf.jit
    def amplified(scene, options) -> float:
        return scene.values[0] * scene.gain + options["shift"]

    options = {"shift": 1}
    assert amplified(Scene(np.full(1, 2.0), np.float16(3)), options) == 7
    options["shift"] = 2
    assert amplified(Scene(np.full(1, 5.0), 4.0), options) == 22


@pytest.mark.cpu_only
@pytest.mark.parametrize("is_writable", [True, False])
def test_a_tensor_with_older_dlpack_is_as_writable_as_its_own_view(is_writable):
    data = np.zeros(4, np.int32)

    class Tensor:
        def __dlpack__(self, **options):
            return data.__dlpack__()

        def __dlpack_device__(self):
            return data.__dlpack_device__()

        def __array__(self, dtype=None, copy=None):
            return data if is_writable else data.copy()

    @sf.jit
    def number(out):
        for i in out:
            out[i] = i

    if is_writable:
        number(Tensor())
    else:
        with pytest.raises(ValueError, match="read-only"):
            number(Tensor())
    assert data.tolist() == [0, 1, 2, 3] if is_writable else not data.any()


@pytest.mark.cpu_only
@pytest.mark.parametrize("caller", ["python", "vector", "njit"])
def test_code_for_a_modest_i64_never_runs_for_a_large_one(caller):
    @sf.jit
    def of_number(n: sf.i64) -> sf.i64:
        return min(n, 1 << 35) + max(n, -(1 << 35))

    @sf.jit
    def of_vector(v: sf.types.vector(2, sf.i64)) -> sf.i64:
        return of_number(v.y)

    calls = {
        "python": of_number,
        "vector": lambda n: of_vector([1, n]),
        "njit": numba.njit(lambda n: of_number(n)),
    }
    for n in [5] * 40 + [1 << 30, 1 << 40, -(1 << 40), -7] * 20:
        assert calls[caller](n) == min(n, 1 << 35) + max(n, -(1 << 35))
