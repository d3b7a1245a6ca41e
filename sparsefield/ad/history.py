"""Putting memory back as it was when each recorded kernel ran, and afterwards as it is now.

A dense field is copied only just before something writes to a part that an adjoint will read. Arrays, and
fields that NumPy or Numba can reach, may change unseen, so what is read of them is copied at once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from sparsefield.ad.footprints import Marks, Part
from sparsefield.ad.transform.activity import GradientError
from sparsefield.fields.recorded import handed_out


def may_change_unseen(part: Part) -> bool:
    return part.is_array or part.owner.is_exposed or part.owner.ready() in handed_out


def _is_same(view: Any, saved: Any) -> bool:
    if view.dtype.fields:
        return bool(view.tobytes() == saved.tobytes())
    bits = f"u{view.dtype.itemsize}"
    return bool((view.view(bits) == saved.view(bits)).all())


class History:
    """`steps` are run from last to first. One made `within` another shares what that must put back."""

    def __init__(self, within: History | None = None) -> None:
        self.steps: list[Callable[[], None]] = []
        self.needed = Marks()
        self._latest: dict[Any, Any] = {}
        self._present: dict[Any, tuple[Any, Any]] = {} if within is None else within._present

    def before_write(self, part: Part) -> None:
        if not part.is_array and not part.is_sparse and self.needed.meets(part):
            self.keep(part)

    def after_reading(self, parts: Iterable[Part]) -> None:
        for part in parts:
            if may_change_unseen(part):
                self.keep(part)
            else:
                self.needed.add(part)

    def copy_of(self, part: Part) -> Callable[[], None]:
        """A function that makes a part hold what it holds now."""
        view, key = part.view(), part.key
        if key not in self._latest or not _is_same(view, self._latest[key]):
            self._latest[key] = view.copy()
        saved = self._latest[key]

        def put_back() -> None:
            if _is_same(view, saved):
                return
            if part.is_array and not part.owner.is_writable:
                raise GradientError(
                    f"{part.owner.name} is read-only and has changed since; pass a copy of it"
                )
            self.remember_present(part)
            view[...] = saved

        return put_back

    def keep(self, part: Part) -> None:
        self.steps.append(self.copy_of(part))

    def remember_present(self, part: Part) -> None:
        if part.key not in self._present:
            self._present[part.key] = (view := part.view()), view.copy()

    def unwind(self) -> None:
        self._latest.clear()
        while self.steps:
            self.steps.pop()()

    def return_to_present(self) -> None:
        while self._present:
            view, saved = self._present.popitem()[1]
            view[...] = saved
