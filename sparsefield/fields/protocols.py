"""What the code under `Field` and `SNode` knows of them, so that it need not import them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol, TypeGuard

from sparsefield.fields.tree import Declaration, Tree
from sparsefield.frontend.storage import FieldStorage
from sparsefield.routines.level import Level
from sparsefield.values.types import StructType


class NodeLike(Protocol):
    @property
    def declaration(self) -> Declaration: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def tree(self) -> Tree: ...

    @property
    def level(self) -> Level: ...

    def parent(self, n: int = 1) -> NodeLike | None: ...

    def _children(self) -> Sequence[NodeLike]: ...


class FieldLike(Protocol):
    components: list[Any]
    element_type: Any
    # The scalars that NumPy has copied or filled one small run at a time. See `bulk`.
    _moved_slowly: int

    @property
    def snode(self) -> NodeLike: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> Any: ...

    @property
    def _offset(self) -> tuple[int, ...]: ...

    @property
    def _name(self) -> str: ...

    @property
    def _scalars(self) -> Sequence[FieldLike]: ...

    def __getitem__(self, key: Any) -> Any: ...

    def __setitem__(self, key: Any, value: Any) -> None: ...


def is_field(thing: object) -> TypeGuard[FieldLike]:
    return isinstance(thing, FieldStorage)


def members(field: FieldLike) -> dict[str, FieldLike]:
    """Those of a field of structs. Other fields have none."""
    return vars(field)["_members"] if isinstance(field.element_type, StructType) else {}
