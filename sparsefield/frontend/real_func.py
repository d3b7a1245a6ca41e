"""`real_func`: a func with serial loops and converting annotations, which may call itself at run time.

It is inlined, unless that shows it to call itself with the same kinds of arguments. The kernel is then traced
again, with the function as a `Recursion`.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from sparsefield.frontend.access import Cell
from sparsefield.frontend.functions import mapped, scalars_in, signature_of
from sparsefield.frontend.inlining import bind, inline, is_by_reference
from sparsefield.frontend.markers import template
from sparsefield.frontend.recursion import Recursion
from sparsefield.frontend.results import returned, zeros_for
from sparsefield.frontend.source import Source
from sparsefield.frontend.variables import declare, snapshot
from sparsefield.frontend.widening import ask_for_another_attempt
from sparsefield.tracing.program import active, state
from sparsefield.values.locals import Indexed, Local
from sparsefield.values.scalar import Reference, Scalar
from sparsefield.values.types import CompoundType

F = TypeVar("F", bound=Callable[..., Any])
_VARIANT_LIMIT = 64


class ref(template):
    """Annotates a parameter that refers to the caller's variable or cell."""

    def __init__(self, tp: Any) -> None:
        self.tp = tp


def _converted(value: Any, annotation: Any) -> Any:
    is_declared = value is not None and isinstance(annotation, CompoundType)
    return returned(snapshot(value), annotation) if is_declared else value


def _place(reference: Scalar) -> Hashable:
    if isinstance(reference, Local):
        return reference.variable.number, reference.position
    return (reference.cell.id, reference.where, "cell") if isinstance(reference, Cell) else reference


class _Call:
    """The scalars that a call passes, and in `key` all else that its code depends on.

    A variable that is passed by reference is copied in and back, so that each level may pass one of its own.
    A cell, or a variable that threads share or that is passed twice, must be the same one at each level.
    """

    def __init__(self, source: Source, arguments: Any, keywords: dict[str, Any]) -> None:
        self.source, self.bound = source, bind(source, arguments, keywords)
        for position, (name, value) in enumerate(self.bound.arguments.items()):
            if not is_by_reference(source, position, name, value):
                annotation = source.annotations.get(name)
                value = _converted(snapshot(value), annotation)
                self.bound.arguments[name] = snapshot(declare(returned(value, annotation)))
        given = list(self.bound.arguments.values())
        places = [_place(scalar) for scalar in scalars_in(given) if isinstance(scalar, Reference)]
        self.is_aliased = len(set(places)) < len(places)
        self.passed = [scalar for scalar in scalars_in(given) if not self._is_fixed(scalar)]
        self.lent = [scalar for scalar in self.passed if isinstance(scalar, Reference)]
        kinds = [_place(s) if self._is_fixed(s) else isinstance(s, Reference) for s in scalars_in(given)]
        self.key = source, signature_of(given), *kinds

    def _is_fixed(self, scalar: Scalar) -> bool:
        if isinstance(scalar, Local | Indexed):
            return scalar.variable.is_shared or self.is_aliased
        return isinstance(scalar, Reference)

    def inline(self) -> Any:
        result = inline(self.source, self.bound.args, self.bound.kwargs)
        return _converted(snapshot(result), self.source.annotations.get("return"))

    def zeros(self) -> Any:
        """The shape and types of the result."""
        zeros = zeros_for(self.source.annotations.get("return"))
        if zeros is None and any(
            isinstance(n, ast.Return) and n.value for n in ast.walk(self.source.definition)
        ):
            raise TypeError(
                f"{self.source.code.co_name} calls itself, so annotate its result, as in `-> int`"
            )
        return zeros

    def body(self, parameters: list[Scalar]) -> list[Scalar]:
        """The function on these scalars in place of those passed: what was lent, and then the result."""
        pairs = zip(self.passed, parameters, strict=True)
        own = [declare(value) if isinstance(given, Reference) else value for given, value in pairs]
        rest = iter(own)
        for name, value in self.bound.arguments.items():
            if scalars_in(value):
                self.bound.arguments[name] = mapped(
                    lambda item: (
                        next(rest) if isinstance(item, Scalar) and not self._is_fixed(item) else item
                    ),
                    value,
                )
        result = returned(self.inline(), self.source.annotations.get("return"))
        if [s.dtype for s in scalars_in(result)] != [s.dtype for s in scalars_in(self.zeros())]:
            raise TypeError(f"{self.source.code.co_name} calls itself, so it must return what it declares")
        return [local.read() for local in own if isinstance(local, Reference)] + scalars_in(result)

    def finish(self, outputs: list[Scalar]) -> Any:
        program, rest = active(), iter(outputs)
        for place in self.lent:
            place.store(next(rest))
        for scalar in scalars_in(list(self.bound.arguments.values())):
            if isinstance(scalar, Local | Indexed):
                program.changed[scalar.variable.number] = program.clock
        return mapped(lambda item: next(rest) if isinstance(item, Scalar) else item, self.zeros())


@contextmanager
def _within(call: _Call, recursion: Recursion | None) -> Iterator[None]:
    """While a body is traced, `prepared[ref]` has each unfinished call, with its recursion if it has one."""
    program = active()
    outer = program.prepared.get(ref, {})
    if sum(key[0] is call.source for key in outer) >= _VARIANT_LIMIT:
        raise RecursionError(
            f"{call.source.code.co_name} calls itself over {_VARIANT_LIMIT} deep, each time with another "
            "template argument or cell; pass what changes by value, and a field and an index for a cell"
        )
    # Inside a recursion, the functions that were inlined on the way to it may be inlined once more.
    kept = {key: found for key, found in outer.items() if found or not recursion}
    program.prepared[ref] = kept | {call.key: recursion}
    program.may_have_left += 1
    yield
    program.may_have_left -= 1
    program.prepared[ref] = outer


def _trace(call: _Call) -> Any:
    unfinished, name = active().prepared.get(ref, {}), call.source.code.co_name
    recursive = active().prepared.setdefault(Recursion, set())
    if call.key not in unfinished and call.source not in recursive:
        with _within(call, None):
            return call.inline()
    arguments = [scalar.read() for scalar in call.passed]
    if recursion := unfinished.get(call.key):
        return call.finish(recursion.call(arguments))
    if active().on_device:
        raise RecursionError(
            f"{name} calls itself at run time, which only the CPU offers; "
            "write a `while` loop with a stack in a vector or a field"
        )
    if call.key in unfinished:
        recursive.add(call.source)
        ask_for_another_attempt()
        return call.zeros()
    results = [scalar.dtype for scalar in (*call.lent, *scalars_in(call.zeros()))]
    recursion = Recursion(name, [scalar.dtype for scalar in arguments], results)
    with _within(call, recursion):
        outputs = recursion.run(arguments, call.body)
    return call.finish(outputs)


def real_func(fn: F) -> F:
    """A `func` whose loops are serial and whose annotations all convert. On the CPU it may call itself."""
    source = Source(fn)

    @functools.wraps(fn)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if state.program is None:
            return source.function(*arguments, **keywords)
        return _trace(_Call(source, arguments, keywords))

    return cast(F, call)
