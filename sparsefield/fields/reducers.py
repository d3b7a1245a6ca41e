"""Tells `pickle` and `copy` where our objects are taken apart. `pickling` is loaded at their first use."""

from __future__ import annotations

import copyreg
from functools import partial
from typing import Any

from sparsefield.fields import field, ndarray, nodes
from sparsefield.fields.component import Component
from sparsefield.fields.tree import Tree


def _reduce(name: str, thing: object) -> Any:
    from sparsefield.fields import pickling

    return getattr(pickling, f"reduce_{name}")(thing)


def register() -> None:
    classes: dict[str, list[type]] = {
        "tree": [Tree],
        "component": [Component],
        "node": [nodes.SNode, nodes.Root, nodes.FieldsBuilder],
        "field": field.Field.__subclasses__(),
        "ndarray": [ndarray.Ndarray, *ndarray.Ndarray.__subclasses__()],
    }
    for name, kinds in classes.items():
        for kind in kinds:
            copyreg.pickle(kind, partial(_reduce, name))
