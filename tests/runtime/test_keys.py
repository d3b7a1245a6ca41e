"""Two arguments that a kernel could tell apart never share its code."""

import array
import enum

import numpy as np
import pytest

import sparsefield as sf


def shape_type(factor):
    @sf.dataclass
    class Shape:
        size: sf.f32

        @sf.func
        def area(self):
            return self.size * factor

    return Shape


@pytest.mark.parametrize("annotation", [sf.template(), None], ids=["template", "inferred"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_structs_of_equal_members_run_their_own_methods(annotation, is_nested):
    @sf.jit
    def area(thing: annotation) -> sf.f32:
        return thing.inner.area() if sf.static(is_nested) else thing.area()

    shapes = [shape_type(factor)(4.0) for factor in (1, 2)]
    assert [area(sf.Struct(inner=shape) if is_nested else shape) for shape in shapes] == [4, 8]


def test_an_ndarray_as_a_template_before_other_arguments():
    @sf.jit
    def fill(a: sf.template(), value: sf.i32, b: sf.template(), c: sf.types.ndarray()):
        for i in range(3):
            a[i], b[i], c[i] = value, value + 1, value + 2

    a, b, c = (sf.ndarray(sf.i32, 3) for _ in range(3))
    for value in (1, 7):
        fill(a, value, b, c)
        assert [x.to_numpy().tolist() for x in (a, b, c)] == [[value + k] * 3 for k in range(3)]


def test_templates_that_print_alike():
    class Tagged(float):
        def __init__(self, value):
            self.tag = next(tags)

    @sf.jit
    def tag(thing: sf.template()) -> int:
        return thing.tag

    tags = iter(range(9))
    assert [tag(Tagged(1.0)) for _ in range(3)] == [0, 1, 2]


def test_a_changed_collection_is_another_template():
    @sf.jit
    def total(items: sf.template()) -> int:
        return sum(items)

    items = {1}
    assert total(items) == 1
    items.add(4)
    assert [total(items), total(range(3)), total(range(4))] == [5, 3, 6]
    assert total([enum.IntEnum("Mode", "a b").b]) == 2


@pytest.mark.parametrize(
    "data", [array.array("i", [1]), bytearray(1), np.zeros(1)], ids=lambda x: type(x).__name__
)
def test_changeable_data_is_not_frozen_as_a_template(data):
    @sf.jit
    def first(a: sf.template()) -> int:
        return a[0]

    with pytest.raises(TypeError, match="annotate it with sf.types.ndarray"):
        first(data)


def test_a_tensor_that_requires_grad_is_shared():
    torch = pytest.importorskip("torch")

    @sf.jit
    def double(a: sf.types.ndarray()):
        for i, j in a:
            a[i, j] *= 2

    tensor = torch.ones(2, 3, requires_grad=True)
    double(tensor), double(tensor.T[:1])
    assert tensor.tolist() == [[4, 2, 2]] * 2
    with pytest.raises(TypeError, match="DLPack"):
        double(torch.ones(2, 2, dtype=torch.bfloat16))


def test_a_read_only_device_array_is_not_writable(monkeypatch):
    from types import SimpleNamespace as Stub

    from sparsefield.tracing import buffers

    converted = Stub(
        flags=Stub(c_contiguous=True),
        data=Stub(ptr=64, device_id=0),
        dtype=np.dtype("f4"),
        shape=(1,),
        size=1,
    )
    monkeypatch.setattr(buffers, "_as_array", lambda value, name: converted)
    given = [Stub(__cuda_array_interface__={"data": (64, is_read_only)}) for is_read_only in (True, False)]
    assert [buffers.buffer_of(value, "a").is_writable for value in given] == [False, True]
