"""Where `grad` and `dual` live. Each scalar of a field may have a *partner* of either kind.

The partners of a sparse field lie in its own cells, so they take memory only where it is active. Those of
a dense field get a tree like its own, so that both stay contiguous.
"""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from sparsefield.routines.kinds import KINDS
from sparsefield.runtime.kernel import Kernel

# The scalar that each place holds, the partners that have cells, and by address the arrays with gradients.
_placed: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
partners: weakref.WeakSet[Any] = weakref.WeakSet()
arrays: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
# The launch before which Python last deactivated cells of a tree.
deactivated: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
# It grows whenever a partner gets cells, which outdates the derivatives of kernels.
generation = 0


def partner(component: Any, kind: str) -> Any:
    if kind not in component.partners:
        component.partners[kind] = made = type(component)(component.dtype, component.name)
        made.kind = kind
    return component.partners[kind]


def _places(declaration: Any) -> Iterator[Any]:
    if declaration.dtype is not None:
        yield declaration
    for child in declaration.children:
        yield from _places(child)


def _held_by(declaration: Any) -> Any:
    return _placed[declaration]() if declaration in _placed else None


def has_partner(declaration: Any, kind: str) -> bool:
    """Whether the scalar in a place has a partner with cells."""
    component = _held_by(declaration)
    return bool(component and kind in component.partners and component.partners[kind].node)


def components_of(tree: Any) -> list[Any]:
    """The scalar in each of a tree's places, or None where its field is gone."""
    return [_held_by(declaration) for declaration in _places(tree.top)]


def partner_at(tree: Any, place: int, kind: str) -> Any:
    """The partner of the scalar in a place, if it has one with cells."""
    component = components_of(tree)[place]
    found = component and component.dtype.is_float and component.partners.get(kind)
    if not found or found.node is None or found.node.tree.is_destroyed:
        return None
    if (found.node.shape, found.offset) != (component.node.shape, component.offset):
        raise ValueError(
            f"a field of shape {component.node.shape} needs its {kind} placed at the same indices"
        )
    return found


def note_placed(component: Any) -> None:
    global generation
    _placed[component.node.declaration] = weakref.ref(component)
    if component.kind:
        partners.add(component)
        generation += 1


def make_way(component: Any) -> None:
    """Take a partner from where it was put unasked, because the user is placing it."""
    node = component.node
    if component.is_provisional and not node.tree.is_frozen:
        node.parent().declaration.children.remove(node.declaration)
        component.node, component.is_provisional = None, False


def place_partners(node: Any, components: Sequence[Any], kind: str) -> None:
    """Give cells to the partners of some of the scalars in `node`, where they have none."""
    homeless = [component for component in components if partner(component, kind).node is None]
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
    held = [_held_by(child.declaration) for child in children if child.declaration.dtype]
    floats = [
        component for component in held if component and component.dtype.is_float and not component.kind
    ]
    floats = [component for component in floats if partner(component, kind).node is None]
    if floats and node.tree.is_frozen and not node.level.anchor.is_root:
        message = (
            f"a sparse field that is in use has no room for a {kind}, and gets none; call lazy_{kind} sooner"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=3 + node._depth)
    elif floats:
        place_partners(node, floats, kind)
    for child in children:
        if not child.declaration.dtype:
            place_all(child, kind)


def _differentiate(kernel: Kernel, arguments: Any, keywords: dict[str, Any]) -> Any:
    """Loads `sparsefield.ad`, which replaces this."""
    __import__("sparsefield.ad")
    return Kernel.differentiate(kernel, arguments, keywords)


Kernel.differentiate = _differentiate
