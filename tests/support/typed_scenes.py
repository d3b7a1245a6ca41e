"""The storage that a typed kernel works on, built for sparsefield or for the model."""

import ctypes
import mmap
from typing import NamedTuple

import kernel_model as model
import numpy as np

import sparsefield as sf

FLOATS = ("f16", "f32", "f64")
INTEGERS = ("i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64")
_PATHS = {
    "list": [("dynamic", (8192,))],
    "pointer": [("pointer", (64,)), ("dense", (4,))],
    "bitmasked": [("pointer", (32,)), ("bitmasked", (8,))],
}


class Storage(NamedTuple):
    """`home` is "field", "array" or one of `_PATHS`. A cell is a number, has an `entry` shape, or `members`.

    Keys are under `limit`, and counts are those of the keys `counted`. Contents that are not `is_ordered`
    are compared sorted.
    """

    name: str
    dtype: str
    shape: tuple
    home: str
    fill: str = "plain"
    limit: int = 0
    counted: str = ""
    entry: tuple = ()
    members: tuple = ()
    is_ordered: bool = True

    @property
    def is_plain_row(self):
        is_scalar = not (self.entry or self.members)
        return len(self.shape) == 1 and is_scalar and self.is_ordered and self.home not in _PATHS

    def __repr__(self):
        details = [f"{k}={v}" for k, v in self._asdict().items() if v != self._field_defaults.get(k, v)]
        return " ".join([f"{self.name}: {self.home} of {self.dtype}{list(self.shape)}", *details])


class Plan(NamedTuple):
    storages: list
    calls: list
    prints_in_order: bool

    def scene(self, seed, world=None):
        return TypedScene(self, seed, world)

    def describe(self, source):
        used = [s for s in self.storages if f"{s.name}[" in source or f"{s.name}." in source]
        return "\n".join([*map(repr, used), f"calls with (n, m, p, z): {self.calls}"])


