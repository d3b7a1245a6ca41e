"""PyTorch's operations on tensors that have been computed on a tape. PyTorch's autograd gives their rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from sparsefield.ad.books import Books
from sparsefield.ad.ledger import owner_of
from sparsefield.ad.nests import leaves, mapped
from sparsefield.ad.slots import Slot, Term
from sparsefield.ad.strays import here
from sparsefield.ad.traced import lost, traced
from sparsefield.ad.transform.activity import GradientError
from sparsefield.runtime import recording

# These give no new floats, or must see the tensor itself.
_DESCRIBING = frozenset(
    """
    __bool__ __dlpack__ __dlpack_device__ __float__ __format__ __get__ __hash__ __int__ __len__ __reduce_ex__
    __repr__ __set__ backward data_ptr detach dim is_inference is_neg numel requires_grad_ retain_grad size
    stride
    """.split()
)
_READING = frozenset("item numpy __array__".split())


class _Alias(torch.autograd.Function):
    """The same memory as a tensor that is no leaf, and so may be changed in place."""

    @staticmethod
    def forward(context: Any, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach()

    @staticmethod
    def backward(context: Any, change: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        return change


def _pull(output: torch.Tensor, leaf: torch.Tensor, change: np.ndarray) -> Any:
    seed = torch.as_tensor(
        np.ascontiguousarray(change).reshape(output.shape), dtype=output.dtype, device=output.device
    )
    (found,) = torch.autograd.grad(output, leaf, seed, retain_graph=True, allow_unused=True)
    return np.zeros(leaf.shape) if found is None else found.numpy(force=True)


def _push(output: torch.Tensor, leaf: torch.Tensor, change: np.ndarray) -> Any:
    """The transpose of `_pull`, which is linear."""
    with torch.enable_grad():
        seed = torch.zeros_like(output, requires_grad=True)
        (found,) = torch.autograd.grad(output, leaf, seed, create_graph=True, allow_unused=True)
    return 0.0 if found is None or not found.requires_grad else _pull(found, seed, change)


def _is_float(thing: object) -> bool:
    return isinstance(thing, torch.Tensor) and thing.is_floating_point()


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class Hearing(TorchFunctionMode):
    def __init__(self, tape: Books) -> None:
        super().__init__()
        self.tape = tape

    def __torch_function__(
        self, function: Any, types: Any, arguments: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        tape, name = self.tape, getattr(function, "__name__", "")
        run = partial(function, *arguments, **keywords or {})
        if (
            name in _DESCRIBING
            or recording.recorder is not tape
            or tape.local.is_busy
            or not tape.is_following
        ):
            return run()
        given = list(leaves((arguments, keywords)))
        tensors = list({id(thing): thing for thing in given if _is_float(thing)}.values())
        if tape.is_strict and any(tensor.requires_grad for tensor in tensors):
            raise GradientError(
                f"this tensor requires a gradient, so make it an argument of the torch_op{here()}"
            )
        blocks = [
            tape.ledger.block_of(owner_of(thing))
            for thing in given
            if _is_float(thing) or hasattr(thing, "_is_traced")
        ]
        if not any(block and block.is_computed for block in blocks):
            return run()
        with tape.switched(tape.local.mode, is_busy=True):
            if name in _READING:
                return traced(tape, run(), [Term(tape.source(arguments[0]))])
            if name == "tolist":
                return lost(tape, run(), "a tensor's tolist")
            is_mixed = any(hasattr(thing, "_is_traced") and tape.source(thing) for thing in given)
            if is_mixed or any(tensor.requires_grad for tensor in tensors):
                return self._without_rule(name, run, tensors)
            return self._differentiated(function, arguments, keywords or {}, tensors)

    def _without_rule(self, name: str, run: Callable[[], Any], tensors: list[torch.Tensor]) -> Any:
        """PyTorch's own graph, which the user may be building, does not see kernels."""
        result, tape = run(), self.tape
        term = Term(
            tape.lost(
                f"it comes from torch's {name}", "to mix kernels and PyTorch's graph, use sf.ad.torch_op"
            )
        )
        for output in filter(_is_float, leaves(result)):
            if _storage(output) not in map(_storage, tensors):
                tape.link_array(output, [term], is_private=True)
        return result

    def _differentiated(
        self, function: Any, arguments: Any, keywords: Any, tensors: list[torch.Tensor]
    ) -> Any:
        tape = self.tape
        sources: list[Slot | None] = [tape.source(tensor) for tensor in tensors]
        # What autograd saves is copied, since a kernel may overwrite it.
        with (
            torch.enable_grad(),
            torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x),
        ):
            starts = [tensor.detach().requires_grad_() for tensor in tensors]
            aliases = {id(tensor): _Alias.apply(start) for tensor, start in zip(tensors, starts, strict=True)}
            before = [alias.grad_fn for alias in aliases.values()]
            arguments_, keywords_ = mapped(lambda thing: aliases.get(id(thing), thing), (arguments, keywords))
            result = function(*arguments_, **keywords_)

        def terms(output: torch.Tensor) -> list[Term]:
            pairs = zip(sources, starts, strict=True)
            return [
                Term(source, partial(_push, output, start), partial(_pull, output, start))
                for source, start in pairs
            ]

        originals = {id(alias): tensor for tensor, alias in zip(tensors, aliases.values(), strict=True)}
        outputs = [output for output in leaves(result) if _is_float(output) and id(output) not in originals]
        if any(output.numel() and _storage(output) in map(_storage, tensors) for output in outputs):
            return function(*arguments, **keywords)

        def each(output: Any) -> Any:
            if id(output) in originals or not (_is_float(output) and output.requires_grad):
                return originals.get(id(output), output)
            tape.give(made := output.detach(), terms(output))
            return made

        result = mapped(each, result)
        for tensor, alias, node in zip(tensors, aliases.values(), before, strict=True):
            if alias.grad_fn is not node:
                tape.define(tensor, terms(alias))
        return result
