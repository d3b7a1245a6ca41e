"""Argument packs: named numbers, vectors, structs and arrays that go to a kernel as one argument."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from sparsefield.frontend.results import value_type
from sparsefield.frontend.storage import Bundle
from sparsefield.values.types import convert, leaf_dtypes, leaves, rebuild


class _Unpacked(SimpleNamespace):
    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


class ArgPack(Bundle):
    """A value of an `argpack` type. Members go by attribute or by key, and may change between calls."""

    _members: dict[str, Any]

    def __init__(self, members: dict[str, Any], values: dict[str, Any]) -> None:
        vars(self)["_members"] = members
        for name, value in values.items():
            self[name] = value

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self._members:
            raise AttributeError(f"this pack has no member {name!r}; it has {', '.join(self._members)}")
        element_type = value_type(self._members[name])
        vars(self)[name] = value if element_type is None else convert(value, element_type)

    __setattr__ = __setitem__

    def __getattribute__(self, name: str) -> Any:
        # The user's names come first, so that a member may be called `keys` or `items`.
        members = object.__getattribute__(self, "__dict__")
        return members[name] if name in members else object.__getattribute__(self, name)

    @property
    def keys(self) -> list[str]:
        """The members' names, in order."""
        return list(self._members)

    @property
    def items(self) -> list[tuple[str, Any]]:
        """A list of (name, value) pairs."""
        return [(name, self[name]) for name in self._members]

    def to_dict(self) -> dict[str, Any]:
        """The members by name."""
        return {name: self[name] for name in self._members}

    def _typed(self, name: str) -> Any:
        """A member with NumPy's scalars in it, which keep their types on the way into a kernel."""
        value, element_type = self[name], value_type(self._members[name])
        if element_type is None:
            return value
        pairs = zip(leaf_dtypes(element_type), leaves(value), strict=True)
        return rebuild(element_type, [dtype.dtype.type(scalar) for dtype, scalar in pairs])

    def _parts(self) -> tuple[Any, ...]:
        return tuple(self._members), *map(self._typed, self._members)

    @staticmethod
    def _assembled(*parts: Any) -> Any:
        return _Unpacked(**dict(zip(parts[0], parts[1:], strict=True)))


class argpack:
    """The type of a pack, from its members' types. Call it with each member, in order or by name."""

    def __init__(self, **members: Any) -> None:
        self.members = members

    def __call__(self, *positional: Any, **named: Any) -> ArgPack:
        values = dict(zip(self.members, positional, strict=False), **named)
        if not len(positional) + len(named) == len(values) == len(self.members):
            raise TypeError(f"this pack takes one value for each of {', '.join(self.members)}")
        return ArgPack(self.members, values)
