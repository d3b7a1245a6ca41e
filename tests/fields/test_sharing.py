"""`numpy.asarray` and DLPack."""

import gc

import numpy as np
import pytest
from tree_model import placed

import sparsefield as sf

SHAREABLE = {
    "no axes": lambda: sf.field(sf.f32, ()),
    "offset": lambda: sf.field(sf.u8, (3, 4), offset=(-1, 2)),
    "transposed": lambda: sf.field(sf.f64, (3, 4), order="ji"),
    "nested": lambda: placed([("dense", "i", 3), ("dense", "ij", (2, 5))]),
    "matrix": lambda: sf.Matrix.field(2, 3, sf.f32, 4),
    "entry": lambda: sf.Vector.field(3, sf.f32, 4).get_scalar_field(1),
    "member": lambda: sf.Struct.field({"a": sf.u8, "b": sf.types.vector(2, sf.f64)}, shape=4).b,
}
UNSHAREABLE = {
    "tiled": lambda: placed([("dense", "ij", 2), ("dense", "ij", 3)]),
    "sparse": lambda: placed([("pointer", "i", 4), ("dense", "i", 4)]),
    "apart": lambda: sf.Vector.field(2, sf.f32, 3, layout=sf.Layout.SOA),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("share", [np.asarray, np.from_dlpack])
@pytest.mark.parametrize("name", SHAREABLE)
def test_a_view_shares_the_fields_memory(name, share):
    x = SHAREABLE[name]()
    view, values = share(x), np.arange(1, x.to_numpy().size + 1).reshape(x.to_numpy().shape)
    x.from_numpy(values)
    np.testing.assert_array_equal(view, x.to_numpy(), strict=True)
    view *= 2
    np.testing.assert_array_equal(x.to_numpy(), 2 * values)
    assert not np.shares_memory(np.array(x), view)


@pytest.mark.parametrize("name", UNSHAREABLE)
def test_other_layouts_give_a_copy_that_takes_no_writes(name):
    x = UNSHAREABLE[name]()
    values = np.arange(x.to_numpy().size).reshape(x.to_numpy().shape)
    x.from_numpy(values)
    np.testing.assert_array_equal(np.asarray(x), values)
    assert not np.asarray(x).flags.writeable and np.array(x).flags.writeable
    assert np.asarray(x, np.float16).dtype == np.float16
    with pytest.raises(ValueError, match="needs a copy"):
        np.asarray(x, copy=False)
    with pytest.raises(BufferError, match="copy=True"):
        x.__dlpack__()


@pytest.mark.cpu_only
def test_dlpack_copies_when_asked():
    x = UNSHAREABLE["sparse"]()
    x[5] = 1
    np.testing.assert_array_equal(np.from_dlpack(x, copy=True), np.arange(16) == 5)


def test_a_struct_field_is_not_one_array():
    with pytest.raises(TypeError, match="members"):
        np.asarray(sf.Struct.field({"a": sf.f32}, shape=2))


@pytest.fixture
def view_of(arch):
    if arch == "emulated":
        pytest.skip("the emulated device has no array type of its own")
    return np.asarray if arch == "cpu" else pytest.importorskip("cupy").from_dlpack


def test_a_kernel_knows_that_a_field_and_its_view_are_one(view_of):
    x, other = sf.field(sf.i32, 4), sf.field(sf.i32, 4)

    @sf.jit
    def passed(field, array) -> int:
        field[0] = 1
        array[0] = 2
        return field[0]

    @sf.jit
    def captured(array) -> int:
        x[0] = 1
        array[0] = 2
        return x[0]

    for field, expected in [(other, 1), (x, 2), (other, 1), (x, 2)]:
        assert passed(x, view_of(field)) == captured(view_of(field)) == expected
    assert passed(x, view_of(x)[1:]) == 1 and x[1] == 2


def test_a_view_outlives_its_field(view_of, init):
    x = sf.field(sf.i32, 1 << 20)
    x.fill(3)
    view = view_of(x)
    init()
    with pytest.raises(RuntimeError, match="destroyed"):
        view_of(x)
    del x
    gc.collect()
    sf.field(sf.i32, 1 << 20).fill(9)
    view += 1
    assert (view == 4).all()
