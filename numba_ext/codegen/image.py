"""Linking an x86-64 ELF object into a flat image, so that a later run can load it without LLVM.

The image is the object's code and constants with every relative reference resolved. What is left to
the loader is a list of 64-bit words to fill with addresses: of C functions, or within the image.
"""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from sparsefield.values.positions import align

_CODE_OR_DATA, _SYMBOLS, _RELOCATIONS, _ALLOCATED = 1, 2, 4, 2
_ABSOLUTE, _RELATIVE, _THROUGH_TABLE = (1,), (2, 4), (9, 41, 42)
# `jmp *2(%rip)` and two bytes of padding, followed by the address that it jumps to.
_JUMP = bytes.fromhex("ff2502000000cccc")


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    start: int
    size: int
    link: int
    target: int
    alignment: int
    entry_size: int


class _Linker:
    def __init__(self, elf: bytes) -> None:
        self.elf, self.code = elf, bytearray()
        (table,), (count,) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
        self.sections = [
            _Section(*struct.unpack_from("<IIQQQQIIQQ", elf, table + 64 * k)) for k in range(count)
        ]
        self.starts = {
            number: self._append(self._bytes(section), section.alignment)
            for number, section in enumerate(self.sections)
            if section.kind == _CODE_OR_DATA and section.flags & _ALLOCATED
        }
        self.words: list[tuple[int, str, int]] = []
        self.stubs: dict[Any, int] = {}
        symbols = next(section for section in self.sections if section.kind == _SYMBOLS)
        names = self._bytes(self.sections[symbols.link])
        self.symbols = [
            (
                names[name : names.index(0, name)].decode(),
                self.starts[home] + value if home in self.starts else None,
            )
            for name, _, _, home, value, _ in struct.iter_unpack("<IBBHQQ", self._bytes(symbols))
        ]

    def _bytes(self, section: _Section) -> bytes:
        return self.elf[section.start : section.start + section.size]

    def _append(self, data: bytes, alignment: int) -> int:
        start = align(len(self.code), max(alignment, 1))
        self.code += bytes(start - len(self.code)) + data
        return start

    def _fill(self, place: int, symbol: tuple[str, int | None], addend: int = 0) -> None:
        name, offset = symbol
        self.words.append((place, name, addend) if offset is None else (place, "", offset + addend))

    def _stub(self, symbol: tuple[str, int | None]) -> int:
        if symbol not in self.stubs:
            self.stubs[symbol] = self._append(_JUMP + bytes(8), 16)
            self._fill(self.stubs[symbol] + len(_JUMP), symbol)
        return self.stubs[symbol]

    def relocate(self, section: _Section) -> None:
        for offset, kind, number, addend in struct.iter_unpack("<QIIq", self._bytes(section)):
            place, symbol = self.starts[section.target] + offset, self.symbols[number]
            if kind in _ABSOLUTE:
                self._fill(place, symbol, addend)
                continue
            if kind in _THROUGH_TABLE:
                destination = self._stub(symbol) + len(_JUMP)
            elif kind in _RELATIVE:
                destination = self._stub(symbol) if symbol[1] is None else symbol[1]
            else:
                raise NotImplementedError(f"ELF relocation {kind} against {symbol[0]!r}")
            struct.pack_into("<i", self.code, place, destination + addend - place)


def link(elf: bytes) -> tuple[bytes, list[tuple[int, str, int]], dict[str, int]]:
    """The bytes, the words to fill as `(place, C function or "", addend)`, and the symbols' offsets."""
    linker = _Linker(elf)
    for section in linker.sections:
        if section.kind == _RELOCATIONS and section.target in linker.starts:
            linker.relocate(section)
    return bytes(linker.code), linker.words, {name: at for name, at in linker.symbols if at is not None}
