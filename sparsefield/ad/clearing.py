"""Setting derivatives to zero."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from sparsefield.fields import bulk_kernels
from sparsefield.fields.component import Component, components_of
from sparsefield.fields.field import field_of
from sparsefield.runtime.backend import launching, living
from sparsefield.values.types import StructType


def clear(kind: str) -> None:
    """Set every `grad`, or every `dual`, of a field to zero."""
    for tree in [tree for tree in living if tree.address and not tree.is_destroyed]:
        clear_components([held for held in components_of(tree) if held and held.kind == kind])


def clear_components(components: list[Component]) -> None:
    """Of one tree."""
    if components:
        tree = components[0].node.tree
        if tree.layout.is_dense and len(components) == len(tree.layout.places):
            with launching:
                tree.memory.zero(tree.address + tree.layout.root, tree.layout.levels[0].cell_size)
        else:
            _clear_cells(components)


def _clear_cells(components: list[Any]) -> None:
    """One pass for each node. The field that stands for its partners is kept, since kernels know it."""
    homes = defaultdict(list)
    for component in sorted(components, key=lambda component: component.node.declaration.number):
        homes[component.home].append(component)
    for together in homes.values():
        kept = vars(together[0]).get("cleared_with")
        if kept is None or kept.components != together:
            kind = StructType({f"entry{k}": component.dtype for k, component in enumerate(together)})
            kept = vars(together[0])["cleared_with"] = field_of(kind, together)
        bulk_kernels.fill.launch((kept, tuple(c.dtype.dtype.type(0) for c in together)), {})


def clear_all_gradients() -> None:
    """Set the `grad` of every field to zero. Those of arrays and tensors are left, as in Taichi."""
    clear("grad")
