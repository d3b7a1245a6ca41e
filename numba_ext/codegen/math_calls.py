"""Calling a function of `transcendentals`, which is defined in the module at its first call."""

from __future__ import annotations

from sparsefield.dtypes import DataType
from sparsefield.numba_ext.codegen.exact_vectors import Vector
from sparsefield.numba_ext.codegen.module import Module, Text, type_of
from sparsefield.numba_ext.codegen.transcendentals import FUNCTIONS
from sparsefield.numba_ext.passes.costs import table


def _parameters(dtype: DataType, width: int, count: int) -> str:
    return ", ".join(f"{type_of(dtype, width)} %x{k}" for k in range(count))


def _each_from_library(text: Text, code: str, dtype: DataType, width: int, count: int) -> str:
    """In the lanes whose bits are set in `%odd`."""
    scalar, kind, bits = type_of(dtype), type_of(dtype, width), f"i{width}"
    text.fall_into("each")
    text.do(f"%rest = phi {bits} [%odd, %start], [%later, %each]")
    text.do(f"%found = phi {kind} [zeroinitializer, %start], [%more, %each]")
    lane = text.call(f"llvm.cttz.{bits}", bits, (bits, "%rest"), ("i1", "true"))
    given = [(scalar, text.put(f"extractelement {kind} %x{k}, {bits} {lane}")) for k in range(count)]
    answer = text.module.target.library_math(text, code, dtype, given)
    text.do(f"%more = insertelement {kind} %found, {scalar} {answer}, {bits} {lane}")
    text.do(f"%later = and {bits} %rest, {text.put(f'add {bits} %rest, -1')}")
    text.do(f"br i1 {text.put(f'icmp eq {bits} %later, 0')}, label %done, label %each")
    text.begin("done")
    return "%more"


def _define_fallback(module: Module, name: str, code: str, dtype: DataType, width: int, count: int) -> None:
    text, kind = Text(module), type_of(dtype, width)
    if width:
        result = _each_from_library(text, code, dtype, width, count)
    else:
        result = module.target.library_math(text, code, dtype, [(kind, f"%x{k}") for k in range(count)])
    text.do(f"ret {kind} {result}")
    parameters = f"{_parameters(dtype, width, count)}, i{width or 1} %odd"
    text.finish(f"internal {kind} {name}({parameters}) nounwind cold noinline")


def _define(module: Module, name: str, code: str, dtype: DataType, width: int, count: int) -> None:
    text, kind, parameters = Text(module), type_of(dtype, width), _parameters(dtype, width, count)
    with text.widened(width):
        value, is_odd = FUNCTIONS[code](*[Vector(text, dtype, f"%x{k}") for k in range(count)])
        if is_odd is not None:
            _define_fallback(module, name + ".odd", code, dtype, width, count)
            call = f"call {kind} {name}.odd({parameters}, {is_odd.bits()})"
            (value,) = is_odd.seldom(lambda: [Vector(text, dtype, text.put(call))], [value])
    text.do(f"ret {kind} {value.name}")
    manner = "inlinehint" * bool(width)
    text.finish(f"internal {kind} {name}({parameters}) nounwind willreturn memory(none) {manner}")


def call_math(text: Text, code: str, dtype: DataType, width: int, arguments: list[str]) -> str:
    module, kind, name = text.module, type_of(dtype, width), f"@{code}.{dtype}x{width}"
    if name not in module.definitions:
        module.definitions[name] = name
        _define(module, name, code, dtype, width, len(arguments))
    module.calls[name] += 1
    given = ", ".join(f"{kind} {argument}" for argument in arguments)
    manner = " noinline" * (module.calls[name] > table.INLINED_CALLS)
    return text.put(f"call {kind} {name}({given}){manner}")