def fenced(shape, dtype, at_end=True):
    """An array that ends just before a page that cannot be read, or starts just after one."""
    count, page = int(np.prod(shape)), mmap.PAGESIZE
    size = count * np.dtype(dtype).itemsize
    room = -(-size // page) * page
    pages = mmap.mmap(-1, room + 2 * page, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    start = np.frombuffer(pages, np.uint8).ctypes.data
    for fence in (start, start + page + room):
        assert _libc.mprotect(ctypes.c_void_p(fence), ctypes.c_size_t(page), 0) == 0
    return np.frombuffer(pages, dtype, count, page + (room - size) * at_end).reshape(shape)


_libc = ctypes.CDLL(None)


def _numbers(rng, name, shape, fill="plain"):
    """Floats are multiples of 1/4 unless "rough". Some are NaN or infinite: whole rows, if "spoilt"."""
    dtype, is_rough = model.DTYPES[name], fill == "rough"
    if name not in FLOATS:
        wide = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        return np.where(
            rng.random(shape) < rng.choice([0, 0.2]), wide, rng.integers(-4, 9, shape).astype(dtype)
        )
    data = rng.normal(0, 5, shape) if is_rough else rng.integers(-32, 33, shape) / 4
    data = data.round() if name == "f16" and not is_rough else data
    if fill == "spoilt":
        data[rng.random(shape[0]) < 0.3] = rng.choice([np.nan, np.nan, np.inf, -np.inf])
    if rng.random() < 0.35:
        specials = [[np.nan], [np.nan, np.inf, -np.inf], [np.inf], [-np.inf]][rng.integers(4)]
        where = rng.random(shape) < rng.choice([0.03, 0.3, 0.9])
        data[where] = rng.choice(specials, data[where].shape)
    return data.astype(dtype)


def _contents(storage, rng, earlier):
    shape = storage.shape + storage.entry
    if storage.members:
        parts = [_numbers(rng, dtype, shape) for dtype in storage.members]
        return np.asarray(np.rec.fromarrays(parts, names=[f"m{k}" for k in range(len(parts))]))
    if storage.fill in ("plain", "rough", "spoilt"):
        return _numbers(rng, storage.dtype, shape, storage.fill)
    if storage.fill == "counts":
        data = np.bincount(earlier[storage.counted], minlength=shape[0])
    elif storage.fill == "shuffled":
        data = rng.permutation(storage.limit)
    else:
        data = rng.integers(0, max(storage.limit, 1), shape)
        data[0] *= storage.fill != "keys after 0"
    return data.astype(np.int32)


def _real(storage, at_end):
    dtype = getattr(sf, storage.dtype)
    if storage.home == "array":
        return fenced(storage.shape, model.DTYPES[storage.dtype], at_end)
    if storage.home in _PATHS:
        node, field = sf.root, sf.field(dtype)
        for kind, sizes in _PATHS[storage.home]:
            node = getattr(node, kind)(sf.i, *sizes)
        node.place(field)
        return field
    if storage.members:
        return sf.Struct.field(
            {f"m{k}": getattr(sf, t) for k, t in enumerate(storage.members)}, shape=storage.shape
        )
    if storage.entry:
        return (sf.Vector, sf.Matrix)[len(storage.entry) - 1].field(*storage.entry, dtype, storage.shape)
    return sf.field(dtype, storage.shape)


def compile_readers():
    """The routines that read sparse storage back, so that each worker need not compile them again."""
    for home in _PATHS:
        for dtype in ("i32", "f32")[: 1 + (home != "list")]:
            field = _real(Storage("", dtype, (), home), True)
            field[0] = 1
            field.to_sparse()


def _modelled(storage, world):
    if storage.home not in _PATHS:
        return None
    node = None
    for level in _PATHS[storage.home]:
        node = model.Node(world, node, *level)
    return model.Field(node, model.DTYPES[storage.dtype](0), (0,))


def _comparable(array):
    """NaN equals NaN, and the two zeros are equal."""
    return ["nan" if x != x else x for x in np.ravel(array).tolist()]


class TypedScene:
    """Dense storage gets new contents for each call. Sparse storage keeps what the calls left."""

    def __init__(self, plan, seed, world):
        self.plan, self.world, self.rng = plan, world, np.random.default_rng(seed)
        self.names = {
            storage.name: _modelled(storage, world) if world else _real(storage, (seed + k) % 5 > 0)
            for k, storage in enumerate(plan.storages)
        }
        for storage in plan.storages:
            if storage.home in ("pointer", "bitmasked"):
                for cell in self.rng.integers(0, 80, 6).tolist():
                    self.names[storage.name][cell] = model.DTYPES[storage.dtype](2)

    def arguments(self):
        made = {}
        for storage in self.plan.storages:
            if storage.home not in _PATHS:
                made[storage.name] = data = _contents(storage, self.rng, made)
                self._fill(storage, data)
        return [self.names[storage.name] for storage in self.plan.storages if storage.home == "array"]

    def _fill(self, storage, data):
        home = self.names[storage.name]
        if self.world and home:
            home.data[...] = data
        elif self.world:
            self.names[storage.name] = model.Array(self.world, data, len(storage.shape))
        elif storage.home == "array":
            home[...] = data
        else:
            home.from_numpy(
                {name: data[name].copy() for name in data.dtype.names} if storage.members else data
            )

    def _read(self, storage):
        home = self.names[storage.name]
        if storage.home in _PATHS:
            if self.world:
                cells = (
                    [(k,) for k in range(home.node.length(()))]
                    if storage.home == "list"
                    else home.node.cells()
                )
                indices, values = cells, [home.read(cell) for cell in cells]
            else:
                indices, values = home.to_sparse()
            return _comparable(values) + _comparable(indices) * (storage.home != "list")
        data = home.data if self.world else home if storage.home == "array" else home.to_numpy()
        if storage.members:
            return [x for k in range(len(storage.members)) for x in _comparable(data[f"m{k}"])]
        return _comparable(data)

    def state(self, printed):
        found = {s.name: (list if s.is_ordered else sorted)(self._read(s)) for s in self.plan.storages}
        return found | {"printed": printed if self.plan.prints_in_order else sorted(printed)}
