"""A fault's calls and iteration, and the profiler's rows."""

import time

import numpy as np
import pytest

import sparsefield as sf


@sf.func
def at(a, i):
    return a[i]


@sf.func
def pair(a, i):
    first = at(a, i)
    return first + at(a, i + 1)


def said(error, kernel, *arguments):
    with pytest.raises(error) as caught:
        kernel(*arguments)
        sf.sync()
    return str(caught.value).splitlines()


def test_a_fault_names_the_calls_that_led_to_it():
    @sf.jit
    def both(a) -> float:
        total = 0
        if total == 0:
            total += pair(a, 0)
        return total + pair(a, 3)

    lines = said(IndexError, both, np.ones(4))
    assert [line.strip() for line in lines[2::2]] == [
        "return a[i]",
        "return first + at(a, i + 1)",
        "return total + pair(a, 3)",
    ]
    assert [line.split()[-1].split(".")[-1] for line in lines[1::2]] == ["at", "pair", "both"]


@pytest.mark.parametrize("option", ["debug", "trap_nan"])
def test_each_fault_names_its_iteration(init, option):
    init(**{option: True})
    x, lists = sf.field(sf.i32, (4, 6), offset=(-2, 0)), sf.field(sf.i32)
    sf.root.dense(sf.i, 2).dynamic(sf.j, 2).place(lists)

    @sf.jit
    def fail(which: int, positions):
        for i, j in x:
            for k in range(9, 0, -2):
                if i == -1 and j == 4 and k == 5:
                    if which == 0:
                        x[i, j] += x[i, j + 2]
                    elif which == 1:
                        x[i, j] += k // x[i, j]
                    elif which == 2:
                        x[i, j] += int(positions[int(positions[0])])
                    elif which == 3:
                        for _ in sf.static(range(3)):
                            lists[1].append(k)
                    assert which != 4, f"k is {k}"

    errors = IndexError, ZeroDivisionError, IndexError, sf.CapacityError, AssertionError
    texts = "[-1, 6] is outside x, of shape (4, 6)", "of 5 by zero", "a NaN", "lists[1] is full", "k is 5"
    for which in range(5 if option == "debug" else 4):
        first = said(errors[which], fail, which, np.full(1, np.nan, np.float32))[0]
        assert texts[which] in first and first.endswith("(at i = -1, j = 4, k = 5)")


def test_the_profiler_lists_builds_and_solves_and_counts_no_time_twice(init):
    init(kernel_profiler=True, default_fp=sf.f64)
    builder, solver = sf.linalg.SparseMatrixBuilder(4, 4, 4), sf.linalg.SparseSolver()
    builder.add_triplets(np.arange(4), np.arange(4), np.arange(1.0, 5))
    solver.compute(A := builder.build())
    sf.linalg.cg(A, solver.solve(np.ones(4)))
    rows = {name: sf.profiler.query_kernel_profiler_info(name) for name in "build factorize solve cg".split()}
    assert [row.counter for row in rows.values()] == [1] * 4 and all(row.total > 0 for row in rows.values())
    sf.profiler.clear_kernel_profiler_info()
    start = time.perf_counter()
    sf.linalg.cg(A, np.ones(4), callback=lambda _: [solver.compute(A) for _ in range(20)])
    assert sf.profiler.get_kernel_profiler_total_time() <= time.perf_counter() - start
