"""Numbers that do not fit, and elements of another form, are refused before anything is written."""

import numpy as np
import pytest
from tree_model import placed

import sparsefield as sf

WIDE = np.array([1, 2**32 + 5])
HOLDERS = {
    "dense": lambda kind: sf.field(kind, 2),
    "sparse": lambda kind: placed([("pointer", "i", 2)], kind),
    "ndarray": lambda kind: sf.ndarray(kind, 2),
}


@pytest.mark.parametrize("make", HOLDERS.values(), ids=HOLDERS)
def test_integers_keep_their_bits_or_are_refused(make):
    x, wide = make(sf.i32), make(sf.i64)
    x.from_numpy(np.array([0xFFFFFFFF, 7])), wide.from_numpy(WIDE)
    arrays = WIDE, -WIDE, WIDE.astype(np.uint64), [1, -(2**31) - 1], [1, 2.0**31], [1, np.nan], [-np.inf, 1]
    for array in arrays:
        with pytest.raises(OverflowError, match="i32 cannot hold"):
            x.from_numpy(array)
    for write in (lambda: x.fill(2**32), lambda: x.fill(np.int64(2**40)), lambda: x.copy_from(wide)):
        with pytest.raises(OverflowError, match="i32 cannot hold"):
            write()
    assert x.to_numpy().tolist() == [-1, 7]
    x.fill(0xFFFFFFFE)
    assert x.to_numpy().tolist() == [-2, -2]
    x.from_numpy([-(2.0**31) - 0.5, 2.0**31 - 0.5])
    assert x.to_numpy().tolist() == [-(2**31), 2**31 - 1]
    wide.fill(-3), x.copy_from(wide)
    assert x.to_numpy().tolist() == [-3, -3]


def test_one_bad_member_leaves_the_others_alone():
    kind = sf.types.struct(a=sf.f32, b=sf.types.vector(2, sf.u8))
    x, array = kind.field(2), kind.ndarray(2)
    records = np.ones(2, [("a", "f8"), ("b", "i8", 2)])
    records["b"][1, 1] = 256
    for holder in (x, array):
        for write, given in ((holder.from_numpy, records), (holder.fill, {"a": 1, "b": [1, -129]})):
            with pytest.raises(OverflowError, match="u8 cannot hold"):
                write(given)
        assert not holder.to_numpy()["a"].any()


def test_the_other_ways_in_refuse_too():
    x = placed([("bitmasked", "i", 2)])
    with pytest.raises(OverflowError):
        x.from_sparse([0, 1], WIDE)
    assert not len(x.to_sparse()[0])
    with pytest.raises(OverflowError):
        sf.linalg.Unknowns(sf.field(sf.i32, 2)).scatter(WIDE, x)
    with pytest.raises(OverflowError):
        x.from_torch(pytest.importorskip("torch").from_numpy(WIDE))


def of(*sizes):
    return sf.types.matrix(*sizes, sf.i32) if len(sizes) == 2 else sf.types.vector(*sizes, sf.i32)


@pytest.mark.parametrize("make", [sf.field, sf.ndarray])
@pytest.mark.parametrize(
    "kinds",
    [
        (of(2, 3), of(3, 2)),
        (of(4), of(2, 2)),
        (of(2), sf.types.struct(a=sf.i32, b=sf.i32)),
        (sf.types.struct(a=of(2), b=of(3)), sf.types.struct(a=of(3), b=of(2))),
        (sf.types.struct(a=sf.types.struct(p=sf.i32)), sf.types.struct(a=sf.types.struct(q=sf.i32))),
    ],
    ids=str,
)
def test_copy_from_does_not_reshape_elements(make, kinds):
    with pytest.raises(ValueError, match="differ"):
        make(kinds[0], 4).copy_from(make(kinds[1], 4))
