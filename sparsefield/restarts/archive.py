"""A checkpoint's file: a ZIP of `.npy` arrays with a manifest. docs/restarts.md describes the format."""

from __future__ import annotations

import io
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np
from numpy.lib import format as npy

from sparsefield.files import FileName, replacing

FORMAT, VERSION, MANIFEST = "sparsefield checkpoint", 1, "manifest.json"
# What JSON gives.
Entry = dict[str, Any]
_HEADERS: dict[tuple[int, int], Callable[..., Any]] = {
    (1, 0): npy.read_array_header_1_0,
    (2, 0): npy.read_array_header_2_0,
}
# What `zipfile` raises for one wrong byte or another.
_BROKEN = zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, OverflowError


class Damaged(ValueError):
    """A file does not hold what its manifest says."""


class Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.manifest: Entry = {"format": FORMAT, "version": VERSION}

    def add(self, array: np.ndarray) -> str:
        """Store an array, and give its name."""
        name = str(len(self._archive.filelist))
        with self._archive.open(f"{name}.npy", "w", force_zip64=True) as member:
            array = np.require(array, requirements="C")
            header = npy.header_data_from_array_1_0(array)
            # A byte view is written in one piece, where `write_array` would copy it.
            npy.write_array_header_2_0(member, header)
            member.write(array.reshape(-1).view(np.uint8).data)
        return name


@contextmanager
def writing(path: FileName) -> Iterator[Writer]:
    """The file is on the disk before it takes the place of the last one."""
    with replacing(path) as draft, draft.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            yield (writer := Writer(archive))
            archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(writer.manifest, indent=1))
        file.flush()
        if draft.is_file():
            os.fsync(file.fileno())


class Reader:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        if MANIFEST not in archive.namelist():
            raise Damaged(f"it has no {MANIFEST}")
        self.manifest: Entry = json.loads(self._bytes(MANIFEST))

    def _bytes(self, name: str) -> bytes:
        """They have passed their checksum."""
        try:
            return self._archive.read(name)
        except _BROKEN as error:
            raise Damaged(f"{name} cannot be read ({error or 'it ends early'})") from None

    def array(
        self, name: str, dtype: np.dtype | None = None, shape: tuple[int, ...] | None = None
    ) -> np.ndarray:
        """A read-only array, which must have this type and shape where they are given."""
        content = self._bytes(f"{name}.npy")
        stream = io.BytesIO(content)
        found_shape, is_fortran, found = _HEADERS[npy.read_magic(stream)](stream)
        if (dtype is not None and found != dtype) or shape not in (None, found_shape):
            raise Damaged(f"{name}.npy is {found} of shape {found_shape}, and not {dtype} of shape {shape}")
        flat = np.frombuffer(content, found, prod(found_shape), stream.tell())
        return np.require(
            flat.reshape(found_shape, order="F" if is_fortran else "C"), requirements=["C", "A"]
        )


@contextmanager
def reading(path: FileName) -> Iterator[Reader]:
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
        except _BROKEN as error:
            raise Damaged(f"it is cut short, or is no ZIP archive ({error})") from None
        with archive:
            yield Reader(archive)
