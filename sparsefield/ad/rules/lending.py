"""Storage that is handed to NumPy, to another library or to a function that Numba has compiled."""

from __future__ import annotations

from typing import Any

from sparsefield.ad.assemblies import assembly_of
from sparsefield.ad.books import Books
from sparsefield.ad.cells import Elements, active_slot
from sparsefield.ad.rules.table import Call, plain_fields, rule, things_in
from sparsefield.ad.slots import Slot, Term
from sparsefield.ad.strays import Use
from sparsefield.callers import user_frame
from sparsefield.fields.component import components_of
from sparsefield.fields.nodes import SNode
from sparsefield.fields.protocols import is_field
from sparsefield.frontend.storage import TripletOwner


def _hand_out(tape: Books, thing: Any) -> bool:
    """Whether it has a derivative. From now on it may change unseen."""
    for field in plain_fields(thing) if is_field(thing) else ():
        tape.before_writing(Elements(field).parts())
        for component in field.components:
            component.node.tree.is_handed_out = True
    if has_one := any([tape.source(part) for part in things_in([thing])]):
        tape.strays.note(Use(), is_direct=True)
    return has_one


@rule("share", "share_array", only_reads=True)
def _share(tape: Books, call: Call, thing: Any, *options: Any, **named: Any) -> Any:
    if (result := call()) is not None:
        _hand_out(tape, thing)
    return result


def _rewritten(tape: Books, thing: Any, unknown: Slot, is_fed: bool) -> None:
    if isinstance(thing, TripletOwner):
        assembly_of(tape, thing).unknown.append(unknown) if is_fed else None
    elif isinstance(thing, SNode) or is_field(thing):
        frame = user_frame()
        for component in filter(
            None, components_of(thing.tree) if isinstance(thing, SNode) else thing.components
        ):
            if component.placed_partner(tape.kind):
                tape.link(active_slot(component, tape.kind), [Term(unknown)], adds=True)
            elif is_fed:
                tape.stain(component, frame.f_code.co_filename, frame.f_lineno)
    else:
        for array in things_in([thing]):
            if slot := tape.ledger.follow(array) if is_fed else tape.ledger.find(array):
                tape.link(slot, [Term(unknown)], adds=True)


@rule("lend", only_reads=True)
def _lend(tape: Books, call: Call, thing: Any, may_write: bool = True) -> Any:
    """One argument of a compiled function. Those of one call come in turn from one instruction."""
    frame, strays, loan = user_frame(), tape.strays, call()
    if strays.lending[:1] != [(frame.f_code, frame.f_lasti)] or any(
        thing is other for other, *_ in strays.lending[1:]
    ):
        strays.lending = [(frame.f_code, frame.f_lasti)]
    tape.before_writing([part for each in things_in([thing]) for part in tape.parts(each)] * may_write)
    strays.lending.append((thing, may_write, _hand_out(tape, thing)))
    if tape.is_following:
        unknown = tape.lost(
            "a function that Numba has compiled may have written it",
            "make that a kernel, or mark it with sf.ad.no_grad or grad_replaced",
        )
        is_fed = any(has_one for *_, has_one in strays.lending[1:])
        for other, is_written, _ in strays.lending[1:]:
            if is_written:
                _rewritten(tape, other, unknown, is_fed)
    return loan
