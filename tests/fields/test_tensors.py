"""Copies to and from PyTorch, and the shapes and classes that ported programs expect."""

import pickle

import numpy as np
import pytest

import sparsefield as sf
from sparsefield.fields.ndarray import MatrixNdarray, ScalarNdarray, VectorNdarray


def test_fields_go_to_torch_and_back():
    torch = pytest.importorskip("torch")
    x, s = sf.Vector.field(2, sf.f32, 3), sf.Struct.field({"mass": sf.f32, "id": sf.i32}, shape=2)
    given = torch.arange(6.0, requires_grad=True).reshape(2, 3).T
    for tensor in (given, given.bfloat16()):
        x.fill(0)
        x.from_torch(tensor)
        assert torch.equal(x.to_torch(device="cpu"), given)
    assert x.to_torch(keep_dims=True).shape == (3, 2, 1)
    s.from_torch({"mass": torch.tensor([1.5, 2]), "id": torch.tensor([7, 8])})
    assert {name: part.tolist() for name, part in s.to_torch().items()} == {"mass": [1.5, 2], "id": [7, 8]}
    with pytest.raises(TypeError, match="takes a tensor"):
        x.from_torch(np.zeros((3, 2)))


def test_a_vector_may_have_a_unit_axis_or_lack_one():
    pairs, singles = sf.Vector.field(2, sf.i32, 3), sf.Vector.field(1, sf.i32, 3)
    for shape in ((3, 2, 1), (3, 1, 2)):
        pairs.fill(0)
        pairs.from_numpy(arr=np.arange(6).reshape(shape))
        assert pairs.to_numpy(True).tolist() == [[[0], [1]], [[2], [3]], [[4], [5]]]
    singles.from_numpy(np.arange(3))
    assert singles.to_numpy().tolist() == [[0], [1], [2]]


def test_an_ndarray_has_the_class_of_its_elements():
    made = sf.ndarray(float, 2), sf.Vector.ndarray(2, float, 2), sf.Matrix.ndarray(2, 3, float, 2)
    kinds = [ScalarNdarray, VectorNdarray, MatrixNdarray]
    assert list(map(type, made)) == list(map(type, pickle.loads(pickle.dumps(made)))) == kinds
    assert MatrixNdarray(2, 3, sf.i32, (4,)).to_numpy().shape == (4, 2, 3)


def test_torch_is_told_of_what_a_kernel_writes():
    torch = pytest.importorskip("torch")

    @sf.jit
    def copy(source, target):
        for i in source:
            target[i] = source[i]

    weights, state = torch.ones(2, requires_grad=True), torch.tensor([1.0, 2])
    loss = (weights * state).sum()
    copy(state, torch.zeros(2))
    loss.backward(retain_graph=True)
    assert weights.grad.tolist() == [1, 2]
    copy(torch.zeros(2), state)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
