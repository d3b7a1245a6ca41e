"""Fields, arrays and the few `sf` names that random kernels use, in plain Python.

Scalars are NumPy's, which wrap and floor as a kernel's do. A fault is noted in `World.faults`, and
the program carries on: the load gives 0 and the store is dropped.
"""

import itertools
import operator
from types import SimpleNamespace

import numpy as np

ZERO = np.int32(0)
OPERATORS = {"add": operator.add, "min": min, "max": max, "xor": operator.xor}


def _tuple(key):
    return () if key is None else tuple(map(int, key)) if isinstance(key, tuple | list) else (int(key),)


class World:
    def __init__(self, mode):
        self.mode, self.faults = mode, set()

    def admits(self, index, shape):
        is_inside = all(0 <= i < n for i, n in zip(index, shape, strict=True))
        if not is_inside and self.mode != "zero":
            self.faults.add("IndexError")
        return is_inside

    def divide(self, a, b):
        if b == 0:
            self.faults.add("ZeroDivisionError")
        return a // b if b else ZERO

    def names(self):
        """What a kernel's source finds among its globals."""
        casts = {"i8": np.int8, "u8": np.uint8, "i32": np.int32, "u32": np.uint32, "i64": np.int64}
        sf = SimpleNamespace(
            **{name: lambda x, to=to: np.int64(x).astype(to) for name, to in casts.items()},
            **{f"atomic_{name}": lambda at, x, f=f: _update(*at, f, x) for name, f in OPERATORS.items()},
            f32=np.float32,
            jit=lambda function: function,
            func=lambda function: function,
            static=lambda x: x,
            loop_config=lambda serialize: None,
            ndrange=lambda *ends: itertools.product(*[_range(*_tuple(end)) for end in ends]),
            Vector=lambda entries: Array(self, np.array(entries, np.int32)),
            Matrix=lambda entries: Array(self, np.array(entries, np.int32)),
            is_active=lambda node, at: np.int32(node.is_active(_tuple(at))),
            activate=lambda node, at: node.activate(_tuple(at)),
            deactivate=lambda node, at: node.deactivate(_tuple(at)),
            length=lambda field, at: np.int32(field.node.length(_tuple(at))),
            append=lambda field, at, x: np.int32(field.append(_tuple(at), x)),
        )
        return {"sf": sf, "range": _range, "divide": self.divide}


def _range(*ends):
    return [np.int32(i) for i in range(*ends)]


def _update(storage, key, combine, operand):
    old = storage[key]
    storage[key] = combine(old, operand)
    return old


class _Places:
    """`x.at[i]` is the cell itself, for the atomic functions."""

    def __init__(self, storage):
        self.storage = storage

    def __getitem__(self, key):
        return self.storage, key


class Array:
    def __init__(self, world, data):
        self.world, self.data, self.at = world, data, _Places(self)
        self.shape = tuple(map(np.int32, data.shape))

    def __getitem__(self, key):
        return self.data[_tuple(key)] if self.world.admits(_tuple(key), self.shape) else ZERO

    def __setitem__(self, key, value):
        if self.world.admits(_tuple(key), self.shape):
            self.data[_tuple(key)] = value

    def __iter__(self):
        return _indices(np.ndindex(self.data.shape), (0,) * self.data.ndim)


def _indices(cells, offset):
    found = [tuple(np.int32(i + start) for i, start in zip(cell, offset, strict=True)) for cell in cells]
    return iter([cell[0] for cell in found] if len(offset) == 1 else found)


class Node:
    """`active` holds the cells of a pointer or bitmasked node, and `lengths` the lists of a dynamic one."""

    def __init__(self, world, parent, kind, sizes):
        self.world, self.parent, self.kind = world, parent, kind
        above = parent.shape if parent else ()
        self.shape = (*above, *sizes) if kind == "dynamic" else tuple(np.multiply(above or 1, sizes).tolist())
        self.active, self.lengths, self.children, self.fields = set(), {}, [], []
        if parent:
            parent.children.append(self)

    def _within(self, node, at):
        return tuple(i // (n // m) for i, n, m in zip(at, self.shape, node.shape, strict=False))

    def holds(self, at):
        if self.kind == "dynamic":
            return at[-1] < self.lengths.get(at[:-1], 0)
        if self.kind != "dense":
            return at in self.active
        return self.parent is None or self.parent.holds(self._within(self.parent, at))

    def is_active(self, at):
        return self.world.admits(at, self.shape) and self.holds(at)

    def activate(self, at):
        if self.world.admits(at, self.shape):
            self.active.add(at)
            if self.kind == "dynamic":
                self.lengths[at[:-1]] = max(self.lengths.get(at[:-1], 0), at[-1] + 1)
            if self.parent:
                self.parent.activate(self._within(self.parent, at))

    def length(self, at):
        return self.lengths.get(at, 0) if self.world.admits(at, self.shape[:-1]) else 0

    def deactivate(self, at):
        if self.world.admits(at, self.shape[: len(at)]):
            self._clear(self, at)

    def _clear(self, top, at):
        def outside(cell):
            return self._within(top, cell)[: len(at)] != at

        self.active = set(filter(outside, self.active))
        self.lengths = {cell: n for cell, n in self.lengths.items() if outside(cell)}
        for field in self.fields:
            field.values = {cell: value for cell, value in field.values.items() if outside(cell)}
        for child in self.children:
            child._clear(top, at)

    def cells(self):
        return [cell for cell in np.ndindex(self.shape) if self.holds(cell)]


class Field:
    def __init__(self, node, zero, offset):
        self.node, self.zero, self.offset, self.values, self.at = node, zero, offset, {}, _Places(self)
        node.fields.append(self)

    def _cell(self, key):
        cell = self._own(_tuple(key))
        return cell if self.node.world.admits(cell, self.node.shape) else None

    def read(self, key):
        return self.values.get(self._cell(key), self.zero)

    def __getitem__(self, key):
        value = self.read(key)
        return _Entries(self, key) if np.ndim(value) else value

    def __setitem__(self, key, value):
        if (cell := self._cell(key)) is not None:
            self.node.activate(cell)
            self.values[cell] = self.zero + (value.data if isinstance(value, Array) else value)

    def __iter__(self):
        return _indices(self.node.cells(), self.offset)

    def append(self, at, value):
        capacity = self.node.shape[-1]
        if not self.node.world.admits(at, self.node.shape[:-1]):
            return capacity
        index = self.node.length(at)
        if index == capacity:
            self.node.world.faults.add("CapacityError")
        else:
            self[(*at, index)] = value
        return index

    def _own(self, at):
        return tuple(i - start for i, start in zip(at, self.offset, strict=False))

    def is_active(self, at):
        return self.node.is_active(self._own(at))

    def activate(self, at):
        self.node.activate(self._own(at))

    def deactivate(self, at):
        self.node.deactivate(self._own(at))


class _Entries:
    """One cell of a vector field."""

    def __init__(self, field, key):
        self.field, self.key = field, key
        self.copy = Array(field.node.world, field.read(key).copy())

    def __getitem__(self, entry):
        return self.copy[entry]

    def __setitem__(self, entry, value):
        if self.copy.world.admits((entry,), self.copy.shape):
            self.copy[entry] = value
            self.field[self.key] = self.copy

    def __add__(self, other):
        return self.copy.data + other.data
