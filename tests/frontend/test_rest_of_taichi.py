"""The smaller parts of Taichi's language."""

import subprocess
import sys

import numpy as np
import pytest

import sparsefield as sf


def test_f16_fields_arrays_and_arguments(capfd):
    x, total = sf.Vector.field(2, sf.f16, shape=300), sf.field(sf.f16, shape=())
    sparse = sf.field(sf.f16)
    sf.root.pointer(sf.i, 4).dense(sf.i, 4).place(sparse)
    x.fill(0.1)
    x[1], sparse[5], total[None] = [1e9, 2], 0.1, 1

    @sf.jit
    def run(a: sf.types.ndarray(sf.f16), scale: sf.f16) -> sf.f16:
        for i in x:
            a[i] = x[i].y * scale
            total[None] += sf.f16(1)
            x[i].y = sf.random(sf.f16)
        sparse[9] = sparse[5] + sf.frexp(scale)[0]
        print(scale)
        return scale + sf.f16(2048)

    a, tenth = np.zeros(300, np.float16), np.float16(0.1)
    assert run(a, 3) == 2052
    assert (a[0], a[1], x[1].x, total[None]) == (tenth * 3, 6, np.inf, 301)
    assert sparse[9] == tenth + np.float16(0.75)
    drawn = x.to_numpy()[:, 1]
    assert drawn.dtype == np.float16 and 0 <= drawn.min() < 0.1 and 0.9 < drawn.max() < 1
    assert capfd.readouterr().out == "3.000000\n"


def test_real_func_converts_takes_references_and_loops_serially():
    @sf.real_func
    def first_above(limit: sf.math.ivec2, steps: sf.ref(int)) -> sf.math.vec2:
        for i in range(100):
            steps += 1
            if i > limit.x:
                return sf.Vector([i, limit.y])
        return sf.Vector([0, 0])

    @sf.jit
    def run(x: float):
        steps = 0
        found = first_above(sf.Vector([x, x]), steps)
        found.x += 0.5
        return *found, steps

    assert run(2.5) == (3.5, 2, 4)


def test_argument_packs():
    Pack = sf.types.argpack(scale=sf.f32, shift=sf.math.ivec2, out=sf.types.ndarray())

    @sf.jit
    def run(pack: Pack):
        for i in pack.out:
            pack.out[i] = pack.scale * i + pack["shift"].y

    pack = Pack(0.1, [1, 2], out=np.zeros(2))
    run(pack)
    assert pack.out.tolist() == [2, np.float32(2.1)]
    pack.scale = 3
    assert pack.keys == list(pack.to_dict()) and pack.items[0] == ("scale", 3)
    run(pack)
    assert pack.out.tolist() == [2, 5]
    with pytest.raises(TypeError, match="one value for each of scale, shift, out"):
        Pack(1)


def test_sorting_and_prefix_sums():
    keys, values, sums = sf.field(float, 5), sf.Vector.field(2, int, 5), sf.ndarray(sf.i32, 5)
    keys.from_numpy(np.array([3, np.nan, 1, 3, -2]))
    values.from_numpy(np.arange(10).reshape(5, 2))
    with pytest.raises(ValueError, match="5 keys and 4 values"):
        sf.algorithms.parallel_sort(keys, sf.field(int, 4))
    sf.algorithms.parallel_sort(keys, values)
    np.testing.assert_array_equal(keys.to_numpy(), [-2, 1, 3, 3, np.nan])
    assert values.to_numpy()[:, 0].tolist() == [8, 4, 0, 6, 2]
    sums.fill(2)
    sf.algorithms.PrefixSumExecutor(4).run(sums)
    assert sums.to_numpy().tolist() == [2, 4, 6, 8, 2]
    with pytest.raises(ValueError, match="sums 6 elements"):
        sf.algorithms.PrefixSumExecutor(6).run(sums)


def test_addresses():
    dense, sparse = sf.field(sf.f32, (4, 4), offset=(-1, 0)), sf.field(sf.i16)
    sf.root.pointer(sf.i, 4).dense(sf.i, 4).place(sparse)
    sparse[5] = 1

    @sf.jit
    def distances(i: int):
        return sf.get_addr(dense, [i, 2]) - sf.get_addr(dense, [-1, 0]), sf.get_addr(
            sparse.snode, 7
        ) - sf.get_addr(sparse, 4)

    assert distances(0) == (24, 6)
    with pytest.raises(IndexError):
        distances(3)
        sf.sync()


@pytest.mark.cpu_only
def test_thread_numbers(init):
    init(cpu_max_num_threads=2)

    @sf.jit
    def highest():
        top = sf.global_thread_idx() - 1
        for _ in range(100_000):
            sf.atomic_max(top, sf.global_thread_idx())
        return top

    assert highest() in (0, 1)


