"""`njit`: Numba's decorator with our pipeline, a cache that follows what was compiled in, and `explain`."""

from __future__ import annotations

import hashlib
import inspect
import linecache
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numba
from numba.core import caching, config, typeinfer
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from sparsefield.numba_ext.lifting.frozen import Outline
from sparsefield.numba_ext.lifting.pipeline import NOTES, Pipeline
from sparsefield.runtime.cache import compiler_digest


class _Cache(caching.FunctionCache):
    """Numba looks only at the function's own file. We add our compiler, and all that the function names."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__(dispatcher.py_func)
        self.dispatcher = dispatcher

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        outline = repr(Outline().of(self.dispatcher, [])).encode()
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
