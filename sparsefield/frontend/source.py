"""A function's syntax tree, signature and annotations."""

from __future__ import annotations

import ast
import inspect
import linecache
import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

from sparsefield.errors import CompileError
from sparsefield.frontend.diagnosis import located, place

_parsed: dict[str, tuple[list[str], dict[int, ast.FunctionDef]]] = {}


def _definitions(filename: str, lines: list[str]) -> dict[int, ast.FunctionDef]:
    """A file's functions by first line, decorators included."""
    if filename not in _parsed or _parsed[filename][0] is not lines:
        found, pending = {}, list[Any](ast.parse("".join(lines), filename).body)
        while pending:
            node = pending.pop()
            if isinstance(node, ast.FunctionDef):
                found[min([node.lineno, *(d.lineno for d in node.decorator_list)])] = node
            for name in ("body", "orelse", "finalbody", "handlers", "cases"):
                pending += getattr(node, name, ())
        _parsed[filename] = lines, found
    return _parsed[filename][1]


class Source:
    """Made when a function is decorated, so that editing its file afterwards does not change it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"only a function defined with `def` can be compiled, not {function!r}")
        self.function, self.code = function, function.__code__
        self.is_library = function.__globals__.get("__name__", "").startswith("sparsefield.")
        self.enclosing: dict[str, Any] = {}
        if not self.is_library:
            linecache.checkcache(self.code.co_filename)
            self.lines  # noqa: B018
            self._keep_annotation_names()

    def _keep_annotation_names(self) -> None:
        """Postponed annotations may name locals of the enclosing function, which will be gone."""
        texts = [text for text in self.function.__annotations__.values() if isinstance(text, str)]
        names = {name for text in texts for name in compile(text, "", "eval").co_names}
        frame: Any = sys._getframe() if names else None
        while frame and not any(constant is self.code for constant in frame.f_code.co_consts):
            frame = frame.f_back
        while (
            frame and frame.f_locals is not frame.f_globals and frame.f_globals is self.function.__globals__
        ):
            self.enclosing = {n: frame.f_locals[n] for n in names if n in frame.f_locals} | self.enclosing
            frame = frame.f_back

    @cached_property
    def lines(self) -> list[str]:
        return linecache.getlines(self.code.co_filename, self.function.__globals__)

    @cached_property
    def definition(self) -> ast.FunctionDef:
        node = _definitions(self.code.co_filename, self.lines).get(self.code.co_firstlineno)
        if node is None or node.name != self.code.co_name:
            raise CompileError(
                f"the source of {self.code.co_name} cannot be read from {self.code.co_filename}; "
                "define it with `def` in a file or a notebook cell, not under exec, %%time or standard input"
            )
        return node

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function, follow_wrapped=False)

    @cached_property
    def annotations(self) -> dict[str, Any]:
        scopes = self.function.__globals__, self.enclosing
        try:
            return {
                name: eval(given, *scopes) if isinstance(given, str) else given
                for name, given in self.function.__annotations__.items()
            }
        except (NameError, AttributeError) as error:
            problem = TypeError(f"annotations must exist at run time, and {error}")
            raise located(problem, self.describe(self.definition.lineno)) from None

    def captures(self) -> dict[str, Any]:
        """The present values of the enclosing functions' variables."""
        values = {}
        for name, cell in zip(self.code.co_freevars, self.function.__closure__ or (), strict=True):
            try:
                values[name] = cell.cell_contents
            except ValueError:
                continue
        return values

    def private(self, name: str) -> str:
        """An attribute's name as Python spells it inside this function's class."""
        owners = self.function.__qualname__.split(".")[-2:-1]
        if name.startswith("__") and not name.endswith("__") and owners not in ([], ["<locals>"]):
            return f"_{owners[0].lstrip('_')}{name}"
        return name

    def describe(self, line: int) -> str:
        return place(self.code.co_filename, line, self.code.co_name, self.lines[line - 1])
