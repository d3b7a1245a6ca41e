"""Setting derivatives to zero."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from sparsefield.fields import bulk_kernels, derivatives
from sparsefield.fields.field import field_of
from sparsefield.runtime.backend import launching
from sparsefield.values.types import StructType


def clear(kind: str) -> None:
    """Set every `grad`, or every `dual`, of a field to zero."""
    trees = defaultdict(list)
    for component in list(derivatives.partners):
        if component.kind == kind and component.node and component.node.tree.address:
            trees[component.node.tree].append(component)
    for tree, components in trees.items():
        if tree.is_destroyed:
            continue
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
        bulk_kernels.fill(kept, tuple(component.dtype.dtype.type(0) for component in together))


def clear_all_gradients() -> None:
    """Set the `grad` of every field to zero. Those of arrays and tensors are left, as in Taichi."""
    clear("grad")
