"""Passing our objects between Python and Numba. `linalg` lies above us, so its two go by their attributes."""

from __future__ import annotations

import contextlib
import ctypes
import weakref
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.imputils import lower_constant
from numba.extending import NativeValue, box, unbox

from sparsefield.dtypes import BY_NUMPY, i64
from sparsefield.fields.field import Field
from sparsefield.fields.nodes import SNode
from sparsefield.fields.recorded import recorded
from sparsefield.fields.tree import Tree
from sparsefield.fields.triplets import Triplets
from sparsefield.numba_ext.types.handles import (
    BuilderType,
    FieldType,
    Handle,
    Location,
    NodeType,
    Part,
    SparseType,
    UnknownsType,
    scalar_type,
    value_type,
)
from sparsefield.numba_ext.types.lowering import may_change
from sparsefield.numba_ext.types.raising import report_unraised
from sparsefield.routines import faults, triplet_buffers
from sparsefield.runtime.backend import backend_for, next_launch
from sparsefield.runtime.memory import address_of, host

_types: weakref.WeakKeyDictionary[Any, Handle] = weakref.WeakKeyDictionary()
_matrices: weakref.WeakValueDictionary[Handle, Any] = weakref.WeakValueDictionary()
_sparse_type = cache(SparseType)


def trees_of(thing: Field | SNode) -> list[Tree]:
    if isinstance(thing, SNode):
        return [thing.tree]
    return list(dict.fromkeys(component.placed().tree for component in thing.components))


def _describe(thing: Any) -> Any:
    if not isinstance(thing, Field | SNode | Triplets):
        return UnknownsType(_describe(thing._numbers))
    if isinstance(thing, Triplets):
        return BuilderType(scalar_type(thing.dtype))
    # Numba's dispatcher swallows what typing raises, so a waiting fault must be left for `Loan` to find.
    trees = [tree if tree.address else tree.ready() for tree in trees_of(thing)]
    signatures, mode = tuple(tree.layout.signature for tree in trees), trees[0].settings.out_of_bounds
    if isinstance(thing, SNode):
        number = thing.declaration.number
        if thing.declaration.dtype is None:
            return NodeType(signatures, mode, 0, number, None)
        return NodeType(signatures, mode, 0, trees[0].layout.places[number].level.number, number)
    parts = []
    for component in thing.components:
        tree, place = component.node.tree, component.node.declaration.number
        level = tree.layout.places[place].level.number
        parts.append(Part(Location(trees.index(tree), level, component.offset), place))
    return FieldType(signatures, mode, tuple(parts), value_type(thing.element_type))


def _is_matrix(thing: Any) -> bool:
    return hasattr(type(thing), "_csr")


def type_of(thing: Any) -> Handle:
    """The Numba type of a field, a node, a builder, a matrix or unknowns."""
    if _is_matrix(thing):
        matrix = _sparse_type(BY_NUMPY[thing.dtype.dtype])
        _matrices[matrix] = thing
        return matrix
    kind = _types.get(thing)
    if kind is None:
        kind = _types[thing] = _describe(thing)
    return kind


def _follow(thing: Any, path: Any) -> Any:
    for name, arguments in path:
        thing = getattr(thing, name) if arguments is None else getattr(thing, name)(*arguments)
    return thing


def example_of(kind: Handle) -> Any:
    """A living object of this type."""
    for thing, known in [*_types.items(), *[(matrix, known) for known, matrix in _matrices.items()]]:
        if kind.trees and (
            known.trees != kind.trees
            or any(t.is_destroyed for t in trees_of(getattr(thing, "_numbers", thing)))
        ):
            continue
        with contextlib.suppress(AttributeError):
            found = _follow(thing, kind.path)
            if type_of(found).identity == kind.identity:
                return found
    raise TypingError(f"annotate the kernel's result: there is no {kind} at hand to find its type with")


def expose(tree: Tree) -> None:
    """Get a tree ready for code that changes it without telling the runtime. `check` comes first."""
    if tree.memory.on_device:
        raise TypeError("numba.njit runs on the CPU, and this field is on the GPU; use sf.jit, or to_numpy()")
    tree.is_handed_out = tree.is_exposed = tree.needs_attention = True
    tree.collect()


class _Record:
    """Where a fault from `prange` waits for a matrix's next use, which calls this."""

    def __init__(self) -> None:
        self.words = np.zeros(faults.WORDS, np.int64)

    def __call__(self) -> None:
        if self.words[0]:
            error = faults.exception(self.words.tolist(), "that was passed")
            self.words[0] = 0
            raise error


