"""Registering an operation's typing and its lowering from one function.

A *plan* takes the types of the arguments. It raises `TypingError`, or returns the result's type and a
function that writes the code, given an `Emitter` and the arguments' values. The code lands in the calling
function itself: an overload would cost a compile for each use, and could not tell that it is in `prange`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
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

from sparsefield.numba_ext.types.emitter import Emitter
from sparsefield.numba_ext.types.handles import BuilderType, FieldType, ListType, NodeType, leaf_types

Planned = tuple[Any, Callable[..., Any]]
Plan = Callable[..., Planned]

_methods: dict[tuple[type, str], Any] = {}
_attributes: list[Callable[[Any, str], Planned | None]] = []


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
        result = plan(*typed.args)[1](Emitter(context, builder), *values)
        return context.get_dummy_value() if result is None else result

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


def _attribute(kind: Any, name: str) -> Any:
    return next(filter(None, (plan(kind, name) for plan in _attributes)), None)


def _register_attributes(owner: type) -> None:
    class Attributes(AttributeTemplate):
        key = owner

        def generic_resolve(self, kind: Any, name: str) -> Any:
            if (owner, name) in _methods:
                return types.BoundFunction(_methods[owner, name], kind)
            found = _attribute(kind, name)
            return found and found[0]

    infer_getattr(Attributes)

    @lower_getattr_generic(owner)
    def lower(context: Any, builder: Any, kind: Any, value: Any, name: str) -> Any:
        return _attribute(kind, name)[1](Emitter(context, builder), value)


for _owner in (FieldType, NodeType, ListType, BuilderType):
    _register_attributes(_owner)


def index_length(kind: Any) -> int:
    """How many integers a subscript holds. Tuples may nest, and `None` holds none."""
    entries = [leaf for leaf in leaf_types(kind) if not isinstance(leaf, types.NoneType)]
    if not all(isinstance(entry, types.Integer) for entry in entries):
        raise TypingError(f"an index must be integers or tuples of them, not {kind}; write int(...) round it")
    return len(entries)


def require_number(kind: Any) -> None:
    if not isinstance(kind, types.Integer | types.Float | types.Boolean):
        raise TypingError(f"expected a real number, not {kind}")
