"""The fields and arrays that a random kernel works on, built for sparsefield or for the model."""

import itertools
from typing import NamedTuple

import kernel_model as model
import numpy as np

import sparsefield as sf


class Tree(NamedTuple):
    """A path of `(kind, sizes)`. Where it `forks`, its float field has a last node of its own."""

    path: tuple
    offset: tuple
    forks: bool = False

    @property
    def is_list(self):
        return self.path[-1][0] == "dynamic"

    def shape(self, depth=-1):
        node = None
        for kind, sizes in self.path[: depth % len(self.path) + 1]:
            node = model.Node(None, node, kind, sizes)
        return node.shape


TREES = [
    Tree((("dense", (13,)),), (-3,)),
    Tree((("dense", (7, 5)),), (0, 0)),
    Tree((("pointer", (5,)), ("dense", (3,))), (0,)),
    Tree((("pointer", (3,)), ("dense", (8,))), (-8,), forks=True),
    Tree((("pointer", (3, 2)), ("dense", (3, 4))), (0, 0), forks=True),
    Tree((("pointer", (2, 3)), ("dense", (4, 2))), (-4, 1)),
    Tree((("pointer", (2,)), ("pointer", (3,)), ("dense", (4,))), (0,)),
    Tree((("pointer", (1,)), ("dense", (9,))), (0,)),
    Tree((("pointer", (6,)), ("dense", (8,))), (0,)),
    Tree((("pointer", (2, 5)), ("dense", (2, 4))), (0, -4)),
    Tree((("bitmasked", (67,)),), (0,)),
    Tree((("pointer", (3,)), ("bitmasked", (5,))), (2,), forks=True),
    Tree((("pointer", (2, 2)), ("bitmasked", (3, 3))), (0, 0)),
    Tree((("bitmasked", (3,)), ("pointer", (2,)), ("dense", (3,))), (0,)),
    Tree((("hash", (7,)), ("dense", (3,))), (-2,), forks=True),
    Tree((("pointer", (2, 1)), ("hash", (3, 3)), ("bitmasked", (2, 2))), (0, 0)),
    Tree((("hash", (5,)), ("dynamic", (9,))), (0, 0)),
    Tree((("dynamic", (37,)),), (0,)),
    Tree((("dense", (7,)), ("dynamic", (11,))), (0, 0)),
    Tree((("pointer", (3,)), ("dense", (2,)), ("dynamic", (9,))), (0, 0)),
    Tree((("dynamic", (9,)), ("dense", (3,))), (0,), forks=True),
    Tree((("pointer", (3,)), ("dynamic", (6,)), ("dense", (3, 2))), (0, 0)),
]
LENGTH, TABLE = 12, (7, 4)
# How the arguments `a` and `b` lie in one buffer.
VIEWS = {
    "apart": (slice(0, 12), slice(12, 24)),
    "same": (slice(0, 12), slice(0, 12)),
    "shifted": (slice(0, 12), slice(1, 13)),
    "reversed": (slice(1, 13), slice(12, 0, -1)),
    "strided": (slice(0, 24, 2), slice(4, 16)),
}


def _real_node(parent, kind, sizes):
    if kind == "dynamic":
        return (parent or sf.root).dynamic(sf.j if parent else sf.i, sizes[0], chunk_size=4)
    return getattr(parent or sf.root, kind)(sf.ij if len(sizes) == 2 else sf.i, sizes)


def _real_field(node, zero, offset):
    field = sf.Vector.field(2, sf.i32) if np.ndim(zero) else sf.field(zero.dtype)
    node.place(field, offset=offset if any(offset) else None)
    return field


class Forest(NamedTuple):
    trees: list
    views: str
    calls: list

    def scene(self, seed, world=None):
        scene = Scene(self.trees, self.views, seed, world)
        scene.fill()
        return scene

    def describe(self, source):
        return f"{self.trees}\na and b are {self.views}; calls with (p, q): {self.calls}"