def _require_host(thing: Any, noun: str) -> None:
    if thing.on_device:
        raise TypeError(f"numba.njit runs on the CPU, and this {noun} is on the GPU; use sf.jit")


@recorded("lend")
def lend(thing: Any, may_write: bool) -> Loan:
    return Loan(thing)


class Loan:
    """An object while Numba has it. Its memory outlasts `destroy` until the loan ends."""

    def __init__(self, thing: Any) -> None:
        self.thing = thing
        # Each record of a fault, with the object that it belongs to and the memory that it lies in.
        self.records: list[tuple[int, Any, Any]] = []
        if isinstance(thing, Field | SNode):
            self.words = self._trees(thing)
        elif isinstance(thing, Triplets):
            _require_host(thing, "builder")
            self.words = tuple(thing.words())
            self.records.append((thing.address, thing, thing._header))
            sequence = next_launch(backend_for("cpu")) << 20
            host.store(i64, thing.address + triplet_buffers.NUMBA_SEQUENCE, sequence)
        elif _is_matrix(thing):
            self.words = self._matrix(thing)
        else:
            self.words = *self._trees(thing._numbers), len(thing)

    def __del__(self, word_at: Any = ctypes.c_int64.from_address) -> None:
        for address, owner, memory in self.records:
            if word_at(address).value:
                weakref.finalize(owner, report_unraised, address, memory)

    def _trees(self, thing: Field | SNode) -> tuple[int, ...]:
        trees = trees_of(thing)
        for tree in trees:
            tree.check()
            tree.borrowers.add(self)
            expose(tree)
            self.records.append((tree.address, tree, tree.bytes))
        return tuple([tree.address for tree in trees])

    def _matrix(self, matrix: Any) -> tuple[int, ...]:
        self.csr = csr = matrix._csr
        _require_host(csr, "matrix")
        record = vars(matrix).setdefault("_raise_kept", _Record())
        self.records.append((address_of(record.words), matrix, record.words))
        arrays = record.words, csr.indptr, csr.indices, csr.data
        return *map(address_of, arrays), *csr.shape, len(csr.indptr), len(csr.data)

    def follow(self, *path: Any) -> Any:
        """The object, or the member or node of it that compiled code went on to."""
        return _follow(self.thing, path)


def _constant(python: Any, thing: Any) -> Any:
    return python.unserialize(python.serialize_object(thing))


@unbox(Handle)
def _unbox(kind: Handle, thing: Any, c: Any) -> NativeValue:
    python, builder = c.pyapi, c.builder
    value = cgutils.create_struct_proxy(kind)(c.context, builder)
    may_write = isinstance(kind, BuilderType) or may_change(
        c.context.active_code_library, kind.trees or [None]
    )
    lender, flag = _constant(python, lend), _constant(python, may_write)
    loan = python.call_function_objargs(lender, [thing, flag])
    python.decref(lender)
    python.decref(flag)
    has_failed = cgutils.is_null(builder, loan)
    with builder.if_then(builder.not_(has_failed), likely=True):
        words = python.object_getattr_string(loan, "words")
        numbers = [python.long_as_longlong(python.tuple_getitem(words, k)) for k in range(kind.words)]
        value.words = cgutils.pack_array(builder, numbers, ir.IntType(64))
        address = builder.bitcast(loan, cgutils.voidptr_t)
        value.owner = python.nrt_meminfo_new_from_pyobject(address, address)
        python.decref(words)
        python.decref(loan)
    return NativeValue(value._getvalue(), is_error=has_failed)


@box(FieldType)
@box(NodeType)
@box(BuilderType)
@box(SparseType)
@box(UnknownsType)
def _box(kind: Handle, value: Any, c: Any) -> Any:
    python, builder = c.pyapi, c.builder
    owner = cgutils.create_struct_proxy(kind)(c.context, builder, value=value).owner
    result = cgutils.alloca_once_value(builder, python.get_null_object())
    with builder.if_else(cgutils.is_null(builder, owner)) as (from_kernel, from_python):
        with from_kernel:
            python.err_set_string("PyExc_TypeError", "what a kernel passes cannot go on to object mode")
        with from_python:
            loan = builder.bitcast(c.context.nrt.meminfo_data(builder, owner), python.pyobj)
            path = _constant(python, kind.path)
            builder.store(python.call_method(loan, "follow", [path]), result)
            python.decref(path)
    c.context.nrt.decref(builder, kind, value)
    return builder.load(result)


@lower_constant(Handle)
def _refuse_capture(context: Any, builder: Any, kind: Handle, thing: Any) -> None:
    raise TypingError(
        f"numba.njit cannot capture {thing!r}, because the code would outlive it; pass it as an argument"
    )
