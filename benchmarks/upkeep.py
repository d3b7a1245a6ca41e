"""Nanoseconds for each block that a sparse step spends in its parts: `python benchmarks/upkeep.py THREADS`.

docs/runtime.md estimates from these what would run on one thread of many.
"""

import sys
import time

import numpy as np

import sparsefield as sf

BLOCKS, SIDE = 32_768, 64


@sf.jit
def activate(node, blocks):
    for n in range(blocks.shape[0]):
        sf.activate(node, [blocks[n, 0], blocks[n, 1], blocks[n, 2]])


@sf.jit
def smooth(x, y):
    for i, j, k in x:
        y[i, j, k] = x[i - 1, j, k] + x[i + 1, j, k] + x[i, j - 1, k] + x[i, j + 1, k] - 4 * x[i, j, k]


@sf.jit
def visit(node):
    for i, j, k in node:
        if i < 0:
            print(j, k)


@sf.jit
def drop(node, every: int):
    for i, j, k in node:
        if (i + j + k) % every == 0:
            sf.deactivate(node, [i, j, k])


def seconds(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def measure(edge):
    x, y, node = sf.field(sf.f32), sf.field(sf.f32), sf.root.pointer(sf.ijk, SIDE)
    node.dense(sf.ijk, edge).place(x, y)
    chosen = np.sort(np.random.default_rng(0).choice((SIDE - 2) ** 3, BLOCKS, replace=False))
    blocks = np.stack(np.unravel_index(chosen, (SIDE - 2,) * 3), 1).astype(np.int32) + 1
    rounds = []
    for _ in range(9):
        times = {"activate": seconds(activate, node, blocks), "list": seconds(visit, node)}
        times |= {"stencil": seconds(smooth, x, y), "collect some": seconds(drop, node, 64)}
        activate(node, blocks), visit(node)
        rounds.append(times | {"collect all": seconds(drop, node, 1)})
    return {name: round(1e9 * min(times[name] for times in rounds) / BLOCKS, 1) for name in rounds[0]}


if __name__ == "__main__":
    sf.init(cpu_max_num_threads=int(sys.argv[1]))
    for edge in (4, 8):
        print(f"{edge}x{edge}x{edge} cells:", measure(edge))
