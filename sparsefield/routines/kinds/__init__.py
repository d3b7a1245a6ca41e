"""The kinds of node. Each is one file and one entry here."""

from sparsefield.routines.kinds import base, bitmasked, dense, dynamic, hashed, pointer

KINDS: dict[str, base.Kind] = {
    kind.name: kind
    for kind in (
        dense.Dense(),
        bitmasked.Bitmasked(),
        pointer.Pointer(),
        dynamic.Dynamic(),
        hashed.Hash(),
    )
}
