"""`njit`: Numba's decorator with our pipeline, a cache that follows what was compiled in, and `explain`."""

from __future__ import annotations

import hashlib
import inspect
import linecache
from collections import defaultdict
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import caching, config, typeinfer
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from sparsefield.numba_ext.lifting.pipeline import NOTES, Pipeline
from sparsefield.runtime.cache import compiler_digest


def _names(code: CodeType) -> list[str]:
    inner = [
        name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)
    ]
    return [*code.co_names, *inner]


def _outline(value: Any, names: list[str], seen: dict[Any, int]) -> Any:
    """What Numba freezes of a value, in a form whose `repr` is the same in every process."""
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _outline(value.co_consts, names, seen)
    if isinstance(value, tuple | frozenset):
        parts = [_outline(part, names, seen) for part in value]
        return getattr(value, "_fields", ()), parts if isinstance(value, tuple) else sorted(map(repr, parts))
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
    if isinstance(value, int | float | complex | str | bytes | np.generic | np.dtype | None):
        return value
    if (key := (id(value), isinstance(value, ModuleType) and tuple(names))) in seen:
        return seen[key]
    seen[key] = len(seen)
    if isinstance(value, ModuleType) and value.__name__.partition(".")[0] not in (
        "numpy",
        "numba",
        "sparsefield",
    ):
        return [(name, _outline(vars(value)[name], names, seen)) for name in names if name in vars(value)]
    function = getattr(value, "py_func", value)
    if not inspect.isfunction(function):
        return getattr(value, "__name__", type(value).__name__)
    names = _names(function.__code__)
    found = [function.__globals__[name] for name in names if name in function.__globals__]
    found += [cell.cell_contents for cell in function.__closure__ or ()]
    options = [(k, _outline(frozenset(v) if isinstance(v, set) else v, [], seen)) for k, v in _options(value)]
    return options, _outline((function.__code__, function.__defaults__, *found), names, seen)


def _options(function: Any) -> list[tuple[str, Any]]:
    options = getattr(function, "targetoptions", {}) | getattr(function, "locals", {})
    return sorted(
        (name, repr(value) if isinstance(value, dict) else value) for name, value in options.items()
    )


class _Cache(caching.FunctionCache):
    """Numba looks only at the function's own file. We add our compiler, and all that the function names."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__(dispatcher.py_func)
        self.dispatcher = dispatcher

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        outline = repr(_outline(self.dispatcher, [], {})).encode()
        return signature, codegen.magic_tuple(), hashlib.sha256(compiler_digest() + outline).hexdigest()


class Dispatcher(CPUDispatcher):
    """What `njit` returns. It is Numba's own dispatcher, with `explain`."""

    def __init__(self, py_func: Any, locals: Any = None, targetoptions: Any = None) -> None:
        super().__init__(py_func, locals or {}, targetoptions or {}, Pipeline)

    def enable_caching(self) -> None:
        self._cache = _Cache(self)

    def explain(self) -> str:
        """For each line, in the latest compile: what was lifted or moved, what was not, and why."""
        if not self.overloads:
            raise RuntimeError(f"call {self.__name__} first: its code depends on its arguments")
        compiled = list(self.overloads.values())[-1]
        if not compiled.metadata:
            with global_compiler_lock:
                compiled = self._compiler.compile(compiled.signature.args, compiled.signature.return_type)
        lines: dict[tuple[str, int], dict[str, None]] = defaultdict(dict)
        for filename, line, text in compiled.metadata[NOTES]:
            lines[filename, line][text] = None
        report = [f"function {self.py_func.__qualname__}"]
        for (filename, line), notes in sorted(lines.items()):
            report.append(f"{filename}:{line}: {linecache.getline(filename, line).strip()}")
            report += [f"    {note}" for note in notes]
        return "\n".join(report)


def njit(signature_or_function: Any = None, *, cache: bool = False, **options: Any) -> Any:
    """`numba.njit`, with the same arguments, the kernels' passes on its loops, and `explain()`."""
    if "pipeline_class" in options:
        raise TypeError("sf.njit has its own pipeline; use numba.njit to pass another")
    is_bare = inspect.isfunction(signature_or_function) or hasattr(signature_or_function, "py_func")
    given = None if is_bare else signature_or_function

    def decorate(function: Callable[..., Any]) -> Any:
        stock = numba.njit(function, **options)
        if config.DISABLE_JIT:
            return stock
        dispatcher = Dispatcher(function, stock.locals, stock.targetoptions)
        if cache:
            dispatcher.enable_caching()
        if given is not None:
            with typeinfer.register_dispatcher(dispatcher):
                for signature in given if isinstance(given, list) else [given]:
                    dispatcher.compile(signature)
            dispatcher.disable_compile()
        return dispatcher

    return decorate(signature_or_function) if is_bare else decorate