class Scene:
    """Tree `t` has nodes `n{t}_{depth}`, integers `x{t}`, floats `y{t}` and vectors `v{t}`."""

    def __init__(self, trees, views, seed, world=None):
        self.world, self.names, self.fields, self.nodes = world, {}, {}, {}
        self.seeds = []
        rng = np.random.default_rng(seed)
        for number, tree in enumerate(trees):
            self._plant(number, tree, rng)
        self.buffer = rng.integers(-2, 9, 2 * LENGTH, dtype=np.int32)
        self.table = rng.integers(-2, 9, TABLE, dtype=np.int32)
        self.arrays = [*(self.buffer[view] for view in VIEWS[views]), self.table]
        for name in ("s", "lock", "guarded"):
            self.names[name] = (
                model.Array(world, np.zeros((), np.int32)) if world else sf.field(sf.i32, shape=())
            )
        captured = rng.integers(0, 9, LENGTH, dtype=np.int32)
        self.names["d"] = model.Array(world, captured) if world else sf.ndarray(sf.i32, LENGTH)
        if not world:
            self.names["d"].from_numpy(captured)
        # A list that is only read. Its indices are inside every axis, but for a few in the first half.
        ids = rng.integers(2, 4, 192, dtype=np.int32)
        ids[rng.integers(0, 96, 3)] = -9, 99, 1 << 30
        self.names["ids"] = model.Array(world, ids) if world else sf.field(sf.i32, len(ids))
        if not world:
            self.names["ids"].from_numpy(ids)

    def _plant(self, number, tree, rng):
        grow = (lambda *given: model.Node(self.world, *given)) if self.world else _real_node
        place, node, parent = model.Field if self.world else _real_field, None, None
        for depth, level in enumerate(tree.path):
            parent, node = node, grow(node, *level)
            self.names[f"n{number}_{depth}"] = node
            if level[0] in ("pointer", "hash"):
                self.nodes[f"n{number}_{depth}"] = tree.shape(depth)
        fork = grow(parent, *tree.path[-1]) if tree.forks else node
        zeros = {"x": np.int32(0), "v": np.zeros(2, np.int32), "y": np.float32(0)}
        for letter, zero in zeros.items():
            home = self.fields[f"{letter}{number}"] = fork if letter == "y" else node
            self.names[f"{letter}{number}"] = place(home, zero, tree.offset)
        self.seeds.append(
            (
                number,
                rng.integers(0, tree.shape(), (4, len(tree.offset))) + tree.offset,
                rng.integers(1, 9, 4),
            )
        )

    def fill(self):
        for number, cells, values in self.seeds:
            for cell, value in zip(cells.tolist(), values.astype(np.int32), strict=True):
                self.names[f"x{number}"][tuple(cell)] = value

    def arguments(self):
        return [model.Array(self.world, data) for data in self.arrays] if self.world else self.arrays

    def _active(self, field):
        if self.world:
            return [tuple(np.add(cell, field.offset).tolist()) for cell in field.node.cells()]
        axes = [range(start, start + extent) for start, extent in zip(field.offset, field.shape, strict=True)]
        return [cell for cell in itertools.product(*axes) if sf.is_active(field, cell)]

    def _value(self, field, cell):
        if self.world:
            return field.read(cell).tolist()
        return list(value) if isinstance(value := field[cell], sf.Matrix) else value

    def state(self, printed):
        """Every active cell with its value, and every active block. Reading cell by cell compiles nothing."""
        found, cells = {}, {}
        for name, node in self.fields.items():
            if id(node) not in cells:
                cells[id(node)] = self._active(self.names[name])
            found[name] = {cell: self._value(self.names[name], cell) for cell in cells[id(node)]}
        ask = model.Node.holds if self.world else sf.is_active
        for name, shape in self.nodes.items():
            found[name] = [cell for cell in np.ndindex(shape) if ask(self.names[name], cell)]
        return found | {
            "a, b": self.buffer.tolist(),
            "printed": printed,
            "c": self.table.tolist(),
            "d": [int(self.names["d"][k]) for k in range(LENGTH)],
            "s": [int(self.names[name][None]) for name in ("s", "lock", "guarded")],
        }
