"""Writing LLVM instructions in Numba's stock context: calls of our routines, checks and faults."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.callconv import RETCODE_USEREXC

from sparsefield.frontend.entry import deep_recursion
from sparsefield.frontend.func import Outlined
from sparsefield.numba_ext.codegen.cpu import CpuTarget
from sparsefield.numba_ext.codegen.lowering import define_outlined
from sparsefield.numba_ext.codegen.module import Module
from sparsefield.numba_ext.types import routines
from sparsefield.numba_ext.types.handles import Handle
from sparsefield.numba_ext.types.raising import Fault
from sparsefield.routines import faults
from sparsefield.routines.level import Level

WORD = ir.IntType(64)
BYTE = ir.IntType(8)
# In a fault record: the kind, the site, the number of values, and then the values.
VALUES = 3


def symbol(label: str, identity: Any) -> str:
    """A name that is the same in every process, as code from Numba's cache needs."""
    return f"sparsefield.{label}.{hashlib.sha256(repr(identity).encode()).hexdigest()[:24]}"


@cache
def _definition(routine: Outlined, static: Any, count: int, name: str) -> str:
    module = Module(CpuTarget(), fast_math=False)
    with deep_recursion:
        define_outlined(module, routine, static, count, name)
    # It is linked before its caller exists, and `linkonce_odr` would let the linker drop it.
    return str(module).replace("define linkonce_odr", "define weak_odr")


def word(value: Any) -> Any:
    return WORD(value) if isinstance(value, int) else value


