"""The other side of the door: what is told of each kernel, and of each function that touches storage."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from operator import attrgetter
from typing import Any

from sparsefield.ad import rules
from sparsefield.ad.assemblies import assembly_of
from sparsefield.ad.books import Books, Mode
from sparsefield.ad.calls import Bound
from sparsefield.ad.cells import active_slot
from sparsefield.ad.flows import RESULT, Place
from sparsefield.ad.footprints import Footprint
from sparsefield.ad.nests import leaves as nested
from sparsefield.ad.nests import mapped
from sparsefield.ad.slots import Slot, Term
from sparsefield.ad.strays import here
from sparsefield.ad.traced import lost
from sparsefield.ad.transform.activity import GradientError
from sparsefield.dtypes import Traced
from sparsefield.fields.component import Component, components_of
from sparsefield.runtime import recording
from sparsefield.runtime.backend import launching, name_of
from sparsefield.runtime.kernel import Kernel
from sparsefield.runtime.tensors import announce_tensors
from sparsefield.tracing.buffers import buffer_of
from sparsefield.values.matrix import Matrix
from sparsefield.values.struct import Struct
from sparsefield.values.types import leaves, rebuild

_is_handed_out = attrgetter("is_handed_out")


class Fields:
    """The floats in fields that a kernel touches: the places that have a derivative, and the `bare` scalars.

    `cleared` has the operands that it deactivates, and that have derivatives.
    """

    def __init__(self, bound: Bound, kind: str) -> None:
        model, self.bare, partnered = bound.model, set[Place](), set[Place]()
        held = {
            k: components_of(bound.owners[k])
            for k, (name, *_) in enumerate(model.program.operands)
            if name == "tree"
        }
        for place in model.flows.reads | model.flows.writes:
            if place[0] in held and (component := held[place[0]][place[1]]):
                if component.placed_partner(kind):
                    partnered.add(place)
                else:
                    self.bare.add(place)
        self.partnered = frozenset(partnered)
        self.cleared = [k for k in model.deactivates if any(c and c.placed_partner(kind) for c in held[k])]
        self.sources = frozenset(partnered & model.flows.reads.keys())
        self.fed = model.flows.fed_by(self.sources)
        self.writes: dict[frozenset[Place], list[Footprint]] = {}


class Listener(Books):
    """Calls from every thread come here, one at a time."""

    def call(self, kernel: Kernel, arguments: Any, keywords: dict[str, Any]) -> Any:
        if self.local.is_busy:
            return kernel.launch(arguments, keywords)
        # Converting an argument may read storage, and is arithmetic on what was read.
        return self.call_bound(Bound(kernel, arguments, keywords))

    def call_bound(self, bound: Bound) -> object:
        local = self.local
        try:
            local.is_busy = True
            return self._call(bound)
        finally:
            local.is_busy = False

    def _call(self, bound: Bound) -> Any:
        with launching:
            fields = bound.derived(Fields, self.kind)
            if bound.call.tensors:
                announce_tensors(bound.call, bound.launch)
            sources, fed = self._follow(bound, fields)
            is_followed = bool(fields.partnered or bound.slots or fields.cleared or fed)
            result = self.run(bound, is_followed, fields.cleared)
            if self.mirrors:
                for footprint in bound.model.writes:
                    self.saw_written(footprint.at(bound), bound.slots.get(footprint.operand))
            if sources and self.stained and self.is_following:
                self._pass_stains(bound, fields)
            return self._returned(bound, result) if RESULT in fed else result

    def run(self, bound: Bound, is_followed: bool, cleared: Sequence[int]) -> Any:
        """Launch a kernel. It `is_followed` if it touches anything that has a derivative."""
        raise NotImplementedError

    def _follow(self, bound: Bound, fields: Fields) -> tuple[frozenset[Place], frozenset[Place]]:
        """Find what a kernel reads that has a derivative, and give one to arrays made from that."""
        sources, fed, is_following = fields.sources, fields.fed, self.is_following
        ledger, strays = self.ledger, self.strays
        if is_following and (ledger.blocks or ledger.has_unopened or strays.reads or strays.exported):
            self._follow_arguments(bound)
        if bound.model.arrays or (self.stained and fields.bare):
            for operand in bound.model.arrays:
                if (slot := self.array_slot(bound.array(operand))) is not None:
                    bound.slots[operand] = slot
            more = [(operand, 0) for operand in bound.slots]
            sources |= {*more, *[place for place in fields.bare if self._stain_at(bound, place)]}
            fed = bound.model.flows.fed_by(sources)
        if bound.slots or any(map(_is_handed_out, bound.launch.trees)):
            for footprint in bound.model.touches:
                self.look_at(footprint.at(bound), bound.slots.get(footprint.operand))
        if not is_following:
            self.local.has_met_one |= bool(sources)
            fed = frozenset()
        for place in fed - fields.partnered:
            self._feed(bound, fields, place)
        bound.find_gradients()
        return sources, fed

    def _follow_arguments(self, bound: Bound) -> None:
        if any(isinstance(thing, Traced) and self.source(thing) for thing in bound.call.identities):
            raise GradientError(
                f"a template argument is a constant, and this number has a derivative{here()}"
            )
        sources = {at: self.source(bound.words[at]) for at in bound.model.floats}
        arrays = [bound.array(operand) for operand in bound.model.passed]
        untraced = [array for array in arrays if self.array_slot(array) is None]
        is_traced = any(sources.values()) or len(untraced) < len(arrays)
        for array in untraced:
            if reason := self.strays.suspicion(is_traced, is_array=not self._is_ndarray(bound, array)):
                self.link_array(array, [Term(self.lost(reason))])
        reason = self.strays.suspicion(is_traced) if sources else ""
        if positions := tuple([at for at, source in sources.items() if source or reason]):
            array = bound.take_from_array(positions)
            for entry, at in enumerate(positions):
                self.link_array(array[entry, ...], [Term(sources[at] or self.lost(reason))])

    @staticmethod
    def _is_ndarray(bound: Bound, array: Any) -> bool:
        return any(getattr(given, "__dict__", {}).get("array") is array for given in bound.arguments)

    def _component(self, bound: Bound, place: Place) -> Component | None:
        return components_of(bound.owners[place[0]])[place[1]]

    def _stain_at(self, bound: Bound, place: Place) -> Slot | None:
        return self.stained.get(self._component(bound, place))  # type: ignore[arg-type]

    def _feed(self, bound: Bound, fields: Fields, place: Place) -> None:
        operand, model = place[0], bound.model
        if place in model.flows.builders:
            assembly_of(self, bound.builder(operand))
        elif place in fields.bare:
            node = model.flows.writes[place].node
            name = name_of(model.program.subjects[node.args[0].node.attribute[3]])
            self.stain(self._component(bound, place), *model.program.locate(node.site), name)  # type: ignore[arg-type]
        elif operand in model.arrays and (slot := self.ledger.follow(bound.array(operand))):
            bound.slots[operand] = self.array_slot(bound.array(operand)) or slot
            self.computing(slot.block)

    def _pass_stains(self, bound: Bound, fields: Fields) -> None:
        """Have a field without a derivative named, if what is made from it turns out to matter."""
        flows = bound.model.flows
        for place in fields.bare & flows.reads.keys():
            if (source := self._stain_at(bound, place)) is None:
                continue
            fed = flows.fed_by(frozenset([place]))
            if fed not in fields.writes:
                fields.writes[fed] = bound.model.footprints(lambda a: a.is_write and flows.place_of(a) in fed)  # noqa: B023
            for footprint in fields.writes[fed]:
                for slot in self.slots_in(bound, footprint):
                    self.link(slot, [Term(source)], adds=True)
            for operand, _ in fed & flows.builders:
                assembly_of(self, bound.builder(operand)).unknown.append(source)

    def slots_in(self, bound: Bound, footprint: Footprint) -> list[Slot]:
        """Those of the derivatives of at least a footprint's cells."""
        part = footprint.at(bound)
        if part.is_array:
            whole = bound.slots.get(footprint.operand)
            return [whole.within(buffer_of(part.view(), "an array"))] if whole else []
        if not part.is_sparse:
            return [slot for _, slot in self.views_of(part)]
        held = [components_of(part.owner)[place] for place in part.places]
        return [active_slot(c, self.kind) for c in held if c and c.placed_partner(self.kind)]

    def refuse_overwritten(self, bound: Bound) -> None:
        """For a kernel in a `no_grad` function, of which it cannot be found which cells it writes."""
        reason = f"{bound.model.program.name} overwrites it, by code that the tape cannot repeat"
        term, replacing = Term(self.lost(reason, "use sf.ad.grad_replaced")), set(bound.model.flows.replacing)
        for footprint in bound.model.footprints(replacing.__contains__):
            for slot in self.slots_in(bound, footprint):
                self.link(slot, [term], adds=True)

    def _returned(self, bound: Bound, result: Any) -> Any:
        def each(value: Any) -> Any:
            if isinstance(value, Matrix | Struct):
                return rebuild(value, map(each, leaves(value)))
            return lost(self, value, f"what the kernel {bound.model.program.name} returns")

        return mapped(each, result)

    def operation(self, rule: str, function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        if self.local.is_busy:
            return function(*arguments, **keywords)
        if keywords:
            given = inspect.signature(function).bind(*arguments, **keywords)
            arguments, keywords = given.args, given.kwargs
        if rule not in rules.RULES and "sparsefield.linalg.matrix" in sys.modules:
            import_module("sparsefield.ad.rules.solves")
        with launching, self.switched(self.local.mode, is_busy=True):
            for given in nested((arguments, keywords)) if self.strays.reads else ():
                self.mark_seen(given)
            return self.apply(rule, rules.Call(function, arguments, keywords))

    def apply(self, rule: str, call: rules.Call) -> Any:
        return rules.RULES.get(rule, rules.without_rule)(self, call, *call.arguments, **call.keywords)

    def touch(self, matrix: Any) -> None:
        """A matrix's arrays are taken, by something that has not come through the door."""
        if not self.local.is_busy and self.is_following and self.ledger.find(matrix._arrays.data):
            raise GradientError(
                "this takes a matrix that has a derivative, and the tape has no rule for it; "
                f"do the same in a kernel, or in an sf.ad.no_grad function{here()}"
            )

    def custom(self, function: Callable[[], Any], backwards: Callable[[], Any] | None) -> Any:
        """Run a function whose derivative is `backwards`, or that has none."""
        local = self.local
        mode = Mode.HIDDEN if backwards or local.mode is Mode.HIDDEN else Mode.CONSTANT
        read, local.read = local.read, set() if self.is_following else local.read
        try:
            with self.switched(mode, local.is_busy):
                return function()
        finally:
            local.read, self.pardons = read, self.pardons + 1


def require_no_listener(name: str) -> None:
    if recording.recorder is not None:
        raise RuntimeError(f"a {name} cannot be opened while a Tape or a FwdMode is; close that one first")


class Listening:
    """PyTorch's operations are heard too, on this thread, if it has been imported."""

    __slots__ = ("_listener", "_before", "_hearing")

    def __init__(self, listener: Listener | None) -> None:
        self._listener, self._before = listener, recording.recorder
        self._hearing: AbstractContextManager[object] | None = None

    def __enter__(self) -> None:
        if self._listener is not None and "torch" in sys.modules:
            self._hearing = hearing = import_module("sparsefield.ad.tensors").Hearing(self._listener)
            hearing.__enter__()
        recording.recorder = self._listener

    def __exit__(self, *error: object) -> None:
        recording.recorder = self._before
        if self._hearing is not None:
            self._hearing.__exit__(None, None, None)
