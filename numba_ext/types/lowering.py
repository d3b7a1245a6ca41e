"""A region as a function of its frame, from the kernels' code generator, linked into Numba's code."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from sparsefield.dtypes import DataType, i64, u1
from sparsefield.frontend.entry import deep_recursion
from sparsefield.frontend.func import Outlined
from sparsefield.numba_ext.codegen import memory
from sparsefield.numba_ext.codegen.cpu import CpuTarget
from sparsefield.numba_ext.codegen.lowering import Lowering
from sparsefield.numba_ext.codegen.module import Module, type_of
from sparsefield.numba_ext.ir.statements import Statement
from sparsefield.numba_ext.types.emitter import WORD, Emitter, Words, routine_name, symbol
from sparsefield.numba_ext.types.frame import FAULTED, STARRED, LiftedRegion
from sparsefield.numba_ext.types.handles import leaf_types

# What an operation that Numba lowers leaves in its area: its return code, its exception, then its results.
CODE, EXCEPTION, RESULTS = range(3)
# Alias tags speak of one run of one region. Nothing moves across this, so they reach no further.
_BARRIER = 'fence syncscope("singlethread") seq_cst'


class _Untagged(Module):
    def alias_tag(self, space: Any) -> str:
        return ""


class _RegionLowering(Lowering):
    def __init__(self, region: LiftedRegion) -> None:
        super().__init__((Module if region.is_nest else _Untagged)(CpuTarget(), region.fast_math))
        self.lifted, self.module.fuses_freely = region, True
        self.routines: dict[str, tuple[Outlined, Any, int]] = {}

    def _frame_word(self, word: int, frame: str = "%frame") -> str:
        return "ptr " + self.put(f"getelementptr i64, ptr {frame}, i64 {word}")

    def parameter(self, word: int, dtype: DataType = i64) -> str:
        return memory.read(self, dtype, self._frame_word(word))

    def routine(self, routine: Outlined, static: Any, *arguments: str) -> str:
        """The regions of one Numba function share their routines."""
        name = routine_name(routine, static, len(arguments))
        self.routines[name] = routine, static, len(arguments)
        return self.call(name, "i64", *[("i64", argument) for argument in arguments])

    def _result(self, statement: Statement, value: str) -> None:
        memory.write(self, statement.args[0].dtype, self._frame_word(statement.number), value)

    def _numba(self, statement: Statement, *names: str) -> str:
        """Call an operation, which gives whether it raised; or read one word of what it left."""
        name, word = statement.foreign
        size = RESULTS + len(leaf_types(self.lifted.operations[name][1].return_type))
        area = self.at_entry(name, lambda: self.allocate(f"[{size} x i64]"))
        if word is not None:
            return memory.read(self, statement.result.dtype, self._frame_word(word, area))
        arguments = [(type_of(arg.dtype), given) for arg, given in zip(statement.args, names, strict=True)]
        return self.call(name, "i1", ("ptr", area), *arguments)

    def define(self) -> str:
        barriers = [_BARRIER] * self.lifted.is_nest
        self.lines += barriers
        self.body(self.lifted.body)
        self.lines += barriers
        memory.write(self, u1, self._frame_word(FAULTED), self.put(f"load i1, ptr {self.faulted()}"))
        self.do("ret void")
        name = symbol("region", (self.entry, self.lines, str(self.module)))
        self.finish(f"weak_odr void @{name}(ptr noalias %frame) nounwind alwaysinline")
        return name


def _define_call(context: Any, module: Any, name: str, callee: Any, typed: Any) -> Any:
    """Numba's own implementation, in its own calling convention."""
    convention = context.call_conv
    body = ir.Function(module, convention.get_function_type(typed.return_type, typed.args), name)
    body.linkage, builder = "internal", ir.IRBuilder(body.append_basic_block())
    resolved = callee.get_call_type(context.typing_context, typed.args, {})
    is_starred = bool(resolved.args) and isinstance(resolved.args[0], STARRED)
    wanted = resolved.args[0] if is_starred else resolved.args
    given = zip(convention.decode_arguments(builder, typed.args, body), typed.args, wanted, strict=False)
    values = [context.cast(builder, *each) for each in given]
    values = [context.make_tuple(builder, wanted, values)] if is_starred else values
    values += map(context.get_constant_null, resolved.args[len(values) :])
    if isinstance(callee, types.Dispatcher):
        compiled = callee.dispatcher.get_compile_result(resolved)
        context.add_linking_libs([compiled.library])
        result = context.call_internal(builder, compiled.fndesc, resolved, values)
    else:
        result = context.get_function(callee, resolved)(builder, values)
    if typed.return_type == types.none:
        convention.return_native_none(builder)
    else:
        result = context.cast(builder, result, resolved.return_type, typed.return_type)
        convention.return_value(builder, context.get_return_value(builder, typed.return_type, result))
    return body


def _define_operation(code: Emitter, name: str, callee: Any, typed: Any, error_model: Any) -> None:
    context, module = code.context.subtarget(error_model=error_model), code.builder.module
    body = _define_call(context, module, name + ".body", callee, typed)
    parameters = [WORD.as_pointer(), *map(context.get_value_type, typed.args)]
    outer = ir.Function(module, ir.FunctionType(cgutils.bool_t, parameters), name)
    outer.linkage = "weak_odr"
    outer.attributes.add("alwaysinline")
    builder = ir.IRBuilder(outer.append_basic_block())
    inner = Emitter(context, builder)
    area, kinds = Words(inner, outer.args[0]), (typed.return_type, typed.args)
    status, result = context.call_conv.call_function(builder, body, *kinds, outer.args[1:])
    area.store(CODE, builder.sext(status.code, WORD))
    area.store(EXCEPTION, builder.ptrtoint(status.excinfoptr, WORD))
    for word, (kind, value) in enumerate(inner.leaves(typed.return_type, result), RESULTS):
        area.store(word, value, kind)
    builder.ret(status.is_error)


class Lowered:
    """A region's text, which any number of Numba's functions can link."""

    def __init__(self, region: LiftedRegion) -> None:
        text = _RegionLowering(region)
        with deep_recursion:
            self.name = text.define()
        self.region, self.routines, self.text = region, text.routines, str(text.module)

    def function(self, code: Emitter) -> Any:
        host = code.builder.module
        if self.name not in host.globals:
            for name, operation in self.region.operations.items():
                if name not in host.globals:
                    _define_operation(code, name, *operation)
            for routine in self.routines.values():
                code.routine(*routine)
            code.link(self.text)
            for layout in self.region.changed:
                code.link(f"define weak_odr void @{symbol('changes', layout)}() {{ ret void }}")
            ir.Function(host, ir.FunctionType(ir.VoidType(), [WORD.as_pointer()]), self.name)
        return host.globals[self.name]


def may_change(library: Any, layouts: Iterable[Any]) -> bool:
    """Whether compiled code or a callee changes a tree of one of these layouts. None is any array."""
    marks = {symbol("changes", layout) for layout in layouts}
    modules = [
        library._final_module,
        *[other._get_module_for_linking() for other in library._linking_libraries],
    ]
    return any(function.name in marks for module in modules for function in module.functions)
