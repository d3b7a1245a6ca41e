"""Registering an operation's typing and its statements from one function.

A *plan* takes the types of the arguments. It raises `TypingError`, or returns the result's type and a
function that writes the statements, given an `Accesses` and the arguments' values. Under stock Numba they
are a region that lands in the calling function itself: an overload would cost a compile for each use, and
could not tell that it is in `prange`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from numba.core import types
from numba.core.errors import TypingError
from numba.core.imputils import lower_builtin, lower_getattr_generic
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    infer_getattr,
    infer_global,
    signature,
)

from sparsefield.frontend.entry import deep_recursion
from sparsefield.numba_ext.passes.normal.dead_code import finish
from sparsefield.numba_ext.passes.normal.schedule import schedule_loops
from sparsefield.numba_ext.passes.normal.simplify import simplify
from sparsefield.numba_ext.types.accesses import Accesses, flat
from sparsefield.numba_ext.types.calling import Frame
from sparsefield.numba_ext.types.emitter import Emitter
from sparsefield.numba_ext.types.frame import NEST
from sparsefield.numba_ext.types.handles import Handle, leaf_types
from sparsefield.numba_ext.types.lowering import Lowered
from sparsefield.numba_ext.types.operands import View

Planned = tuple[Any, Callable[..., Any]]
Plan = Callable[..., Planned]

_plans: dict[Any, list[tuple[type, Plan]]] = {}
_methods: dict[tuple[type, str], Any] = {}
_attributes: list[Callable[[Any, str], Planned | None]] = []


@lru_cache(maxsize=1024)
def _alone(plan: Plan, kinds: tuple[Any, ...], in_prange: bool) -> Lowered:
    """One operation as a region."""
    code = Accesses()
    region, given = code.region, []
    code.in_prange = in_prange
    for position, kind in enumerate(kinds):
        region.inputs[str(position)] = region.frame_words
        given.append(code.receive(kind, ""))
    with code.nested() as body:
        result = plan(*kinds)[1](code, *given)
        region.outputs["result"] = region.frame_words
        for scalar in result.words if isinstance(result, View) else flat(result):
            code.emit("result", None, scalar, attribute=region.new_words())
    code.operands.changes_in(body)
    code.holding("block", [], NEST, body)
    region.body = code.prologue.out + code.setup + code.out
    with deep_recursion:
        for transform in (schedule_loops, simplify, finish):
            transform(region)
    return Lowered(region)


def lower_plan(code: Emitter, plan: Plan, kinds: Sequence[Any], values: Sequence[Any]) -> Any:
    """Run one operation where Numba's code has got to."""
    frame, kind = Frame(code, _alone(plan, tuple(kinds), code.in_prange)), plan(*kinds)[0]
    frame.fill(kinds, values)
    frame.run()
    frame.raise_failure()
    first = frame.region.outputs["result"]
    if isinstance(kind, Handle):
        return code.derive(kind, values[0], [frame.load(first + word) for word in range(kind.words)])
    return code.pack(kind, frame.scalars(first, kind))


def _template(key: Any, kind: Any, plan: Plan) -> Any:
    class Template(AbstractTemplate):
        def generic(self, given: Any, keywords: Any) -> Any:
            receiver = getattr(self, "this", None)
            arguments = given if receiver is None else (receiver, *given)
            if not arguments or not isinstance(arguments[0], kind):
                return None
            if keywords:
                raise TypingError(f"pass {', '.join(keywords)} by position in numba.njit")
            try:
                inspect.signature(plan).bind(*arguments)
            except TypeError as error:
                raise TypingError(str(error)) from None
            return signature(plan(*arguments)[0], *given, recvr=receiver)

    @lower_builtin(key, kind, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, typed: Any, values: Any) -> Any:
        return lower_plan(Emitter(context, builder), plan, typed.args, values)

    _plans.setdefault(key, []).append((kind, plan))
    Template.key = key
    return Template


def operation(function: Any, *kinds: type) -> Callable[[Plan], Plan]:
    """Implement a function or an operator where its first argument is of one of these types."""

    def register(plan: Plan) -> Plan:
        for kind in kinds:
            infer_global(function, types.Function(_template(function, kind, plan)))
        return plan

    return register


def method(name: str, *kinds: type) -> Callable[[Plan], Plan]:
    def register(plan: Plan) -> Plan:
        for kind in kinds:
            _methods[kind, name] = _template(f"sparsefield.{kind.__name__}.{name}", kind, plan)
        return plan

    return register


def attributes(plan: Callable[[Any, str], Planned | None]) -> Any:
    """Implement attributes. The plan takes a type and a name, and returns None for a name it lacks."""
    _attributes.append(plan)
    return plan


def attribute(name: str, kind: Any) -> Any:
    return next(filter(None, (plan(kind, name) for plan in _attributes)), None)


def plan_for(key: Any, kinds: Sequence[Any]) -> Planned | None:
    """What a function, an operator or a method's key does on these types, if it is ours to say."""
    plans = (plan for kind, plan in _plans.get(key, ()) if kinds and isinstance(kinds[0], kind))
    plan = next(plans, None)
    return plan and plan(*kinds)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = Handle

    def generic_resolve(self, kind: Any, name: str) -> Any:
        found = attribute(name, kind)
        if found is None and (type(kind), name) in _methods:
            return types.BoundFunction(_methods[type(kind), name], kind)
        return found and found[0]


@lru_cache
def _reading(name: str) -> Plan:
    return partial(attribute, name)


@lower_getattr_generic(Handle)
def _lower_attribute(context: Any, builder: Any, kind: Any, value: Any, name: str) -> Any:
    return lower_plan(Emitter(context, builder), _reading(name), [kind], [value])


def index_length(kind: Any) -> int:
    """How many integers a subscript holds. Tuples may nest, and `None` holds none."""
    entries = [leaf for leaf in leaf_types(kind) if not isinstance(leaf, types.NoneType)]
    if not all(isinstance(entry, types.Integer) for entry in entries):
        raise TypingError(f"an index must be integers or tuples of them, not {kind}; write int(...) round it")
    return len(entries)


def require_number(kind: Any) -> None:
    if not isinstance(kind, types.Integer | types.Float | types.Boolean):
        raise TypingError(f"expected a real number, not {kind}")
