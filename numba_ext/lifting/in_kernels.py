"""A function of numbers that a kernel calls, lifted and then traced into the kernel as a `func` would be.

It keeps Numba's types. Where it would raise, the kernel makes the real call, which raises: such a function
has no effects, so running it again changes nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from sparsefield.dtypes import u1
from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.statements import Slot, Statement, Value, constant
from sparsefield.numba_ext.lifting.control import Lifter
from sparsefield.numba_ext.lifting.source import Source
from sparsefield.numba_ext.types.accesses import flat
from sparsefield.numba_ext.types.frame import NEST
from sparsefield.numba_ext.types.handles import scalar_type
from sparsefield.tracing.operations import LOOPS
from sparsefield.tracing.program import active, writing
from sparsefield.values.control import branch, counting, labelled, leave, when
from sparsefield.values.locals import Variable
from sparsefield.values.scalar import Scalar, effect, emit, typed


class _Tracer:
    """Statements as operations of the program that is being traced."""

    def __init__(self, body: list[Statement], given: dict[Value, Scalar]) -> None:
        self.values, self.labels = given, defaultdict[int, int](active().new_label)
        self.variables: dict[Slot, tuple[int, int]] = {}
        for statement in walk(body):
            if isinstance(slot := statement.attribute, Slot) and slot not in self.variables:
                self.variables[slot] = Variable(slot.dtype, 1).number, 0
                effect("declare", typed(0, slot.dtype), attribute=self.variables[slot])

    def value(self, value: Value) -> Scalar:
        return self.values[value] if value.constant is None else typed(value.constant, value.dtype)

    def body(self, statements: list[Statement]) -> None:
        for statement in statements:
            self._statement(statement, statement.code, list(map(self.value, statement.args)))

    def _statement(self, statement: Statement, code: str, args: list[Scalar]) -> None:
        if code == "if":
            for arm, body in zip(branch(*args), statement.bodies, strict=True):
                with active().inside(arm):
                    self.body(body)
        elif code == "for":
            with counting(args[0], args[1], label=self.labels[statement.label]) as self.values[
                statement.result
            ]:
                self.body(statement.bodies[0])
        elif statement.bodies:
            with labelled(code, self.labels[statement.label]):
                self.body(statement.bodies[0])
        elif code == "leave":
            leave(self.labels[statement.label])
        elif code == "set":
            effect(code, *args, attribute=self.variables[statement.slot])
        elif code != "result":
            attribute = self.variables[statement.slot] if code == "get" else statement.attribute
            self.values[statement.result] = emit(code, statement.result.dtype, *args, attribute=attribute)


def _carry_on(lifter: Lifter, body: list[Statement], slots: list[Slot]) -> None:
    """Without a loop, running on past an exception is harmless, and spares vector code its masks."""
    for inner in [body, *[inner for statement in walk(body) for inner in statement.bodies]]:
        inner[:] = [s for s in inner if (s.code, s.attribute) != ("leave", NEST)]
    with lifter.nested() as tail:
        has_raised = lifter.emit("get", u1, attribute=lifter.has_ended)
        for slot in slots:
            value = lifter.emit("get", slot.dtype, attribute=slot)
            lifter.store(
                [slot], lifter.emit("select", slot.dtype, has_raised, constant(0, slot.dtype), value)
            )
    body += tail


def trace_in_place(
    source: Source, kind: Any, given: list[Scalar], really_call: Callable[[], Any]
) -> list[Scalar]:
    """The scalars of the result, which has type `kind`. It raises `Unsupported` before it traces anything."""
    lifter = Lifter()
    lifter.is_in_kernel, lifter.region.fast_math = True, active().settings.fast_math
    parameters = [lifter.receive(scalar_type(scalar.dtype), "") for scalar in given]
    with writing(None), lifter.nested() as body:
        results = flat(lifter.inline(source, parameters, kind))
        slots = [Slot(value.dtype) for value in results]
        if may_raise := any(statement.code == "result" for statement in walk(body)):
            lifter.store(slots, tuple(results))
    if may_raise and not any(statement.code in LOOPS for statement in walk(body)):
        _carry_on(lifter, body, slots)
    if may_raise:
        lifter.holding("block", [], NEST, body)
        *results, has_raised = (lifter.emit("get", s.dtype, attribute=s) for s in (*slots, lifter.has_ended))
        body = lifter.out
    tracer = _Tracer(body, dict(zip(parameters, given, strict=True)))
    tracer.body(body)
    if may_raise:
        with when(tracer.value(has_raised)):
            really_call()
    return list(map(tracer.value, results))
