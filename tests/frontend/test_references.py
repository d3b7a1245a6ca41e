"""What a method or a func may change: cells that are handed on, and values that were only just built."""

import pytest

import sparsefield as sf


@sf.dataclass
class Tally:
    count: int
    sums: sf.math.ivec2

    @sf.func
    def add(self, n):
        self.count += n
        return self

    @sf.func
    def add_if_positive(self, n):
        if n <= 0:
            return self
        return self.add(n)

    @sf.func
    def part(self):
        return self.sums


def test_a_returned_cell_or_variable_is_that_place():
    tallies = Tally.field(shape=2)

    @sf.func
    def cell(i) -> Tally:
        return tallies[i]

    @sf.func
    def copy(tally):
        return tally

    @sf.jit
    def run(n: int):
        tallies[0].add(1).add_if_positive(n).add(100)
        cell(1).add(5).part()[1] = 7
        copy(tallies[1]).add(1000)
        local = Tally(1)
        other = local.add(1).add(1)
        other.add(10)
        return local.count, other.count, cell(1).count + cell(1).add(1).count

    assert run(10) == (3, 13, 11)
    assert (tallies[0].count, tallies[1].count, tallies[1].sums[1]) == (111, 6, 7)


def test_a_method_may_change_a_temporary_but_not_a_capture():
    captured = Tally(1)

    @sf.func
    def made(n):
        tally = Tally(n)
        return tally

    @sf.jit
    def run(n: int):
        return Tally(n).add(1).add(2).count, made(n).add_if_positive(n).count

    @sf.jit
    def change():
        captured.add(1)

    assert run(4) == (7, 8)
    with pytest.raises(sf.CompileError, match="constant"):
        change()


def test_an_untested_assert_keeps_its_effects_and_nothing_else():
    x = sf.field(int, shape=1)

    @sf.func
    def bump(n: sf.template()):
        n += 1
        return False

    @sf.jit
    def run(i: int):
        n = 0
        assert sf.atomic_add(x[0], 5) < 0
        assert bump(n)
        assert (m := i + 1) < 0
        assert abs(x[i]) < 0
        return n, m

    assert (run(9), x[0]) == ((1, 10), 5)


def test_private_names_are_spelt_as_python_spells_them():
    @sf.data_oriented
    class _Scale:
        def __init__(self):
            __offset = 100
            self.__factor = 3

            @sf.func
            def shifted(__n):
                return __n * self.__factor + __offset

            self.shifted = shifted

        @sf.jit
        def total(self, __count: int) -> int:
            __result = 0
            for __i in range(__count):
                __result += self.shifted(__i)
            return __result

    assert _Scale().total(4) == 418


def test_packs_nest():
    inner = sf.types.argpack(density=sf.f32, cells=sf.types.ndarray())
    outer = sf.types.argpack(material=inner, count=sf.i32)

    @sf.jit
    def mass(setup: outer) -> sf.f32:
        return setup.material.density * setup.count + setup.material.cells.shape[0]

    setup = outer(inner(1.5, sf.ndarray(int, 3)), 4)
    assert [mass(setup) for _ in range(3)] == [9] * 3
    setup.material.density = 2
    assert mass(setup) == 11


def test_deactivating_a_dense_cell_does_nothing():
    x = sf.field(int)
    cells = sf.root.pointer(sf.i, 4).dense(sf.j, 8)
    cells.place(x)
    x[2, 3] = 7

    @sf.jit
    def run():
        sf.deactivate(cells, [2, 3])

    with pytest.warns(sf.CompileWarning, match="stays active"):
        run()
    assert x[2, 3] == 7


def test_a_diagonal_from_a_vector():
    @sf.jit
    def run(x: float):
        return sf.Matrix.diag(2, sf.Vector([x, 2]))

    assert run(0.5).to_list() == [[0.5, 0], [0, 2]]
    with pytest.raises(TypeError, match="a scalar or a 3-vector, not a 2-vector"):
        sf.Matrix.diag(3, [1, 2])


def test_a_large_func_may_draw_and_ask_for_its_thread():
    out = sf.field(float, (2, 4))

    @sf.func
    def large(v, last: sf.template()):
        for _ in sf.static(range(70)):
            v = v * 0.5 + 0.25
        return v + last()

    @sf.jit
    def run():
        for i in range(2):
            for k in sf.static(range(4)):
                out[i, k] = large(i + 1.0, sf.random) + large(i + 1.0, sf.global_thread_idx) * 0

    run()
    assert len(set(out.to_numpy().ravel())) == 8 and not run._last()[0].statics
