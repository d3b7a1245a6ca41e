"""How what Python does, outside kernels, reaches a tape that is recording."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from sparsefield.fields import derivatives
from sparsefield.runtime import recording
from sparsefield.runtime.backend import backend_for, next_launch
from sparsefield.tracing.program import state

F = TypeVar("F", bound=Callable[..., Any])
# The trees whose memory others may have been given.
handed_out: weakref.WeakSet[Any] = weakref.WeakSet()


def recorded(name: str) -> Callable[[F], F]:
    """Let a tape make the calls of a function. `name` selects its derivative."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            tape: Any = recording.recorder
            if tape is None or state.program is not None:
                return function(*arguments, **keywords)
            return tape.operation(name, function, arguments, keywords)

        return cast(F, call)

    return decorate


def before_writing(components: Sequence[Any], index: Any = None, is_certain: bool = True) -> None:
    """Say that a field is about to change, at one index or anywhere. Handing out its memory is uncertain."""
    if not is_certain:
        handed_out.update(component.node.tree for component in components if component.node)
    tape: Any = recording.recorder
    if tape is not None:
        tape.python_writes(components, index, is_certain)


def before_writing_array(array: Any, index: tuple[int, ...] = ()) -> None:
    tape: Any = recording.recorder
    if tape is not None:
        tape.python_writes_array(array, index)


def before_deactivating(tree: Any) -> None:
    if any(component.node and component.node.tree is tree for component in derivatives.partners):
        derivatives.deactivated[tree] = next_launch(backend_for(tree.settings.arch))
    tape: Any = recording.recorder
    if tape is not None:
        tape.python_deactivates(tree)
