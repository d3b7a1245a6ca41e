"""A kernel that is bound to an instance."""

from __future__ import annotations

from functools import partial
from types import MethodType
from typing import Any

from sparsefield import door
from sparsefield.runtime.inspection import Gradient


class Method(partial[Any]):
    """Like Python's own bound method, which cannot serve because `grad` too needs the instance."""

    @property
    def __func__(self) -> Any:
        return self.func

    @property
    def __self__(self) -> Any:
        return self.args[0]

    @property
    def __signature__(self) -> Any:
        import inspect

        return inspect.signature(self._plain())

    @property
    def _numba_type_(self) -> Any:
        return door.compiler().numba_type(self)

    def _plain(self) -> MethodType:
        return MethodType(self.func, self.args[0])

    @property
    def grad(self) -> Gradient:
        return Gradient(self.__func__, *self.args)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Method) and self._plain() == other._plain()

    def __hash__(self) -> int:
        return hash(self._plain())

    def __repr__(self) -> str:
        return repr(self._plain())

    def __reduce__(self) -> Any:
        return self._plain().__reduce__()
