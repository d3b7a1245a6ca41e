"""Saying what is wrong with a kernel in the user's terms."""

from __future__ import annotations

import linecache
import sys
import traceback
from typing import Any

from sparsefield.errors import CompileError

_LIBRARIES = frozenset(("sparsefield", "numba", "numpy", *sys.stdlib_module_names))
_DEFINE = "define it outside the kernel with @sf.func"
_UNSUPPORTED = {
    "Try": ("`try`", "catch the exception round the call"),
    "Raise": ("`raise`", "use `assert` with debug=True, or return a flag"),
    "Lambda": ("`lambda`", _DEFINE),
    "FunctionDef": ("a nested `def`", _DEFINE),
    "Import": ("`import`", "import at the top of the file"),
    "ImportFrom": ("`import`", "import at the top of the file"),
    "Match": ("`match`", "use `if` and `elif`"),
    "Delete": ("`del`", "a variable ends with its block"),
    "With": ("`with`", "put it round the call"),
    "Yield": ("`yield`", "return a list"),
    "Set": ("a set", "use a tuple"),
}


def unsupported(node: Any) -> TypeError:
    what, remedy = _UNSUPPORTED.get(type(node).__name__, (type(node).__name__, "do it in Python"))
    return TypeError(f"{what} is not part of the kernel language; {remedy}")


def place(filename: str, line: int, function: str, text: str) -> str:
    return f'  File "{filename}", line {line}, in {function}\n    {text.strip()}'


def _plain_callers(error: Exception) -> list[str]:
    """The places in undecorated functions that an error came through, innermost first."""
    return [
        place(code.co_filename, line, code.co_name, linecache.getline(code.co_filename, line))
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__)))
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES and (code := frame.f_code)
    ]


def located(error: Exception, where: str) -> CompileError:
    """The error with one more place under it. A place is shown once, however many blocks pass it on."""
    text = str(error) or type(error).__name__
    if isinstance(error, KeyError):
        text = f"there is no key {text}"
    for step in [*([] if type(error) is CompileError else _plain_callers(error)), where]:
        text += "" if step in text else "\n" + step
    return CompileError(text)
