"""Scattered adds without atomics. Each thread has a table, with a part for each of four modules.

One of `mirrors`, `line_shadows` and `block_shadows` keeps a thread's sums until the loop ends. With the last
two, `scatter_claims` lets it add in place where no other thread does.
"""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import hot
from sparsefield.routines import block_shadows, line_shadows, mirrors, scatter_claims
from sparsefield.tracing.context import TABLES

TABLE = scatter_claims.SUMS + scatter_claims.ROOM + 4096
# In the spare end of a table: the frame that `merge` is called with, and in the first table its address.
FRAME, MERGER = TABLE - 256, TABLE - 512


@hot
def table_of(_: None, context: int, worker: int, is_alone: int, iterations: int, adds: int) -> int:
    """At the start of a share. A thread that alone touches the real memory needs no table, and gets 0."""
    if is_alone != 0:
        return 0
    first = raw.load(i64, context + TABLES)
    scatter_claims.start_share(first + worker * TABLE, first, worker)
    line_shadows.start_share(first + worker * TABLE, iterations, adds)
    return first + worker * TABLE


@hot
def end_share(_: None, table: int, has_blocks: int) -> int:
    if table != 0:
        scatter_claims.stop_adding_in_place(table)
        if has_blocks:
            block_shadows.empty_ring(None, table)
    return 0


def merge(tables: int, part: int, parts: int, stage: int) -> None:
    """Add one part of every table to memory: its odd lines in stage 1, and all else in stage 0.

    Then the table with the part's own number is made ready for the next loop.
    """
    for thread in range(parts):
        line_shadows.merge(tables + thread * TABLE, part, parts, stage)
        if stage == 0:
            block_shadows.merge(tables + thread * TABLE, part, parts)
            mirrors.merge(tables + thread * TABLE, part, parts)
    if stage == 1:
        _forget_slots(tables + part * TABLE)


def _forget_slots(table: Any) -> None:
    for module in (scatter_claims, line_shadows, block_shadows, mirrors):
        module.forget(table)
