"""The text of `Kernel.explain`."""

from __future__ import annotations

import linecache
from collections import defaultdict
from typing import Any

from sparsefield.runtime.backend import name_of
from sparsefield.tracing.program import Program


def explanation(program: Program, entry: dict[str, Any]) -> str:
    lines: dict[tuple[str, int], dict[str, None]] = defaultdict(dict)
    for site, text in program.notes:
        lines[program.locate(site)][text] = None
    for site, text, subject in entry["notes"]:
        name = "a variable" if subject < 0 else name_of(program.subjects[subject])
        lines[program.locate(site)][text.format(name)] = None
    report = [f"kernel {program.name}"]
    for (filename, line), notes in sorted(lines.items()):
        report.append(f"{filename}:{line}: {linecache.getline(filename, line).strip()}")
        report += [f"    {note}" for note in notes]
    return "\n".join(report)
