"""`save` and `restore`."""

import io
import json
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import sparsefield as sf
from sparsefield.restarts import archive

SAMPLE = Path(__file__).with_name("checkpoint_v1.npz")


def scene():
    """One of everything. The sample was saved after `fill(objects, 1)`, so leave both as they are."""
    mass, velocity = sf.field(sf.f32), sf.Vector.field(2, sf.f64)
    flags, members, far = sf.field(sf.u8), sf.field(sf.i32), sf.field(sf.i64)
    blocks = sf.root.pointer(sf.i, 4)
    blocks.dense(sf.ij, (3, 2)).place(mass, velocity, offset=(-3, 0))
    blocks.bitmasked(sf.i, 5).place(flags)
    blocks.dynamic(sf.j, 40, chunk_size=2).place(members)
    sf.root.hash(sf.ijk, 2**26).dense(sf.ijk, 2).place(far)
    kind = sf.types.struct(at=sf.math.vec2, tag=sf.i8)
    return {
        "mass": mass, "velocity": velocity, "flags": flags, "members": members, "far": far,
        "particles": kind.field(shape=3), "apart": sf.Vector.field(2, sf.f16, 3, layout=sf.Layout.SOA),
        "time": sf.field(sf.f64, ()), "records": sf.ndarray(kind, 2), "table": np.zeros((3, 2)).T,
        "A": sf.linalg.SparseMatrix(3, 4),
    }  # fmt: skip


def fill(o, k):
    o["mass"][3 * k - 3, 1], o["velocity"][3 * k - 2, 0] = k + 0.5, [-0.0, np.nan]
    o["flags"][5 * k + 1], o["flags"][15 + k] = 0, 200 + k
    for value in range(2 + k):
        o["members"][3].append(k * value)
    o["members"][k].append(k)
    o["far"][2**27 - k * 2, 5, 2**26] = 2**62 + k
    o["particles"][k], o["apart"][k], o["time"][None] = {"at": [k, 2], "tag": -k}, [k, 0.5], k / 3
    o["records"][1], o["table"][1, k], o["A"][k, 3] = {"at": [k, 4], "tag": k}, k, k


