"""Pickling fields, nodes and arrays by their logical content. docs/fields.md describes the format.

Every object becomes a call `load(version, kind, ...)`, so this module's name and that function's are
part of the format. Pickle stores an object once however often it is referred to, which is how fields
of one tree come to share a tree again.
"""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sparsefield.dtypes import BY_NAME
from sparsefield.fields import active, bulk
from sparsefield.fields.component import Component
from sparsefield.fields.contents import activate, active_set, sparse_levels
from sparsefield.fields.field import Field, StructField, field_of
from sparsefield.fields.ndarray import Ndarray, ndarray
from sparsefield.fields.nodes import FieldsBuilder, Root, SNode, root
from sparsefield.fields.tree import Declaration, Tree
from sparsefield.routines.layout import layout_of
from sparsefield.runtime.backend import launching
from sparsefield.values.types import MatrixType, StructType

# A vast tree, a derivative and a background need the second version. All else is written in the first.
VERSION, LATEST_VERSION = 1, 2
Reduced = tuple[Callable[..., Any], tuple[Any, ...]]


def load(version: int, kind: str, *content: Any) -> Any:
    if version > LATEST_VERSION:
        raise ValueError(
            f"this {kind} was pickled in format version {version}, and this sparsefield reads up to "
            f"version {LATEST_VERSION}; upgrade sparsefield"
        )
    return _LOADERS[kind](*content)


def _call(kind: str, *content: Any) -> Reduced:
    return load, (VERSION, kind, *content)


class _Methods:
    """A struct's methods. They are stored as the name of their class, where it can be imported."""

    def __init__(self, kind: StructType) -> None:
        self.methods = kind.methods

    def __deepcopy__(self, memo: Any) -> dict[str, Any]:
        return self.methods

    def __reduce__(self) -> Reduced:
        for method in self.methods.values():
            function = inspect.unwrap(getattr(method, "fget", method))
            if inspect.isfunction(function):
                name = f"{function.__module__}:{function.__qualname__.rpartition('.')[0]}"
                try:
                    if _load_methods(name) == self.methods:
                        return _call("methods", name)
                except (AttributeError, ImportError, ValueError):
                    continue
        return dict, (self.methods,)


def _load_methods(name: str) -> Any:
    return pkgutil.resolve_name(name).methods


def _type_as_data(kind: Any) -> Any:
    if isinstance(kind, StructType):
        members = {name: _type_as_data(member) for name, member in kind.members.items()}
        return "struct", kind.__name__, members, _Methods(kind) if kind.methods else {}
    return ("matrix", kind.shape, kind.dtype.name) if isinstance(kind, MatrixType) else kind.name


def _type_from(data: Any) -> Any:
    if isinstance(data, str):
        return BY_NAME[data]
    if data[0] == "matrix":
        return MatrixType.of(data[1], BY_NAME[data[2]])
    _, name, members, methods = data
    return StructType({member: _type_from(kind) for member, kind in members.items()}, methods, name)


def _declaration_as_data(node: Declaration) -> tuple[Any, ...]:
    if node.dtype is not None:
        return "place", node.dtype.name, node.name, *([node.background] if node.background else [])
    return node.kind, node.split, node.chunk, [_declaration_as_data(child) for child in node.children]


def _declaration_from(data: tuple[Any, ...]) -> Declaration:
    if data[0] == "place":
        node = Declaration("place")
        node.dtype, node.name = BY_NAME[data[1]], data[2]
        node.background = data[3] if len(data) > 3 else 0
    else:
        node = Declaration(*data[:3])
        node.children = [_declaration_from(child) for child in data[3]]
    return node


def _is_in_use(tree: Tree) -> bool:
    return bool(tree.address or tree.is_destroyed)


def reduce_tree(tree: Tree) -> Reduced:
    with launching:
        sets = [active_set(tree, level) for level in sparse_levels(tree)] if _is_in_use(tree) else None
    layout = layout_of(tree.top.signature())
    version = LATEST_VERSION if layout.is_vast or layout.backgrounds else VERSION
    return load, (version, "tree", _declaration_as_data(tree.top), sets)


