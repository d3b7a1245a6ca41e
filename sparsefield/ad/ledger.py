"""The derivatives of arrays, of tensors and of the numbers that Python has read.

A derivative belongs to the object that owns the memory. It is laid out just as that is, so a view of the one
has its derivative in the same view of the other. An `sf.ndarray` or a tensor may bring its own.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

import numpy as np

from sparsefield.ad.slots import Slot, floats_in
from sparsefield.ad.strays import Use
from sparsefield.dtypes import Traced
from sparsefield.fields.ndarray import Ndarray
from sparsefield.fields.views import root_of
from sparsefield.frontend.storage import ArrayOwner
from sparsefield.runtime.backend import backend_for
from sparsefield.runtime.memory import host
from sparsefield.tracing.buffers import Buffer, buffer_of

_NUMBER = buffer_of(np.zeros(()), "a number")
_serial_numbers = itertools.count()


def is_tensor(thing: object) -> bool:
    return hasattr(type(thing), "is_inference")


def owner_of(thing: Any) -> Any:
    """The object that owns the memory of a number, an array or a tensor."""
    if isinstance(thing, Traced):
        return thing
    if is_tensor(thing):
        return thing if thing._base is None or (thing.requires_grad and thing.is_leaf) else thing._base
    return root_of(thing.array if isinstance(thing, ArrayOwner) else thing)


def memory_of(thing: Any) -> Buffer:
    if isinstance(thing, Traced):
        return _NUMBER
    return buffer_of(thing.array if isinstance(thing, ArrayOwner) else thing, "an array")


class Span:
    """Some memory, of which twins can be made."""

    def __init__(self, whole: Buffer) -> None:
        self.low, high = whole.span
        self.size = high - self.low
        self.memory = backend_for("cuda").memory if whole.on_device else host

    def blank(self) -> Any:
        return self.memory.zeros(self.size, np.uint8)

    def placing(self, view: Buffer) -> tuple[int, Any, tuple[int, ...], tuple[int, ...]]:
        """What `memory.view` takes to find a view of this memory in a twin."""
        return view.address - self.low, view.dtype, view.shape, view.source.strides


class Block(Span):
    """The derivative of one owner's memory. `own` gives it, if the user has it too.

    `steps` are those that undo what Python has written here. They go when nothing can reach the block.
    """

    def __init__(self, whole: Buffer, own: Callable[[], Any] | None) -> None:
        super().__init__(whole)
        self.own, self.private = own, None
        self.steps: list[Callable[[Block], None]] = []
        # Whether some of what it holds was computed on the tape.
        self.is_computed, self.use = False, Use()

    def derivative(self) -> Any:
        if self.own is None and self.private is None:
            self.private = self.blank()
        return self.private if self.own is None else self.own()


class ArraySlot(Slot):
    """It keeps none of the data alive."""

    shape: tuple[int, ...]

    def __init__(self, block: Block, placing: tuple[int, Any, tuple[int, ...], tuple[int, ...]]) -> None:
        self.block, self.placing, self.shape = block, placing, placing[2]

    def within(self, view: Buffer) -> ArraySlot:
        return ArraySlot(self.block, self.block.placing(view))

    def window(self) -> Any:
        return self.block.memory.view(self.block.derivative(), *self.placing)

    def get(self) -> np.ndarray:
        return self.block.memory.download(self.window())  # type: ignore[no-any-return]

    def add(self, change: np.ndarray) -> None:
        xp, window = self.block.memory.xp, self.window()
        for target, part in _paired(window, change):
            if buffer_of(target, "a gradient").overlaps_itself:
                xp.add.at(target, tuple(xp.indices(target.shape)), xp.asarray(part, target.dtype))
            else:
                target += xp.asarray(part, target.dtype)

    def clear(self) -> None:
        if self.block.own or self.block.private is not None:
            for target in floats_in(self.window()):
                target.fill(0)


def _paired(window: Any, change: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    """Each member of floats with its own change, or all with the same."""
    for name in window.dtype.names or ():
        inner = window[name]
        yield from _paired(
            inner, change[name] if change.dtype.names else np.broadcast_to(change.T, inner.T.shape).T
        )
    if window.dtype.kind == "f":
        yield window, change


def _tensor_gradient(tensor: Any) -> Any:
    """The memory of its `grad`, which is given the tensor's own strides."""
    if not tensor.is_leaf:
        tensor.retain_grad()
    if (given := tensor.grad) is None or given.stride() != tensor.stride():
        tensor.grad = tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(
            tensor.new_zeros(()) if given is None else given.detach()
        )
    count = 1 + sum(step * (size - 1) for step, size in zip(tensor.stride(), tensor.shape, strict=True))
    return buffer_of(tensor.grad.detach().as_strided((count,), (1,)), "a tensor's grad").source


