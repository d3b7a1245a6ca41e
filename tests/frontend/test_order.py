"""Side effects happen in source order, and `loop_config` stays in its function."""

import pytest

import sparsefield as sf


@sf.func
def bump(place: sf.template()):
    place += 1
    return place


@sf.func
def digits(tens, units):
    return 10 * tens + units


@sf.func
def late(tens: sf.template(), units):
    return 10 * tens + units


@sf.func
def every_form(c: sf.template(), table: sf.template()):
    c = 1
    arguments = digits(c, bump(c))
    c = 1
    keywords = digits(units=c, tens=bump(c))
    c = 1
    old, new = c, bump(c)
    c = 1
    vector = sf.Vector([c, bump(c)])
    c = 1
    index = table[c, bump(c)]
    c = 1
    starred = digits(*[c], bump(c))
    c = 1
    nested = [(c, 0), bump(c)]
    c = 1
    atomic = min(c, sf.atomic_add(c, 5) + 5)
    c = 1
    by_reference = late(c, bump(c))
    c = 1
    sf.atomic_add(c, bump(c))
    return (
        arguments,
        keywords,
        digits(old, new),
        digits(*vector),
        index,
        starred,
        nested[0][0],
        atomic,
        by_reference,
        c,
    )


@pytest.mark.parametrize("home", range(3), ids=["variable", "cell", "entry"])
def test_what_stands_to_the_left_is_read_first(home):
    cell, table = sf.field(int, shape=()), sf.field(int, shape=(3, 3))
    table[1, 2] = 12

    @sf.jit
    def run(k: int):
        variable, vector = 0, sf.Vector([0, 0])
        place = sf.static([variable, cell[None], vector[k]])
        return every_form(place[home], table)

    assert run(1) == (12, 21, 12, 12, 12, 12, 1, 1, 22, 4)


def test_vectors_dicts_and_printing(capfd):
    @sf.jit
    def run(n: int):
        v = sf.Vector([n, n])
        product = v.dot(bump(v))
        print(n, bump(n), (n := n + 1), n)
        table = {"a": bump(n), **{"b": bump(n)}}
        return product, table["a"], table["b"]

    assert run(1) == (4, 4, 5)
    sf.sync()
    assert capfd.readouterr().out == "1 2 3 3\n"


def test_an_assertions_message_is_evaluated_only_if_it_fails(init):
    init(debug=True)

    @sf.jit
    def run(n: int) -> int:
        assert n < 5, f"{bump(n)}"
        return n

    assert run(1) == 1
    with pytest.raises(AssertionError, match="8"):
        run(7)
        sf.sync()


def schedule(kernel):
    kernel()
    return [line.split("loop is ")[1][:6] for line in kernel.explain().splitlines() if "loop is " in line]


@sf.func
def length():
    n = 0
    for _ in range(4):
        n += 2
    return n


def test_loop_config_skips_the_loops_in_a_bound():
    x = sf.field(int, shape=8)

    @sf.jit
    def run() -> int:
        sf.loop_config(serialize=True)
        sf.loop_config(block_dim=8)
        n = length()
        for i in range(length()):
            if i == n // 2:
                break
            x[i] = 1
        return n

    assert sorted(set(schedule(run))) == ["parall", "serial"]
    assert x.to_numpy().sum() == 4


def test_loop_config_covers_each_copy_of_an_unrolled_loop():
    @sf.jit
    def run() -> int:
        n = 0
        sf.loop_config(serialize=True)
        for _ in sf.static(range(3)):
            for i in range(9):
                n += 1
                if i == 1:
                    break
        return n

    assert run() == 6


def test_loop_config_reaches_into_and_out_of_a_func():
    @sf.func
    def configure():
        sf.loop_config(serialize=True)

    @sf.jit
    def run():
        configure()
        for _ in range(9):
            pass
        configure()
        length()

    @sf.jit
    def forgetful():
        length()
        configure()

    assert schedule(run) == ["serial", "serial"]
    with pytest.warns(sf.CompileWarning, match="no loop follows"):
        assert schedule(forgetful) == ["parall"]


def test_an_update_reads_its_target_first_unless_it_must_be_atomic():
    cell, counts = sf.field(int, shape=()), sf.field(int, shape=2)

    @sf.jit
    def run(n: int):
        cell[None] = n
        cell[None] += bump(cell[None])
        n *= bump(n)
        for _ in range(50_000):
            counts[0] += min(bump(counts[1]), 1)
        return cell[None], n, counts[0]

    assert run(3) == (7, 12, 50_000)
