"""For each kind of object: its layout, its arrays, and how they are checked and put back."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from sparsefield.fields import active, bulk
from sparsefield.fields.ndarray import Ndarray
from sparsefield.fields.protocols import FieldLike, is_field, members
from sparsefield.fields.tree import Tree
from sparsefield.frontend.storage import MatrixOwner
from sparsefield.restarts.archive import Damaged, Entry, Reader, Writer
from sparsefield.restarts.cells import ActiveCells
from sparsefield.routines.level import Level

Step = Callable[[], object]
# The active cells of each sparse level met so far, and the name of their array.
Sets = dict[tuple[Tree, Level], tuple[str, ActiveCells]]


class Mismatch(ValueError):
    """A sound file does not fit the objects that it is to be restored into."""


class Part:
    """What is saved as one entry of the manifest. It is restored only into a part of an equal `layout`."""

    layout: Entry

    def save(self, writer: Writer, sets: Sets) -> Entry:
        raise NotImplementedError

    def load(self, entry: Entry, reader: Reader, sets: Sets) -> Step:
        """Read and check it, and give what writes it once the cells in `sets` are active."""
        raise NotImplementedError


class FieldPart(Part):
    """A field of numbers, vectors or matrices that lies in one node."""

    def __init__(self, field: FieldLike) -> None:
        self.field, self.tree, self.level = field, field.snode.tree, field.snode.level
        self.element = bulk.element_shape(field)
        self.sparse = [level for level in self.level.path if level.kind.is_sparse]
        self.layout = {
            "kind": "field",
            "dtype": field.dtype.name,
            "element": list(self.element),
            "shape": list(field.shape),
            "offset": list(field._offset),
            "nodes": [[up.kind.name, list(up.axes), list(up.sizes)] for up in self.level.path[1:]],
        }

    def save(self, writer: Writer, sets: Sets) -> Entry:
        for level in self.sparse:
            if (self.tree, level) not in sets:
                cells = ActiveCells.of(self.tree, level)
                sets[self.tree, level] = writer.add(cells.table()), cells
        if self.sparse:
            _, cells = sets[self.tree, self.level.anchor]
            shape, values = (
                cells.table_shape(self.level),
                active.gather(self.field, cells.cells_of(self.level)),
            )
        else:
            shape, values = self.field.shape, bulk.to_numpy(self.field)
        names = [sets[self.tree, level][0] for level in self.sparse]
        return {"active": names, "values": writer.add(values.reshape(shape + self.element))}

    def load(self, entry: Entry, reader: Reader, sets: Sets) -> Step:
        for level, name in zip(self.sparse, entry["active"], strict=True):
            if (self.tree, level) not in sets:
                sets[self.tree, level] = name, ActiveCells.from_table(level, reader.array(name))
            elif sets[self.tree, level][0] != name:
                raise Mismatch("shares a node with another field here, and was saved with a node of its own")
        if not self.sparse:
            values = reader.array(entry["values"], self.field.dtype.dtype, self.field.shape + self.element)
            return partial(bulk.from_numpy, self.field, values)
        _, cells = sets[self.tree, self.level.anchor]
        shape = cells.table_shape(self.level) + self.element
        values = reader.array(entry["values"], self.field.dtype.dtype, shape).reshape(-1, *self.element)
        return lambda: active.scatter(self.field, cells.cells_of(self.level), values)


class ArrayPart(Part):
    """An `sf.ndarray` or a NumPy array."""

    def __init__(self, owner: Ndarray | np.ndarray) -> None:
        self.owner, array = owner, owner.array if isinstance(owner, Ndarray) else owner
        self.dtype, self.shape = array.dtype, array.shape
        described = np.lib.format.dtype_to_descr(self.dtype)
        self.layout = {"kind": "array", "dtype": str(described), "shape": list(self.shape)}

    def save(self, writer: Writer, sets: Sets) -> Entry:
        return {
            "values": writer.add(self.owner.to_numpy() if isinstance(self.owner, Ndarray) else self.owner)
        }

    def load(self, entry: Entry, reader: Reader, sets: Sets) -> Step:
        values = reader.array(entry["values"], self.dtype, self.shape)
        if isinstance(self.owner, Ndarray):
            return partial(self.owner.from_numpy, values)
        if not self.owner.flags.writeable:
            raise Mismatch("is read-only")
        return partial(np.copyto, self.owner, values)


class MatrixPart(Part):
    """Its pattern is part of its contents."""

    _ARRAYS = "indptr", "indices", "data"

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix
        self.layout = {"kind": "matrix", "dtype": matrix.dtype.name, "shape": list(matrix.shape)}

    def save(self, writer: Writer, sets: Sets) -> Entry:
        csr = self.matrix._csr.moved(on_device=False)
        return {name: writer.add(getattr(csr, name)) for name in self._ARRAYS}

    def load(self, entry: Entry, reader: Reader, sets: Sets) -> Step:
        import scipy.sparse

        dtypes = np.dtype(np.int32), np.dtype(np.int32), self.matrix.dtype.dtype
        indptr, indices, data = (
            reader.array(entry[name], dtype).copy() for name, dtype in zip(self._ARRAYS, dtypes, strict=True)
        )
        try:
            saved = self.matrix.from_scipy(scipy.sparse.csr_array((data, indices, indptr), self.matrix.shape))
        except ValueError as error:
            raise Damaged(str(error)) from None
        return partial(self.matrix._adopt, saved._csr)


def _field_parts(name: str, field: FieldLike) -> Iterator[tuple[str, Part]]:
    if own := members(field):
        for key, member in own.items():
            yield from _field_parts(f"{name}.{key}", member)
    elif len(parts := bulk.parts(field)) == 1:
        yield name, FieldPart(field)
    else:
        yield from ((f"{name}[{number}]", FieldPart(part)) for number, part in enumerate(parts))


def parts_of(name: str, thing: object) -> dict[str, Part]:
    """A struct has a part for each member, and so has each scalar of a vector that lies in several nodes."""
    if is_field(thing):
        return dict(_field_parts(name, thing))
    if isinstance(thing, MatrixOwner):
        return {name: MatrixPart(thing)}
    if isinstance(thing, Ndarray):
        return {name: ArrayPart(thing)}
    if isinstance(thing, np.ndarray) and not (thing.dtype.hasobject or hasattr(thing, "mask")):
        return {name: ArrayPart(np.asarray(thing))}
    kind = "an array of objects" if type(thing) is np.ndarray else f"a {type(thing).__name__}"
    raise TypeError(
        f"{name} is {kind}, and a checkpoint holds fields, ndarrays, NumPy arrays, sparse matrices, numbers "
        "and strings; pass what it is made of, each under a name"
    )
