"""Compiled code on disk, keyed on the traced program and on everything that turns it into code.

An entry is a checksum and a marshalled dict, written under a temporary name and then renamed. Anything
wrong with the folder or an entry only means compiling again.
"""

from __future__ import annotations

import contextlib
import hashlib
import marshal
import os
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import llvmlite

from sparsefield import platform
from sparsefield.settings import current

# Code and what goes with it, in types that `marshal` can write.
Entry = dict[str, Any]
SIZE_LIMIT = 512 << 20
_SUFFIX = ".kernel"
_CHECKSUM = 32
_APART = "numba_ext", "linalg"


def folder() -> Path:
    chosen = current().cache_path or os.environ.get("SPARSEFIELD_CACHE_DIR")
    if chosen:
        return Path(os.path.expanduser(chosen))
    return platform.cache_home() / "sparsefield"


def _location(package: str) -> Path:
    spec: Any = find_spec(package)
    return Path(spec.submodule_search_locations[0])


def _sources() -> list[str]:
    """Every source file, in the same order for a wheel as for a checkout, where two folders lie apart."""
    found: list[str] = []
    for package in ("sparsefield", *(f"sparsefield.{name}" for name in _APART)):
        for parent, folders, names in os.walk(_location(package)):
            skipped = ("__pycache__", *(() if found else _APART))
            folders[:] = sorted(name for name in folders if name not in skipped)
            found += [os.path.join(parent, name) for name in sorted(names) if name.endswith(".py")]
    return found


@cache
def source_digest() -> bytes:
    digest = hashlib.sha256()
    for path in _sources():
        with open(path, "rb", buffering=0) as source:
            digest.update(source.read())
    return digest.digest()


@cache
def compiler_digest() -> bytes:
    """Of all that can change generated code: our source, the libraries' versions and the processor."""
    versions = repr((llvmlite.__version__, sys.version_info[:2], platform.processor())).encode()
    return hashlib.sha256(
        versions + (_location("numba") / "_version.py").read_bytes() + source_digest()
    ).digest()


def _path(key: bytes) -> Path:
    return folder() / (hashlib.sha256(compiler_digest() + key).hexdigest()[:40] + _SUFFIX)


def read(key: bytes) -> Entry | None:
    path = _path(key)
    try:
        data = path.read_bytes()
    except OSError:
        return None
    if hashlib.sha256(key + data[_CHECKSUM:]).digest() != data[:_CHECKSUM]:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return marshal.loads(data[_CHECKSUM:])  # type: ignore[no-any-return]


def write(key: bytes, entry: Entry) -> None:
    path, data = _path(key), marshal.dumps(entry)
    # A draft has an entry's suffix, so that one left by a killed process is evicted in its turn.
    draft = path.with_suffix(f".{os.urandom(6).hex()}{_SUFFIX}")
    with contextlib.suppress(OSError):
        # Entries are run as code, so nobody else may write here.
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        try:
            draft.write_bytes(hashlib.sha256(key + data).digest() + data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        # Listing a full cache takes a while, so only one write in sixteen does it.
        if path.name.startswith("0"):
            evict(SIZE_LIMIT)


def entries() -> list[tuple[float, int, Path]]:
    """The time of last use, the size and the path of each entry."""
    found = []
    for path in folder().glob("*" + _SUFFIX):
        with contextlib.suppress(OSError):
            status = path.stat()
            found.append((status.st_mtime, status.st_size, path))
    return found


def evict(limit: int) -> None:
    """Remove the least recently used entries until the rest fit in `limit` bytes."""
    total = 0
    for _, size, path in sorted(entries(), reverse=True):
        total += max(size, 1)
        if total > limit:
            path.unlink(missing_ok=True)
