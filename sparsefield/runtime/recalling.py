"""Finding a prebuilt routine by its name and the kinds of its arguments, which spares tracing it.

That holds because the table is sealed with the source and the system, and a routine's trace depends on
nothing else. One that is a closure, is given an object, or captures storage is traced.
"""

from __future__ import annotations

from collections.abc import Hashable

from sparsefield.dtypes import BY_NAME
from sparsefield.frontend.source import Source
from sparsefield.runtime import prebuilt
from sparsefield.runtime.arguments import Call
from sparsefield.runtime.backend import name_of
from sparsefield.runtime.launch import settle_operands
from sparsefield.settings import Settings
from sparsefield.tracing.program import Function, Program, Subject


class _Recalled(Program):
    """All that a launch needs of a program, without its operations."""

    digest: bytes

    def fingerprint(self) -> bytes:
        return self.digest


def signature(source: Source, settings: Settings, key: Hashable, call: Call) -> bytes | None:
    """None if the text would not tell all that the trace depends on."""
    function = source.function
    text = repr((function.__module__, function.__qualname__, settings._replace(threads=0), key))
    is_named = source.is_library and not (call.identities or function.__closure__ or " at 0x" in text)
    return text.encode() if is_named and settings.arch == "cpu" else None


def note(signed: bytes, program: Program, call: Call) -> None:
    """While the package is being built."""
    is_plain = program.owners == call.buffers and not program.captured and len(program.functions) == 1
    if prebuilt.making is not None and is_plain and not any(s.detail or s.loops for s in program.subjects):
        settle_operands(program)
        summary = {name: getattr(program, name) for name in ("words", "operands", "written", "labels")}
        entry = {
            "program": summary | {"digest": program.fingerprint()},
            "formats": call.formats,
            "line": program.functions[0].first_line,
            "subjects": [(subject.site, name_of(subject)) for subject in program.subjects],
            "result": program.result and (program.result[0], [dtype.name for dtype in program.result[1]]),
        }
        prebuilt.note(signed, program.name, entry)


def recall(signed: bytes, source: Source, settings: Settings, call: Call) -> Program | None:
    if (entry := prebuilt.find(signed)) is None:
        return None
    program, result = _Recalled(source.function.__qualname__, settings, is_routine=True), entry["result"]
    vars(program).update(entry["program"])
    program.owners, call.formats = list(call.buffers), entry["formats"]
    program.functions = [Function(source.code.co_name, source.filename, entry["line"])]
    program.subjects = [Subject(*subject) for subject in entry["subjects"]]
    program.result = result and (result[0], [BY_NAME[name] for name in result[1]])
    return program
