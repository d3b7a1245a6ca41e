"""Tensors whose memory is not quite a plain array's."""

import pytest

import sparsefield as sf

torch = pytest.importorskip("torch")


@sf.kernel
def double(a: sf.types.ndarray()):
    for i in a:
        a[i] *= 2


def test_a_lazily_negated_view_is_refused():
    view = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    with pytest.raises(TypeError, match="resolve_neg"):
        double(view)
    double(view := view.resolve_neg())
    assert view.tolist() == [-4, -8]


def test_pinned_memory_is_host_memory(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda self: True)
    double(tensor := torch.ones(3))
    assert tensor.tolist() == [2, 2, 2]
