"""What a tree looks like, and how much of it is in use."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from sparsefield.dtypes import i64
from sparsefield.fields.protocols import NodeLike
from sparsefield.fields.tree import Declaration
from sparsefield.routines.offsets import CAPACITY, COUNT, PEAK, RESIDENT
from sparsefield.runtime.backend import launching


class Stats(NamedTuple):
    """A node's cells and how many are active, then the memory of the node and of all those under it.

    `blocks` counts pointers' blocks and lists' chunks in use. `spare_bytes` is kept for blocks to come.
    """

    cells: int
    active: int
    blocks: int
    bytes: int
    spare_bytes: int


def stats(node: NodeLike) -> Stats:
    from sparsefield.fields.active import count

    if node.declaration.kind == "root":
        each = [Stats(0, 0, 0, 0, 0), *map(stats, node._children())]
        return Stats(*map(sum, zip(*each, strict=True)))
    with launching:
        tree, level = node.tree, node.level
        tree.collect(is_thorough=True)
        blocks, in_use, spare = 0, count(tree, level.parent) * level.size, 0
        for inner, number in ((under, k) for under in level.descendants() for k in range(len(under.pools))):
            pool, size = inner.pools[number]
            taken, room, kept = (
                tree.memory.load(i64, tree.address + pool + at)
                for at in (COUNT, CAPACITY, PEAK if tree.memory.on_device else RESIDENT)
            )
            live = min(taken, room)
            blocks += live * (number < inner.kind.counted_pools(inner))
            in_use, spare = in_use + live * size, spare + max(kept - live, 0) * size
        return Stats(prod(level.shape), count(tree, level), blocks, in_use, spare)


def _label(declaration: Declaration) -> str:
    if declaration.dtype is not None:
        kind = (
            f"{declaration.dtype} = {declaration.background:g}"
            if declaration.background
            else declaration.dtype
        )
        return f"{declaration.name}: {kind}" if declaration.name else str(kind)
    letters = "".join(chr(ord("i") + axis) for axis, _ in declaration.split)
    sizes = "x".join(str(size) for _, size in declaration.split)
    return f"{declaration.kind}({letters}, {sizes})" if letters else f"{declaration.kind}()"


def path_to(node: NodeLike) -> str:
    """The nodes from the root down to this one, on one line."""
    above = node.parent()
    return "root" if above is None else f"{path_to(above)}.{_label(node.declaration)}"


def _lines(declarations: list[Declaration], depth: int) -> list[str]:
    places = [_label(child) for child in declarations if child.dtype is not None]
    runs = [
        label if places.count(label) == 1 else f"{label} x{places.count(label)}"
        for label in dict.fromkeys(places)
    ]
    lines = [f"{'  ' * depth}place({', '.join(runs)})"] if places else []
    for child in declarations:
        if child.dtype is None:
            lines += ["  " * depth + _label(child), *_lines(child.children, depth + 1)]
    return lines


def outline(node: NodeLike) -> str:
    """The path to a node, then everything under it, indented."""
    notes = [f"shape {node.shape}"] if node.parent() else []
    notes += ["destroyed"] if node.parent() and node.tree.is_destroyed else []
    heading = path_to(node) + (f"  # {', '.join(notes)}" if notes else "")
    return "\n".join([heading, *_lines([child.declaration for child in node._children()], 1)])
