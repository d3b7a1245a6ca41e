"""A function's syntax tree, signature and annotations."""

from __future__ import annotations

import ast
import inspect
import itertools
import os
import sys
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import Any

from sparsefield.errors import CompileError
from sparsefield.frontend.diagnosis import located, place
from sparsefield.frontend.texts import Origin, Text

# The user's functions, and what to call as each is decorated, for `runtime.reloading`.
sources: weakref.WeakSet[Source] = weakref.WeakSet()
on_definition: list[Callable[[], None]] = []
_serials = itertools.count()


def closure_of(function: Any) -> dict[str, Any]:
    """The present values of the enclosing functions' variables."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:
            continue
    return values


def _mangle(definition: ast.FunctionDef, qualified_name: str) -> None:
    """Spell each `__name` as Python does inside the nearest class round the function."""
    path = qualified_name.split(".")
    classes = [name for name, inner in itertools.pairwise(path) if "<locals>" not in (name, inner)]
    if not classes or not (owner := classes[-1].lstrip("_")):
        return

    def spelt(name: str) -> str:
        return f"_{owner}{name}" if name.startswith("__") and not name.endswith("__") else name

    for node in ast.walk(definition):
        if isinstance(node, ast.Name):
            node.id = spelt(node.id)
        elif isinstance(node, ast.Attribute):
            node.attr = spelt(node.attr)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            node.names = list(map(spelt, node.names))


class Source:
    """Made when a function is decorated, so that editing its file afterwards does not change it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"only a function defined with `def` can be compiled, not {function!r}")
        self.function, self.code = function, function.__code__
        self.is_library = function.__globals__.get("__name__", "").startswith("sparsefield.")
        self.enclosing: dict[str, Any] = {}
        self.filename, self.serial = self.code.co_filename, next(_serials)
        self.origin = Origin(function, self.is_library)
        if not self.is_library:
            if os.path.dirname(self.filename) == os.path.dirname(__file__):
                # `%autoreload` compiles an edited func under the file name of its wrapper.
                self.filename = function.__globals__.get("__file__", self.filename)
            sources.add(self)
            for hook in on_definition:
                hook()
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
    def _found(self) -> tuple[Text, int]:
        if found := self.origin.find():
            return found
        name = self.code.co_name
        if name != "<lambda>" and os.path.isfile(self.filename):
            raise CompileError(
                f"{self.filename} has changed since {name} was imported from it, and no longer matches the "
                "running code; restart the program, or reload the module"
            )
        raise CompileError(
            f"the source of {name} cannot be read from {self.filename}; define it with `def` in a file, in a "
            "notebook cell or at the prompt of Python 3.13 or later, not under exec or on standard input"
        )

    @property
    def first_line(self) -> int:
        return self._found[1]

    @cached_property
    def definition(self) -> ast.FunctionDef:
        definition = self._found[0].definitions[self.first_line]
        _mangle(definition, self.code.co_qualname)
        return definition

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
        return closure_of(self.function)

    def describe(self, line: int) -> str:
        return place(self.filename, line, self.code.co_name, self._found[0].lines[line - 1])
