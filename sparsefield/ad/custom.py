"""Replacing a derivative, or cutting it off."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from sparsefield.ad.traced import constant
from sparsefield.fields.component import components_of
from sparsefield.fields.field import Field
from sparsefield.fields.nodes import SNode
from sparsefield.runtime import recording
from sparsefield.values.labels import labelled
from sparsefield.values.parameters import tree_operand
from sparsefield.values.scalar import tracing


def _nothing(*arguments: Any, **keywords: Any) -> None:
    pass


def _wrapped(function: Callable[..., Any], gradient: Any) -> Any:
    @functools.wraps(function, updated=())
    def call(*arguments: Any, **keywords: Any) -> Any:
        listener: Any = recording.recorder
        if listener is None:
            return function(*arguments, **keywords)

        def backwards() -> None:
            if wrapper.grad is None:
                raise RuntimeError(f"{call.__name__} has no gradient yet; give it one with sf.ad.grad_for")
            wrapper.grad(*arguments, **keywords)

        forwards = functools.partial(function, *arguments, **keywords)
        return listener.custom(forwards, None if gradient is _nothing else backwards)

    wrapper: Any = call
    wrapper.grad = gradient
    return wrapper


def grad_replaced(func: Callable[..., Any]) -> Any:
    """A tape records none of the kernels that this function runs, and calls its `grad_for` instead."""
    return _wrapped(func, None)


def grad_for(primal: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a function the gradient of a `grad_replaced` one. It is given the same arguments."""

    def decorate(function: Callable[..., Any]) -> Any:
        if getattr(primal, "grad", _nothing) is not None:
            raise RuntimeError("grad_for takes a function marked with grad_replaced that has no gradient yet")
        primal.grad = function
        return function

    return decorate


def no_grad(func: Callable[..., Any]) -> Any:
    """What this function or kernel does is left out of derivatives."""
    return _wrapped(func, _nothing)


def stop_grad(x: Any) -> Any:
    """In a kernel: reads of a field, or of the fields under a node, in this block have no derivative.

    In Python it gives a number, a vector or a NumPy array that was read on a tape back as a constant.
    """
    if not tracing():
        return constant(x)
    if isinstance(x, Field):
        components = x.components
    elif isinstance(x, SNode):
        held = [component for component in components_of(x.tree) if component]
        components = [component for component in held if x.level in component.node.level.path]
    else:
        raise TypeError(f"stop_grad takes a field or a node, not {type(x).__name__}")
    places = [(tree_operand(c.resolve()[0])[0], c.node.declaration.number) for c in components]
    labelled(0, "stop", *places)
    return None
