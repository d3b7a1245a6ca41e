"""Where `grad` and `dual` live. Each scalar of a field may have a *partner* of either kind.

The partners of a sparse field lie in its own cells, so they take memory only where it is active. Those of
a dense field get a tree like its own, so that both stay contiguous.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sparsefield.callers import warn
from sparsefield.fields.component import Component
from sparsefield.routines.kinds import KINDS


def make_way(component: Component) -> None:
    """Take a partner from where it was put unasked, because the user is placing it."""
    node = component.node
    if component.is_provisional and not node.tree.is_frozen:
        node.parent().declaration.children.remove(node.declaration)
        component.node, component.is_provisional = None, False


def place_partners(node: Any, components: Sequence[Component], kind: str) -> None:
    """Give cells to the partners of some of the scalars in `node`, where they have none."""
    homeless = [component for component in components if component.partner(kind).node is None]
    if not homeless:
        return
    path = [node.parent(n) for n in reversed(range(node._depth + 1))]
    if not any(KINDS[step.declaration.kind].is_sparse for step in path[1:]):
        node = path[0]
        for step in path[1:]:
            node = node._adopt(type(step.declaration)(step.declaration.kind, step.declaration.split))
    for component in homeless:
        node._hold(component.partners[kind], component.offset)
        component.partners[kind].is_provisional = True


def place_all(node: Any, kind: str) -> None:
    """Give a partner to every float under a node."""
    children = node._children()
    held = [child.declaration.holder() for child in children if child.declaration.holder]
    floats = [
        component for component in held if component and component.dtype.is_float and not component.kind
    ]
    floats = [component for component in floats if component.partner(kind).node is None]
    if floats and node.tree.is_frozen and not node.level.anchor.is_root:
        message = (
            f"a sparse field that is in use has no room for a {kind}, and gets none; call lazy_{kind} sooner"
        )
        warn(message, RuntimeWarning)
    elif floats:
        place_partners(node, floats, kind)
    for child in children:
        if not child.declaration.dtype:
            place_all(child, kind)