def test_a_sparse_grid():
    grid = sf.sparse.grid({"mass": float}, (4, 5))
    grid[1, 2].mass = 3
    assert (sf.sparse.usage(grid), grid.mass[1, 2]) == (1 / 20, 3)


def test_clamped_arrays_clamp_their_elements_indices_too():
    @sf.jit
    def read(a: sf.types.ndarray(sf.math.ivec2, boundary="clamp"), i: int, k: int) -> int:
        return a[i][k]

    a = np.arange(6, dtype=np.int32).reshape(3, 2)
    assert [read(a, *at) for at in ((-5, -1), (9, 9), (1, 1))] == [0, 5, 3]


def test_the_precision_of_an_integer_is_its_least_digits(capfd):
    @sf.jit
    def show(n: int):
        print(f"{n:.4d}|{-n:7.3d}|{n:+.3i}|{n:.1}|", "%.5d" % n)  # noqa: UP031

    show(12)
    sf.sync()
    assert capfd.readouterr().out == "0012|   -012|+012|12| 00012\n"


def test_vectors_compare_as_wholes_in_python():
    v = sf.Vector([1, 2])
    assert v == sf.Vector([1, 2]) and v != [1, 3] and v in [sf.Vector([0, 2]), +v]
    assert not (v == [1, 3]) and not (v != [1, 2])
    assert (v == [1, 3]).to_list() == [True, False]


def test_a_matrix_from_another_of_equal_size():
    assert sf.types.matrix(3, 2, int)(sf.Matrix([[1, 2, 3], [4, 5, 6]])).to_list() == [[1, 2], [3, 4], [5, 6]]


def test_questions_about_types_and_the_target(init):
    init(default_ip=sf.i64, cpu_max_num_threads=1)
    tests = sf.types.is_integral, sf.types.is_real, sf.types.is_signed, sf.types.is_tensor
    answers = [[int(test(t)) for test in tests] for t in (sf.u8, int, sf.f16, sf.math.vec2)]
    assert answers == [[1, 0, 0, 0], [1, 0, 1, 0], [0, 1, 1, 0], [0, 0, 0, 1]]
    assert (sf.f32.to_string(), sf.math.mat2.to_string()) == ("f32", "MatrixType[2,2, f32]")
    cfg = sf.lang.impl.current_cfg()
    assert (cfg.arch, cfg.default_up, cfg.cpu_max_num_threads, sf.cfg.threads) == (sf.cfg.arch, sf.u64, 1, 1)
    assert sf.is_extension_supported(sf.cpu, sf.extension.sparse)
    assert not sf.is_extension_supported(sf.cpu, sf.extension.mesh) and not sf._lib.core.with_vulkan()
    assert isinstance(sf.math.vec2, sf.lang.matrix.VectorType)
    assert not isinstance(sf.math.mat2, sf.lang.matrix.VectorType)
    assert sf.math.mathimpl.vec3 is sf.math.vec3 and sf.lang.util.to_numpy_type(int) is np.int64


def test_logging_levels():
    assert sf.is_logging_effective(sf.INFO) and not sf.is_logging_effective(sf.DEBUG)
    sf.set_logging_level(sf.ERROR)
    assert not sf.is_logging_effective(sf.WARN)
    sf.set_logging_level(sf.INFO)
    with pytest.raises(ValueError, match="one of trace"):
        sf.set_logging_level("loud")


def test_what_is_absent_can_be_named_but_not_used():
    small = sf.types.quant.int(bits=5)

    @sf.jit
    def paint(image: sf.types.rw_texture(num_dimensions=2, fmt=sf.Format.r32f)):
        pass

    @sf.jit
    def shuffle(uses_warps: sf.template()) -> int:
        if sf.static(uses_warps):
            sf.simt.block.sync()
        return 1

    assert shuffle(False) == 1
    with pytest.raises(sf.CompileError, match="does not offer warp"):
        shuffle(True)
    for use in (lambda: paint(0), lambda: sf.field(small), sf.Mesh.TetMesh, sf.aot.Module, sf.Texture):
        with pytest.raises(NotImplementedError, match="does not offer"):
            use()


@pytest.mark.cpu_only
def test_a_star_import_needs_no_extra():
    extras = "matplotlib PIL pygfx rendercanvas wgpu imageio_ffmpeg tkinter torch cupy pyamg numba".split()
    script = f"import sys; sys.modules.update(dict.fromkeys({extras})); from sparsefield import *"
    subprocess.run(
        [sys.executable, "-c", f"{script}; assert TaichiSyntaxError is CompileError and GUI"], check=True
    )
