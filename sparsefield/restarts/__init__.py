"""`save` and `restore`: checkpoints, from which a run goes on as if it had not stopped."""

from __future__ import annotations

import operator
import os
from typing import Any

import numpy as np

from sparsefield.fields.recorded import recorded
from sparsefield.files import FileName
from sparsefield.restarts import archive
from sparsefield.restarts.archive import Damaged, Entry, Reader, Writer
from sparsefield.restarts.kinds import Mismatch, Part, Sets, Step, parts_of
from sparsefield.runtime import stream, uninterrupted
from sparsefield.runtime.backend import launching
from sparsefield.runtime.lifecycle import sync
from sparsefield.tracing.program import require_python

_PLAIN = bool, int, float, str, type(None), np.number, np.bool_
Objects = dict[str, dict[str, Part]]


def _save_value(value: object, writer: Writer) -> Entry:
    """A NumPy number keeps its type, on which the bits of a sum depend."""
    is_numpy = isinstance(value, np.number | np.bool_)
    return {"array": writer.add(np.asarray(value))} if is_numpy else {"value": value}


@recorded("show")
def save(path: FileName, /, **objects: object) -> None:
    """Write a checkpoint of fields, arrays, sparse matrices, numbers and strings, and of the random stream.

    The file that was at `path` stays whole until the new one is.
    """
    require_python("save")
    values = {name: thing for name, thing in objects.items() if isinstance(thing, _PLAIN)}
    stored = {name: parts_of(name, thing) for name, thing in objects.items() if name not in values}
    sets: Sets = {}
    sync()
    with archive.writing(path) as writer, stream.held() as position:
        writer.manifest["random"] = position._asdict()
        writer.manifest["values"] = {name: _save_value(value, writer) for name, value in values.items()}
        writer.manifest["objects"] = {
            name: {title: {"layout": part.layout, **part.save(writer, sets)} for title, part in parts.items()}
            for name, parts in stored.items()
        }


def _require_version(manifest: Entry) -> None:
    if manifest["format"] != archive.FORMAT:
        raise Damaged(f"its format is {manifest['format']!r}")
    if manifest["version"] > archive.VERSION:
        raise Mismatch(
            f"it has format version {manifest['version']}, and this sparsefield reads up to version "
            f"{archive.VERSION}; upgrade sparsefield"
        )


def _load_part(title: str, part: Part, entry: Entry, reader: Reader, sets: Sets) -> Step:
    saved = entry["layout"]
    for key in {**part.layout, **saved}:
        if saved.get(key) != part.layout.get(key):
            raise Mismatch(
                f"{title} was saved with {key} {saved.get(key)}, and here has {part.layout.get(key)}"
            )
    try:
        return part.load(entry, reader, sets)
    except Mismatch as error:
        raise Mismatch(f"{title} {error}") from None


def _load(reader: Reader, objects: Objects) -> tuple[list[Step], dict[str, Any]]:
    """Read and check everything. Gives the steps that put it in place, and the plain values."""
    manifest, sets, steps = reader.manifest, Sets(), list[Step]()
    _require_version(manifest)
    for name, parts in objects.items():
        if name not in manifest["objects"]:
            raise Mismatch(f"it has no field, array or matrix named {name}; it has {[*manifest['objects']]}")
        if set(entries := manifest["objects"][name]) != set(parts):
            raise Mismatch(f"{name} was saved as {[*entries]}, and here is made of {[*parts]}")
        steps += [_load_part(title, part, entries[title], reader, sets) for title, part in parts.items()]
    position = stream.Position(*(operator.index(manifest["random"][key]) for key in stream.Position._fields))
    values = {
        name: reader.array(entry["array"], shape=())[()] if "array" in entry else entry["value"]
        for name, entry in manifest["values"].items()
    }

    def activate() -> None:
        # Each field has named its levels from the top down.
        for (tree, _), (_, cells) in sets.items():
            cells.restore(tree)

    return [activate, *steps, lambda: stream.move_to(position)], values


@recorded("refuse")
def restore(path: FileName, /, **objects: object) -> dict[str, Any]:
    """Give these objects, and the random stream, what `save` wrote. Returns its numbers and strings.

    A damaged file, or one of another layout, raises `ValueError` before anything is changed.
    """
    require_python("restore")
    for name, thing in objects.items():
        if isinstance(thing, _PLAIN):
            raise TypeError(
                f"{name} cannot be changed in place; leave it out, and use restore(...)[{name!r}]"
            )
    wanted = {name: parts_of(name, thing) for name, thing in objects.items()}
    sync()
    try:
        with archive.reading(path) as reader:
            steps, values = _load(reader, wanted)
    except Mismatch as error:
        raise ValueError(f"cannot restore {os.fspath(path)}: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        cause = error if isinstance(error, ValueError) else f"its manifest is wrong ({error!r})"
        raise ValueError(f"{os.fspath(path)} is damaged, or is not a checkpoint: {cause}") from None
    with launching:
        uninterrupted.run(lambda: [step() for step in steps])
    return values
