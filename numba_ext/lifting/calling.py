"""Lowering a lifted region to a function of its own, and calling that from Numba's code."""

from __future__ import annotations

import itertools
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import models, register_model

from sparsefield.dtypes import DataType, i64
from sparsefield.numba_ext.codegen import memory
from sparsefield.numba_ext.codegen.cpu import CpuTarget
from sparsefield.numba_ext.codegen.lowering import Lowering
from sparsefield.numba_ext.codegen.module import Module, type_of
from sparsefield.numba_ext.ir.statements import Statement
from sparsefield.numba_ext.lifting.frame import STARRED, STATUS, Exit, Failure, LiftedRegion
from sparsefield.numba_ext.types.emitter import VALUES, WORD, Emitter, symbol
from sparsefield.numba_ext.types.handles import FieldType
from sparsefield.numba_ext.types.registry import Planned, operation
from sparsefield.routines import faults
from sparsefield.tracing.program import CONTEXT, SITE_BASE

_FAST_FLAGS = {"reassoc", "contract", "nsz", "arcp"}
_numbers = itertools.count()


class _RegionLowering(Lowering):
    def _frame_word(self, word: int) -> str:
        return "ptr " + self.put(f"getelementptr i64, ptr %frame, i64 {word}")

    def parameter(self, word: int, dtype: DataType = i64) -> str:
        return memory.read(self, dtype, self._frame_word(word))

    def _result(self, statement: Statement, value: str) -> None:
        memory.write(self, statement.args[0].dtype, self._frame_word(statement.attribute), value)

    def _numba(self, statement: Statement, *names: str) -> str:
        arguments = [(type_of(arg.dtype), name) for arg, name in zip(statement.args, names, strict=True)]
        return self.call(statement.attribute, type_of(statement.result.dtype), *arguments)


def _define_operation(context: Any, module: Any, name: str, function: Any, typed: Any) -> None:
    """Numba's own implementation behind a plain signature. The region has ruled out its exceptions."""
    convention, kinds = context.call_conv, (typed.return_type, typed.args)
    body = ir.Function(module, convention.get_function_type(*kinds), name + ".body")
    builder, callee = (
        ir.IRBuilder(body.append_basic_block()),
        context.typing_context.resolve_value_type(function),
    )
    resolved = callee.get_call_type(context.typing_context, typed.args, {})
    is_starred = isinstance(resolved.args[0], STARRED)
    wanted = resolved.args[0] if is_starred else resolved.args
    given = zip(convention.decode_arguments(builder, typed.args, body), typed.args, wanted, strict=True)
    values = [context.cast(builder, *each) for each in given]
    values = [context.make_tuple(builder, wanted, values)] if is_starred else values
    result = context.get_function(callee, resolved)(builder, values)
    result = context.cast(builder, result, resolved.return_type, typed.return_type)
    convention.return_value(builder, context.get_return_value(builder, typed.return_type, result))
    plain = ir.FunctionType(
        context.get_value_type(typed.return_type), list(map(context.get_value_type, typed.args))
    )
    outer = ir.Function(module, plain, name)
    builder = ir.IRBuilder(outer.append_basic_block())
    builder.ret(convention.call_function(builder, body, *kinds, outer.args)[1])
    body.linkage, outer.linkage = "internal", "weak_odr"
    outer.attributes.add("alwaysinline")


def _define_region(code: Emitter, region: LiftedRegion) -> Any:
    flags, host = getattr(code.context.fastmath, "flags", set[str]()), code.builder.module
    module = Module(CpuTarget(), "fast" in flags or _FAST_FLAGS <= flags)
    text = _RegionLowering(module)
    text.body(region.body)
    text.do("ret void")
    name = symbol("region", (text.entry, text.lines, str(module)))
    text.finish(f"weak_odr void @{name}(ptr noalias %frame) nounwind alwaysinline")
    for label, (function, typed) in region.operations.items():
        if label not in host.globals:
            _define_operation(code.context, host, label, function, typed)
    if name not in host.globals:
        code.link(str(module))
        ir.Function(host, ir.FunctionType(ir.VoidType(), [WORD.as_pointer()]), name)
    return host.globals[name]