class Emitter:
    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    @property
    def in_prange(self) -> bool:
        return "__numba_parfor_gufunc" in self.builder.function.name

    def link(self, text: str) -> None:
        """Add LLVM text to the library of the function being compiled."""
        host = self.builder.module
        header = f'target triple = "{host.triple}"\ntarget datalayout = "{host.data_layout}"\n'
        self.context.active_code_library.add_llvm_module(llvm.parse_assembly(header + text))

    def call(self, routine: Outlined, static: Any, *arguments: Any) -> Any:
        name = symbol(routine.key[1], (routine.key, static and static.key, len(arguments)))
        module = self.builder.module
        if name not in module.globals:
            self.link(_definition(routine, static, len(arguments), name))
            ir.Function(module, ir.FunctionType(WORD, [WORD] * len(arguments)), name)
        return self.builder.call(module.globals[name], list(map(word, arguments)))

    def struct(self, kind: Any, value: Any = None) -> Any:
        return cgutils.create_struct_proxy(kind)(self.context, self.builder, value=value)

    def words(self, kind: Handle, value: Any) -> list[Any]:
        return list(cgutils.unpack_tuple(self.builder, self.builder.extract_value(value, 1), kind.words))

    def derive(self, kind: Handle, source: Any, words: Sequence[Any]) -> Any:
        """A new reference to the object that `source` belongs to, as another handle."""
        value = self.struct(kind)
        value.owner = self.builder.extract_value(source, 0)
        value.words = cgutils.pack_array(self.builder, words, WORD)
        self.context.nrt.incref(self.builder, kind, value._getvalue())
        return value._getvalue()

    def leaves(self, kind: Any, value: Any) -> list[tuple[Any, Any]]:
        """The type and value of each scalar in nested tuples."""
        if isinstance(kind, types.BaseTuple):
            parts = zip(kind, cgutils.unpack_tuple(self.builder, value, len(kind)), strict=True)
            return [leaf for part in parts for leaf in self.leaves(*part)]
        return [] if isinstance(kind, types.NoneType) else [(kind, value)]

    def pack(self, kind: Any, scalars: Iterator[Any]) -> Any:
        if not isinstance(kind, types.BaseTuple):
            return next(scalars)
        return self.context.make_tuple(self.builder, kind, [self.pack(part, scalars) for part in kind])

    def cast(self, kind: Any, value: Any, target: Any) -> Any:
        return self.context.cast(self.builder, value, kind, target)

    def index(self, kind: Any, value: Any) -> list[Any]:
        return [self.cast(*leaf, types.int64) for leaf in self.leaves(kind, value)]

    def variable(self, initial: Any) -> Any:
        return cgutils.alloca_once_value(self.builder, word(initial))

    def is_zero(self, value: Any) -> Any:
        return self.builder.icmp_signed("==", value, WORD(0))

    def inside(self, index: Sequence[Any], shape: Sequence[Any]) -> Any:
        ok = cgutils.true_bit
        for coordinate, extent in zip(index, shape, strict=True):
            ok = self.builder.and_(ok, self.builder.icmp_unsigned("<", coordinate, word(extent)))
        return ok

    def fail(self, record: Any, kind: str, values: Sequence[Any], offset: tuple[int, ...] = ()) -> None:
        """Raise, which ends the block. In a `prange` body, keep the fault at `record` and go on."""
        builder, numbers = self.builder, [record, *map(word, values)]
        if self.in_prange:
            self.call(faults.record, None, record, faults.KINDS.index(kind), 0, *values)
            return
        self.context.call_conv.set_dynamic_user_exc(
            builder, Fault, (kind, offset, *numbers), [None, None, *[types.int64] * len(numbers)]
        )
        # With this mark Numba can prune reference counts around the path, as it does for its own raises.
        mark = builder.module.add_metadata([cgutils.true_bit])
        builder.block.instructions[-1].set_metadata("numba_exception_output", mark)
        builder.ret(RETCODE_USEREXC)

    def has_fault(self, record: Any, kind: str) -> Any:
        kept = self.builder.load(self.builder.inttoptr(record, WORD.as_pointer()))
        return self.builder.icmp_signed("==", kept, WORD(faults.KINDS.index(kind)))

    def out_of_memory(self, record: Any) -> None:
        """Raise the fault that a routine has left at `record`."""
        if not self.in_prange:
            words = self.builder.inttoptr(record, WORD.as_pointer())
            refused = self.builder.load(self.builder.gep(words, [WORD(VALUES)]))
            self.builder.store(WORD(0), words)
            self.fail(record, "memory", [refused, 0])

    @contextmanager
    def requiring(self, ok: Any, record: Any, *fault: Any) -> Iterator[None]:
        """The body runs where `ok` holds. Elsewhere `fail` is given the rest, if there is any."""
        with self.builder.if_else(ok, likely=True) as (then, otherwise):
            with otherwise:
                if fault:
                    self.fail(record, *fault)
            with then:
                yield

    @contextmanager
    def allocated(self, address: Any, record: Any) -> Iterator[None]:
        with self.builder.if_else(self.is_zero(address), likely=False) as (refused, granted):
            with refused:
                self.out_of_memory(record)
            with granted:
                yield

    @contextmanager
    def checked(
        self, tree: Any, level: Level, offset: tuple[int, ...], mode: str, index: Sequence[Any]
    ) -> Iterator[list[Any]]:
        """The coordinates of an index, in a body that runs only if they are inside the level."""
        at = [self.builder.sub(given, WORD(start)) for given, start in zip(index, offset, strict=True)]
        ok = cgutils.true_bit if mode == "unchecked" else self.inside(at, level.shape)
        fault = ("index", [*index, *level.shape], offset) if mode == "raise" else ()
        with self.requiring(ok, tree, *fault):
            yield at

    @contextmanager
    def cell(self, tree: Any, level: Level, at: Sequence[Any], is_writing: bool) -> Iterator[Any]:
        """A byte pointer to a cell, in a body that is skipped if the cell has no memory."""
        builder = self.builder
        if level.anchor.is_root:
            offset = self.call(routines.offset_in_tree, level, *at)
            yield builder.gep(builder.inttoptr(tree, BYTE.as_pointer()), [offset])
        elif is_writing:
            address = self.call(routines.for_writing, level, tree, *at)
            with self.allocated(address, tree):
                yield builder.inttoptr(address, BYTE.as_pointer())
        else:
            address = self.call(routines.for_reading, level, tree, *at)
            with builder.if_then(builder.not_(self.is_zero(address)), likely=True):
                yield builder.inttoptr(address, BYTE.as_pointer())

    def scalar_at(self, cell: Any, offset: Any, kind: Any) -> Any:
        place = self.builder.gep(cell, [word(offset)])
        return self.builder.bitcast(place, self.context.get_data_type(kind).as_pointer())
