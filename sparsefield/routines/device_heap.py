"""Taking device memory inside a kernel, from the heap that all sparse trees share.

The heap is a table of free ranges, which the host keeps (see `runtime.device_heap`). A tree has an *account*
that logs what it has carved from them, so that the host can take it back when the tree goes. Memory that a
kernel needs only for a while is borrowed, and waits in the account's lists for the next borrower.
"""

from __future__ import annotations

from sparsefield.dtypes import i32, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, func

# The byte offset of its account's address in a tree's header.
ACCOUNT = 272
# Byte offsets in an account. The log is pairs of a start and a size. IDLE and BATCH have a word for each
# power of two: the first idle piece of that size, and how many such pieces were last carved at once.
RANGES, LOGGED, LOG_ROOM, LOCK, IDLE, BATCH, LOG = 0, 8, 16, 24, 64, 576, 1088
ALIGNMENT = 128
# Before borrowed memory lie its account and power of two while it is lent, and the next piece while idle.
_LABEL = 16


def _account(tree: int) -> int:
    """Read at each use. A kernel that may activate needs its own registers and all that `carve` holds."""
    return raw.load(i64, tree + ACCOUNT, "monotonic")  # type: ignore[no-any-return]


@cold
def carve(_: None, tree: int, size: int, spare: int) -> int:
    """Zeroed memory that lives as long as the tree, with `spare` bytes left free after it. Or 0."""
    rounded, number = (size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT, i32(1)
    while number <= raw.load(i64, raw.load(i64, _account(tree) + RANGES)):
        free = raw.load(i64, _account(tree) + RANGES) + 16 * number
        start = raw.load(i64, free, "monotonic")
        if start + rounded + spare > raw.load(i64, free + 8):
            number += i32(1)
        elif raw.swap_if(i64, free, start, start + rounded) == start:
            account = _account(tree)
            line = raw.fetch("add", i64, account + LOGGED, 1)
            if line < raw.load(i64, account + LOG_ROOM):
                raw.store(i64, account + LOG + 16 * line, start)
                raw.store(i64, account + LOG + 16 * line + 8, rounded)
            return start
    return 0


@func
def _lock(account: int) -> None:
    while raw.swap_if(i64, account + LOCK, 0, 1) != 0:
        raw.pause()


@func
def _shelve(account: int, power: int, piece: int) -> None:
    raw.store(i64, piece, raw.load(i64, account + IDLE + 8 * power))
    raw.store(i64, account + IDLE + 8 * power, piece)


@cold
def borrow(_: None, tree: int, size: int) -> int:
    """Memory to `give_back`, which is not zeroed. Or 0."""
    account, power = raw.load(i64, tree + ACCOUNT), 64 - raw.leading_zeros(size + _LABEL - 1)
    _lock(account)
    if raw.load(i64, account + IDLE + 8 * power) == 0:
        count = max(2 * raw.load(i64, account + BATCH + 8 * power), 1)
        start = carve(None, tree, count << power, 0)
        if start != 0:
            raw.store(i64, account + BATCH + 8 * power, count)
            for index in range(count):
                _shelve(account, power, start + (index << power))
    piece = raw.load(i64, account + IDLE + 8 * power)
    if piece != 0:
        raw.store(i64, account + IDLE + 8 * power, raw.load(i64, piece))
        raw.store(i64, piece, account)
        raw.store(i64, piece + 8, power)
        piece += _LABEL
    raw.store(i64, account + LOCK, 0, "release")
    return piece


@cold
def give_back(_: None, memory: int) -> int:
    if memory != 0:
        account = raw.load(i64, memory - _LABEL)
        _lock(account)
        _shelve(account, raw.load(i64, memory - 8), memory - _LABEL)
        raw.store(i64, account + LOCK, 0, "release")
    return 0
