"""Declaring trees, what is refused, and how fields end."""

import pytest
from tree_model import placed

import sparsefield as sf


@sf.jit
def bump(x):
    x[1] += 1


def test_fields_may_be_declared_after_kernels_ran():
    x = sf.field(sf.i32, 4)
    bump(x)
    y = placed([("pointer", "i", 4)])
    bump(y)
    bump(x)
    assert (x[1], y[1]) == (2, 1)


def test_a_builder_destroys_its_own_fields_only():
    builder, x, y, other = sf.FieldsBuilder(), sf.field(sf.i32), sf.field(sf.i32), sf.field(sf.i32, 4)
    builder.pointer(sf.i, 4).place(x)
    builder.dense(sf.i, 4).place(y)
    handle = builder.finalize()
    for field in (x, y, other):
        bump(field)
        assert field[1] == 1
    with pytest.raises(RuntimeError, match="finalized"):
        builder.dense(sf.i, 4)
    handle.destroy()
    handle.destroy()
    assert other[1] == 1
    for field in (x, y):
        with pytest.raises(RuntimeError, match="destroyed"):
            bump(field)


USES = {
    "read": lambda x: x[1],
    "write": lambda x: x.__setitem__(1, 1),
    "fill": lambda x: x.fill(1),
    "to_numpy": lambda x: x.to_numpy(),
    "to_sparse": lambda x: x.to_sparse(),
    "is_active": lambda x: sf.is_active(x.parent(), 1),
    "deactivate_all": lambda x: x.parent().deactivate_all(),
    "kernel": bump,
}


@pytest.mark.parametrize("kind", ["dense", "pointer"])
@pytest.mark.parametrize("use", USES)
def test_fields_from_before_init_are_destroyed(init, kind, use):
    x = placed([(kind, "i", 4)])
    x[1] = x[1] + 1
    init()
    with pytest.raises(sf.CompileError if use == "kernel" else RuntimeError, match="destroyed"):
        USES[use](x)


def test_a_kernel_that_captured_a_destroyed_field_raises():
    builder, x = sf.FieldsBuilder(), sf.field(sf.i32)
    builder.pointer(sf.i, 4).place(x)

    @sf.jit
    def write():
        x[0] = 1

    write()
    builder.destroy()
    with pytest.raises(RuntimeError, match="destroyed"):
        write()


def test_int_and_float_follow_init(init):
    init(default_fp=sf.f64, default_ip=sf.i64)
    assert (sf.field(float, 1).dtype, sf.Vector.field(2, int, 1).dtype) == (sf.f64, sf.i64)


@pytest.mark.parametrize(
    ("declare", "error", "text"),
    [
        (lambda: sf.field(sf.f32, 0), ValueError, "positive"),
        (lambda: sf.field(sf.f32, 2.5), TypeError, "integer"),
        (lambda: sf.field(sf.f32, (2, 2), offset=1), ValueError, "one entry for each axis"),
        (lambda: sf.field(sf.f32, (2, 2), order="ii"), ValueError, "each axis"),
        (lambda: sf.field(sf.f32, (1,) * 13), ValueError, "at most 12"),
        (lambda: sf.field(sf.f32)[0], RuntimeError, "no cells yet"),
        (lambda: sf.root.dense(4, sf.i), TypeError, "axes such as"),
        (lambda: sf.root.dense(sf.ij, (1, 2, 3)), ValueError, "one size for each"),
        (lambda: sf.root.dynamic(sf.ij, 4), ValueError, "one axis"),
        (lambda: sf.root.dense(sf.i, 2).dynamic(sf.i, 4), ValueError, "one axis"),
        (lambda: sf.root.dynamic(sf.i, 4).pointer(sf.j, 2), ValueError, "under a dynamic"),
        (lambda: sf.root.dynamic(sf.i, 4).dense(sf.j, 2).dynamic(sf.k, 2), ValueError, "under a dynamic"),
        (lambda: sf.root.dense(sf.i, 2).place(sf.field(sf.f32, 2)), RuntimeError, "placed once"),
        (lambda: sf.root.dense(sf.i, 2).place(3), TypeError, "takes fields"),
        (lambda: sf.deactivate(sf.field(sf.f32, 2).parent(), 0), TypeError, "dense cell"),
    ],
)
def test_bad_declarations_are_refused(declare, error, text):
    with pytest.raises(error, match=text):
        declare()


def test_a_tree_in_use_takes_no_more_fields():
    x, y = placed([("dense", "i", 4)]), sf.field(sf.i32)
    x[0] = 1
    with pytest.raises(RuntimeError, match="layout is fixed"):
        x.parent().place(y)
    sf.root.dense(sf.i, 2).place(y)
    assert (x[0], y[0]) == (1, 0)
