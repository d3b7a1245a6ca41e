"""Making the tables by which native code repeats a call, from Python or Numba. See `routines.launching`."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import product
from typing import Any

from sparsefield.routines import launching as codes
from sparsefield.runtime.arguments import Call, Parameter
from sparsefield.runtime.capture_checks import check_captures
from sparsefield.runtime.checks import Checks, Seen, TooUnusual
from sparsefield.runtime.launch import Launch
from sparsefield.runtime.lookups import F, Lookups
from sparsefield.runtime.memory import address_of
from sparsefield.tracing.context import SUBJECT_BITS
from sparsefield.tracing.program import LAUNCH

Row = tuple[int, ...]
Table = dict[int, tuple[object, ...]]
# How many shortcuts are tried for one call.
_MOST_UNDER_A_KEY = 8


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def upkeep_step(checks: Checks, tree: Any, stage: tuple[Any, ...], site: int) -> Row:
    """A listing or a collection on the host. Its checks fail once a faster one can be had."""
    (function, frame, words), word, bit = tree.native_step(stage, site)
    checks.keep(frame)
    for clear in words:
        checks.add(codes.IS_CLEAR, clear)
    return (
        codes.LIST if stage[0] == "list" else codes.COLLECT,
        _address(function),
        address_of(frame),
        word,
        bit,
    )


def _call_step(checks: Checks, action: Callable[[], object]) -> Row:
    return codes.RUN, checks.keep(action), 0, 0, 0


def _upkeep_on_device(checks: Checks, tree: Any, stage: tuple[Any, ...], site: int) -> Row:
    """`tree` may be a proxy, whose methods would keep the tree alive."""
    if stage[0] == "collect":
        return _call_step(checks, partial(tree.__class__.collect, tree))
    level = tree.layout.levels[stage[2]]
    action = checks.keep(partial(tree.__class__.list_active, tree, level, site))
    return codes.LIST, action, 0, ctypes.addressof(tree.listed), tree.listed.bit(level)


def _steps(checks: Checks, launch: Launch) -> Iterator[Row]:
    if checks.on_device:
        yield _call_step(checks, launch.backend.announcement(launch))
    for stage, function in launch.stages:
        if function is None:
            make = _upkeep_on_device if checks.on_device else upkeep_step
            yield make(checks, launch.owners[stage[1]], stage, (launch.number << SUBJECT_BITS) + stage[3])
            continue
        for operand in stage[2]:
            yield codes.FORGET, 0, 0, ctypes.addressof(launch.owners[operand].listed), 0
        if checks.on_device:
            yield _call_step(checks, function)
        else:
            yield codes.RUN, _address(function), address_of(launch.frame), 0, 0


def begin(launch: Launch, call: Call, count: int) -> Checks:
    """A shortcut for `count` arguments, with the checks of what the kernel's names hold."""
    frame, on_device = address_of(launch.frame), launch.program.on_device
    checks = Checks(count, [frame + 8 * word for word in launch.places], on_device)
    check_captures(checks, call)
    if on_device:
        if len(launch.overflow):
            raise TooUnusual
        checks.ask_first(launch.backend.is_steady)
    return checks


def finish(checks: Checks, launch: Launch, count: int, first_steps: Sequence[Row] = ()) -> None:
    steps = [*first_steps, *_steps(checks, launch)]
    counter = checks.keep(launch.backend.launches) if launch.is_numbered else 0
    manner = codes.THROUGH_PYTHON if checks.on_device else codes.ARMING * launch.may_run_long
    _write_head(checks, [count, manner, counter, address_of(launch.frame) + 8 * LAUNCH], steps)


def _write_head(checks: Checks, head: list[int], steps: list[Row]) -> None:
    for rows in (checks.rows, steps):
        first = checks.words([word for row in rows for word in row])
        head += first, first + codes.ROW * len(rows)
    (ctypes.c_int64 * len(head)).from_address(checks.head)[:] = [*head]


