"""Who is told of all that touches storage, in place of its being done at once, as a tape of gradients is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol


class Listener(Protocol):
    @property
    def is_following(self) -> bool:
        """Whether what this thread does now is to be differentiated."""

    def call(self, kernel: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        """A kernel's, which `kernel.launch` would make. Not a routine's, nor one from a kernel."""

    def operation(
        self, rule: str, function: Callable[..., Any], arguments: Any, keywords: dict[str, Any]
    ) -> Any:
        """The call of a function that `fields.recorded` has marked."""

    def touch(self, matrix: Any) -> None:
        """Something takes a matrix's arrays."""


# All of a tape's state is in this object.
recorder: Listener | None = None
