"""A chain of nodes, built for real and modelled with a dictionary and sets.

A chain is a list of `(kind, axes, sizes)`, such as `("pointer", "ij", (3, 2))`.
"""

import itertools

import numpy as np

import sparsefield as sf


def build(chain, root=sf.root):
    """The chain's nodes, outermost first."""
    nodes = [root]
    for kind, letters, sizes in chain:
        along = sf.axes(*("ijkl".index(letter) for letter in letters))
        options = {"chunk_size": 2} if kind == "dynamic" else {}
        nodes.append(getattr(nodes[-1], kind)(along, sizes, **options))
    return nodes[1:]


def placed(chain, dtype=sf.i32, offset=None):
    """A field under the chain's last node."""
    x = sf.field(dtype)
    build(chain)[-1].place(x, offset=offset)
    return x


def cells_of(x):
    """A scalar field's active cells, as a dictionary."""
    indices, values = x.to_sparse()
    return dict(zip(map(tuple, indices.tolist()), values.tolist(), strict=True))


class Model:
    """Cells are named by a depth in the chain and that node's own coordinates."""

    def __init__(self, chain):
        self.kinds, self.extents, extents = [kind for kind, _, _ in chain], [], {}
        for _, letters, sizes in chain:
            for letter, size in zip(letters, np.broadcast_to(sizes, len(letters)).tolist(), strict=True):
                extents[letter] = extents.get(letter, 1) * size
            self.extents.append(dict(sorted(extents.items())))
        self.leaf = len(chain) - 1
        self.values, self.marked, self.lengths = {}, set(), {}

    def shape(self, depth=-1):
        return tuple(self.extents[depth].values())

    def above(self, depth, cell, target):
        inner, outer = self.extents[depth], self.extents[target]
        return tuple(c * outer[a] // inner[a] for a, c in zip(inner, cell, strict=True) if a in outer)

    def activate(self, depth, cell):
        for level in range(depth + 1):
            if self.kinds[level] == "dynamic":
                own = self.above(depth, cell, level)
                self.lengths[own[:-1]] = max(self.length(own[:-1]), own[-1] + 1)
            elif self.kinds[level] != "dense":
                self.marked.add((level, self.above(depth, cell, level)))

    def is_active(self, depth, cell):
        if "dynamic" in self.kinds[: depth + 1]:
            own = self.above(depth, cell, self.kinds.index("dynamic"))
            return own[-1] < self.length(own[:-1])
        sparse = [level for level in range(depth + 1) if self.kinds[level] != "dense"]
        return all((level, self.above(depth, cell, level)) in self.marked for level in sparse)

    def deactivate(self, depth, cell):
        if self.kinds[depth] == "dynamic":
            self.lengths.pop(cell[:-1], None)
            self.values = {at: v for at, v in self.values.items() if self.is_active(self.leaf, at)}
            return

        def stays(level, at):
            return level < depth or self.above(level, at, depth) != cell

        self.marked = {(level, at) for level, at in self.marked if stays(level, at)}
        self.values = {at: v for at, v in self.values.items() if stays(self.leaf, at)}
        self.lengths = {at: n for at, n in self.lengths.items() if stays(self.kinds.index("dynamic") - 1, at)}

    def deactivate_all(self, depth):
        for level in range(depth, self.leaf + 1):
            if self.kinds[level] != "dense":
                for cell in self.active(level):
                    self.deactivate(level, cell)

    def read(self, cell):
        return self.values.get(cell, 0)

    def write(self, cell, value):
        self.activate(self.leaf, cell)
        self.values[cell] = value

    def length(self, above):
        return self.lengths.get(above, 0)

    def active(self, depth=None):
        """The active cells in sorted order."""
        depth = self.leaf if depth is None else depth
        return [at for at in itertools.product(*map(range, self.shape(depth))) if self.is_active(depth, at)]

    def mask(self, depth):
        mask = np.zeros(self.shape(depth), np.int32)
        for cell in self.active(depth):
            mask[cell] = 1
        return mask

    def array(self):
        array = np.zeros(self.shape(), np.int32)
        for cell, value in self.values.items():
            array[cell] = value
        return array
