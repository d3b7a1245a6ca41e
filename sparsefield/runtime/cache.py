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

SIZE_LIMIT = 512 << 20
_SUFFIX = ".kernel"
_CHECKSUM = 32


def folder() -> Path:
    chosen = current().cache_path or os.environ.get("SPARSEFIELD_CACHE_DIR")
    if chosen:
        return Path(os.path.expanduser(chosen))
    return platform.cache_home() / "sparsefield"


def _location(package: str) -> Path:
    spec: Any = find_spec(package)
    return Path(spec.submodule_search_locations[0])


def _sources() -> list[str]:
    """Every source file of the package. Two of its folders lie elsewhere in a checkout."""
    found: set[str] = set()
    for package in ("sparsefield", "sparsefield.numba_ext", "sparsefield.linalg"):
        for parent, folders, names in os.walk(_location(package).resolve()):
            folders[:] = [name for name in folders if name != "__pycache__"]
            found.update(os.path.join(parent, name) for name in names if name.endswith(".py"))
    return sorted(found)


@cache
def compiler_digest() -> bytes:
    """Of all that can change generated code: our source, the libraries' versions and the processor."""
    digest = hashlib.sha256(repr((llvmlite.__version__, sys.version_info[:2], platform.processor())).encode())
    for path in [str(_location("numba") / "_version.py"), *_sources()]:
        with open(path, "rb", buffering=0) as source:
            digest.update(source.read())
    return digest.digest()


def _path(key: bytes) -> Path:
    return folder() / (hashlib.sha256(compiler_digest() + key).hexdigest()[:40] + _SUFFIX)


def read(key: bytes) -> dict[str, Any] | None:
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


def write(key: bytes, entry: dict[str, Any]) -> None:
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
