"""Linked records of 64-bit words in a pool that grows: the stacks of loops, and the logs of a tape.

On the host each thread takes records from its own chain of chunks. On the device all take them from one
arena. A record's first word is its link. Iterations that share a thread may interleave, as in vector lanes.
"""

from __future__ import annotations

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, func, hot
from sparsefield.frontend.markers import static
from sparsefield.routines import faults
from sparsefield.routines.pools import MEMORY, has_run_out

# Byte offsets in a pool: the chain of tables, and then a part for each thread.
TABLES, PARTS, PART = 0, 128, 128
# Byte offsets in a part. `FIRST` heads the chain of chunks, and `USERS` counts the stacks in use.
NEXT, END, FIRST, CURRENT, USERS = 0, 8, 16, 24, 32
CHUNK = 1 << 18


@cold
def _next_chunk(_: None, part: int, context: int, site: int) -> int:
    link = raw.load(i64, part + CURRENT)
    if link == 0:
        link = part + FIRST
    if raw.load(i64, link) == 0 and not has_run_out(context):
        raw.store(i64, link, raw.extern("calloc", 1, CHUNK))
    chunk = raw.load(i64, link)
    if chunk == 0:
        faults.record(None, context, MEMORY, site, CHUNK, 0)
        return 0
    raw.store(i64, part + CURRENT, chunk)
    raw.store(i64, part + END, chunk + CHUNK)
    return chunk + 8


@func
def _room(pool: int, context: int, site: int, worker: int, size: int) -> int:
    """The address of `size` new bytes, or 0 after a fault."""
    address = 0
    if static(raw.on_device()):
        address = raw.fetch("add", i64, pool + PARTS + NEXT, size)
        if address + size > raw.load(i64, pool + PARTS + END):
            faults.record(None, context, MEMORY, site, size, 1)
            address = 0
    else:
        part = pool + PARTS + worker * PART
        address = raw.load(i64, part + NEXT)
        if address + size > raw.load(i64, part + END):
            address = _next_chunk(None, part, context, site)
        if address != 0:
            raw.store(i64, part + NEXT, address + size)
    return address


@hot
def push(_: None, pool: int, context: int, site: int, worker: int, link: int, *words: int) -> int:
    """A new record that links to `link`. If there is no room, that is a fault and `link` is returned."""
    record = _room(pool, context, site, worker, 8 + 8 * len(words))
    if record == 0:
        return link
    raw.store(i64, record, link)
    for position, given in static(enumerate(words)):
        raw.store(i64, record + 8 + 8 * position, given)
    return record


@hot
def follow(_: None, pool: int, context: int, site: int, worker: int, last: int, *words: int) -> int:
    """A new record that `last` links to."""
    record = push(None, pool, context, site, worker, last, *words)
    if last != 0:
        raw.store(i64, last, record)
    return record


@hot
def word(_: None, address: int, position: int) -> int:
    """Address 0, which a fault leaves, reads as zeros."""
    if address == 0:
        return 0
    return raw.load(i64, address + 8 * position)


@cold
def table(_: None, pool: int, context: int, site: int, worker: int, count: int) -> int:
    """A word for the number of tickets given out, and `count` more. Only serial code asks for one."""
    address = 0
    if static(raw.on_device()):
        address = _room(pool, context, site, worker, 8 + 8 * count)
        if address != 0:
            raw.store(i64, address, 0)
    else:
        address = raw.extern("calloc", count + 2, 8)
        if address == 0:
            faults.record(None, context, MEMORY, site, 8 * count, 0)
        else:
            raw.store(i64, address, raw.load(i64, pool + TABLES))
            raw.store(i64, pool + TABLES, address)
            address += 8
    return address


@hot
def slot(_: None, slots: int, position: int) -> int:
    """The address of a table's slot. A negative position takes the next ticket."""
    if slots == 0:
        return 0
    if position < 0:
        return slots + 8 + 8 * raw.fetch("add", i64, slots, 1)  # type: ignore[no-any-return]
    return slots + 8 + 8 * position


@hot
def count_users(_: None, pool: int, context: int, site: int, worker: int, change: int) -> int:
    """When a thread's last stack has been used up, its chunks are free again."""
    if static(not raw.on_device()):
        part = pool + PARTS + worker * PART
        users = raw.load(i64, part + USERS) + change
        raw.store(i64, part + USERS, users)
        first = raw.load(i64, part + FIRST)
        if users == 0 and first != 0:
            raw.store(i64, part + CURRENT, first)
            raw.store(i64, part + NEXT, first + 8)
            raw.store(i64, part + END, first + CHUNK)
    return 0


@hot
def matrix_entry(_: None, matrix: int, row: int, column: int) -> int:
    """The bits of an f64 entry, or 0. `matrix` has the rows, and the addresses of three 64-bit CSR arrays."""
    if matrix == 0 or row < 0 or row >= raw.load(i64, matrix):
        return 0
    starts, columns = raw.load(i64, matrix + 8) + 8 * row, raw.load(i64, matrix + 16)
    low, high = raw.load(i64, starts), raw.load(i64, starts + 8)
    while low < high:
        middle = (low + high) >> 1
        found = raw.load(i64, columns + 8 * middle)
        if found == column:
            return raw.load(i64, raw.load(i64, matrix + 24) + 8 * middle)
        if found < column:
            low = middle + 1
        else:
            high = middle
    return 0
