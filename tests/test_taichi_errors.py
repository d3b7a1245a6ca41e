"""A handler that names one of Taichi's errors catches what Taichi 1.7.4 raises for the same mistake."""

import pickle

import numpy as np
import pytest

import sparsefield as sf

MISTAKES = {
    "positive(0)": (AssertionError, "Assertion Runtime"),
    "touch(np.zeros(4), 9)": (IndexError, "Assertion Runtime"),
    "positive(1, 2)": (TypeError, "Syntax Compilation"),
    "positive(m=1)": (TypeError, "Syntax"),
    "positive(1.5)": (TypeError, "RuntimeType Runtime"),
    "touch(3, 0)": (TypeError, "RuntimeType Runtime"),
    "sf.field(float, (2, 2), offset=(1,))": (ValueError, "Syntax Compilation"),
    "sf.field(float, order='i')": (ValueError, "Syntax"),
    "sf.field(int, 2, needs_grad=True)": (TypeError, "Runtime"),
    "sf.ndarray(int, 2, needs_grad=True)": (TypeError, "Runtime"),
    "sf.ndarray(float, -1)": (ValueError, "Runtime"),
    "v.xyz": (AttributeError, "Syntax"),
    "v.cross(sf.Vector([1, 2, 3]))": (TypeError, "Compilation"),
    "sf.Vector(3)": (ValueError, "Type"),
    "sf.ndrange((1, 2, 3))": (TypeError, "Syntax"),
    "sf.atomic_add(1, 2)": (TypeError, "Syntax"),
    "sf.linalg.SparseSolver(solver_type='QR')": (ValueError, "Runtime"),
    "sf.linalg.SparseSolver().compute(3)": (TypeError, "Runtime"),
    "sf.linalg.SparseMatrix(2, 2) @ np.ones(3)": (ValueError, "Runtime"),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("mistake", MISTAKES)
def test_both_names_catch(init, mistake):
    init(debug=True)

    @sf.kernel
    def positive(k: int):
        assert k > 0

    @sf.kernel
    def touch(a: sf.types.ndarray(), k: int):
        a[k] = 1

    builtin, names = MISTAKES[mistake]
    with pytest.raises(builtin) as caught:
        eval(mistake, {"sf": sf, "np": np, "positive": positive, "touch": touch, "v": sf.Vector([1, 2])})
    error = pickle.loads(pickle.dumps(caught.value))
    assert all(isinstance(error, getattr(sf, f"Taichi{name}Error")) for name in names.split())
    assert type(error).__name__ == builtin.__name__


@pytest.mark.parametrize("name", ["_create_instance", "generate_meta"])
def test_a_mesh_loader_is_told_what_is_absent(name):
    with pytest.raises(NotImplementedError, match="does not offer meshes"):
        getattr(sf.Mesh, name)(None)
    assert not hasattr(sf.Mesh, "_repr_html_")
