"""What both modes keep for work outside kernels: which data has a derivative, and how each came about."""

from __future__ import annotations

import enum
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from sparsefield.ad.cells import Cells, ViewSlot
from sparsefield.ad.ledger import ArraySlot, Block, Ledger, has_floats, is_tensor, memory_of, owner_of
from sparsefield.ad.mirrors import Mirror
from sparsefield.ad.parts import Part
from sparsefield.ad.slots import Dropped, Lost, Slot, Term, floats_in, scaled
from sparsefield.ad.strays import LEAVE_OUT, Strays, Use, here
from sparsefield.ad.transform.activity import GradientError
from sparsefield.callers import user_frame
from sparsefield.dtypes import Traced
from sparsefield.fields.component import Component, components_of
from sparsefield.fields.describe import path_to
from sparsefield.fields.tree import Tree
from sparsefield.frontend.storage import ArrayOwner
from sparsefield.runtime.backend import living
from sparsefield.tracing.buffers import is_array


class Mode(enum.Enum):
    RECORDING = enum.auto()
    # In a `no_grad` function: what is written has no derivative.
    CONSTANT = enum.auto()
    # Where a derivative is given otherwise: only old values are kept.
    HIDDEN = enum.auto()


class _PerThread(threading.local):
    mode = Mode.RECORDING
    # While a call is being dealt with, the calls that it makes itself are not heard.
    is_busy = False

    def __init__(self) -> None:
        # What the present `no_grad` function has read from Python.
        self.read: set[Hashable] = set()
        # Whether anything that has a derivative has been read, in any mode.
        self.has_met_one = False


# They outlast a tape, so that a field is named once.
_dropped = {kind: weakref.WeakKeyDictionary[Component, Slot]() for kind in ("grad", "dual")}


def holds_data(thing: object) -> bool:
    return isinstance(thing, Traced | ArrayOwner) or (not hasattr(thing, "components") and is_array(thing))


