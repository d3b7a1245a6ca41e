"""Matrix Market files, through `scipy.io`."""

from __future__ import annotations

import bz2
import gzip
import io
import os
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from sparsefield.files import replacing
from sparsefield.linalg.csr.storage import Csr

BANNER = "%%MatrixMarket matrix coordinate real general"
OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}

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
    # SciPy refuses a number that begins with a plus sign.
    content = (text.replace("+", "") + "\n").encode()
    layout, field, symmetry = scipy.io.mminfo(io.BytesIO(content))[3:]
    if field == "complex":
        raise ValueError("it is complex, and sparse matrices hold real numbers")
    _check_entries(text, layout, field)
    entries = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(content)), dtype=np.float64)
    matrix = entries.tocsr()
    if symmetry != "general" and matrix.nnz < entries.nnz:
        raise ValueError(
            f'it is {symmetry} but gives an entry twice; keep one triangle, or declare it "general"'
        )
    return matrix


def _open(filename: str | os.PathLike[str], mode: str, **options: str) -> Any:
    return OPENERS.get(Path(filename).suffix.lower(), open)(filename, mode, **options)


def _check_entries(text: str, layout: str, field: str) -> None:
    number = _NUMBER["integer" if field.endswith("integer") else "real"]
    if layout == "array":
        entry, form = number, f"one {field} value"
    elif field == "pattern":
        # Some published files carry a third column all the same. As in SciPy, it is ignored.
        entry, form = rf"{_INDEX}(?:[ \t]++{number})?+", "a row and a column"
    else:
        entry, form = rf"{_INDEX}[ \t]++{number}", f"a row, a column and one {field} value"
    header = r"(?:[ \t]*+(?:%.*+)?+\n)*+.*+\n?+"
    good = re.match(rf"{header}(?:[ \t]*+(?:{entry})?+[ \t]*+(?:\n|\Z))*+", text, re.ASCII | re.IGNORECASE)
    if good and good.end() < len(text):
        line = text[good.end() : good.end() + 80].partition("\n")[0]
        position = text.count("\n", 0, good.end()) + 1
        raise ValueError(f"line {position} is {line!r}; expected {form}, with numbers written as in -1.5e3")
