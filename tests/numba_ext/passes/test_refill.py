"""Lanes that have left a ragged loop go on to other work, and every iteration still does what it did."""

import numpy as np
import pytest
from forced_lanes import eager
from optimised import dense
from typed_scenes import fenced

import sparsefield as sf

pytestmark = pytest.mark.cpu_only
REFILLED = "go on without waiting for the rest"


def refilled(function, *arrays, width=8):
    """The kernel changes its arrays and returns what the function does in Python."""
    kernel, copies = sf.jit(function), [array.copy() for array in arrays]
    with eager(width):
        found = kernel(*arrays)
    assert REFILLED in kernel.explain()
    np.testing.assert_equal((found, arrays), (function(*copies), tuple(copies)))


def starts(count):
    array = fenced((count,), np.int32)
    array[:] = np.arange(count) * 37 % 101 + 1
    return array


def nested(start, out):
    for i in range(start.shape[0]):
        if start[i] % 11 == 0:
            continue
        trail = start[i]
        for k in range(i % 2, start[i] % 7):
            n = start[i] + k
            if n % 5 == 0:
                continue
            if n % 3 != 0:
                while n != 1:
                    n = n // 2 if n % 2 == 0 else 3 * n + 1
                    if n % 13 == 0:
                        continue
                    if n > 900:
                        break
                    trail = (trail * 3 + n) % 1009
            else:
                trail += 1
            if trail % 9 == 0:
                break
            trail += n * k
        out[i] = trail + start[i]


@pytest.mark.parametrize("width", [4, 8, 16])
def test_jumps_at_each_depth_and_every_tail(width):
    kernel = sf.jit(nested)
    for count in (0, 1, width - 1, width, width + 1, 150):
        out, wanted = fenced((count,), np.int32), np.zeros(count, np.int32)
        with eager(width):
            kernel(starts(count), out)
        nested(starts(count), wanted)
        assert out.tolist() == wanted.tolist()
    assert REFILLED in kernel.explain()


@pytest.mark.parametrize("threads", [1, 3])
def test_a_sum_that_is_added_to_on_the_way_down_and_back(threads, init):
    init(cpu_max_num_threads=threads)

    def steps(start) -> int:
        total = 0
        for i in range(start.shape[0]):
            n = start[i]
            total += n
            if n % 3 != 0:
                total += 1000
                while n != 1:
                    n = n // 2 if n % 2 == 0 else 3 * n + 1
                total += 7
            total += i
        return total

    refilled(steps, starts(99))


def test_sums_and_scatters_inside_the_ragged_loop():
    def visits(start, seen) -> int:
        total = 0
        for i in range(start.shape[0]):
            n = start[i]
            while n != 1:
                n = n // 2 if n % 2 == 0 else 3 * n + 1
                total += n
                seen[n % 5] += 1
        return total

    refilled(visits, starts(99), np.zeros(5, np.int32))


def test_random_numbers_are_those_of_the_plain_loop(init):
    def draw(out):
        for i in out:
            first = sf.random()
            for _ in range(out.shape[0] // 20):
                while sf.random() < 0.7:
                    first += sf.random()
            out[i] = first - sf.random()

    found = []
    for disabled in (["lanes"], []):
        init(disabled_passes=disabled, fast_math=False)
        with eager(8):
            (kernel := sf.jit(draw))(out := np.zeros(101, np.float32))
        found.append(out.tolist())
    assert REFILLED in kernel.explain() and found[0] == found[1] and len(set(found[0])) == 101


def test_prints_tickets_and_appends_happen_once_each(capsys):
    start, count, tickets, kept = dense(starts(99)), dense([0]), dense([0] * 99), sf.field(sf.i32)
    sf.root.dynamic(sf.i, 128).place(kept)

    @sf.jit
    def walk():
        for i in start:
            n = start[i]
            for _ in range(200):
                if n == 1:
                    break
                n = n // 2 if n % 2 == 0 else 3 * n + 1
                if n == 40:
                    print(i, n)
                    tickets[sf.atomic_add(count[0], 1)] = i
                    kept.append(i)

    def passes_40(n):
        return n != 1 and ((n := n // 2 if n % 2 == 0 else 3 * n + 1) == 40 or passes_40(n))

    with eager(8):
        walk()
    wanted = [i for i, n in enumerate(starts(99).tolist()) if passes_40(n)]
    assert REFILLED in walk.explain()
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(f"{i} 40" for i in wanted)
    assert sorted(tickets.to_numpy()[: count[0]]) == sorted(kept.to_sparse()[1]) == wanted


def test_a_walk_with_a_stack_over_whole_cells_and_a_fault_in_it():
    nodes, out = sf.Struct.field({"left": sf.i32, "limit": sf.i32, "mass": sf.i32}, shape=31), dense([0] * 90)
    left = np.where(np.arange(31) < 15, 2 * np.arange(31) + 1, -1).astype(np.int32)
    limit, mass = starts(31).copy(), np.arange(31, dtype=np.int32) ** 2
    nodes.from_numpy({"left": left, "limit": limit, "mass": mass})

    @sf.jit
    def walk():
        for i in out:
            stack, top, total = sf.Vector([0] * 8), 1, 0
            while top > 0:
                top -= 1
                node = stack[top]
                if nodes[node].left < 0 or nodes[node].limit > i:
                    total += nodes[node].mass
                else:
                    stack[top], stack[top + 1] = nodes[node].left, nodes[node].left + 1
                    top += 2
            out[i] = total

    def weight(i, k):
        return mass[k] if left[k] < 0 or limit[k] > i else weight(i, left[k]) + weight(i, left[k] + 1)

    with eager(8):
        walk()
        assert out.to_numpy().tolist() == [weight(i, 0) for i in range(90)] and REFILLED in walk.explain()
        nodes[2].left = 777
        with pytest.raises(IndexError, match="778"):
            walk()