class Books:
    """A *thing* is some `Cells`, an array, a tensor or a number. `kind` is "grad" or "dual"."""

    kind = "grad"
    # Whether a field that has no derivative is refused where it would need one.
    is_strict = False
    # Whether solvers and products give a tensor for a tensor even where nothing has a derivative.
    gives_tensors = False

    def __init__(self, within: Books | None = None) -> None:
        self.ledger: Ledger = within.ledger if within else Ledger(takes_own=self.kind == "grad")
        # The scalars without a derivative that have been computed from some with one.
        self.stained: dict[Component, Slot] = within.stained if within else {}
        # By identity: builders with what has gone into them, and solvers with the matrix that they hold.
        self.assemblies: dict[int, Any] = {}
        self.solvers: dict[int, Any] = dict(within.solvers) if within else {}
        self.mirrors: weakref.WeakKeyDictionary[Block | Tree, Mirror] = weakref.WeakKeyDictionary()
        self.local, self.strays, self.pardons = _PerThread(), Strays(), 0
        self.taken: list[str] = []

    def link(self, slot: Slot, terms: Sequence[Term], adds: bool = False) -> None:
        """Make a derivative the sum of the terms, or add them to it."""
        raise NotImplementedError

    def before_reading(self, parts: Sequence[Part]) -> None:
        pass

    def before_writing(self, parts: Sequence[Part]) -> None:
        pass

    def has_used(self, parts: Sequence[Part]) -> bool:
        """Whether a constant that is written here must end a derivative. Otherwise it sets an input."""
        return True

    def note_use(self, parts: Sequence[Part]) -> None:
        pass

    def before_deactivating(self, tree: Tree) -> bool:
        """Whether `deactivated` is to be told how to do the same again."""
        return False

    def deactivated(self, again: Callable[[], object]) -> None:
        pass

    @property
    def is_following(self) -> bool:
        return self.local.mode is Mode.RECORDING

    @contextmanager
    def switched(self, mode: Mode, is_busy: bool) -> Iterator[None]:
        local = self.local
        before, local.mode, local.is_busy = (local.mode, local.is_busy), mode, is_busy
        try:
            yield
        finally:
            local.mode, local.is_busy = before

    def lost(self, reason: str, remedy: str = LEAVE_OUT) -> Slot:
        return Lost(
            f"the loss depends on a value that has no derivative: {reason}; {remedy}{here()}", self.taken
        )

    def parts(self, thing: Any) -> list[Part]:
        if isinstance(thing, Cells):
            return thing.parts()
        return [] if isinstance(thing, Traced) or not holds_data(thing) else [Part(memory_of(thing))]

    def _key(self, thing: Any) -> Hashable:
        return thing.key if isinstance(thing, Cells) else tuple([part.key for part in self.parts(thing)])

    def _own_slot(self, cells: Cells) -> Slot | None:
        partners = [component.placed_partner(self.kind) for component in cells.components]
        if any(partners) and not all(partners):
            raise GradientError(f"only some entries of this field have a {self.kind}; give it to all{here()}")
        return cells.slot(self.kind) if all(partners) else None

    def source(self, thing: Any) -> Slot | None:
        """The slot of something that is being read, if it has a derivative."""
        if not isinstance(thing, Cells) and not holds_data(thing):
            return None
        self.before_reading(parts := self.parts(thing))
        if (slot := self._find(thing, parts)) is not None:
            self.local.has_met_one = True
            if self.local.mode is Mode.CONSTANT:
                self.local.read.add(self._key(thing))
        if slot is None or not self.is_following:
            return None
        self.note_use(parts)
        return slot

    def _find(self, thing: Any, parts: list[Part]) -> Slot | None:
        if not isinstance(thing, Cells):
            return self.array_slot(thing, parts)
        if (slot := self._own_slot(thing)) is None:
            return next(filter(None, map(self.stained.get, thing.components)), None)
        for part in parts:
            self.look_at(part, None)
        return slot

    def array_slot(self, thing: Any, parts: Sequence[Part] = ()) -> ArraySlot | None:
        if self.is_strict and is_tensor(thing) and thing.requires_grad:
            raise GradientError(
                f"this tensor requires a gradient, so make it an argument of the torch_op{here()}"
            )
        if self.is_following and self._shares_a_field(thing):
            remedy = "pass the field itself, or its to_numpy()"
            self.link_array(thing, [Term(self.lost("it is read through a view of a field's memory", remedy))])
        if (slot := self.ledger.find(thing)) is not None:
            slot.block.use.is_seen = True
            self._watch(slot.block, thing)
            for part in parts:
                self.look_at(part, slot)
        return slot

    def mark_seen(self, value: object) -> None:
        """Note that something which Python has read is printed, compared or passed to us."""
        if holds_data(value) and (use := self.ledger.use_of(owner_of(value))):
            use.is_seen = True

    def _shares_a_field(self, thing: Any) -> bool:
        owner = owner_of(thing)
        if getattr(owner, "itemsize", 0) != 1 or not has_floats(memory_of(thing)):
            return False
        for tree in [tree for tree in living if tree.bytes is owner]:
            if any(held and held.placed_partner(self.kind) for held in components_of(tree)):
                self.mirror_of(tree)
                return True
        return False

    def _watch(self, block: Block, thing: Any) -> None:
        """What Python has read, and what is computed from that, tell of their own changes."""
        if block not in self.mirrors and not hasattr(thing, "_is_traced"):
            self.mirrors[block] = Mirror(memory_of(owner_of(thing)).source, self.pardons)

    def mirror_of(self, tree: Tree) -> Mirror:
        if tree not in self.mirrors:
            self.mirrors[tree] = Mirror(tree.ready().bytes, self.pardons)
        return self.mirrors[tree]

    def views_of(self, part: Part) -> Iterator[tuple[Part, Slot]]:
        """Each place of some dense cells that has a derivative, with the slot of just that."""
        held = components_of(part.owner)
        for place in part.places:
            if (component := held[place]) and (partner := component.placed_partner(self.kind)):
                yield part._replace(places=(place,)), ViewSlot(Part.of(partner, part.extent))

    def look_at(self, part: Part, whole: ArraySlot | None) -> None:
        """Deal with what has been written there unseen. `whole` is the slot of an array part's owner."""
        if whole is not None and whole.block in self.mirrors:
            self._compare(self.mirrors[whole.block], part, whole.within(memory_of(part.view())))
        elif not part.is_array and part.owner.is_handed_out and not part.is_sparse:
            for own, slot in self.views_of(part):
                self._compare(self.mirror_of(part.owner), own, slot)

    def _compare(self, mirror: Mirror, part: Part, slot: Slot) -> None:
        """Zeros have no derivative, whatever they were computed from. Other new values may have one."""
        view = part.view()
        if (changed := mirror.changes(view)) is None:
            return
        is_pardoned, mirror.pardons = mirror.pardons != self.pardons, self.pardons
        is_cleared = not any(floats.any() for floats in floats_in(view))
        is_masked = changed.shape == slot.shape and not is_cleared and not view.dtype.names
        terms = [scaled(slot, ~changed)] if is_masked else []
        if not (is_cleared or is_pardoned):
            reason = "a field or an array that is used here has been changed through NumPy, PyTorch or Numba"
            lost = self.lost(
                reason, "write it through its own methods or a kernel, or in an sf.ad.no_grad function"
            )
            terms.append(scaled(lost, changed) if is_masked else Term(lost))
        self.found_unseen(mirror, slot, terms)

    def found_unseen(self, mirror: Mirror, slot: Slot, terms: list[Term]) -> None:
        self.link(slot, terms)

    def mirror_for(self, part: Part, whole: ArraySlot | None) -> Mirror | None:
        if part.is_array:
            return None if whole is None else self.mirrors.get(whole.block)
        return None if part.is_sparse else self.mirrors.get(part.owner.ready())

    def saw_written(self, part: Part, whole: ArraySlot | None) -> None:
        if (mirror := self.mirror_for(part, whole)) is not None:
            mirror.update(part.view())

    def prepare_write(self, thing: Any) -> None:
        parts = self.parts(thing)
        self._find(thing, parts)
        self.before_writing(parts)

    def define(self, thing: Any, terms: Sequence[Term] = (), is_update: bool = True) -> None:
        """Say how something that has just been written depends on others. Terms without a source are dropped.

        In a `no_grad` function, one that `is_update` keeps its derivative if the function has read it.
        """
        terms, parts = [term for term in terms if term.source is not None], self.parts(thing)
        found = None if isinstance(thing, Cells) else self.ledger.find(thing)
        for part in parts:
            self.saw_written(part, found)
        mode = self.local.mode
        if mode is Mode.HIDDEN or (
            mode is Mode.CONSTANT and is_update and self._key(thing) in self.local.read
        ):
            return
        if not terms and not (found and found.block.is_computed) and not self.has_used(parts):
            return
        self.note_use(parts)
        if not isinstance(thing, Cells):
            self.link_array(thing, terms)
        elif (slot := self._own_slot(thing)) is not None:
            self.link(slot, terms)
        elif terms:
            frame = user_frame()
            for component in thing.components:
                self.stain(component, frame.f_code.co_filename, frame.f_lineno)

    def link_array(self, thing: Any, terms: Sequence[Term], is_private: bool = False) -> ArraySlot | None:
        slot = self.ledger.follow(thing, is_private) if terms else self.ledger.find(thing)
        if slot is not None:
            self._watch(slot.block, thing)
            self.computing(slot.block)
            self.link(slot, terms)
        return slot

    def computing(self, block: Block) -> None:
        block.is_computed = True

    def stain(self, component: Component, filename: str, line: int, name: str = "") -> None:
        if not component.dtype.is_float or component in self.stained:
            return
        if (slot := None if self.is_strict else _dropped[self.kind].get(component)) is None:
            called = f"the field `{component.name or name}`" if component.name or name else "a field"
            message = (
                f"{called} of shape {component.node.shape}, in {path_to(component.node.parent())}, lies "
                f"between the inputs and the loss and has no {self.kind}, so what passes through it counts "
                f"as constant; declare it with needs_{self.kind}=True, or read it under sf.stop_grad"
            )
            if self.is_strict:
                slot = Lost(f'{message}\n  File "{filename}", line {line}', self.taken)
            else:
                slot = _dropped[self.kind][component] = Dropped(message, (filename, line))
        self.stained[component] = slot

    def incoming(self, value: Any, is_any_traced: bool = False) -> list[Term]:
        """The terms of a copy of what the user gives to be stored."""
        source = self.source(value)
        is_plain_array = holds_data(value) and not isinstance(value, ArrayOwner | Traced)
        reason = self.is_following and self.strays.suspicion(is_any_traced or bool(source), is_plain_array)
        return [Term(source)] * (source is not None) + ([Term(self.lost(reason))] if reason else [])

    def give(self, thing: Any, terms: Sequence[Term], use: Use | None = None) -> bool:
        """`define`, of something new that goes to the user. `use` is given for what is read from storage."""
        terms = [term for term in terms if term.source is not None]
        if not terms or (slot := self.link_array(thing, terms)) is None:
            return False
        slot.block.use = use or Use()
        if not isinstance(thing, ArrayOwner):
            self.strays.note(slot.block.use, is_direct=use is not None)
        return True

    def temporary(self, shape: tuple[int, ...], terms: Sequence[Term]) -> Slot | None:
        """The slot of a value that a rule only thinks of."""
        terms = [term for term in terms if term.source is not None]
        if not terms or not np.prod(shape):
            return None
        view = memory_of(np.empty(shape))
        slot = ArraySlot(block := Block(view, None), block.placing(view))
        self.ledger.every.add(block)
        self.link(slot, terms)
        return slot
