"""Routines that were compiled when the package was built. See `sparsefield.building`.

A table holds one target's entries under the keys that the cache would use, and what `recalling` needs to
find them. It counts only beside the very source that made it, so after an edit, or on another kind of
machine, routines compile as kernels do.
"""

from __future__ import annotations

import hashlib
import marshal
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from sparsefield import platform
from sparsefield.files import write_bytes
from sparsefield.runtime.cache import Entry, source_digest
from sparsefield.settings import current

FOLDER = Path(__file__).parent.with_name("building")
SUFFIX = ".routines"
# Each is the best code for a processor that has its features and not those of one before it.
LEVELS = ("avx512", "avx2")
_SEAL = 32
# A routine's name, and its marshalled entry.
Table = dict[bytes, tuple[str, bytes]]
# While the package is being built, this collects what is compiled, and no older table is read.
making: Table | None = None


def _seal(target: str, content: bytes) -> bytes:
    """Of the content, and of all that must be as it was for it to be used."""
    processor = platform.processor() if target == "native" else target
    # The routine that launches kernels knows the size of a Python object's header.
    machine = f"{platform.system()} {processor} {object.__basicsize__}"
    return hashlib.sha256(source_digest() + machine.encode() + content).digest()


def write(target: str, entries: Mapping[bytes, tuple[str, bytes]]) -> None:
    content = marshal.dumps(dict(entries), 4)
    write_bytes(FOLDER / (target + SUFFIX), _seal(target, content) + content)


def read(target: str) -> Table:
    try:
        data = (FOLDER / (target + SUFFIX)).read_bytes()
    except OSError:
        return {}
    return marshal.loads(data[_SEAL:]) if _seal(target, data[_SEAL:]) == data[:_SEAL] else {}


@cache
def _table(instruction_set: str) -> Table:
    if (table := read(instruction_set)) or instruction_set != "native":
        return table
    level = next((level for level in LEVELS if platform.can_run(level)), None)
    return read(level) if level else {}


def find(key: bytes) -> Entry | None:
    found = _table(current().instruction_set).get(key) if making is None else None
    return marshal.loads(found[1]) if found else None


def note(key: bytes, name: str, entry: Entry) -> None:
    if making is not None:
        making[key] = name, marshal.dumps(entry, 4)
