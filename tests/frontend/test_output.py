"""`print`, `assert` and `random`."""

import numpy as np
import pytest

import sparsefield as sf


def printed(capsys):
    sf.sync()
    return capsys.readouterr().out.splitlines()


def test_print_numbers_vectors_and_structs(capsys):
    @sf.jit
    def show(n: int, x: float):
        print("n =", n, x, sf.u64(n - 4), sf.i8(-n), n > 0)
        print(sf.Vector([n, 1]), sf.Matrix([[x, 0], [0, 1]]), sf.Struct(a=n))
        print(n, n, sep="|", end="!")
        print()

    show(3, 0.5)
    assert printed(capsys) == [
        "n = 3 0.500000 18446744073709551615 -3 1",
        "[3, 1] [[0.500000, 0.000000], [0.000000, 1.000000]] {'a': 3}",
        "3|3!",
    ]


def test_formatted_print(capsys):
    @sf.jit
    def show(n: int, x: sf.f64):
        print(f"{n:04d} {x:.2f} {x:.1e} {{}} {sf.Vector([x, 1]):.1f} {'é'!r} {n=}")
        print("{1} {0:.3f} {name}".format(x, n, name=n + 1))  # noqa: UP032
        print("%d%% %5.1f %s" % (n, x, "end"))  # noqa: UP031
        print("n: " + str(n))

    show(7, 12.3456)
    assert printed(capsys) == [
        "0007 12.35 1.2e+01 {} [12.3, 1.0] 'é' n=7",
        "7 12.346 8",
        "7%  12.3 end",
        "n: 7",
    ]


def test_lines_from_a_parallel_loop_stay_whole(capsys):
    @sf.jit
    def show():
        for i in range(3000):
            print("line", i, 2 * i)

    show()
    assert sorted(printed(capsys)) == sorted(f"line {i} {2 * i}" for i in range(3000))


def test_assert_is_checked_only_under_debug(init):
    @sf.jit
    def check(n: int) -> int:
        for i in range(100):
            assert i != n, f"found {i} at {i / 2:.1f}"
        assert n != -1
        return n

    assert check(7) == 7
    init(debug=True)
    with pytest.raises(AssertionError, match=r"found 7 at 3.5 \(at i = 7\)\n.*test_output.py.*check"):
        check(7)
    with pytest.raises(AssertionError, match="n != -1"):
        check(-1)
    assert check(100) == 100


@sf.jit
def draw(out, dtype: sf.template()):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = sf.random(dtype)


def drawn(dtype=sf.f32):
    out = np.zeros((20_000, 3), dtype)
    draw(out, dtype)
    return out


@pytest.mark.parametrize("dtype", [sf.f32, sf.f64, sf.i32, sf.u64], ids=str)
def test_random_is_uniform_and_independent(dtype):
    first, second = drawn(dtype).astype(float), drawn(dtype).astype(float)
    unit = first if dtype.is_float else (first - dtype.min) / 2.0**dtype.bits
    assert 0 <= unit.min() and unit.max() < 1
    counts = np.histogram(unit, 60, (0, 1))[0]
    assert ((counts - 1000) ** 2 / 1000).sum() < 110
    series = [*first.T, np.roll(first[:, 0], 1), *second.T]
    assert abs(np.corrcoef(series) - np.eye(7)).max() < 0.03


def test_randn_is_normal():
    @sf.jit
    def normal(out):
        for i in out:
            out[i] = sf.randn()

    out = np.zeros(100_000, np.float32)
    normal(out)
    np.testing.assert_allclose([(out**k).mean() for k in (1, 2, 3, 4)], [0, 1, 0, 3], atol=0.08)


def test_random_follows_the_seed_and_not_the_threads(init):
    def sample(**options):
        init(**options)
        return drawn()

    alone = sample(random_seed=5, cpu_max_num_threads=1)
    np.testing.assert_array_equal(sample(random_seed=5, cpu_max_num_threads=3), alone)
    assert not np.isin(sample(random_seed=6)[:20], alone[:40]).any()


def test_each_loop_and_each_serial_part_has_its_own_stream():
    @sf.jit
    def parts(out):
        out[0, 0] = sf.random(sf.f64)
        for row in sf.static((1, 2)):
            for i in range(4):
                out[row, i] = sf.random(sf.f64)
            out[0, row] = sf.random(sf.f64)
        for i, j in sf.ndrange(2, 4):
            out[3 + i, j] = sf.random(sf.f64)

    out = np.zeros((5, 4))
    parts(out)
    assert len(np.unique(out)) == out.size
