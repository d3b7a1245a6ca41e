"""Write `api.md` from the docstrings: `python docs/make_api.py`."""

from __future__ import annotations

import enum
import inspect
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import sparsefield as sf
from sparsefield.dtypes import DataType
from sparsefield.runtime.kernel import Kernel
from sparsefield.values.indexing import COMPONENTS
from sparsefield.values.types import MatrixType

MODULES = {
    "sf": sf,
    "sf.types": sf.types,
    "sf.math": sf.math,
    "sf.linalg": sf.linalg,
    "sf.profiler": sf.profiler,
    "sf.plot": sf.plot,
    "sf.ad": sf.ad,
    "sf.ui": sf.ui,
    "sf.tools": sf.tools,
    "sf.algorithms": sf.algorithms,
    "sf.sparse": sf.sparse,
}
PREAMBLE = """\
# Reference

The public names. `python docs/make_api.py` writes this page from the docstrings.
"""
# Members that only the package's own modules use.
INTERNAL = frozenset(
    """
    device_triplets extend forget launch level like of ptr raise_fault settings take_fault
    tree values_read words
    """.split()
)
KINDS = {
    DataType: "Scalar types. Calling one casts.",
    MatrixType: "Vector and matrix types of the default precision.",
    list: "Axes, for declaring nodes.",
    float: "Constants.",
    ModuleType: "Modules, described below. `lang` holds Taichi's internal paths to the same things.",
    SimpleNamespace: "Taichi's older place for `real_func`.",
    type(sf.root): "The node under which fields are declared.",
    type(sf.cfg): "The options in force, such as `cfg.arch` and `cfg.default_fp`.",
}


def _signature(thing: Any) -> str:
    """The parameters without their annotations, or nothing where there are none to show."""
    if not callable(thing) or isinstance(thing, enum.EnumType):
        return ""
    if inspect.isclass(thing) and not inspect.isfunction(thing.__init__):
        return ""
    parameters = inspect.signature(thing).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare)).replace("<class 'float'>", "float")


def _text(thing: Any) -> str:
    return " ".join((inspect.getdoc(thing) or "").split()).replace("|", "\\|")


def _members(kind: type, described: list[type]) -> Iterator[str]:
    """A table of the methods and properties that no described base class has."""
    bases = [base for base in kind.__mro__[1:] if base in described]
    if bases:
        yield f"Has the members of `{bases[0].__name__}`.\n"
    own = [base for base in kind.__mro__ if base.__module__.startswith("sparsefield")]
    rows = [
        f"| `{name}{_signature(member)}` | {_text(member)} |"
        for name in sorted({name for base in own for name in vars(base)} - INTERNAL - set(COMPONENTS))
        if not name.startswith("_") and not any(hasattr(base, name) for base in bases)
        if inspect.isroutine(member := getattr(kind, name)) or isinstance(member, property)
    ]
    if rows:
        yield from ["| Member | |", "|---|---|", *rows, ""]


def _meaning(title: str, name: str, thing: Any) -> str:
    if title == "sf.ui":
        return "Keys, buttons and kinds of event."
    if name.endswith("_types"):
        return "Lists of the scalar types of each kind."
    if isinstance(thing, str):
        return (
            "Accepted for `init(log_level=)`, which is ignored." if name.isupper() else "Targets for `init`."
        )
    return KINDS[type(thing)]


def _module(title: str, module: ModuleType) -> Iterator[str]:
    constants, functions, classes = defaultdict(list), defaultdict(list), {}
    for name in sorted(module.__all__, key=str.lower):
        thing = getattr(module, name)
        if inspect.isclass(thing) and name[0].isupper():
            classes[name] = thing
        elif inspect.isclass(thing) or inspect.isfunction(thing):
            functions[thing].append(f"`{name}{_signature(thing)}`")
        else:
            constants[_meaning(title, name, thing)].append(f"`{name}`")
    yield from [f"## {title}\n"] + ["| Name | |", "|---|---|"] * bool(constants or functions)
    yield from (f"| {', '.join(names)} | {meaning} |" for meaning, names in constants.items())
    yield from (f"| {', '.join(names)} | {_text(thing)} |" for thing, names in functions.items())
    yield ""
    for name, kind in classes.items():
        yield f"### `{name}{_signature(kind)}`\n\n{inspect.getdoc(kind)}\n"
        yield from _members(kind, list(classes.values()))


def page() -> str:
    lines = [line for title, module in MODULES.items() for line in _module(title, module)]
    kernel = [f"## What `jit` returns\n\n{inspect.getdoc(Kernel)}\n", *_members(Kernel, [])]
    return "\n".join([PREAMBLE, *lines, *kernel])


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page())
