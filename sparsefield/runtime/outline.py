"""What is kept of a call, so that `inspect_ptx` can trace it again."""

from __future__ import annotations

import copy
import weakref
from types import MethodType, SimpleNamespace
from typing import Any

import numpy as np

from sparsefield.frontend.storage import ArrayOwner, Bundle, TripletOwner
from sparsefield.runtime.arguments import Call, remade
from sparsefield.runtime.method import Method
from sparsefield.tracing.buffers import is_array


class _HollowBundle(Bundle):
    def __init__(self, assembled: Any, parts: tuple[Any, ...]) -> None:
        vars(self).update(_assembled=assembled, _parts=lambda: parts)


class Outline:
    """Enough of a call to trace it again, without keeping its arrays or its fields alive."""

    def __init__(self, call: Call, arguments: Any) -> None:
        self.buffers = [copy.copy(buffer) for buffer in call.buffers]
        for buffer in self.buffers:
            buffer.source, buffer.lender = SimpleNamespace(nbytes=buffer.source.nbytes), None
        self.words, self.is_users = list(call.words), call.is_users
        self.arguments = self._hollow(tuple(arguments), set(map(id, call.identities)))

    def _hollow(self, value: Any, identities: set[int]) -> Any:
        if isinstance(value, tuple | list):
            return remade(value, [self._hollow(item, identities) for item in value])
        if isinstance(value, MethodType | Method):
            return weakref.WeakMethod(MethodType(value.__func__, value.__self__))
        if id(value) in identities:
            return weakref.ref(value) if type(value).__weakrefoffset__ else value
        if isinstance(value, Bundle):
            return _HollowBundle(value._assembled, self._hollow(value._parts(), identities))
        if isinstance(value, ArrayOwner | TripletOwner):
            shell = object.__new__(type(value))
            vars(shell).update(
                {name: item for name, item in vars(value).items() if name in ("element_type", "dtype")}
            )
            return shell
        return np.empty(0) if is_array(value) else value

    def _filled(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return remade(value, list(map(self._filled, value)))
        if isinstance(value, weakref.ref) and value() is None:
            raise RuntimeError("a template argument of the latest call is gone; pass the arguments again")
        return value() if isinstance(value, weakref.ref) else value

    def restore(self) -> tuple[Call, Any]:
        call = Call(self.is_users)
        call.words, call.buffers = self.words, self.buffers
        return call, self._filled(self.arguments)
