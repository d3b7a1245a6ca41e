"""The table of rules, and what holds for a function that has none.

A rule takes the tape, the call and the call's arguments. It makes the call, and gives its result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from sparsefield.ad.books import Books, Mode
from sparsefield.ad.cells import Elements
from sparsefield.ad.nests import leaves
from sparsefield.ad.slots import Slot
from sparsefield.ad.strays import here
from sparsefield.ad.transform.activity import GradientError
from sparsefield.fields.protocols import FieldLike, is_field, members

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}
# The rules of functions that change nothing.
READS: set[str] = set()


class Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def __call__(self) -> Any:
        return self.function(*self.arguments, **self.keywords)

    def with_kernels(self, tape: Books) -> tuple[Any, bool]:
        """Make a call that may launch the user's kernels. Also gives whether they met a derivative."""
        tape.local.has_met_one = False
        with tape.switched(Mode.HIDDEN, is_busy=False):
            result = self()
        return result, tape.local.has_met_one and tape.is_following


def rule(*names: str, only_reads: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        READS.update(names if only_reads else ())
        return function

    return register


def plain_fields(field: FieldLike) -> list[FieldLike]:
    """A field as fields that hold no structs."""
    return [inner for member in members(field).values() for inner in plain_fields(member)] or [field]


def things_in(given: Any) -> list[Any]:
    """What the tape can be asked about, among some arguments."""
    found: list[Any] = []
    for thing in leaves(given):
        if is_field(thing):
            found += map(Elements, plain_fields(thing))
        else:
            found.append(thing._csr.data if hasattr(type(thing), "_csr") else thing)
    return found


def sources_in(tape: Books, given: Any) -> list[Slot]:
    held = [tape.solvers[id(thing)][1].source for thing in leaves(given) if id(thing) in tape.solvers]
    held += [Slot() for thing in leaves(given) if id(thing) in tape.assemblies]
    return [source for source in [*map(tape.source, things_in(given)), *held * tape.is_following] if source]


def without_rule(tape: Books, call: Call, *arguments: Any, **keywords: Any) -> Any:
    error = GradientError(
        f"{call.function.__qualname__} has no derivative, and here it takes something that has one; "
        f"do the same in a kernel, or call it inside an sf.ad.no_grad function{here()}"
    )
    if sources_in(tape, (arguments, keywords)):
        raise error
    result, has_met_one = call.with_kernels(tape)
    if has_met_one:
        raise error
    return result


@rule("rewrite")
def _rewrite(tape: Books, call: Call, *arguments: Any, **keywords: Any) -> Any:
    """One without a derivative, which writes to its arguments by other means than kernels."""
    for thing in things_in((arguments, keywords)):
        tape.before_writing(tape.parts(thing))
    return without_rule(tape, call, *arguments, **keywords)


@rule("show", only_reads=True)
def _show(tape: Books, call: Call, *arguments: Any, **keywords: Any) -> Any:
    """One whose result is no number that a loss could depend on."""
    return call()


@rule("refuse")
def _refuse(tape: Books, call: Call, *arguments: Any, **keywords: Any) -> Any:
    """One that changes more than its arguments, so that the tape could not go back past it."""
    raise GradientError(f"{call.function.__qualname__} cannot be called on a tape; call it before{here()}")
