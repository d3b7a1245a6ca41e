"""Fields under dense nodes alone, as strided NumPy or CuPy arrays over the tree's own memory."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from sparsefield.fields.tree import Tree
from sparsefield.routines.level import Place


def _axes(place: Place) -> list[list[tuple[int, int]]]:
    """For each axis of the field, the size and stride of each node that splits it, outermost first."""
    parts: dict[int, list[tuple[int, int]]] = {axis: [] for axis in place.level.axes}
    for level in place.level.path:
        stride = level.count * level.cell_size
        for axis, size in zip(level.axes, level.sizes, strict=True):
            stride //= size
            if size == 1:
                continue
            if parts[axis] and parts[axis][-1][1] == size * stride:
                parts[axis][-1] = parts[axis][-1][0] * size, stride
            else:
                parts[axis].append((size, stride))
    return [splits or [(1, place.dtype.size)] for splits in parts.values()]


def tiled_view(tree: Tree, place: Place, entries: tuple[tuple[int, int], ...] = ()) -> Any:
    """A view that reshapes to the field's shape, or None for a sparse field. `entries` are further axes."""
    if not place.level.anchor.is_root:
        return None
    splits = [split for axis in _axes(place) for split in axis] + list(entries)
    start = tree.start + place.level.offset_in_block([0] * len(place.level.shape)) + place.offset
    shape, strides = tuple(size for size, _ in splits), tuple(stride for _, stride in splits)
    return tree.memory.view(tree.bytes, start, place.dtype.dtype, shape, strides)


def flat_view(tree: Tree, place: Place, entries: tuple[tuple[int, int], ...] = ()) -> Any:
    """A view with the field's own shape, or None where the layout has none."""
    return tiled_view(tree, place, entries) if all(len(axis) == 1 for axis in _axes(place)) else None


def lie_side_by_side(components: Sequence[Any]) -> bool:
    """Whether these scalars of one element follow each other in memory, and have one type."""
    tree, first = components[0].resolve()
    return all(
        component.resolve() == (tree, first._replace(offset=first.offset + step * first.dtype.size))
        for step, component in enumerate(components)
    )


def packed_view(components: Sequence[Any]) -> Any:
    """A view that reshapes to the field's shape with one more axis for its scalars, or None."""
    tree, first = components[0].resolve()
    key = tuple([component.placed().declaration for component in components])
    tree.memory.join()
    if key not in tree.views:
        entries = ((len(components), first.dtype.size),)
        tree.views[key] = tiled_view(tree, first, entries) if lie_side_by_side(components) else None
    return None if (view := tree.views[key]) is None else view.view()


def root_of(array: Any) -> Any:
    """The NumPy or CuPy array that a view, or a view of a view, was taken from."""
    while hasattr(base := getattr(array, "base", None), "dtype") and hasattr(base, "base"):
        array = base
    return array


def view_over(tree: Tree, places: tuple[int, ...], extent: Sequence[range | None]) -> Any:
    """A view over at least a box of cells, in places of one type that lie side by side."""
    if places not in tree.views:
        first = tree.layout.places[places[0]]
        tree.views[places] = tiled_view(tree, first, ((len(places), first.dtype.size),)), _axes(first)
    (whole, axes), slices = tree.views[places], []
    for along, splits in zip(extent, axes, strict=False):
        if along is None or len(splits) == 1:
            slices.append(slice(None) if along is None else slice(along.start, along.stop, along.step))
        else:
            inner = prod(size for size, _ in splits[1:])
            slices.append(slice(along.start // inner, -(-along.stop // inner)))
        slices += [slice(None)] * (len(splits) - 1)
    return whole[(*slices, ...)]
