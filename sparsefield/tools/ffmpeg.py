"""Encoding frames as an mp4 or a gif, by running the FFmpeg that imageio-ffmpeg brings."""

from __future__ import annotations

import contextlib
import itertools
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np

from sparsefield.tools.extras import library

# Gives the frames from the first, as rows of red, green and blue of one size.
Frames = Callable[[], Iterator[np.ndarray]]
# Viewers slow down any frame of a gif that is shorter than 20 ms.
_FASTEST_GIF = 50


def _run(frames: Frames, framerate: float, options: list[str], output: Path) -> None:
    """`imageio_ffmpeg.write_frames` would do this, but it does not look at how FFmpeg ended."""
    first = next(rest := frames())
    command = [library("imageio_ffmpeg", "video").get_ffmpeg_exe(), "-v", "error", "-xerror", "-y"]
    command += ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{first.shape[1]}x{first.shape[0]}"]
    command += ["-r", str(Fraction(framerate).limit_denominator()), "-i", "-", *options, f"file:{output}"]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)
        try:
            # A pipe that breaks means that FFmpeg has stopped, and its log says why.
            with contextlib.suppress(BrokenPipeError), process.stdin as pipe:  # type: ignore[union-attr]
                for rows in itertools.chain([first], rest):
                    pipe.write(rows.tobytes())
            status = process.wait()
        finally:
            process.kill()
            process.wait()
        if status:
            log.seek(0)
            said = log.read()[-2000:].decode(errors="replace").strip()
            raise OSError(f"FFmpeg could not write the video, and ended with status {status}. {said}")


def write_mp4(frames: Frames, framerate: float, path: Path) -> None:
    _run(frames, framerate, ["-vcodec", "libx264", "-pix_fmt", "yuv420p", "-crf", "20", "-f", "mp4"], path)


def write_gif(frames: Frames, framerate: float, path: Path) -> None:
    """One pass chooses the colours and another uses them, so memory does not grow with the frames."""
    thinned = f"fps={_FASTEST_GIF}:eof_action=pass" if framerate > _FASTEST_GIF else "null"
    with tempfile.TemporaryDirectory() as folder:
        palette = Path(folder, "palette.png")
        _run(frames, framerate, ["-vf", "palettegen", "-vcodec", "png", "-f", "image2pipe"], palette)
        filters = f"[0:v]{thinned}[shown];[shown][1:v]paletteuse"
        _run(
            frames,
            framerate,
            ["-f", "png_pipe", "-i", f"file:{palette}", "-lavfi", filters, "-f", "gif"],
            path,
        )
