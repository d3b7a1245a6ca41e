"""The compiled routines that run between a kernel's loops, once for each layout and target.

On the host they have a serial form, and a parallel one that takes three times as long to compile. That one
is used with over two threads, once a pool has grown large.
"""

from __future__ import annotations

from typing import Any, Protocol

from sparsefield.dtypes import i64
from sparsefield.routines import collection, device_collection, device_listing, listing
from sparsefield.routines.layout import Layout
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import BLOCKS
from sparsefield.routines.pools import entry_of
from sparsefield.runtime.backend import backend_for
from sparsefield.runtime.memory import host
from sparsefield.runtime.routine import Routine
from sparsefield.settings import Settings

_LARGE = 4096
_COLLECT = {
    "cpu": Routine(collection.collect_serially, is_upkeep=True),
    "threads": Routine(collection.collect_on_host, is_upkeep=True),
    "cuda": Routine(device_collection.collect_in_parallel, arch="cuda", is_upkeep=True),
}
_LIST = {
    "cpu": Routine(listing.list_serially, is_upkeep=True),
    "threads": Routine(listing.list_on_host, is_upkeep=True),
    "cuda": Routine(device_listing.list_in_parallel, arch="cuda", is_upkeep=True),
}


class Tree(Protocol):
    """What these need of one."""

    address: int
    layout: Layout
    settings: Settings


def _form(tree: Tree, listed: Level | None) -> tuple[str, list[int]]:
    """For a listing or a collection. It holds while the words at some addresses are zero."""
    if tree.settings.arch != "cpu" or tree.settings.threads <= 2:
        return tree.settings.arch, []
    if listed is None:
        pools, blocks = [pool for level in tree.layout.pooled for pool, _ in level.pools], _LARGE
    else:
        pools = [] if listed.enclosure.is_root else [listed.enclosure.pool]
        blocks = _LARGE // listing.sources_each(listed)
    # A pool has the address of the segment with this id only once it has grown so far.
    words = [tree.address + pool + BLOCKS + entry_of(max(blocks, 1)) for pool in pools]
    return ("threads", []) if blocks <= 1 or any(host.load(i64, word) for word in words) else ("cpu", words)


def collect(tree: Tree) -> None:
    _COLLECT[_form(tree, None)[0]](tree.layout.levels[0], tree.address)


def list_active(tree: Tree, level: Level, site: int) -> None:
    _LIST[_form(tree, level)[0]](level, tree.address, backend_for(tree.settings.arch).context, site)


def listing_step(tree: Tree, level: Level, site: int) -> tuple[Any, Any, list[int]]:
    """`list_active` for native code: a function, its frame, and words that are zero while it is the best."""
    form, words = _form(tree, level)
    return *_LIST[form].bound(level, tree.address, backend_for("cpu").context, site), words


def collection_step(tree: Tree) -> tuple[Any, Any, list[int]]:
    form, words = _form(tree, None)
    return *_COLLECT[form].bound(tree.layout.levels[0], tree.address), words


def prepare_listing(tree: Tree, level: Level) -> None:
    _LIST[_form(tree, level)[0]].prepare(level, 0, 0, 0)
