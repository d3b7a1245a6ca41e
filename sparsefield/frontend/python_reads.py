"""One function's reads from Python's objects, made through the record of the trace if there is one."""

from __future__ import annotations

import ast
import builtins
import enum
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsefield.frontend.captured import (
    CONTAINERS,
    MISSING,
    How,
    Kind,
    Step,
    function_of,
    is_library,
    kind_of,
)
from sparsefield.frontend.captures import Reader, recording
from sparsefield.frontend.helper_reads import guess_reads, guess_special_reads
from sparsefield.frontend.source import Source

_VALUES = Kind.CONSTANT, Kind.RUN_TIME


def _is_fixed(key: Any) -> bool:
    """Whether an index is known at compile time, and can be kept."""
    if isinstance(key, tuple):
        return all(map(_is_fixed, key))
    return key is None or isinstance(key, int | float | str | np.integer | enum.Enum | type)


class PythonReads:
    """`closure` has the present values of the enclosing functions' variables."""

    def __init__(self, source: Source, closure: dict[str, Any]) -> None:
        self.source, self.closure = source, closure
        self.captures = None if source.is_library else recording.captures
        if self.captures:
            self.captures.defaults(source.function)

    def _reader(self, node: ast.expr) -> Reader:
        """Kept on the node, since an unrolled loop comes here many times."""
        reader = vars(node).get("reader")
        if reader is None or reader.serial != self.source.serial:
            text = node.id if isinstance(node, ast.Name) else ast.unparse(node)
            reader = vars(node)["reader"] = Reader(
                self.source.serial, (text, self.source.filename, node.lineno)
            )
        return reader

    def name(self, node: ast.Name) -> Any:
        function, name = self.source.function, node.id
        value = self.captures.name(function, name, self._reader(node)) if self.captures else MISSING
        for names in (self.closure, function.__globals__, vars(builtins)) if value is MISSING else ():
            if name in names:
                return names[name]
        return value

    def whole(self, value: Any, node: ast.expr) -> Any:
        """A value that may be used in any way."""
        if self.captures and self.captures.knows(value):
            if isinstance(value, CONTAINERS):
                return self.captures.whole(value, self._reader(node))
            guess_special_reads(self.captures, value)
        return value

    def attribute(self, owner: Any, name: str, node: ast.expr) -> Any:
        if not (self.captures and self.captures.knows(owner)):
            return getattr(owner, name)
        step, reader = Step(How.ATTRIBUTE, name), self._reader(node)
        value = self.captures.read(owner, step, reader)
        if self.captures.may_be_computed(owner, step, reader) and kind_of(value) in _VALUES:
            getter = getattr(inspect.getattr_static(owner, name, None), "fget", None)
            guess_reads(self.captures, getter, [owner, name], reader)
        return value

    def item(self, owner: Any, key: Any, node: ast.Subscript) -> Any:
        if not (self.captures and self.captures.knows(owner)):
            return owner[key]
        if not isinstance(owner, CONTAINERS):
            return self._computed_item(owner, key, node)
        if not _is_fixed(key):
            return self.whole(owner, node.value)[key]
        return self.captures.read(owner, Step(How.ITEM, key), self._reader(node))

    def _computed_item(self, owner: Any, key: Any, node: ast.Subscript) -> Any:
        assert self.captures
        method = getattr(type(owner), "__getitem__", None)
        value = (
            self.captures.read(owner, Step(How.ITEM, key), self._reader(node))
            if _is_fixed(key)
            else owner[key]
        )
        if method and (not _is_fixed(key) or kind_of(value) in _VALUES):
            self.called(self.attribute(owner, "__getitem__", node), [], node)
        return value

    def called(self, function: Any, arguments: Sequence[Any], node: ast.expr) -> None:
        """After a call, which may have run plain Python."""
        if self.captures is None:
            return
        if (function is type or function is vars) and len(arguments) == 1:
            self.attribute(arguments[0], "__class__" if function is type else "__dict__", node)
        if (
            self.captures.knows(function)
            and kind_of(function) is Kind.OBJECT
            and not isinstance(function, type)
        ):
            function = self.attribute(function, "__call__", node)
        plain = function_of(function)
        is_traced = inspect.isfunction(plain) and is_library(plain.__globals__.get("__name__"))
        may_read = function is getattr or not (inspect.isbuiltin(function) or kind_of(function) in _VALUES)
        if may_read and not is_traced:
            guess_reads(self.captures, function, arguments, self._reader(node))
