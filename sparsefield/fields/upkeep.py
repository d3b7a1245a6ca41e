"""The compiled routines that run between a kernel's loops, once for each layout and target."""

from __future__ import annotations

from sparsefield.fields.tree import Tree
from sparsefield.routines import collection, listing
from sparsefield.routines.level import Level
from sparsefield.runtime.backend import backend_for
from sparsefield.runtime.routine import Routine

_COLLECT = {
    "cpu": Routine(collection.collect_serially, is_upkeep=True),
    "cuda": Routine(collection.collect_in_parallel, arch="cuda", is_upkeep=True),
}
_LIST = {
    "cpu": Routine(listing.list_serially, is_upkeep=True),
    "cuda": Routine(listing.list_in_parallel, arch="cuda", is_upkeep=True),
}


def collect(tree: Tree) -> None:
    _COLLECT[tree.settings.arch](tree.layout.levels[0], tree.address)


def list_active(tree: Tree, level: Level, site: int) -> None:
    arch = tree.settings.arch
    _LIST[arch](level, tree.address, backend_for(arch).context, site)


def prepare_listing(tree: Tree, level: Level) -> None:
    _LIST[tree.settings.arch].prepare(level, 0, 0, 0)