def contents(objects):
    def of(thing):
        if isinstance(thing, sf.Field):
            indices, values = thing.to_sparse()
            return [indices, *(values.values() if isinstance(values, dict) else [values])]
        if isinstance(thing, sf.linalg.SparseMatrix):
            return [thing.to_numpy(), np.array(thing.nnz)]
        array = thing.to_numpy() if isinstance(thing, sf.Ndarray) else thing
        return [array[name] for name in array.dtype.names] if array.dtype.names else [array]

    return {name: [(a.shape, a.tobytes()) for a in of(thing)] for name, thing in objects.items()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


def test_everything_becomes_what_was_saved(path):
    objects = scene()
    empty = contents(objects)
    sf.save(path.with_name("empty"), **objects)
    fill(objects, 1)
    values = {"step": 2**70, "t": np.float32(0.1), "dt": 1 / 3, "title": "é\n", "path": None}
    sf.save(path, **objects, **values)
    saved = contents(objects)
    fill(objects, 2)
    objects["members"][1].deactivate()
    found = sf.restore(path, **objects)
    assert contents(objects) == saved
    assert found == values and type(found["t"]) is np.float32
    sf.restore(path.with_name("empty"), **objects)
    assert contents(objects) == empty


def test_the_sample_of_version_1_opens_whole():
    objects, wanted = scene(), scene()
    fill(wanted, 1)
    assert sf.restore(SAMPLE, **objects) == {"step": 7, "t": np.float32(0.5)}
    assert contents(objects) == contents(wanted)
    assert sf.cfg.random_seed == 5


def test_numpy_reads_the_file_as_the_manual_says():
    with np.load(SAMPLE, allow_pickle=False) as file:
        objects = json.loads(file["manifest.json"])["objects"]
        mass, members = objects["mass"]["mass"], objects["members"]["members"]
        assert file[mass["active"][0]].tolist() == [[1], [3]]
        assert file[mass["values"]][0].tolist() == [[0, 1.5], [0, 0], [0, 0]]
        assert file[members["active"][1]].tolist() == [[1, 0], [3, 2]]
        assert file[members["values"]].tolist() == [1, 0, 1, 2]


def test_a_field_that_is_left_out_keeps_the_cells_that_stay(path):
    x, y, first, second = (sf.field(sf.i32) for _ in range(4))
    sf.root.pointer(sf.i, 4).place(x, y)
    sf.root.dynamic(sf.i, 8).place(first, second)
    x[1], first[1] = 1, 1
    sf.save(path, x=x, first=first)
    x[1], y[1], y[2], second[0], second[3] = 2, 3, 4, 5, 6
    sf.restore(path, x=x, first=first)
    assert (x[1], y.to_numpy().tolist()) == (1, [0, 3, 0, 0])
    assert (first.to_sparse()[1].tolist(), second.to_sparse()[1].tolist()) == ([0, 1], [5, 0])


def test_a_restarted_run_gives_the_same_bits(init, path, monkeypatch):
    # A large field's `to_numpy` comes to launch a kernel, at a step that depends on when the process began.
    monkeypatch.setattr("sparsefield.fields.bulk._WORTH_A_COMPILE", 50_000)

    def run(seed, steps, saves_at=None, restarts=False):
        init(cpu_max_num_threads=1, random_seed=seed)
        heat, total, shown = (
            sf.field(sf.f32),
            sf.field(sf.f32, ()),
            sf.Vector.field(2, sf.f32, 5000, layout=sf.Layout.SOA),
        )
        sf.root.pointer(sf.i, 64).dense(sf.i, 4).place(heat)

        @sf.jit
        def advance():
            for _ in range(1):
                heat[int(sf.random() * 256)] += sf.random()
            for _ in range(1):
                for i in heat:
                    total[None] += heat[i] * sf.random()

        advance()
        first = sf.restore(path, heat=heat, total=total)["step"] if restarts else 0
        for step in range(first, steps):
            if step == saves_at:
                sf.save(path, heat=heat, total=total, step=step)
            advance()
            shown.to_numpy()
        return contents({"heat": heat, "total": total})

    whole = run(1, 20)
    assert run(1, 20, saves_at=9) == whole
    assert run(1, 20, restarts=True) == whole
    assert run(2, 20, restarts=True) == whole
    assert run(2, 20) != whole


@pytest.mark.cpu_only
def test_going_back_in_one_process_repeats_draws_and_builds(path):
    A, builder = sf.linalg.SparseMatrix(2, 2), sf.linalg.SparseMatrixBuilder(2, 2, 8)
    A[0, 1] = 3

    @sf.jit
    def draw(builder) -> float:
        for i in range(2):
            builder[i, i] += sf.random()
        return A[0, 1]

    def step():
        builder.add_triplets([0], [1], [1.0])
        return draw(builder), builder.build().to_numpy().tolist()

    sf.save(path, A=A)
    first = [step() for _ in range(8)]
    A[0, 1], A[1, 0] = 4, 5
    sf.restore(path, A=A)
    assert [step() for _ in range(8)] == first


def test_any_damage_is_refused_or_harmless(path):
    x, array = sf.field(sf.f32), np.arange(3.0)
    sf.root.pointer(sf.i, 4).place(x)
    x[2] = 7
    sf.save(path, x=x, array=array, step=3)
    whole = path.read_bytes()
    cuts = [whole[:length] for length in range(0, len(whole), 37)]
    flips = [
        whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in range(0, len(whole), 5)
    ]
    for damaged in cuts + flips:
        path.write_bytes(damaged)
        x[2], array[0] = 8, 9
        try:
            assert sf.restore(path, x=x, array=array) == {"step": 3}
            assert (x[2], array.tolist()) == (7, [0, 1, 2])
        except ValueError as error:
            assert "run.npz is damaged" in str(error)
            assert (x[2], array[0]) == (8, 9)


def edited(path, name, change):
    """The sample with one member changed, and sound checksums."""
    with zipfile.ZipFile(SAMPLE) as sample, zipfile.ZipFile(path, "w") as copy:
        manifest = json.loads(sample.read("manifest.json"))
        name = name if isinstance(name, str) else f"{name(manifest['objects'])}.npy"
        for member in sample.namelist():
            content = sample.read(member)
            if member == name == "manifest.json":
                content = json.dumps(manifest | change)
            elif member == name:
                np.save(stream := io.BytesIO(), change(np.load(io.BytesIO(content))))
                content = stream.getvalue()
            copy.writestr(member, content)
    return path


@pytest.mark.parametrize(
    "name, change, cause",
    [
        ("manifest.json", {"version": 2}, "version 2.*upgrade"),
        ("manifest.json", {"random": []}, "manifest is wrong"),
        (lambda o: o["flags"]["flags"]["active"][1], lambda a: a + 9, "outside a node"),
        (lambda o: o["members"]["members"]["active"][1], lambda a: a[[0, 0]], "repeated"),
        (lambda o: o["far"]["far"]["values"], lambda a: a[:0], "of shape"),
        (lambda o: o["table"]["table"]["values"], lambda a: a.astype(object), "is object"),
        (lambda o: o["A"]["A"]["indices"], lambda a: a + 1, "column index 4"),
    ],
)
def test_a_file_that_contradicts_itself_changes_nothing(path, name, change, cause):
    objects = scene()
    before = contents(objects)
    with pytest.raises(ValueError, match=cause):
        sf.restore(edited(path, name, change), **objects)
    assert contents(objects) == before


def placed(node, dtype=sf.u8, **options):
    node.place(made := sf.field(dtype), **options)
    return made


@pytest.mark.parametrize(
    "other, cause",
    [
        (
            lambda: {"flags": placed(sf.root.pointer(sf.i, 4).bitmasked(sf.i, 5), sf.i8)},
            "dtype u8, and here has i8",
        ),
        (lambda: {"flags": placed(sf.root.pointer(sf.i, 4).bitmasked(sf.i, 6))}, r"shape \[20\]"),
        (lambda: {"flags": placed(sf.root.pointer(sf.i, 4).bitmasked(sf.i, 5), offset=1)}, "offset"),
        (lambda: {"flags": placed(sf.root.pointer(sf.i, 4).dense(sf.i, 5))}, "nodes.*bitmasked"),
        (lambda: {"flags": np.zeros(20, np.uint8)}, "kind field"),
        (lambda: {"particles": sf.field(sf.f32, 3)}, "particles.tag"),
        (lambda: {"A": sf.linalg.SparseMatrix(4, 4)}, "shape"),
        (lambda: {"table": np.broadcast_to(0.0, (2, 3))}, "table is read-only"),
        (lambda: {"speed": np.zeros(1)}, "named speed; it has.*velocity"),
    ],
)
def test_another_layout_is_refused_before_anything_changes(other, cause):
    time = sf.field(sf.f64, ())
    with pytest.raises(ValueError, match=cause):
        sf.restore(SAMPLE, time=time, **other())
    assert time[None] == 0 and sf.cfg.random_seed == 0


def test_fields_that_were_apart_cannot_come_to_share_a_node(path):
    sf.save(path, x=placed(sf.root.pointer(sf.i, 4)), y=placed(sf.root.pointer(sf.i, 4)))
    node = sf.root.pointer(sf.i, 4)
    with pytest.raises(ValueError, match="y shares a node"):
        sf.restore(path, x=placed(node), y=placed(node))


def test_what_a_checkpoint_cannot_hold_is_named(path):
    for thing in ([1], np.array([None]), scipy.sparse.eye_array(2), np.ma.zeros(2)):
        with pytest.raises(TypeError, match="thing is .* pass what it is made of"):
            sf.save(path, thing=thing)
    with pytest.raises(TypeError, match=r"use restore\(...\)\['step'\]"):
        sf.restore(SAMPLE, step=0)
    with pytest.raises(FileNotFoundError):
        sf.restore(path)


def test_an_error_while_saving_leaves_the_last_checkpoint(path, monkeypatch):
    sf.save(path, step=1)
    monkeypatch.setattr(archive.Writer, "add", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        sf.save(path, step=2, array=np.zeros(1))
    assert sf.restore(path) == {"step": 1} and list(path.parent.iterdir()) == [path]


@pytest.mark.cpu_only
@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on a file's size")
def test_a_kill_while_saving_leaves_the_last_checkpoint(path):
    sf.save(path, step=1)
    script = (
        "import resource, signal, sys, numpy, sparsefield as sf; save = sf.save; "
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL); resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)); "
        "save(sys.argv[1], step=2, array=numpy.zeros(10**6))"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGXFSZ
    assert len(list(path.parent.iterdir())) == 2 and sf.restore(path) == {"step": 1}
