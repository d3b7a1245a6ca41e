"""Ctrl-C stops a kernel, and at any moment leaves everything usable."""

import random
import signal
import sys
import threading

import numpy as np
import pytest

import sparsefield as sf
from sparsefield.runtime.backend import launching
from sparsefield.runtime.host import HostBackend
from sparsefield.runtime.repeats import repeats
from sparsefield.tracing.program import state

pytestmark = pytest.mark.cpu_only


@pytest.fixture(autouse=True)
def handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@sf.jit
def grind(flags, n: int):
    """Each iteration waits, for a bounded time, until Ctrl-C has been pressed."""
    for _ in range(n):
        sf.atomic_add(flags[0], 1)
        spins = 0
        while sf.atomic_max(flags[1], 0) == 0 and spins < 10**9:
            spins += 1
        sf.atomic_add(flags[2], 1)


def press_during(flags):
    def press():
        while not flags[0]:
            pass
        signal.raise_signal(signal.SIGINT)
        flags[1] = 1

    threading.Thread(target=press, daemon=True).start()


@pytest.mark.parametrize("calls", [1, 9], ids=["from python", "native"])
def test_ctrl_c_stops_a_parallel_loop_once(monkeypatch, calls):
    sf.init(cpu_max_num_threads=2)
    monkeypatch.setattr(repeats, "spent", 10**6)
    for _ in range(2):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for _ in range(calls):
            grind(np.ones(3, np.int32), 4)
        press_during(flags := np.zeros(3, np.int32))
        with pytest.raises(KeyboardInterrupt) as caught:
            grind(flags, 100_000)
        assert flags[2] < 50_000 and caught.value.__context__ is None
        grind(flags := np.ones(3, np.int32), 100_000)
        assert flags[2] == 100_001


def test_under_the_users_own_handler_the_kernel_finishes():
    grind(np.ones(3, np.int32), 4)
    presses = []
    signal.signal(signal.SIGINT, lambda *_: presses.append(1))
    press_during(flags := np.zeros(3, np.int32))
    grind(flags, 100_000)
    assert (flags[2], presses) == (100_000, [1])


def test_another_threads_kernel_finishes():
    grind(np.ones(3, np.int32), 4)
    flags = np.zeros(3, np.int32)
    other = threading.Thread(target=grind, args=(flags, 100_000))
    other.start()
    while not flags[0]:
        pass
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    flags[1] = 1
    other.join()
    assert flags[2] == 100_000


class Mixed:
    def __init__(self):
        self.x, self.lists = sf.field(sf.i32), sf.field(sf.i32)
        self.top = sf.root.pointer(sf.i, 64)
        self.top.pointer(sf.i, 64).dense(sf.i, 4).place(self.x)
        sf.root.dense(sf.i, 64).dynamic(sf.j, 512, chunk_size=2).place(self.lists)

    @sf.jit
    def refill(self, n: int, index: int) -> int:
        for i in range(64):
            sf.deactivate(self.top, i)
            self.lists[i].deactivate()
        for i in range(n):
            self.x[i] += 1
            self.lists[i * 7 % 64].append(i)
        self.x[index] += 0
        return self.total()

    @sf.jit
    def total(self) -> int:
        found = 0
        for i in self.x:
            found += self.x[i]
        for _, _j in self.lists:
            found += 1
        return found

    def play(self):
        self.refill(16_000, 0)
        sf.deactivate(self.top, 3)
        self.lists[5].deactivate()
        for k in range(3):
            self.x[768 + 4 * k] = 1
            self.lists[5].append(k)
        try:
            self.refill(100, -1)
        except IndexError:
            pass

    def check(self):
        assert state.program is None and not launching._is_owned()
        self.x[768] = 1
        assert self.total() == self.x.to_numpy().sum() + self.lists.lengths().sum()
        assert self.refill(16_000, 0) == 32_000
        assert self.top.stats().blocks == 63 + 4000


def interrupt_at_call(count):
    """As Python does, raise at the start of a function, or when a call into C returns."""

    def profile(frame, event, _):
        nonlocal count
        count -= event in ("call", "c_return")
        if count < 0:
            raise KeyboardInterrupt

    sys.setprofile(profile)


@pytest.mark.parametrize("by", ["python", "signal"])
def test_interrupting_a_mixed_program_at_seeded_points(monkeypatch, by):
    sf.init(cpu_max_num_threads=2)
    monkeypatch.setattr(repeats, "spent", 10**6)
    mixed, rng, events, dropped = Mixed(), random.Random(0), [], []
    monkeypatch.setattr(sys, "unraisablehook", dropped.append)
    for _ in range(9):
        mixed.play(), mixed.check()
    sys.setprofile(lambda frame, event, _: events.append(event in ("call", "c_return")))
    mixed.play()
    sys.setprofile(None)
    for trial in range(300 if by == "python" else 100):
        if trial % 2:
            repeats.forget()
        timer = threading.Timer(rng.random() * 0.003, signal.raise_signal, [signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):
            try:
                interrupt_at_call(rng.randrange(sum(events))) if by == "python" else timer.start()
                for _ in range(10_000):
                    mixed.play()
                    # Python itself drops one that lands in a finalizer, or in a generator that it is closing.
                    if KeyboardInterrupt in [report.exc_type for report in dropped]:
                        raise KeyboardInterrupt
            finally:
                sys.setprofile(None)
        dropped.clear()
        mixed.check()


@pytest.mark.parametrize(("presses", "compiled"), [(1, 1), (2, 0)])
def test_the_first_ctrl_c_waits_for_the_compiler(monkeypatch, presses, compiled):
    sf.init(offline_cache=False)
    finished, original = [], HostBackend.compile

    def pressed(backend, program):
        for _ in range(presses):
            signal.raise_signal(signal.SIGINT)
        finished.append(original(backend, program))
        return finished[-1]

    @sf.jit
    def answer() -> int:
        return 9_876_543 + presses

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(HostBackend, "compile", pressed)
        answer()
    assert len(finished) == compiled and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert answer() == 9_876_543 + presses
