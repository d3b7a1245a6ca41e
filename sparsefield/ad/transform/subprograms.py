"""Large funcs that have stayed functions. Their derivatives are functions too, and are compiled once."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence

from sparsefield.ad.transform.emission import Emitter, sibling
from sparsefield.ad.transform.graph import Body, Value, add, prune
from sparsefield.ad.transform.reading import Reader
from sparsefield.frontend.functions import Subprogram
from sparsefield.tracing.program import nested, writing
from sparsefield.values.parameters import next_word
from sparsefield.values.scalar import effect

# From a function's graph, its parameters and those added, the graph of a derivative.
Derive = Callable[[Body, list[Value], list[Value]], Body]
_derived: weakref.WeakKeyDictionary[Subprogram, dict[Hashable, Subprogram]] = weakref.WeakKeyDictionary()


def can_stay(function: object) -> bool:
    """A loop may need the stack, a factorization the code round it, and a `bit_cast` a refusal."""
    if not isinstance(function, Subprogram):
        return True
    for code, _, _, attribute, _ in nested(function.program.top.operations):
        is_factor = code == "copy" and type(attribute) is tuple and attribute[1] in ("svd", "sym_eig")
        if code in ("for", "box", "bit_cast") or is_factor:
            return False
    return all(map(can_stay, function.program.statics))


def _compiled(function: Subprogram, more: Sequence[Value], derive: Derive) -> Subprogram:
    reader, program = Reader(function.program, ()), sibling(function.program, [], "")
    body = reader.read()
    body.yields = [node.args[0] for node in body.nodes if node.code == "result"]
    body.nodes = [node for node in body.nodes if node.code != "result"]
    own = [reader.value(number) for _, number, *_ in function.program.prologue.operations]
    with writing(program):
        added = [Value(value.dtype, number=next_word(value.dtype).id) for value in more]
        prune(found := derive(body, own, added))
        for position, result in enumerate(Emitter(program, is_replay=False).run(found)):
            effect("result", result, attribute=position)
    return Subprogram(program, [x.dtype for x in own + added], [x.dtype for x in found.yields], None)


def call_derivative(
    function: Subprogram, key: Hashable, arguments: list[Value], more: list[Value], derive: Derive
) -> list[Value]:
    """`key` stands for all that `derive` depends on."""
    known = _derived.setdefault(function, {})
    if key not in known:
        known[key] = _compiled(function, more, derive)
    node = add("invoke", arguments + more, known[key])
    return [node.give(dtype) for dtype in known[key].results]
