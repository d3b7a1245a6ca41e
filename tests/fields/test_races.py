"""Many threads activating the same blocks and appending to the same lists lose nothing."""

import threading

import numpy as np
import pytest
from tree_model import placed

import sparsefield as sf

COUNT = 1 << 17


@pytest.fixture(autouse=True)
def many_threads(fresh, init):
    init(cpu_max_num_threads=8)


@pytest.mark.parametrize(
    "chain",
    [
        [("pointer", "i", 1024), ("dense", "i", 4)],
        [("pointer", "i", 16), ("bitmasked", "i", 4), ("pointer", "i", 8), ("bitmasked", "i", 8)],
        [("dynamic", "i", 4096)],
    ],
    ids=["pointer", "nested", "list"],
)
def test_threads_activate_the_same_cells(chain):
    x = placed(chain)

    @sf.jit
    def hit() -> int:
        for n in range(COUNT):
            x[n * 5 % 4096] += 1
        visited = 0
        for _ in x:
            visited += 1
        return visited

    for _ in range(20):
        assert hit() == 4096
        assert (x.to_numpy() == COUNT // 4096).all()
        x.parent(len(chain)).deactivate_all()


@pytest.mark.parametrize("lists", [3, 2048])
def test_threads_append_to_the_same_lists(lists):
    x = placed([("pointer", "i", lists), ("dynamic", "j", COUNT // lists + 1)])

    @sf.jit
    def append():
        for n in range(COUNT):
            x[n % lists].append(n + 1)

    for _ in range(10):
        append()
        array = x.to_numpy()
        np.testing.assert_array_equal(np.sort(array[array > 0]), np.arange(1, COUNT + 1))
        assert (((array - 1) % lists == np.arange(lists)[:, None]) | (array == 0)).all()
        x.parent(2).deactivate_all()


def test_threads_set_and_clear_bits_of_one_word():
    x = placed([("bitmasked", "i", COUNT)])

    @sf.jit
    def flip(parity: int):
        for n in range(COUNT):
            i = n % 64 * (COUNT // 64) + n // 64
            if i % 2 == parity:
                x[i] = 1
            else:
                sf.deactivate(x.parent(), i)

    for parity in (0, 1, 0, 1):
        flip(parity)
        np.testing.assert_array_equal(x.to_sparse()[0].ravel(), np.arange(parity, COUNT, 2))


@pytest.mark.cpu_only
def test_python_threads_append_to_one_list():
    x = placed([("dynamic", "i", 800)])
    threads = [
        threading.Thread(target=lambda k=k: [x.append(100 * k + n) for n in range(100)]) for k in range(8)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(x[()]) == list(range(800))
