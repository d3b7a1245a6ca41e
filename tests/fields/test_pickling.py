"""Fields as checkpoints: `pickle` and `copy.deepcopy`."""

import copy
import pickle
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from tree_model import cells_of, placed

import sparsefield as sf
from sparsefield.fields import pickling


@pytest.fixture(params=["pickle", "deepcopy"])
def clone(request):
    return copy.deepcopy if request.param == "deepcopy" else lambda thing: pickle.loads(pickle.dumps(thing))


def sample():
    """What `fields_v1.pickle` holds."""
    mass, ids = sf.field(sf.f32, name="mass"), sf.field(sf.i64)
    state = sf.Struct.field({"v": sf.types.vector(2, sf.f64), "flag": sf.u8})
    blocks = sf.root.pointer(sf.i, 1000)
    blocks.bitmasked(sf.i, 3).place(mass, state, offset=-1500)
    blocks.dynamic(sf.j, 50, chunk_size=4).place(ids)
    dense, array = sf.Matrix.field(2, 2, sf.i32, 2, layout=sf.Layout.SOA), sf.Vector.ndarray(2, sf.f32, 2)
    mass[-1500], mass[7], state[7] = 1.5, 0, {"v": [2, 3], "flag": 4}
    ids[9, 0], ids[9, 6], dense[1], array[1] = 1 << 40, 0, [[1, 2], [3, 4]], [5, 6]
    sf.activate(blocks, 999)
    return {"mass": mass, "ids": ids, "state": state, "blocks": blocks, "dense": dense, "array": array}


def assert_is_the_sample(loaded):
    mass, ids, state, blocks, dense, array = loaded.values()
    assert cells_of(mass) == {(-1500,): 1.5, (7,): 0} and (mass.name, mass.shape) == ("mass", (3000,))
    assert state[7].to_dict() == {"v": [2, 3], "flag": 4}
    assert list(ids[9]) == [1 << 40] + [0] * 6 and ids.lengths().sum() == 7
    assert [i for i in (0, 1, 9, 502, 999) if sf.is_active(blocks, i)] == [0, 9, 502, 999]
    assert blocks.stats().active == 4 and mass.parent(2) is blocks and blocks.parent() is sf.root
    assert dense.to_numpy()[1].tolist() == [[1, 2], [3, 4]] and array.to_numpy().tolist() == [[0, 0], [5, 6]]
    state[100].flag = 1
    assert sf.is_active(mass, 100)
    blocks.deactivate_all()
    assert cells_of(mass) == cells_of(ids) == {}


def test_a_clone_has_the_content_and_is_independent(clone):
    original = sample()
    assert_is_the_sample(clone(original))
    assert_is_the_sample(original)


def test_the_first_format_still_loads():
    assert_is_the_sample(pickle.loads((Path(__file__).parent / "fields_v1.pickle").read_bytes()))


@pytest.mark.parametrize("make", [lambda: sf.field(sf.f32, 2), lambda: sf.ndarray(sf.f32, 2)])
def test_a_newer_format_is_refused_by_name(monkeypatch, make):
    with monkeypatch.context() as future:
        future.setattr(pickling, "VERSION", 7)
        data = pickle.dumps(make())
    with pytest.raises(ValueError, match="format version 7.*up to version 2; upgrade"):
        pickle.loads(data)


def test_the_bytes_follow_content_and_not_history():
    x, y = (placed([("pointer", "i", 1 << 20), ("dense", "i", 4)]) for _ in range(2))
    x[0], x[4000] = 1, 2
    y[77], y[4000], y[0] = 3, 2, 1
    sf.deactivate(y.parent(2), 77 // 4)
    assert pickle.dumps(x) == pickle.dumps(y) and len(pickle.dumps(x)) < 1000


def test_one_field_does_not_carry_its_siblings_values():
    small, large = sf.field(sf.u8), sf.Matrix.field(4, 4, sf.f64)
    sf.root.dense(sf.i, 10_000).place(small, large)
    small.fill(1)
    assert len(pickle.dumps(small)) < 12_000


def test_a_field_and_its_entry_stay_one(clone):
    v = sf.Vector.field(2, sf.i32, 3)
    v, entry = clone((v, v.get_scalar_field(1)))
    entry[2] = 5
    assert v[2].to_list() == copy.copy(v)[2].to_list() == [0, 5]


def test_unused_and_unplaced_fields_stay_so(clone):
    x, y = clone((placed([("pointer", "i", 4)]), sf.field(sf.f32)))
    x.parent().place(y)
    y[1] = 2
    assert cells_of(x) == {(1,): 0}


def test_a_builder_still_owns_its_fields(clone):
    builder, x = sf.FieldsBuilder(), sf.field(sf.i32)
    builder.dense(sf.i, 2).place(x)
    handle, y = clone((builder.finalize(), x))
    handle.destroy()
    assert x[0] == 0
    with pytest.raises(RuntimeError, match="destroyed"):
        clone(y)


SHAPES = """
import sparsefield as sf

@sf.dataclass
class Square:
    side: sf.f32

    @property
    def area(self):
        return self.side**2

    @staticmethod
    def corners():
        return 4
"""


def test_structs_keep_their_methods(clone, monkeypatch):
    module = types.ModuleType("shapes")
    monkeypatch.setitem(sys.modules, "shapes", module)
    exec(SHAPES, vars(module))
    for squares in (module.Square.field(2), module.Square.ndarray(2)):
        squares[1].side = 3
        assert (clone(squares)[1].area, clone(squares)[0].corners()) == (9, 4)


def test_a_pickle_loads_after_init_with_its_own_types(init):
    x = sf.field(float, 3)
    x.from_numpy([np.nan, -0.0, np.inf])
    data, before = pickle.dumps(x), x.to_numpy().tobytes()
    init(default_fp=sf.f64)
    assert pickle.loads(data).to_numpy().tobytes() == before


def test_everything_that_release_f0183eb_wrote_loads():
    kept = pickle.loads((Path(__file__).parent / "release_f0183eb.pickle").read_bytes())
    assert (kept["x"][-8, 7], list(kept["v"][1, 2]), kept["bits"][5, 3]) == (1.5, [3, 4], 9)
    assert list(kept["items"][1, 2]) == [k * k for k in range(11)]
    assert (kept["block"].stats().active, kept["records"][1].mass, kept["array"][1, 2]) == (4, 2.5, -7)
    assert kept["matrix"].to_scipy().toarray().tolist() == [[2, 0], [1, 3]]
    assert (kept["dtype"], list(kept["vector"]), kept["struct"].b) == (sf.f64, [1, 2], 2.0)
    assert (kept["kind"](mass=2).mass, list(kept["vec3"](1))) == (2, [1, 1, 1])
