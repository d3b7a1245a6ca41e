"""LLVM instructions for loads, stores, atomics and the raw operations."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sparsefield.dtypes import DataType, u1
from sparsefield.numba_ext.codegen import scalars
from sparsefield.numba_ext.codegen.module import Text, memory_type, type_of
from sparsefield.numba_ext.ir.statements import Statement
from sparsefield.routines import device_heap
from sparsefield.tracing.operations import ACCESSES

if TYPE_CHECKING:
    from sparsefield.numba_ext.codegen.lowering import Lowering

_TRUTH_OPERATORS = {"add": "xor", "mul": "and", "min": "and", "max": "or"}


def pointer(text: Text, address: str) -> str:
    return text.put(f"inttoptr i64 {address} to ptr")


def read(text: Text, dtype: DataType, place: str, tag: str = "") -> str:
    value = text.put(f"load {memory_type(dtype)}, {place}, align {dtype.size}{tag}")
    return text.put(f"icmp ne i8 {value}, 0") if dtype is u1 else value


def write(text: Text, dtype: DataType, place: str, value: str, tag: str = "") -> None:
    stored = text.put(f"zext i1 {value} to i8") if dtype is u1 else value
    text.do(f"store {memory_type(dtype)} {stored}, {place}, align {dtype.size}{tag}")


def update(
    text: Text, operator: str, dtype: DataType, place: str, value: str, ordering: str = "monotonic"
) -> str:
    """An atomic update, which returns the old value."""
    kind, scope = memory_type(dtype), text.module.target.scope
    if dtype is u1:
        wide = text.put(f"zext i1 {value} to i8")
        old = text.put(
            f"atomicrmw {_TRUTH_OPERATORS.get(operator, operator)} {place}, i8 {wide} {scope} {ordering}"
        )
        return text.put(f"icmp ne i8 {old}, 0")
    if operator == "mul":
        return _multiply(text, dtype, place, value)
    prefix = "f" if dtype.is_float else "u" if operator in ("min", "max") and not dtype.is_signed else ""
    return text.put(f"atomicrmw {prefix}{operator} {place}, {kind} {value} {scope} {ordering}")


def _multiply(text: Text, dtype: DataType, place: str, value: str) -> str:
    kind, bits, scope = type_of(dtype), f"i{dtype.bits}", text.module.target.scope
    retry, done = text.name("b"), text.name("b")
    text.fall_into(retry)
    seen = text.put(f"load atomic {bits}, {place} {scope} monotonic, align {dtype.size}")
    old = text.put(f"bitcast {bits} {seen} to {kind}")
    new = text.put(f"bitcast {kind} {scalars.arithmetic(text, 'mul', dtype, [old, value])} to {bits}")
    pair = text.put(f"cmpxchg {place}, {bits} {seen}, {bits} {new} {scope} monotonic monotonic")
    text.do(f"br i1 {text.put(f'extractvalue {{{bits}, i1}} {pair}, 1')}, label %{done}, label %{retry}")
    text.begin(done)
    return old


def place_of(text: Lowering, statement: Statement, block: str, offset: str, at: int) -> str:
    """A typed pointer operand. The block stays the base, so that LLVM sees the offset advance."""
    source = statement.args[0].source
    kind = "ptr" if source is not None and source.code == "stack" else text.target.pointer
    base = (
        block
        if source is not None and source.code == "stack"
        else text.put(f"inttoptr i64 {block} to {kind}")
    )
    cell = text.put(f"getelementptr i8, {kind} {base}, i64 {offset}")
    return f"{kind} " + (text.put(f"getelementptr i8, {kind} {cell}, i64 {at}") if at else cell)


def _access(
    text: Lowering, statement: Statement, block: str, offset: str, guard: str, value: str = ""
) -> str:
    access, code = statement.access, statement.code
    dtype = statement.result.dtype if code == "load" else statement.args[-1].dtype
    if statement.args[0].is_nullable:
        guard = text.put(f"and i1 {guard}, {text.put(f'icmp ne i64 {block}, 0')}")
    if access.is_private:
        text.adds.hold(statement, block, offset, guard, value)
        return ""
    text.adds.emit_before(statement)
    place, tag = place_of(text, statement, block, offset, access.at), text.module.alias_tag(access.space)
    if code == "load":
        return text.guarded(guard, type_of(dtype), lambda: read(text, dtype, place, tag))
    if code == "store":
        return text.guarded(guard, "", lambda: write(text, dtype, place, value, tag))
    return text.guarded(guard, type_of(dtype), lambda: update(text, access.operator, dtype, place, value))


def _raw(text: Lowering, statement: Statement, address: str, *values: str) -> str:
    code, scope, ordering = statement.code, text.target.scope, statement.ordering
    dtype = statement.args[-1].dtype if code == "poke" else statement.result.dtype
    place = f"{text.target.pointer} " + text.put(f"inttoptr i64 {address} to {text.target.pointer}")
    kind, tag = memory_type(dtype), text.module.alias_tag(text.raw_space) if text.raw_space else ""
    if code == "fetch":
        return update(text, statement.update[0], dtype, place, values[0], statement.update[1])
    if code == "swap_if":
        pair = text.put(f"cmpxchg {place}, {kind} {values[0]}, {kind} {values[1]} {scope} acq_rel acquire")
        return text.put(f"extractvalue {{{kind}, i1}} {pair}, 0")
    if code == "peek" and ordering:
        return text.put(f"load atomic {kind}, {place} {scope} {ordering}, align {dtype.size}")
    if code == "peek":
        return read(text, dtype, place, tag)
    if ordering:
        text.do(f"store atomic {kind} {values[0]}, {place} {scope} {ordering}, align {dtype.size}")
    else:
        write(text, dtype, place, values[0], tag)
    return ""


def lower(text: Lowering, statement: Statement, names: list[str]) -> str:
    code, words = statement.code, [("i64", name) for name in names]
    if code in ACCESSES:
        return _access(text, statement, *names)
    if code in ("peek", "poke", "fetch", "swap_if"):
        return _raw(text, statement, *names)
    if code == "extern":
        return text.call(statement.word, "void" if statement.word == "free" else "i64", *words) or "0"
    if code in ("shadow", "mirror"):
        return getattr(text.adds, code)(*names, *statement.private)  # type: ignore[no-any-return]
    if code == "mark_mirror":
        return text.adds.mark_between(*names)
    if code == "release" and text.target.arch == "cuda":
        return text.routine(device_heap.give_back, None, *names)
    if code == "release":
        return text.call("free", "void", *words)
    text.do(f"call void {pointer(text, names[0])}({', '.join(map(' '.join, words[1:]))})")
    return ""
