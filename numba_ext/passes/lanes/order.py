"""What in a loop has to happen in the order of its iterations.

All of it goes into one stretch of one body, which runs as scalar code for one lane after the other. So a
loop in lanes computes exactly what it computes serially, whatever its iterations share.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from sparsefield.numba_ext.ir.lanes import main_path
from sparsefield.numba_ext.ir.statements import Slot, Statement, Value, walk
from sparsefield.numba_ext.passes.reduce import only_accumulates
from sparsefield.tracing.operations import ACCESSES, Effect, having

_STRUCTURAL = having(Effect.LOOKS_UP | Effect.OBSERVES | Effect.ACTIVATES | Effect.DEACTIVATES)
_LASTING = having(Effect.WRITES | Effect.ACTIVATES | Effect.DEACTIVATES | Effect.RUNS) - {"prefetch"}


class Order:
    """`stretch` is the statements of one body that run lane by lane, and `reason` says why there are any."""

    def __init__(self, loop: Statement, shared: set[Slot], carried: set[Slot], fast_math: bool) -> None:
        assert loop.independence is not None
        self.loop, self.independence, self.fast_math = loop, loop.independence, fast_math
        self.is_repeated = dict(main_path(loop.bodies[0]))
        self.key = self._usable_key(shared)
        self.ordered: dict[Statement, str] = {}
        self._find(carried)
        self.reason = next(iter(self.ordered.values()), "")
        self.stretch = self._stretch(loop.bodies[0])
        if self.key is not None and any(statement is self.key.source for statement in walk(self.stretch)):
            self.key = None
            self._find(carried)
            self.stretch = self._stretch(loop.bodies[0])

    def _usable_key(self, shared: set[Slot]) -> Value | None:
        """A key that is loaded before anything lasting is done, so that lanes can still be put off."""
        keys = set(self.independence.keys.values())
        for statement, is_repeated in self.is_repeated.items() if keys else ():
            if statement.result in keys and not is_repeated:
                return statement.result
            if statement.code == "set" and statement.attribute in shared:
                break
            if (
                statement.code in _LASTING
                and getattr(statement.attribute, "space", 0) not in self.independence.fresh
            ):
                break
        return None

    def _is_free(self, space: Any, accesses: list[Statement]) -> bool:
        independence = self.independence
        if space not in self.loop.effects.writes or space in independence.apart | independence.fresh:
            return True
        if self.key is not None and independence.keys.get(space) is self.key:
            return True
        if only_accumulates(accesses):
            return self.fast_math or not accesses[0].args[-1].dtype.is_float
        return [access.code for access in accesses] == ["store"] and not self.is_repeated[accesses[0]]

    def _find(self, carried: set[Slot]) -> None:
        effects, spaces = self.loop.effects, defaultdict(list)
        for statement in self.is_repeated:
            if statement.code in ACCESSES:
                spaces[statement.attribute.space].append(statement)
        bound = {
            space: group[0].attribute.group
            for space, group in spaces.items()
            if not self._is_free(space, group)
        }
        changing = effects.deactivates | (effects.activates & (effects.observes | set(bound.values())))
        for statement in self.is_repeated:
            code, about = statement.code, statement.attribute
            if code in ACCESSES and (about.space in bound or about.group in effects.deactivates):
                self.ordered[statement] = "one iteration may touch a cell that another writes"
            elif code in _STRUCTURAL and about.group in changing:
                self.ordered[statement] = "one iteration may see what another activates or deactivates"
            elif code in ("get", "set") and about in carried:
                self.ordered[statement] = "a variable carries a value from one iteration to the next"
            elif code == "call":
                self.ordered[statement] = "calls, triplets and printed lines keep their order"

    def _holds_any(self, body: list[Statement]) -> bool:
        return any(statement in self.ordered for statement in walk(body))

    def _stretch(self, body: list[Statement]) -> list[Statement]:
        found = (
            [k for k, statement in enumerate(body) if self._holds_any([statement])] if self.ordered else []
        )
        if len(found) == 1 and body[found[0]].code in ("if", "block"):
            arms = [arm for arm in body[found[0]].bodies if self._holds_any(arm)]
            if len(arms) == 1:
                return self._stretch(arms[0])
        return body[found[0] : found[-1] + 1] if found else []