def _load_tree(declared: tuple[Any, ...], sets: list[np.ndarray] | None) -> Tree:
    tree = Tree(_declaration_from(declared))
    if sets is not None:
        activate(tree, sets)
    return tree


def reduce_node(node: SNode) -> Reduced:
    above = node.parent()
    if above is None:
        return _call("builder", node.finalized) if isinstance(node, FieldsBuilder) else _call("root")
    where = node.tree if isinstance(above, Root) else above.declaration.children.index(node.declaration)
    return _call("node", above, where)


def _load_node(above: Any, where: Any) -> SNode:
    if isinstance(above, Root):
        above._trees.add(where)
        return SNode(above, where, where.top)
    return SNode(above, above.tree, above.declaration.children[where])


def _load_builder(is_finalized: bool) -> FieldsBuilder:
    builder = FieldsBuilder()
    builder.finalized = is_finalized
    return builder


def reduce_component(component: Component) -> Reduced:
    content = "scalar", component.dtype.name, component.name, component.node, component.offset
    partners = {kind: partner for kind, partner in component.partners.items() if partner.node}
    if partners or component.wanted or component.background:
        return load, (LATEST_VERSION, *content, component.wanted, partners, component.background)
    return _call(*content)


def _load_component(
    dtype: str,
    name: str,
    node: SNode | None,
    offset: tuple[int, ...],
    wanted: tuple[str, ...] = (),
    partners: Mapping[str, Component] = {},
    background: float = 0,
) -> Component:
    component = Component(BY_NAME[dtype], name, background)
    component.wanted = wanted
    if node is not None:
        component.settle(node, offset)
    for kind, partner in partners.items():
        component.pair(kind, partner)
    return component


def _pieces(field: Field) -> list[Field]:
    """The field as fields of one type and one node each."""
    if isinstance(field, StructField):
        return [piece for name in field.keys for piece in _pieces(field.get_member_field(name))]
    return [field] if len({component.home for component in field.components}) == 1 else field._scalars


def _values(piece: Field) -> np.ndarray | None:
    node, width = piece.components[0].node, len(piece.components)
    if node is None or not _is_in_use(node.tree):
        return None
    if node.level.anchor.is_root:
        return bulk.to_numpy(piece).reshape(-1, width)  # type: ignore[no-any-return]
    return active.gather(piece, active.positions(node.tree, node.level)).reshape(-1, width)  # type: ignore[no-any-return]


def reduce_field(field: Field) -> Reduced:
    with launching:
        values = [_values(piece) for piece in _pieces(field)]
    return _call("field", _type_as_data(field.element_type), field._name, field.components, values)


def _load_field(kind: Any, name: str, components: list[Component], values: list[Any]) -> Field:
    field = field_of(_type_from(kind), components, name)
    for piece, table in zip(_pieces(field), values, strict=True):
        if table is None:
            continue
        node, element = piece.snode, bulk.element_shape(piece)
        if node.level.anchor.is_root:
            bulk.from_numpy(piece, table.reshape(piece.shape + element))
        else:
            positions = active.positions(node.tree, node.level)
            active.scatter(piece, positions, table.reshape(-1, *element))
    return field


def reduce_ndarray(array: Ndarray) -> Reduced:
    content = "ndarray", _type_as_data(array.element_type), array.shape, array.to_numpy()
    return _call(*content) if array.grad is None else (load, (LATEST_VERSION, *content, True))


def _load_ndarray(kind: Any, shape: tuple[int, ...], values: np.ndarray, needs_grad: bool = False) -> Ndarray:
    array = ndarray(_type_from(kind), shape, needs_grad)
    array.from_numpy(values)
    return array


_LOADERS: dict[str, Callable[..., Any]] = {
    "root": lambda: root,
    "builder": _load_builder,
    "tree": _load_tree,
    "node": _load_node,
    "scalar": _load_component,
    "field": _load_field,
    "methods": _load_methods,
    "ndarray": _load_ndarray,
}
