"""Reading what the passes left of a kernel."""

import re
from collections import Counter

import numpy as np

import sparsefield as sf

_LINE = re.compile(r"( *)(?:%\d+ = )?(\w+)(.*)")


class Code:
    """The latest call's IR, without the checked copies of loops and without accesses to variables."""

    def __init__(self, kernel):
        self.counts, enclosing = Counter(), []
        for indent, code, rest in (_LINE.match(line).groups() for line in kernel.inspect_ir().splitlines()):
            level = len(indent) // 4
            if code == "else":
                code = "checked" if enclosing[level] == "versions" else code
            enclosing[level:] = ["versions" if "[versions]" in rest else code]
            if "checked" not in enclosing and "'variable'" not in rest:
                self.counts[code, sum(outer in ("for", "while") for outer in enclosing[:-1])] += 1

    def depths(self, code):
        """For each statement of this kind, how many loops are round it."""
        return sorted(depth for kind, depth in self.counts.elements() if kind == code)

    def count(self, code):
        return len(self.depths(code))

    def innermost(self):
        """The kinds of statement in the deepest loops."""
        deepest = max(depth for _, depth in self.counts)
        return {code for code, depth in self.counts if depth == deepest}


def notes(kernel):
    """The lines of `explain`, by the source text that they stand under."""
    found, source = {}, ""
    for line in kernel.explain().splitlines()[1:]:
        if line.startswith("    "):
            found.setdefault(source, []).append(line.strip())
        else:
            source = line.split(": ", 1)[1]
    return found


def dense(values, dtype=sf.i32):
    """A dense field that holds these values."""
    values = np.array(values, dtype.dtype)
    field = sf.field(dtype, shape=values.shape)
    field.from_numpy(values)
    return field


def blocked(count=1, dtype=sf.i32, blocks=4, size=4, leaf="dense"):
    """A pointer node, and fields that share its blocks."""
    fields, node = [sf.field(dtype) for _ in range(count)], sf.root.pointer(sf.i, blocks)
    getattr(node, leaf)(sf.i, size).place(*fields)
    return node, *fields


def listed(capacity=16):
    field = sf.field(sf.i32)
    sf.root.dynamic(sf.i, capacity, chunk_size=4).place(field)
    return field


def active(field):
    """The active cells of a field of one axis, with their values."""
    return {i: field[i] for i in range(field.shape[0]) if sf.is_active(field, [i])}
