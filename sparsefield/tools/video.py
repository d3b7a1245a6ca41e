"""Frames on disk, made into an mp4 and a gif."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sparsefield.files import replacing
from sparsefield.tools.extras import library
from sparsefield.tools.ffmpeg import write_gif, write_mp4
from sparsefield.tools.image import write_rows
from sparsefield.tools.pixels import numbers, to_rows

_FIRST_BUILD = 4


class VideoManager:
    """Keeps numbered frames in `output_dir/frames`, and makes videos of them in `output_dir`.

    `width` and `height` give the videos' size; by default it is the first frame's. `post_processor.process`
    is applied to each frame. With `automatic_build`, the videos are made again whenever the frames double.
    """

    def __init__(
        self,
        output_dir: str | os.PathLike[str],
        video_filename: str | None = None,
        width: int | None = None,
        height: int | None = None,
        post_processor: Any = None,
        framerate: float = 24,
        automatic_build: bool = True,
    ) -> None:
        if (width is None) != (height is None):
            raise ValueError("give both width and height, or neither")
        if not framerate > 0:
            raise ValueError(f"framerate must be positive, not {framerate}")
        self.directory, self.video_filename = os.fspath(output_dir), video_filename
        self.width, self.height, self.framerate = width, height, framerate
        self.post_processor, self.automatic_build = post_processor, automatic_build
        self.frame_counter = 0
        self._frames = Path(output_dir, "frames").absolute()
        self._frames.mkdir(parents=True, exist_ok=True)

    def get_output_filename(self, suffix: str) -> str:
        """The path of the video that ends in `suffix`, which is ".mp4" or ".gif"."""
        return os.path.join(self.directory, self._name(suffix))

    def _name(self, suffix: str) -> str:
        return re.sub(r"\.(mp4|gif)$", "", os.fspath(self.video_filename or "video")) + suffix

    def get_frame_directory(self) -> str:
        """The folder of the frames."""
        return os.path.join(self.directory, "frames")

    def write_frame(self, img: Any) -> None:
        """Add an image, as `imwrite` takes it. An odd last row or column is dropped, as mp4 requires."""
        array = numbers(img, "a frame")
        if self.post_processor is not None:
            array = numbers(self.post_processor.process(array.copy()), "a processed frame")
        rows = to_rows(array)
        if rows.shape[2] == 2 and array.dtype.kind == "f":
            # A field of 2-D vectors is red and green, as a window shows it.
            rows = np.pad(rows, ((0, 0), (0, 0), (0, 1)))
        if min(rows.shape[:2]) < 2:
            raise ValueError(f"a frame needs at least 2 by 2 pixels, not {array.shape[:2]}")
        rows = rows[rows.shape[0] % 2 :, : rows.shape[1] // 2 * 2]
        write_rows(rows, self._frames / f"{self.frame_counter:06d}.png")
        if self.width is None:
            self.height, self.width = rows.shape[:2]
        self.frame_counter += 1
        if (
            self.automatic_build
            and self.frame_counter >= _FIRST_BUILD
            and self.frame_counter.bit_count() == 1
        ):
            self.make_video()

    def write_frames(self, images: Iterable[Any]) -> None:
        """Add each of several images."""
        for image in images:
            self.write_frame(image)

    def clean_frames(self) -> None:
        """Delete the numbered frames, and start counting again."""
        for path in self._frames.glob("[0-9]" * 6 + ".png"):
            path.unlink()
        self.frame_counter = 0

    def make_video(self, mp4: bool = True, gif: bool = True) -> None:
        """Make videos of the frames written so far, or if there are none, of those found in the folder."""
        paths = [self._frames / f"{number:06d}.png" for number in range(self.frame_counter)]
        paths = paths or sorted(self._frames.glob("[0-9]" * 6 + ".png"))
        if not paths:
            raise RuntimeError(f"there are no frames in {self._frames}; call write_frame first")
        for suffix, encode, is_wanted in ((".mp4", write_mp4, mp4), (".gif", write_gif, gif)):
            if is_wanted:
                with replacing(self._frames.parent / self._name(suffix)) as draft:
                    encode(partial(self._images, paths), self.framerate, draft)

    def _images(self, paths: list[Path]) -> Iterator[np.ndarray]:
        size = (self.width, self.height) if self.width and self.height else None
        for path in paths:
            with library("PIL.Image", "video").open(path) as image:
                size = size or image.size
                yield np.asarray(image.convert("RGB").resize([max(2, side // 2 * 2) for side in size]))
