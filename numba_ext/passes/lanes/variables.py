"""Which of a loop's variables belong to one iteration, which only accumulate, and which carry a value on."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import reduce

from sparsefield.numba_ext.ir.statements import TRUE, Slot, Statement, Value
from sparsefield.tracing.operations import LOOPS

_OPERATORS = {name: name for name in "add mul min max and or xor".split()} | {"sub": "add"}


class Variables:
    """Sets of slots are kept as the bits of an integer."""

    def __init__(self, body: list[Statement]) -> None:
        self._bits: dict[Slot, int] = defaultdict(lambda: 1 << len(self._bits))
        # For each loop: what an iteration may read before setting it, and all that its own body reads.
        self._exposed: dict[Statement | None, int] = defaultdict(int)
        self._read: dict[Statement | None, int] = defaultdict(int)
        self._scan(body, None, 0, {})

    def _scan(self, body: list[Statement], loop: Statement | None, known: int, exits: dict[int, int]) -> int:
        """Gives what is certain to be set at the end. `exits` has the same for the jumps to each label."""
        for statement in body:
            code, read = statement.code, 0
            if code == "enlist":
                read = self._bits[statement.attribute]
            elif code == "set":
                known |= self._bits[statement.attribute]
            elif code == "get":
                read = self._bits[statement.attribute]
            elif code == "leave":
                exits[statement.attribute], known = exits.get(statement.attribute, -1) & known, -1
            elif code in LOOPS:
                self._scan(statement.bodies[0], statement, 0, {})
                read = self._exposed[statement]
                exits.update({label: exits.get(label, -1) & known for label in statement.effects.leaves})
            elif statement.bodies:
                ends = [self._scan(inner, loop, known, exits) for inner in statement.bodies]
                known = ends[0] & ends[-1] & (exits.pop(statement.attribute, -1) if code == "block" else -1)
            self._read[loop] |= read
            self._exposed[loop] |= read & ~known
        return known

    def is_carried(self, slot: Slot, loop: Statement | None) -> bool:
        return bool(self._bits[slot] & self._exposed[loop])

    def shared(self, loop: Statement, enclosing: Sequence[Statement]) -> set[Slot]:
        """The slots that a loop sets, and that a later iteration or the code round the loop may read."""
        read = reduce(operator.or_, [self._read[outer] for outer in (None, *enclosing)])
        return {slot for slot in loop.effects.sets if self._bits[slot] & read}


def accumulations(statements: list[Statement], slots: Collection[Slot]) -> dict[Slot, str]:
    """For each of these slots whose value goes only back into it, through one operator: that operator."""
    chains: dict[Value, Slot] = {}
    operators: dict[Slot, set[str]] = {slot: set() for slot in slots}
    for statement in statements:
        code, args = statement.code, statement.args
        used = [chains.get(arg) for arg in args]
        if code == "get" and statement.attribute in operators:
            chains[statement.result] = statement.attribute
        elif code == "set" and statement.attribute in operators and used[0] is not statement.attribute:
            operators[statement.attribute].add("or" if args[0] is TRUE else "")
        if not any(used) or (code == "set" and used[0] is statement.attribute):
            continue
        if code == "select" and used[0] is None and used[1] is used[2]:
            chains[statement.result] = chains[args[1]]
        elif code == "select" and used[0] is None and TRUE in args[1:]:
            slot = chains[statement.result] = chains[args[1] if used[1] else args[2]]
            operators[slot].add("or")
        elif (
            code in _OPERATORS
            and statement.attribute != "exact"
            and None in used
            and (code != "sub" or used[0])
        ):
            slot = chains[statement.result] = chains[args[0] if used[0] else args[1]]
            operators[slot].add(_OPERATORS[code])
        else:
            for slot in filter(None, used):
                operators[slot].add("")
    return {slot: min(found) for slot, found in operators.items() if len(found) == 1 and "" not in found}
