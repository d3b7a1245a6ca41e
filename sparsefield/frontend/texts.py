"""Finding the text that a function was compiled from.

A file may have been edited since it was imported, so a text counts only if it compiles to the function's
own bytecode. Every version of a file that has been seen is kept and tried.
"""

from __future__ import annotations
import __future__

import ast
import inspect
import linecache
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from functools import cached_property
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

_STARTED = time.time()
_KEPT_VERSIONS = 8
# The warning filters belong to the process, so only one thread at a time may swap them.
_quietly = threading.RLock()
_POSTPONED = __future__.annotations.compiler_flag


def _essence(code: CodeType) -> CodeType:
    """A code object without what depends on its place in a file."""
    constants = tuple(_essence(c) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(
        co_consts=constants,
        co_firstlineno=1,
        co_linetable=b"",
        co_flags=code.co_flags & ~inspect.CO_NESTED & ~_POSTPONED,
    )


class Text:
    """One version of a file or of a cell."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines

    def _compiled(self, flags: int) -> Any:
        flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        with _quietly, warnings.catch_warnings(action="ignore"):
            try:
                return compile("".join(self.lines), "", "exec", flags, dont_inherit=True)
            except (SyntaxError, ValueError):
                return None

    @cached_property
    def definitions(self) -> dict[int, ast.FunctionDef]:
        """The functions by first line, decorators included."""
        found, pending = {}, list(getattr(self._compiled(ast.PyCF_ONLY_AST), "body", ()))
        while pending:
            node = pending.pop()
            if isinstance(node, ast.FunctionDef):
                found[min([node.lineno, *(d.lineno for d in node.decorator_list)])] = node
            for name in ("body", "orelse", "finalbody", "handlers", "cases"):
                pending += getattr(node, name, ())
        return found

    @cached_property
    def _codes(self) -> list[CodeType]:
        codes = list(filter(None, [self._compiled(0)]))
        for code in codes:
            codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        return codes

    def holds(self, code: CodeType) -> bool:
        """Whether a function of this name begins on the code's first line."""
        return getattr(self.definitions.get(code.co_firstlineno), "name", None) == code.co_name

    def line_of(self, code: CodeType) -> int | None:
        """The first line of a function that compiles to this code."""
        wanted = _essence(code)
        lines = [c.co_firstlineno for c in self._codes if c.co_name == code.co_name and _essence(c) == wanted]
        lines = [line for line in lines if line in self.definitions]
        return min(lines, key=lambda line: abs(line - code.co_firstlineno), default=None)


_versions: dict[str, list[Text]] = {}


def _keep(filename: str, lines: list[str]) -> Text:
    versions = _versions.setdefault(filename, [])
    text = next((text for text in versions if text.lines is lines or text.lines == lines), None) or Text(
        lines
    )
    versions[:] = [text, *[other for other in versions if other is not text]][:_KEPT_VERSIONS]
    return text


def _held_by_ipython(name: str) -> Iterator[str]:
    """`%%time` and `%autoreload` compile text that no cache has. It is in their frames while they run."""
    frame: Any = sys._getframe() if "IPython" in sys.modules else None
    while frame:
        if frame.f_globals.get("__name__", "").startswith(("IPython.core.magics", "IPython.extensions")):
            yield from (v for v in frame.f_locals.values() if isinstance(v, str) and f"def {name}" in v)
        frame = frame.f_back


def _in_past_cells(function: Any) -> Iterator[str]:
    """The bodies of earlier cell magics, which IPython's history holds as strings."""
    for cell in reversed(function.__globals__.get("_ih", ())):
        if cell.startswith("get_ipython().run_cell_magic(") and f"def {function.__code__.co_name}" in cell:
            call: Any = ast.parse(cell.strip(), mode="eval").body
            yield function.__globals__["get_ipython"]().transform_cell(call.args[-1].value)


def _is_settled(function: Any) -> bool:
    """Whether the text is taken on trust.

    A cell cannot change. Nor has a file that is older than its cached bytecode, which an import hook or
    another release of Python may have compiled differently.
    """
    names = function.__globals__
    try:
        changed = os.stat(function.__code__.co_filename).st_ctime
    except OSError:
        return bool(names.get("__file__") != function.__code__.co_filename)
    if type(names.get("__loader__")) not in (SourceFileLoader, type(None)):
        return changed < _STARTED
    cached = names.get("__cached__") or ""
    return os.path.exists(cached) and changed < os.path.getmtime(cached) < _STARTED


class Origin:
    """The texts that a function may have come from, gathered as it is decorated."""

    def __init__(self, function: Any, is_library: bool) -> None:
        self.function, self.code, self.is_library = function, function.__code__, is_library
        self.texts: list[Text] = []
        self.is_trusted = True
        if not is_library:
            self._gather()

    def _present(self) -> Text:
        filename = self.code.co_filename
        return _keep(filename, linecache.getlines(filename, self.function.__globals__))

    def _gather(self) -> None:
        filename = self.code.co_filename
        if filename in linecache.cache:
            self._present()
            linecache.checkcache(filename)
        if not self._present().lines and sys.version_info >= (3, 13):
            try:
                _keep(filename, inspect.findsource(self.function)[0])
            except OSError:
                pass
        self.is_trusted = _is_settled(self.function)
        held = sorted(_held_by_ipython(self.code.co_name), key=len, reverse=True)
        self.texts = _versions[filename] + [Text(text.splitlines(keepends=True)) for text in held]

    def find(self) -> tuple[Text, int] | None:
        """The text, and the function's first line in it."""
        texts = self.texts or [self._present()]
        if self.is_library or (self.is_trusted and texts[0].holds(self.code)):
            return texts[0], self.code.co_firstlineno
        for text in texts + [Text(cell.splitlines(keepends=True)) for cell in _in_past_cells(self.function)]:
            if line := text.line_of(self.code):
                return text, line
        return None
