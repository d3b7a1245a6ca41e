"""Matrix Market files, through `scipy.io`."""

from __future__ import annotations

import bz2
import gzip
import io
import itertools
import os
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from sparsefield.files import replacing
from sparsefield.linalg.csr.storage import MAX_INDEX, Csr

BANNER = "%%MatrixMarket matrix coordinate real general"
OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
_WORDS = (
    ("matrix",),
    ("coordinate", "array"),
    ("real", "double", "integer", "unsigned-integer", "pattern"),
    ("general", "symmetric", "skew-symmetric", "hermitian"),
)

# SciPy stops reading a line where it stops making sense, so that "1,5" and "1.5D3" would pass as
# 1 and 1.5. These say what a line of entries must be.
_INDEX = r"\d++[ \t]++\d++"
_NUMBER = {
    "real": r"[-+]?+(?:(?:\d++\.?+\d*+|\.\d++)(?:e[-+]?+\d++)?+|inf(?:inity)?+|nan)",
    "integer": r"[-+]?+\d++",
}


def write(filename: str | os.PathLike[str], a: Csr) -> None:
    import scipy.io

    # Widening is exact, and makes the file read back the same in either dtype.
    content = io.BytesIO()
    scipy.io.mmwrite(content, a.to_scipy().astype(np.float64), symmetry="general")
    with replacing(filename) as draft, _open(draft, "wb") as file:
        file.write(content.getbuffer())


def read(filename: str | os.PathLike[str]) -> Any:
    """The file's matrix as a SciPy sparse array."""
    with _open(filename, "rt", encoding="utf-8-sig", errors="replace") as file:
        try:
            return _parse(file.read())
        except (ValueError, OverflowError, EOFError, OSError, zlib.error) as error:
            raise ValueError(f"cannot read {os.fspath(filename)} as Matrix Market: {error}") from error


def _parse(text: str) -> Any:
    import scipy.io
    import scipy.sparse

    banner = text[:200].partition("\n")[0]
    if not re.fullmatch(r"\s*%+MatrixMarket(\s+[\w-]+){4}\s*", banner, re.ASCII):
        raise ValueError(f"line 1 is {banner!r}; expected a banner such as {BANNER!r}")
    kind, layout, field, symmetry = banner.lower().split()[1:]
    if field == "complex":
        raise ValueError("line 1 says that it is complex, and sparse matrices hold real numbers")
    for word, known in zip((kind, layout, field, symmetry), _WORDS, strict=True):
        if word not in known or (word, layout) == ("pattern", "array"):
            raise ValueError(
                f"line 1 has {word!r}; expected one of {', '.join(w for w in known if w != word)}"
            )
    body = _Body(text)
    rows, columns, count = _sizes(body, layout, symmetry)
    _check_entries(body, layout, field)
    if (found := body.count()) != count:
        cause = "it is truncated" if found < count else f"line {body.line_of(count)} is one too many"
        raise ValueError(f"line {body.size_line} promises {count} entries and {found} follow: {cause}")
    if count == 0:
        return scipy.sparse.csr_array((rows, columns))
    # SciPy refuses a number that begins with a plus sign.
    content = (text.replace("+", "") + "\n").encode()
    entries = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(content)), dtype=np.float64)
    if symmetry != "general" and layout == "coordinate":
        _check_one_triangle(body, entries, count, symmetry)
    return entries.tocsr()


class _Body:
    """What follows the line of sizes."""

    def __init__(self, text: str) -> None:
        header = re.match(r"(?:[ \t]*+(?:%.*+)?+\n)*+(.*+)\n?+", text)
        assert header is not None
        self.text, self.start, self.sizes = text, header.end(), header[1]
        self.size_line = self.line_at(header.start(1))

    def line_at(self, position: int) -> int:
        return self.text.count("\n", 0, position) + 1

    def count(self) -> int:
        """The lines that are not blank."""
        blank = re.compile(r"\n[ \t]*+(?=\n|\Z)").findall(self.text, self.start - 1)
        return self.text.count("\n", self.start - 1) - len(blank)

    def line_of(self, entry: int) -> int:
        entries = re.compile(r"\S.*+").finditer(self.text, self.start)
        return self.line_at(next(itertools.islice(entries, entry, None)).start())


def _sizes(body: _Body, layout: str, symmetry: str) -> tuple[int, int, int]:
    """Rows, columns, and the entries that must follow."""
    names = ("rows", "columns", "entries")[: 2 + (layout == "coordinate")]
    if not re.fullmatch(rf"\s*\+?\d{{1,30}}(\s+\+?\d{{1,30}}){{{len(names) - 1}}}\s*", body.sizes, re.ASCII):
        raise ValueError(
            f"line {body.size_line} is {body.sizes[:80]!r}; expected the numbers of {', '.join(names)}"
        )
    rows, columns, *given = map(int, body.sizes.split())
    if max(rows, columns) > MAX_INDEX:
        raise ValueError(f"line {body.size_line} says {rows} x {columns}; the limit is {MAX_INDEX} each way")
    if symmetry == "general":
        return rows, columns, given[0] if given else rows * columns
    if rows != columns:
        raise ValueError(f"line {body.size_line} says {rows} x {columns}, but a {symmetry} matrix is square")
    return (
        rows,
        columns,
        given[0] if given else rows * (rows + (-1 if symmetry.startswith("skew") else 1)) // 2,
    )


def _check_one_triangle(body: _Body, entries: Any, count: int, symmetry: str) -> None:
    """SciPy gives the file's own entries first, and then their mirror images."""
    rows, columns = entries.row[:count].astype(np.int64), entries.col[:count].astype(np.int64)
    if symmetry.startswith("skew") and (wrong := (rows == columns) & (entries.data[:count] != 0)).any():
        raise ValueError(
            f"line {body.line_of(int(wrong.argmax()))} is on the diagonal of a {symmetry} matrix"
        )
    is_repeat = np.ones(count, bool)
    is_repeat[
        np.unique(np.maximum(rows, columns) << 32 | np.minimum(rows, columns), return_index=True)[1]
    ] = False
    if is_repeat.any():
        raise ValueError(
            f"it is {symmetry} but line {body.line_of(int(is_repeat.argmax()))} gives an entry again; "
            'keep one triangle, or declare it "general"'
        )


def _open(filename: str | os.PathLike[str], mode: str, **options: str) -> Any:
    return OPENERS.get(Path(filename).suffix.lower(), open)(filename, mode, **options)


def _check_entries(body: _Body, layout: str, field: str) -> None:
    number = _NUMBER["integer" if field.endswith("integer") else "real"]
    if layout == "array":
        entry, form = number, f"one {field} value"
    elif field == "pattern":
        # Some published files carry a third column all the same. As in SciPy, it is ignored.
        entry, form = rf"{_INDEX}(?:[ \t]++{number})?+", "a row and a column"
    else:
        entry, form = rf"{_INDEX}[ \t]++{number}", f"a row, a column and one {field} value"
    lines = re.compile(rf"(?:[ \t]*+(?:{entry})?+[ \t]*+(?:\n|\Z))*+", re.ASCII | re.IGNORECASE)
    if (good := lines.match(body.text, body.start)) and good.end() < len(body.text):
        line = body.text[good.end() : good.end() + 80].partition("\n")[0]
        raise ValueError(
            f"line {body.line_at(good.end())} is {line!r}; expected {form}, with numbers written as in -1.5e3"
        )