class RegionType(types.Dummy):
    """Carries a region from the pass that calls it to the lowering of that call."""

    def __init__(self, region: LiftedRegion, outputs: list[Any]) -> None:
        self.region, self.outputs = region, outputs
        super().__init__(f"region {next(_numbers)}")


register_model(RegionType)(models.OpaqueModel)


class _Frame:
    def __init__(self, code: Emitter, size: int) -> None:
        self.code, self.words = code, cgutils.alloca_once(code.builder, WORD, size)

    def _place(self, word: int, kind: Any) -> Any:
        return self.code.scalar_at(self.words, word, kind)

    def load(self, word: int, kind: Any = types.int64) -> Any:
        return self.code.context.unpack_value(self.code.builder, kind, self._place(word, kind))

    def store(self, word: int, value: Any, kind: Any = types.int64) -> None:
        self.code.context.pack_value(self.code.builder, kind, value, self._place(word, kind))


def _words(code: Emitter, kind: Any, value: Any) -> list[tuple[Any, Any]]:
    """The value and type of each of a variable's words, in the order in which the region reads them."""
    if isinstance(kind, types.BaseTuple):
        return [word for leaf in code.leaves(kind, value) for word in _words(code, *leaf)]
    if isinstance(kind, FieldType):
        return [(address, types.int64) for address in code.words(kind, value)]
    if not isinstance(kind, types.Array):
        return [(value, kind)]
    builder, array = code.builder, code.context.make_array(kind)(code.context, code.builder, value)
    numbers = [builder.ptrtoint(array.data, WORD), *cgutils.unpack_tuple(builder, array.shape)]
    numbers += [] if kind.layout in "CF" else cgutils.unpack_tuple(builder, array.strides)
    return [(number, types.int64) for number in numbers]


def _raise(code: Emitter, frame: _Frame, failure: Failure) -> None:
    if failure.message:
        code.context.call_conv.return_user_exc(code.builder, ZeroDivisionError, (failure.message,))
    else:
        tree, *values = map(frame.load, failure.words)
        code.fail(tree, "index", values, failure.offset)


def run_region(*arguments: Any) -> Any:
    """Only compiled code calls this. It gives a truth value for each exit, and then the outputs."""
    raise TypeError("a lifted region runs only inside its compiled function")


@operation(run_region, RegionType)
def _run(carrier: RegionType, *inputs: Any) -> Planned:
    region = carrier.region
    exits = [number for number, ending in enumerate(region.endings, 1) if isinstance(ending, Exit)]
    result = types.Tuple([types.boolean] * len(exits) + carrier.outputs)

    def run(code: Emitter, _: Any, *values: Any) -> Any:
        builder, frame, record = code.builder, _Frame(code, region.frame_words), _Frame(code, faults.WORDS)
        record.store(0, WORD(0))
        for word, value in (
            (CONTEXT, builder.ptrtoint(record.words, WORD)),
            (SITE_BASE, WORD(0)),
            (STATUS, WORD(0)),
        ):
            frame.store(word, value)
        for first, kind, value in zip(region.inputs.values(), inputs, values, strict=True):
            for word, part in enumerate(_words(code, kind, value), first):
                frame.store(word, *part)
        builder.call(_define_region(code, region), [frame.words])
        if trees := [
            w for w, kind in zip(region.inputs.values(), inputs, strict=True) if isinstance(kind, FieldType)
        ]:
            with builder.if_then(builder.not_(code.is_zero(record.load(0))), likely=False):
                code.fail(frame.load(trees[0]), "memory", [record.load(VALUES), 0])
        ended = {
            n: builder.icmp_signed("==", frame.load(STATUS), WORD(n))
            for n in range(1, len(region.endings) + 1)
        }
        for number, ending in enumerate(region.endings, 1):
            if isinstance(ending, Failure):
                with builder.if_then(ended[number], likely=False):
                    _raise(code, frame, ending)
        outputs = map(frame.load, region.outputs.values(), carrier.outputs)
        return code.context.make_tuple(builder, result, [*map(ended.get, exits), *outputs])

    return result, run
