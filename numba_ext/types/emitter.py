"""Writing LLVM instructions in Numba's stock context: handles, words in memory, routines and faults."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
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
from sparsefield.numba_ext.types.handles import Handle, is_empty
from sparsefield.numba_ext.types.raising import Raised
from sparsefield.routines import faults
from sparsefield.tracing import context as layout

WORD = ir.IntType(64)
BYTE = ir.IntType(8)
# In a fault record: the kind, the site, the number of values, and then the values.
VALUES = 3


def symbol(label: str, identity: Any) -> str:
    """A name that is the same in every process, as code from Numba's cache needs."""
    return f"sparsefield.{label}.{hashlib.sha256(repr(identity).encode()).hexdigest()[:24]}"


def routine_name(routine: Outlined, static: Any, count: int) -> str:
    return symbol(routine.key[1], (routine.key, static and static.key, count))


@cache
def _definition(routine: Outlined, static: Any, count: int, name: str) -> str:
    module = Module(CpuTarget(), fast_math=False)
    with deep_recursion:
        define_outlined(module, routine, static, count, name)
    # It is linked before its caller exists, and `linkonce_odr` would let the linker drop it.
    return str(module).replace("define linkonce_odr", "define weak_odr")


def word(value: Any) -> Any:
    return WORD(value) if isinstance(value, int) else value


class Words:
    """64-bit words in memory. Each holds one scalar, at its start."""

    def __init__(self, code: Emitter, pointer: Any) -> None:
        self.code, self.pointer = code, pointer

    @property
    def address(self) -> Any:
        return self.code.builder.ptrtoint(self.pointer, WORD)

    def _place(self, position: Any, kind: Any) -> Any:
        builder = self.code.builder
        place = builder.gep(self.pointer, [word(position)])
        return builder.bitcast(place, self.code.context.get_data_type(kind).as_pointer())

    def load(self, position: Any, kind: Any = types.int64) -> Any:
        return self.code.context.unpack_value(self.code.builder, kind, self._place(position, kind))

    def store(self, position: Any, value: Any, kind: Any = types.int64) -> None:
        self.code.context.pack_value(self.code.builder, kind, value, self._place(position, kind))


class Emitter:
    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    @property
    def in_prange(self) -> bool:
        name = self.builder.function.name
        return "__numba_parfor_gufunc" in name or name.endswith(".prange")

    def link(self, text: str) -> None:
        """Add LLVM text to the library of the function being compiled."""
        host = self.builder.module
        header = f'target triple = "{host.triple}"\ntarget datalayout = "{host.data_layout}"\n'
        self.context.active_code_library.add_llvm_module(llvm.parse_assembly(header + text))

    def routine(self, routine: Outlined, static: Any, count: int) -> Any:
        name, module = routine_name(routine, static, count), self.builder.module
        if name not in module.globals:
            self.link(_definition(routine, static, count, name))
            ir.Function(module, ir.FunctionType(WORD, [WORD] * count), name)
        return module.globals[name]

    def call(self, routine: Outlined, static: Any, *arguments: Any) -> Any:
        return self.builder.call(self.routine(routine, static, len(arguments)), list(map(word, arguments)))

    def extern(self, name: str, result: Any, *arguments: Any) -> Any:
        """Call a C function."""
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def struct(self, kind: Any, value: Any = None) -> Any:
        return cgutils.create_struct_proxy(kind)(self.context, self.builder, value=value)

    def words(self, kind: Handle, value: Any) -> list[Any]:
        return list(cgutils.unpack_tuple(self.builder, self.builder.extract_value(value, 1), kind.words))

    def words_at(self, address: Any) -> Words:
        return Words(self, self.builder.inttoptr(address, WORD.as_pointer()))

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
        return [] if is_empty(kind) else [(kind, value)]

    def pack(self, kind: Any, scalars: Iterator[Any]) -> Any:
        if isinstance(kind, types.BaseTuple):
            return self.context.make_tuple(self.builder, kind, [self.pack(part, scalars) for part in kind])
        return self.context.get_dummy_value() if is_empty(kind) else next(scalars)

    def variable(self, initial: Any) -> Any:
        return cgutils.alloca_once_value(self.builder, word(initial))

    def is_zero(self, value: Any) -> Any:
        return self.builder.icmp_signed("==", value, WORD(0))

    def has_fault(self, record: Any, kind: str) -> Any:
        return self.builder.icmp_signed("==", self.words_at(record).load(0), WORD(faults.KINDS.index(kind)))

    def record(self) -> Words:
        """This function's own context. Whoever finds a fault in its record empties it again."""
        function = self.builder.function
        if not hasattr(function, "sparsefield_record"):
            function.sparsefield_record = cgutils.alloca_once(self.builder, WORD, layout.SIZE // 8)
            with self.builder.goto_entry_block():
                for position in (0, layout.INTERRUPT // 8):
                    Words(self, function.sparsefield_record).store(position, WORD(0))
        return Words(self, function.sparsefield_record)

    def raise_fault(self, record: Words, size: int, owner: Any, subjects: tuple[Any, ...]) -> None:
        """Raise for a record of at most `size` values, which ends the block."""
        builder = self.builder
        numbers = [owner, *map(record.load, range(VALUES + min(size, faults.VALUE_LIMIT)))]
        record.store(0, WORD(0))
        self.context.call_conv.set_dynamic_user_exc(
            builder, Raised, (subjects, *numbers), [None, *[types.int64] * len(numbers)]
        )
        # With this mark Numba can prune reference counts around the path, as it does for its own raises.
        mark = builder.module.add_metadata([cgutils.true_bit])
        builder.block.instructions[-1].set_metadata("numba_exception_output", mark)
        builder.ret(RETCODE_USEREXC)
