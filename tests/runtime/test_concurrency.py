"""Threads, processes and limits."""

import concurrent.futures
import os
import sys
import threading

import numpy as np
import pytest

import sparsefield as sf

linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's affinity mask, /proc or limits")

PRELUDE = """
    import os
    import sparsefield as sf

    @sf.jit
    def count(n: int) -> int:
        total = 0
        for i in range(n):
            total += sf.sin(float(i)) < 2
        return total
"""


def test_kernels_from_several_python_threads():
    @sf.jit
    def fill(x: sf.template(), value: int) -> int:
        total = 0
        for i in x:
            x[i] = value
            total += x[i]
        return total

    def work(size):
        x = sf.field(sf.i32, shape=size)
        return [fill(x, value) for value in range(50)] == [size * value for value in range(50)]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, [10, 50_000] * 4))


def test_a_fault_goes_to_the_thread_that_caused_it():
    @sf.jit
    def divide(by: int) -> int:
        return 12 // by

    def work(by):
        try:
            return divide(by)
        except ZeroDivisionError:
            return None

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, [0, 3] * 200)) == [None, 4] * 200


@pytest.mark.cpu_only
def test_python_runs_while_a_kernel_does():
    @sf.jit
    def await_reply(flags) -> int:
        sf.atomic_add(flags[0], 1)
        spins = sf.i64(0)
        while sf.atomic_max(flags[1], 0) == 0 and spins < 10**10:
            spins += 1
        return spins < 10**10

    def reply():
        while not flags[0]:
            pass
        flags[1] = 1

    flags = np.zeros(2, np.int32)
    sf.init(advanced_optimization=False)
    threading.Thread(target=reply, daemon=True).start()
    assert await_reply(flags)


@pytest.mark.cpu_only
@pytest.mark.parametrize("method", ["fork", "spawn"] if hasattr(os, "fork") else ["spawn"])
def test_multiprocessing_after_a_launch(scripts, method):
    main = f"""
    @sf.jit
    def broken():
        return nowhere

    if __name__ == "__main__":
        import multiprocessing, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        count(100_000)
        with multiprocessing.get_context("{method}").Pool(2) as pool:
            print(pool.map(count, [100_000, 200_000, 5]), count(300_000))
            try:
                pool.apply(broken)
            except sf.CompileError as error:
                print("return nowhere" in str(error))
    """
    scripts.write("main.py", PRELUDE + main)
    assert scripts.run("main.py") == "[100000, 200000, 5] 300000\nTrue"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.cpu_only
def test_a_forked_child_has_its_own_copy_of_the_fields(scripts):
    main = """
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    x = sf.field(sf.i32)
    sf.root.pointer(sf.i, 1000).dense(sf.i, 64).place(x)

    @sf.jit
    def bump(n: int):
        for i in range(n):
            x[i] += 1

    bump(32_000)
    if os.fork() == 0:
        bump(64_000)
        os._exit(x[0] * 10 + x[63_999])
    print(os.waitstatus_to_exitcode(os.wait()[1]), x[0], x[63_999])
    """
    scripts.write("main.py", PRELUDE + main)
    assert scripts.run("main.py") == "21 1 0"


@linux
@pytest.mark.cpu_only
def test_the_thread_count_follows_the_affinity_mask():
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {min(allowed)})
        for restart in (sf.init, sf.reset):
            restart()
            assert sf.cfg.threads == 1
    finally:
        os.sched_setaffinity(0, allowed)
    sf.init()
    assert sf.cfg.threads == len(allowed)


@linux
@pytest.mark.cpu_only
def test_other_thread_counts_leave_no_threads_behind(scripts):
    main = """
    import time

    def after(threads, expected=None):
        sf.init(cpu_max_num_threads=threads)
        assert count(100_000) == 100_000
        while expected and len(os.listdir("/proc/self/task")) != expected:
            # A new worker may have taken the ring that was meant for an old one, which then leaves at the
            # next.
            time.sleep(0.01)
            count(100_000)
        return len(os.listdir("/proc/self/task"))

    tasks = after(1)
    for threads in [4, 2, 9, 1] * 10:
        now = after(threads, tasks + threads - 1)
    print(now - tasks)
    """
    scripts.write("main.py", PRELUDE + main)
    assert scripts.run("main.py") == "0"


@linux
@pytest.mark.cpu_only
def test_under_a_limit_on_address_space(scripts):
    limit = "    import resource\n    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))"
    main = """
    sf.init(cpu_max_num_threads=4)
    x = sf.field(sf.f32)
    sf.root.pointer(sf.ijk, 32).pointer(sf.ijk, 16).dense(sf.ijk, 8).place(x)

    @sf.jit
    def diagonal():
        for i in range(4096):
            x[i, i, i] = i

    diagonal()
    try:
        sf.field(sf.f64, shape=2**29)[0] = 1
    except MemoryError:
        print(x[4000, 4000, 4000], count(100_000))
    """
    scripts.write("main.py", limit + PRELUDE + main)
    assert scripts.run("main.py", OPENBLAS_NUM_THREADS=1) == "4000.0 100000"
