"""Reverse mode over everything that a block of Python runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sparsefield.ad import checking
from sparsefield.ad.cells import OneScalar
from sparsefield.ad.clearing import clear_all_gradients
from sparsefield.ad.ledger import ArraySlot
from sparsefield.ad.listener import Listening, require_no_listener
from sparsefield.ad.recorder import Recorder
from sparsefield.ad.repeating import Repeating
from sparsefield.ad.slots import fitted
from sparsefield.fields.field import Field, ScalarField
from sparsefield.fields.ndarray import Ndarray


def _require_loss(loss: Any) -> None:
    if isinstance(loss, Field):
        if not isinstance(loss, ScalarField) or loss.shape:
            raise RuntimeError("the loss of a Tape must be a field of one number, declared with shape=()")
        has_gradient = loss.grad is not None and loss.grad.components[0].node is not None
    elif isinstance(loss, Ndarray) or hasattr(loss, "requires_grad"):
        is_ours = isinstance(loss, Ndarray)
        if (loss.array.size if is_ours else loss.numel()) != 1:
            raise RuntimeError(f"the loss of a Tape must hold one number, not have shape {tuple(loss.shape)}")
        has_gradient = loss.grad is not None if is_ours else loss.requires_grad
    else:
        raise TypeError(
            f"the loss of a Tape is a field, an sf.ndarray or a tensor, not {type(loss).__name__}"
        )
    if not has_gradient:
        raise RuntimeError(
            "the loss has no gradient; declare it with needs_grad=True (requires_grad in torch)"
        )


def _fill(holder: Any, value: float) -> None:
    if isinstance(holder, Field):
        holder[None] = value
    elif isinstance(holder, Ndarray):
        holder.fill(value)
    else:
        holder.detach().fill_(value)


def _seed(recorder: Recorder, loss: object) -> None:
    if isinstance(loss, Field):
        if loss.snode.tree.is_handed_out:
            recorder.source(OneScalar(loss.components[0], ()))
        loss.grad[None] = 1.0
        return
    slot = recorder.source(loss)
    assert isinstance(slot, ArraySlot)
    slot.clear()
    slot.add(fitted(1.0, slot.shape))
    recorder.owned.pop(slot.block, None)


class Tape:
    """`with Tape(loss):` records what runs, and at its end adds the gradient of `loss` to each `grad`.

    It starts by setting `loss` to 0 and, with `clear_gradients`, the `grad` of every field. A cell that is
    overwritten gets the right gradient whatever `validation` is. `grad_check` lists f64 fields whose gradient
    is then compared with finite differences. Without a loss, set some gradients before the block ends.
    """

    def __init__(
        self,
        loss: Any = None,
        clear_gradients: bool = True,
        validation: bool = False,
        grad_check: Sequence[Field] | None = None,
    ) -> None:
        self.loss, self.clear_gradients, self.grad_check = loss, clear_gradients, grad_check
        self._recorder: Recorder | None = None
        self._listening: Listening | None = None

    def __enter__(self) -> Tape:
        require_no_listener("Tape")
        if self.loss is not None:
            _require_loss(self.loss)
            _fill(self.loss, 0)
        if self.clear_gradients:
            clear_all_gradients()
        checked = self.grad_check
        self._recorder = checking.Checker(self.loss, checked) if checked else Repeating()
        self._recorder.sets_aside = self.loss is not None
        self._listening = Listening(self._recorder)
        self._listening.__enter__()
        return self

    def _stop_listening(self) -> None:
        listening, self._listening = self._listening, None
        if listening is not None:
            listening.__exit__()

    def __exit__(self, kind: Any, *error: object) -> None:
        self._stop_listening()
        if kind is None and self._recorder is not None:
            self.grad()
        elif self._recorder is not None:
            self._recorder.return_set_aside()
        self._recorder = None

    def insert(self, func: Any, args: Sequence[Any]) -> None:
        """Have `func.grad(*args)` called at this point on the way back."""
        if self._recorder is None:
            raise RuntimeError("a tape takes calls only inside its `with` block")
        self._recorder.history.steps.append(lambda: func.grad(*args))

    def grad(self) -> None:
        """Find the gradients now. The end of the block does that otherwise."""
        recorder, self._recorder = self._recorder, None
        if recorder is None:
            raise RuntimeError("a tape's gradients are found once, at the end of its `with` block")
        self._stop_listening()
        if self.loss is not None:
            _seed(recorder, self.loss)
        recorder.go_back()
        if isinstance(recorder, checking.Checker):
            recorder.check()
