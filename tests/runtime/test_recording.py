import inspect

import sparsefield as sf
from sparsefield.runtime import recording


@sf.data_oriented
class Counter:
    def __init__(self):
        self.total = sf.field(sf.i32, shape=())

    @sf.kernel
    def reset(self, to: sf.i32):
        """Start again."""
        self.total[None] = to

    @sf.kernel
    def restart(self):
        self.reset(7)


def test_a_recorder_sees_users_calls_alone(monkeypatch):
    seen = []

    class Recorder:
        def call(self, kernel, arguments, keywords):
            seen.append((kernel.__name__, arguments, keywords))
            return kernel.launch(arguments, keywords)

    counter = Counter()
    for _ in range(200):
        counter.restart()
    monkeypatch.setattr(recording, "recorder", Recorder())
    counter.reset(to=3)
    counter.restart()
    assert seen == [("reset", (counter,), {"to": 3}), ("restart", (counter,), {})]
    monkeypatch.undo()
    assert counter.total[None] == 7


def test_grad_of_a_method_is_given_the_instance(monkeypatch):
    seen, counter = [], Counter()
    monkeypatch.setattr("sparsefield.ad.kernel_grad.run_backwards", lambda *given: seen.append(given))
    counter.reset.grad(2)
    assert seen == [(Counter.reset, (counter, 2), {})]


def test_a_bound_kernel_looks_like_a_method():
    counter = Counter()
    method = counter.reset
    assert (method.__name__, method.__doc__, method.__self__) == ("reset", "Start again.", counter)
    assert method == counter.reset != Counter().reset
    assert list(inspect.signature(method).parameters) == ["to"]
