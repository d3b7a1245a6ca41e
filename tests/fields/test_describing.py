"""`stats`, `repr` and `sf.plot`."""

import numpy as np
import pytest
import scipy.sparse
from tree_model import placed

import sparsefield as sf


def test_stats_count_cells_blocks_and_bytes():
    x = placed([("pointer", "i", 100), ("pointer", "i", 10), ("dense", "i", 8)], sf.f32)
    x[0] = x[8] = x[7999] = 1
    assert x.parent(3).stats() == (100, 2, 5, 400 + 2 * 40 + 3 * 32, 0)
    assert x.parent(2).stats() == (1000, 3, 3, 2 * 40 + 3 * 32, 0)
    assert x.parent().stats() == x.snode.stats() == (8000, 24, 0, 3 * 32, 0)
    sf.deactivate(x.parent(3), 0)
    assert x.parent(3).stats() == (100, 1, 2, 400 + 40 + 32, 40 + 2 * 32) == sf.root.stats()


def test_repr_shows_the_tree(init):
    v, ids = sf.Vector.field(3, sf.f32, name="v"), sf.field(sf.i32)
    assert repr(ids) == "<field of i32, not placed yet>"
    blocks = sf.root.pointer(sf.ij, (4, 2))
    blocks.dense(sf.j, 8).place(v, offset=(0, -8))
    blocks.dynamic(sf.k, 64).place(ids)
    assert repr(blocks).splitlines() == [
        "root.pointer(ij, 4x2)  # shape (4, 2)",
        "  dense(j, 8)",
        "    place(v: f32 x3)",
        "  dynamic(k, 64)",
        "    place(i32)",
    ]
    assert repr(sf.root).splitlines()[:3] == ["root", "  pointer(ij, 4x2)", "    dense(j, 8)"]
    assert repr(v) == (
        "<field v of vector(3, f32), shape (4, 16), offset (0, -8), in root.pointer(ij, 4x2).dense(j, 8)>"
    )
    init()
    assert "destroyed" in repr(v) and "destroyed" in str(v) and "destroyed" in repr(blocks)


def test_printing_a_field_shows_its_values():
    x = sf.field(sf.i32, 3)
    assert str(x) == "[0 0 0]"
    x[1] = 4
    assert str(x) == "[0 4 0]"


@pytest.fixture
def ax():
    return pytest.importorskip("matplotlib.figure").Figure().subplots()


def test_a_picture_masks_inactive_cells_and_keeps_the_fields_indices(ax):
    v = placed([("pointer", "ij", (3, 2))], sf.types.vector(2, sf.f32), offset=(-1, 5))
    v[1, 5], v[-1, 6] = [3, 4], [0, 0]
    (image,) = sf.plot.field(v, ax=ax).images
    assert image.get_array().tolist() == [[None, None, 5], [0, None, None]]
    assert list(image.get_extent()) == [-1.5, 1.5, 4.5, 6.5]


def test_a_vast_field_is_cut_and_binned(ax):
    x = placed([("pointer", "ijk", 64), ("pointer", "ijk", 64), ("bitmasked", "ijk", 4)], sf.f32)
    x.from_sparse([[0, 0, 9], [1, 1, 9], [16383, 0, 9], [5, 5, 3]], [1, 3, 7, 100])
    pixels = sf.plot.field(x, ax=ax).images[0].get_array()
    assert pixels.shape == (256, 256) and pixels.compressed().tolist() == [2, 7] and "k = 9" in ax.get_title()
    assert sf.plot.field(x, cut={2: 3}, ax=ax).images[1].get_array().compressed().tolist() == [100]
    with pytest.raises(IndexError, match="cannot cut"):
        sf.plot.field(x, cut={3: 0}, ax=ax)


def test_a_line_breaks_at_inactive_cells(ax):
    x = placed([("bitmasked", "i", 9)])
    assert len(sf.plot.field(x, ax=ax).lines[0].get_xydata()) == 0
    x[1], x[2], x[7] = 4, 5, 6
    np.testing.assert_array_equal(sf.plot.field(x, ax=ax).lines[1].get_ydata(), [4, 5, np.nan, 6])


def test_spy_shows_the_stored_entries(ax):
    dense = np.array([[1.0, 0, 0], [0, 0, 2]])
    sf.plot.spy(sf.linalg.SparseMatrix.from_scipy(scipy.sparse.csr_array(dense)), ax=ax)
    sf.plot.spy(scipy.sparse.eye_array(25_600), ax=ax)
    np.testing.assert_array_equal(ax.images[0].get_array() > 0, dense != 0)
    np.testing.assert_array_equal(ax.images[1].get_array(), np.eye(256))
    with pytest.raises(TypeError, match="SparseMatrix"):
        sf.plot.spy(dense, ax=ax)
