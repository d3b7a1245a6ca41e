"""A `.pvd` file: the list of a run's frames and their times, which ParaView opens as one animation."""

from __future__ import annotations

import math
import os
from pathlib import Path
from xml.etree import ElementTree

from sparsefield.files import FileName, write_bytes
from sparsefield.tools.vtu import require_text


class VTKSeries:
    """Lists frames in `filename`, a `.pvd` file that is whole after each `add`.

    One that exists is continued, so a restarted run keeps the frames from before its checkpoint.
    """

    def __init__(self, filename: FileName) -> None:
        path = Path(filename).absolute()
        self.path = path if path.suffix == ".pvd" else path.with_name(path.name + ".pvd")
        self._frames: dict[float, list[str]] = self._read() if self.path.exists() else {}
        self._latest: float | None = None

    def _read(self) -> dict[float, list[str]]:
        frames: dict[float, list[str]] = {}
        try:
            root = ElementTree.parse(self.path).getroot()
            if root.get("type") != "Collection":
                raise ValueError("it is not a VTK collection")
            for entry in root.iter("DataSet"):
                frames.setdefault(float(entry.get("timestep", 0)), []).append(entry.attrib["file"])
        except (ElementTree.ParseError, KeyError, ValueError) as error:
            raise ValueError(
                f"cannot continue {self.path} ({error}); delete it or choose another name"
            ) from None
        return frames

    def add(self, time: float, *files: FileName) -> None:
        """List the files of one moment, as the writers return them. Frames of later times are unlisted."""
        if not (math.isfinite(time := float(time)) and files):
            raise ValueError(f"a frame needs a finite time and a file, not {time} and {len(files)} files")
        folder = self.path.parent.resolve()
        names = [Path(os.path.relpath(Path(file).resolve(strict=True), folder)).as_posix() for file in files]
        for name in names:
            require_text(name)
        frames = {earlier: listed for earlier, listed in self._frames.items() if earlier < time}
        frames[time] = list(dict.fromkeys((self._frames[time] if time == self._latest else []) + names))
        root = ElementTree.Element("VTKFile", type="Collection", version="1.0")
        collection = ElementTree.SubElement(root, "Collection")
        for moment, listed in frames.items():
            for part, name in enumerate(listed):
                ElementTree.SubElement(
                    collection, "DataSet", timestep=repr(moment), part=str(part), file=name
                ).tail = "\n"
        write_bytes(self.path, ElementTree.tostring(root, "utf-8", xml_declaration=True))
        self._frames, self._latest = frames, time
