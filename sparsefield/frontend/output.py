"""Sending the numbers of a printed line to Python: `site, count, values...` in 64-bit words."""

from __future__ import annotations

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold
from sparsefield.frontend.markers import static
from sparsefield.tracing.context import LINES, LINES_ROOM, PRINTER, SENT


@cold
def send(_: None, context: int, site: int, *values: int) -> int:
    """The host prints at once. The device keeps its lines until the next wait, as far as they fit."""
    size, line = 16 + 8 * len(values), 0
    if static(raw.on_device()):
        start = raw.fetch("add", i64, context + SENT, size)
        if start + size <= raw.load(i64, context + LINES_ROOM):
            line = raw.load(i64, context + LINES) + start
    else:
        line = raw.extern("malloc", size)
    if line != 0:
        for position, word in static(enumerate([site, len(values), *values])):
            raw.store(i64, line + 8 * position, word)
        if static(not raw.on_device()):
            raw.call(raw.load(i64, context + PRINTER), line)
            raw.extern("free", line)
    return 0