def _check_arguments(
    checks: Checks, made: Call, parameters: list[Parameter], arguments: Sequence[object]
) -> int:
    """Gives a bit for each argument that is told by its identity."""
    mask, call = 0, Call(made.is_users)
    for position, (parameter, value) in enumerate(zip(parameters, arguments, strict=True)):
        parameter.bind(value, call, Seen(checks, checks.register(position), value))
        if position < 62 and checks.rows[-1][:3] == (codes.IS, checks.register(position), id(value)):
            mask |= 1 << position
    return mask


def _check_trees(checks: Checks, launch: Launch) -> None:
    # A destroyed tree needs attention, so its own words, which come later, are not read.
    for tree in launch.trees:
        checks.add(codes.IS_CLEAR, ctypes.addressof(tree.attention))


def _enter(table: Table, mask: int, arguments: Sequence[object], checks: Checks, *results: object) -> None:
    """The results are those of a call that has finished, and of one that has stopped early."""
    named = [id(value) for position, value in enumerate(arguments[:62]) if mask >> position & 1]
    key = reduce(codes.mixed, named, 0)
    # The callback runs no Python code, which Ctrl-C could cut short before the dead object's id is forgotten.
    watchers = [weakref.ref(thing, partial(table.pop, key)) for thing in checks.watched]
    entry = checks.head, *results, checks.kept, watchers
    table[key] = (entry, *table.get(key, ()))[:_MOST_UNDER_A_KEY]


def add(kernel: Any, launch: Launch, call: Call, parameters: list[Parameter], arguments: Any) -> None:
    """Give a kernel a shortcut for calls like one that it has just made."""
    try:
        checks = begin(launch, call, len(arguments))
        mask = _check_arguments(checks, call, parameters, arguments)
        checks.keep_apart(launch.spans)
        _check_trees(checks, launch)
        finish(checks, launch, len(arguments))
    except TooUnusual:
        return
    if not kernel.shortcuts:
        kernel.mask = mask
    _enter(kernel.shortcuts, kernel.mask, arguments, checks, launch, Stopped(launch))


def add_lookup(
    lookups: Lookups[F],
    found: F,
    call: Call,
    parameters: list[Parameter],
    arguments: Sequence[object],
    unchanged: Sequence[str],
) -> None:
    """A shortcut with no steps, for calls like one just bound, while these attributes of its trees last."""
    start, count = found.words.buffer_info()
    checks = Checks(len(arguments), list(range(start, start + 8 * count, 8)), on_device=False)
    try:
        check_captures(checks, call)
        mask = _check_arguments(checks, call, parameters, arguments)
        for tree, name in product(call.binding.launch.trees, unchanged):
            part = checks.words([0, 0, 0])
            checks.add(codes.ATTRIBUTE, checks.words([checks.keep(tree)]), part, checks.keep(name))
            checks.add(codes.EQUALS, part, checks.keep(getattr(tree, name)))
        _check_trees(checks, call.binding.launch)
    except TooUnusual:
        return
    _write_head(checks, [len(arguments), codes.THROUGH_PYTHON, 0, 0], [])
    if not lookups.table:
        lookups.mask = mask
    _enter(lookups.table, lookups.mask, arguments, checks, found, None)


def add_steps(table: Table, launch: Launch) -> None:
    """A shortcut that takes no arguments, and runs a launch on the words that its frame has."""
    checks = Checks(0, [], on_device=False)
    _check_trees(checks, launch)
    finish(checks, launch, 0)
    _enter(table, 0, (), checks, launch, Stopped(launch))


class Stopped:
    """What a shortcut gives in place of its launch, if that stopped early."""

    has_aftermath = True

    def __init__(self, launch: Launch) -> None:
        self.launch, self.record = launch, launch.record

    def aftermath(self) -> None:
        self.launch.backend.fail(self.launch)
