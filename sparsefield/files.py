"""Writing a file so that a failure, or a kill, leaves the previous one whole."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

FileName = str | os.PathLike[str]


@contextmanager
def replacing(filename: FileName) -> Iterator[Path]:
    """An empty draft beside the target, with its suffix. It takes the target's place if the block ends well.

    As with `open`, a link is followed, permissions stay, and a device or a pipe is written directly.
    """
    given = Path(filename)
    if given.exists() and not given.is_file():
        yield given
        return
    target = given.resolve()
    draft = target.with_name(f".{os.urandom(6).hex()}.partial{given.suffix[:16]}")
    try:
        if target.exists():
            # Renaming alone would pass over a file's protection.
            os.close(os.open(target, os.O_WRONLY))
        draft.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(filename)) from None
    try:
        if target.exists():
            draft.chmod(stat.S_IMODE(target.stat().st_mode))
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(filename: FileName, content: bytes | memoryview) -> None:
    with replacing(filename) as draft:
        draft.write_bytes(content)
