"""All that Numba compiles into a function from outside it, in a form that can key a cache."""

from __future__ import annotations

import enum
import hashlib
import inspect
from types import CodeType, ModuleType
from typing import Any

import numpy as np
from numba.core import types
from numba.core.typing.templates import builtin_registry

_PLAIN = (int, float, complex, str, bytes, np.generic, np.dtype, type(None))
# Where Numba's decorators keep the Python function: njit, cfunc, intrinsic, vectorize, guvectorize, stencil.
_WRAPPED = (
    "py_func",
    "_pyfunc",
    "_defn",
    "_dispatcher.py_func",
    "gufunc_builder.py_func",
    "kernel_ir.func_id.func",
)
_OPTIONS = (
    "targetoptions",
    "locals",
    "options",
    "_dispatcher.targetoptions",
    "gufunc_builder.targetoptions",
    "gufunc_builder.signature",
    "identity",
    "_sig",
)


def _names(code: CodeType) -> list[str]:
    inner = [
        name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)
    ]
    return [*code.co_names, *inner]


def _at(thing: Any, path: str) -> Any:
    for name in path.split("."):
        thing = getattr(thing, name, None)
    return thing


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in ("numpy", "numba", "sparsefield")


def _users_overloads(templates: Any) -> list[Any]:
    functions = [getattr(template, "_overload_func", None) for template in templates]
    return [function for function in functions if function and not _is_library(function.__module__)]


class Outline:
    """`of` gives something whose `repr` is the same in every process."""

    def __init__(self) -> None:
        self._seen: dict[Any, int] = {}
        self._kept: list[Any] = []
        self._overloads: dict[int, list[Any]] = {}
        for function, kind in builtin_registry.globals:
            if found := _users_overloads(getattr(kind, "templates", ())):
                self._overloads.setdefault(id(function), []).extend(found)

    def of(self, value: Any, names: list[str]) -> Any:
        """`names` are the attributes that may be read from it."""
        if isinstance(value, enum.Enum):
            return value.name, self.of(type(value), names)
        if isinstance(value, _PLAIN):
            return value
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, self.of(value.co_consts, names)
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
        if isinstance(value, tuple | set | frozenset):
            parts = [self.of(part, names) for part in value]
            return getattr(value, "_fields", ()), parts if isinstance(value, tuple) else sorted(
                map(repr, parts)
            )
        if (key := (id(value), isinstance(value, ModuleType) and tuple(names))) in self._seen:
            return self._seen[key]
        self._seen[key] = len(self._seen)
        self._kept.append(value)
        return self._object(value, names), [
            self.of(found, []) for found in self._overloads.get(id(value), ())
        ]

    def _object(self, value: Any, names: list[str]) -> Any:
        if isinstance(value, list | dict):
            return self.of(tuple(value.items() if isinstance(value, dict) else value), names)
        if isinstance(value, ModuleType):
            members = {name: vars(value)[name] for name in names if name in vars(value)}
            if _is_library(value.__name__):
                members = {name: part for name, part in members.items() if id(part) in self._overloads}
            return [(name, self.of(part, names)) for name, part in members.items()]
        if isinstance(value, type):
            return value.__name__, self._class(value)
        if isinstance(value, types.Type):
            is_class = isinstance(value, types.ClassInstanceType)
            return self._jitclass(value.class_type) if is_class else value.name
        if inspect.isfunction(value):
            return value.__name__ if _is_library(value.__module__) else self._function(value)
        if _is_library(type(value).__module__):
            options = [_at(value, path) for path in _OPTIONS] + [
                _at(value, "_frozen") and _at(value, "types")
            ]
            if wrapped := next(filter(None, (_at(value, path) for path in _WRAPPED)), None):
                return self.of((wrapped, *options), [])
        return getattr(value, "__name__", type(value).__name__)

    def _class(self, value: Any) -> Any:
        if issubclass(value, enum.Enum):
            return [(name, self.of(member.value, [])) for name, member in value.__members__.items()]
        if issubclass(value, tuple):
            return self.of((getattr(value, "_fields", ()), getattr(value, "_field_defaults", ())), [])
        return self._jitclass(value.class_type) if hasattr(value, "class_type") else None

    def _jitclass(self, kind: Any) -> Any:
        return self.of((kind.struct, kind.jit_methods, kind.jit_props, kind.jit_static_methods), [])

    def _function(self, function: Any) -> Any:
        names = _names(function.__code__)
        found = [function.__globals__[name] for name in names if name in function.__globals__]
        found += [cell.cell_contents for cell in function.__closure__ or ()]
        found += _users_overloads(
            t for t in builtin_registry.attributes if getattr(t, "_attr", None) in names
        )
        return self.of((function.__code__, function.__defaults__, function.__kwdefaults__, *found), names)