class Origin(Protocol):
    """The `_origin` of a number whose derivative is made only when it is asked for."""

    # That of the ledger in which it has one.
    serial: int
    use: Use

    def opened(self, block: Block) -> None: ...


class Ledger:
    """With `takes_own`, an ndarray's or a tensor's `grad` is its derivative."""

    def __init__(self, takes_own: bool) -> None:
        self.takes_own, self.round = takes_own, 0
        self.blocks: dict[int, Block] = {}
        self.every: weakref.WeakSet[Block] = weakref.WeakSet()
        # Whether any number has an `Origin` here.
        self.serial, self.has_unopened = next(_serial_numbers), False
        self._owners: dict[int, weakref.ref[Any]] = {}

    def _own(self, owner: Any) -> Callable[[], Any] | None:
        if not self.takes_own:
            return None
        if is_tensor(owner):
            return partial(_tensor_gradient, owner) if owner.requires_grad else None
        array = Ndarray.with_grad.get(id(owner))
        return None if array is None or array.grad is None else partial(getattr, array.grad, "array")

    def _open(self, owner: Any, own: Callable[[], Any] | None) -> Block:
        key, blocks = id(owner), self.blocks
        blocks[key] = block = Block(memory_of(owner), own)
        self.every.add(block)
        self._owners[key] = weakref.ref(owner, partial(_forget, blocks, self._owners, key))
        return block

    def _origin_of(self, owner: object) -> Origin | None:
        origin: Origin | None = vars(owner).get("_origin") if isinstance(owner, Traced) else None
        return origin if origin is not None and origin.serial == self.serial else None

    def block_of(self, owner: object) -> Block | None:
        if (block := self.blocks.get(id(owner))) is None and (origin := self._origin_of(owner)):
            origin.opened(block := self._open(owner, None))
        return block

    def use_of(self, owner: object) -> Use | None:
        """That of its block, for which none has to be opened."""
        holder = self.blocks.get(id(owner)) or self._origin_of(owner)
        return holder.use if holder else None

    def start_again(self) -> None:
        """Set every derivative that is kept here to zero."""
        self.round += 1
        for block in self.every:
            block.private = None

    def find(self, thing: Any) -> ArraySlot | None:
        """The slot of a number, an array or a tensor that has a derivative."""
        owner = owner_of(thing)
        if (block := self.block_of(owner)) is None:
            if (own := self._own(owner)) is None or not memory_of(thing).source.size:
                return None
            block = self._open(owner, own)
        view = memory_of(thing)
        return ArraySlot(block, block.placing(view)) if has_floats(view) else None

    def follow(self, thing: Any, is_private: bool = False) -> ArraySlot | None:
        """Its slot, after giving it a derivative if it had none. None if it holds no float."""
        owner = owner_of(thing)
        if self.block_of(owner) is None and has_floats(memory_of(thing)):
            self._open(owner, None if is_private else self._own(owner))
        return self.find(thing)


def _forget(blocks: dict[int, Block], owners: dict[int, Any], key: int, _: object) -> None:
    blocks.pop(key, None)
    owners.pop(key, None)


def has_floats(view: Buffer) -> bool:
    return bool(view.source.size) and next(floats_in(view.source), None) is not None
