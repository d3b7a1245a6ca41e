"""`torch_op`: kernels, assembly and solves as one operation of PyTorch's autograd.

Each application has a tape of its own, which keeps all that its adjoints read. So fields can serve as scratch
for any number of applications in one graph, and the tape can be run backwards again and again.
"""

from __future__ import annotations

import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from sparsefield.ad.books import Mode
from sparsefield.ad.calls import Bound
from sparsefield.ad.clearing import clear_components
from sparsefield.ad.ledger import ArraySlot, is_tensor
from sparsefield.ad.listener import Listening, require_no_listener
from sparsefield.ad.nests import leaves, mapped
from sparsefield.ad.parts import Part
from sparsefield.ad.recorder import Recorder
from sparsefield.ad.slots import fitted
from sparsefield.ad.transform.activity import GradientError
from sparsefield.dtypes import Traced
from sparsefield.fields.component import Component, components_of
from sparsefield.fields.protocols import is_field
from sparsefield.frontend.storage import ArrayOwner
from sparsefield.runtime import recording
from sparsefield.runtime.backend import launching

# There is one listener, so threads take turns.
_applying = threading.RLock()


class _Application(Recorder):
    is_strict = gives_tensors = True

    def __init__(self) -> None:
        super().__init__()
        # Nobody sees this tape's gradients of arrays, and they start from zero each time.
        self.ledger.takes_own = False
        self.history.needed_parts = {}
        self.scratch: dict[Component, None] = {}
        self.inputs: list[ArraySlot | None] = []
        self.outputs: list[ArraySlot | None] = []

    def _before_write(self, part: Part) -> Any:
        self._note_scratch(part)
        return super()._before_write(part)

    def _note_scratch(self, part: Part) -> None:
        for place in () if part.is_array else part.places:
            if (held := components_of(part.owner)[place]) and (partner := held.placed_partner("grad")):
                self.scratch[partner] = None

    def _record(self, bound: Bound, adjoint: Any) -> Any:
        for footprint in adjoint.early:
            self._note_scratch(footprint.at(bound))
        for operand in adjoint.trees:
            self.revival.add(bound.owners[operand].ready())
        return super()._record(bound, adjoint)

    def forward(
        self, function: Callable[..., Any], given: Any, tensors: Sequence[Any], wanted: Sequence[bool]
    ) -> Any:
        own = [tensor.detach().contiguous() for tensor in tensors]
        self.inputs = [
            self.ledger.follow(tensor) if is_wanted else None
            for tensor, is_wanted in zip(own, wanted, strict=True)
        ]
        for slot in filter(None, self.inputs):
            slot.block.is_computed = True
        versions, remaining = [tensor._version for tensor in own], iter(own)
        arguments, keywords = mapped(lambda thing: next(remaining) if is_tensor(thing) else thing, given)
        with Listening(self), self.switched(Mode.RECORDING if any(wanted) else Mode.HIDDEN, is_busy=False):
            result = mapped(_readable, function(*arguments, **keywords))
        for tensor, original, version, is_wanted in zip(own, tensors, versions, wanted, strict=True):
            if tensor._version != version and (is_wanted or tensor.data_ptr() != original.data_ptr()):
                raise GradientError(
                    f"{function.__name__} changes an argument in place; have it clone that first"
                )
        self.history.keep_all_needed()
        return mapped(functools.partial(self._output, any(wanted)), result)

    def _output(self, is_wanted: bool, value: Any) -> Any:
        if not is_tensor(value) and not isinstance(value, np.ndarray | Traced):
            return value
        torch = import_module("torch")
        self.outputs.append(self.source(value) if is_wanted else None)  # type: ignore[arg-type]
        return value.clone() if is_tensor(value) else torch.from_numpy(np.array(value))

    def _clear_scratch(self) -> None:
        trees = defaultdict(list)
        for partner in self.scratch:
            trees[partner.node.tree.ready()].append(partner)
        for partners in trees.values():
            clear_components(partners)

    def backward(self, changes: Sequence[Any]) -> list[np.ndarray | None]:
        with _applying, launching, Listening(None):
            self._clear_scratch()
            try:
                for slot, change in zip(self.outputs, changes, strict=True):
                    if slot is not None:
                        slot.add(fitted(change.numpy(force=True), slot.shape))
                self.go_back(is_last=False)
                return [slot.get() if slot else None for slot in self.inputs]
            finally:
                self.ledger.start_again()
                self._clear_scratch()


def _readable(value: Any) -> Any:
    return value.to_numpy() if is_field(value) or isinstance(value, ArrayOwner) else value  # type: ignore[union-attr]


@functools.cache
def _operation() -> Any:
    torch = import_module("torch")

    class Operation(torch.autograd.Function):  # type: ignore[name-defined,misc]
        @staticmethod
        def forward(context: Any, call: Callable[..., list[Any]], *tensors: Any) -> Any:
            context.tape, outputs = call(tensors)
            context.inputs = [(tensor.dtype, tensor.device) for tensor in tensors]
            return tuple(outputs)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(context: Any, *changes: Any) -> Any:
            found = zip(context.tape.backward(changes), context.inputs, strict=True)
            return None, *[
                None if g is None else torch.as_tensor(g, dtype=kind, device=at) for g, (kind, at) in found
            ]

    return Operation


def torch_op(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function of tensors one differentiable operation of PyTorch.

    It may launch kernels, assemble, solve and use PyTorch. Solvers and products in it give a tensor for a
    tensor. It returns tensors, or fields and arrays, which become tensors.
    """

    @functools.wraps(function)
    def apply(*arguments: Any, **keywords: Any) -> Any:
        given, results = (arguments, keywords), []
        tensors = [thing for thing in leaves(given) if is_tensor(thing)]
        wanted = [tensor.requires_grad and import_module("torch").is_grad_enabled() for tensor in tensors]

        def call(tensors: Sequence[Any]) -> tuple[_Application, list[Any]]:
            tape = _Application()
            results.append(tape.forward(function, given, tensors, wanted))
            return tape, [thing for thing in leaves(results[0]) if is_tensor(thing)]

        with _applying:
            if getattr(recording.recorder, "gives_tensors", False):
                return function(*arguments, **keywords)
            require_no_listener("torch_op")
            outputs = iter(_operation().apply(call, *tensors))
        return mapped(lambda thing: next(outputs) if is_tensor(thing) else thing, results[0])

    return apply
