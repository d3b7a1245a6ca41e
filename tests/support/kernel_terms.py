"""Random expressions and indices, and what a random kernel may touch at each point."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

ANY, READ, APPEND = "any", "read", "append"
PARAMETER_RANGE = (0, 5)


def indented(lines, levels=1):
    return ["    " * levels + line for line in lines]


class Storage(NamedTuple):
    """A field, an array, or a vector or matrix variable. `tree` is a number, for a field."""

    name: str
    shape: tuple
    offset: tuple
    tree: int | None = None


class Own(NamedTuple):
    """The leading indices that belong to this iteration, each as a list of choices."""

    axes: tuple


@dataclass
class Scope:
    """`numbers` maps each readable scalar to its range. A role is ANY, READ, APPEND, an operator or `Own`."""

    numbers: dict
    roles: dict
    variables: list = field(default_factory=list)
    totals: dict = field(default_factory=dict)
    recent: list = field(default_factory=list)
    jumps: tuple = ()
    depth: int = 0
    is_parallel: bool = False
    counter: str = ""

    def inner(self, **changes):
        copies = {name: getattr(self, name).copy() for name in ("numbers", "roles", "variables", "recent")}
        return replace(self, **{**copies, "depth": self.depth + 1, **changes})


class Terms:
    """A careful kernel keeps every index inside its axis."""

    def __init__(self, rng, is_careful):
        self.rng, self.is_careful = rng, is_careful
        self.pick = rng.choice

    def chance(self, probability):
        return self.rng.random() < probability

    def name(self, scope):
        names = list(scope.numbers)
        return self.pick(names[-2:] if self.chance(0.5) else names)

    def _wrapping(self, scope):
        a, b = self.name(scope), self.name(scope)
        return self.pick(
            [
                f"({a} + 2147483646 + 2147483647)",
                f"({a} * 1073741824 + {b})",
                f"({a} * 65536 * 65536 + {b})",
                f"(({a} + 2147483645) // 268435456)",
                f"sf.i32(sf.i8({a} * 63 + {b}))",
                f"sf.i32(sf.u8({a} - 2))",
                f"sf.i32(sf.u32({a} - 2) % sf.u32(7))",
                f"sf.i32(sf.i64({a} + 2147483645) // 536870912)",
                f"sf.i32((sf.i64({a}) << 62) // (sf.i64(1) << 61))",
                f"sf.i32((sf.i64({a}) << 62) > sf.i64({b}))",
            ]
        )

    def _linear(self, scope):
        """A small sum of names, and its range if that is known."""
        text, ends = self.name(scope), []
        ends.append(scope.numbers[text])
        if self.chance(0.2):
            factor = self.pick([2, 3, -1])
            text, ends = f"{factor} * {text}", [ends[0] and sorted(factor * end for end in ends[0])]
        if self.chance(0.2):
            other = self.name(scope)
            text, ends = f"{text} + {other}", [*ends, scope.numbers[other]]
        if shift := self.pick([0, 0, 0, 1, -1, 2]):
            text, ends = f"{text} + {shift}", [*ends, (shift, shift)]
        return text, all(ends) and tuple(map(sum, zip(*ends, strict=True)))

    def coordinate(self, scope, start, extent):
        kind = self.rng.random()
        if kind < 0.15:
            return str(start + self.rng.randrange(min(extent, 3)))
        if kind < 0.85:
            text, ends = self._linear(scope)
        else:
            text, ends = self._wrapping(scope) if kind < 0.93 else self.value(scope, 1), None
        fits = ends and start <= ends[0] and ends[1] < start + extent
        if fits or not (self.is_careful or self.chance(0.3)):
            return text
        if self.chance(0.3):
            return f"max({start}, min({text}, {start + extent - 1}))"
        return f"({text}) % {extent}" + f" + {start}" * bool(start)

    def index(self, scope, storage, count=None):
        role, axes = scope.roles[storage], list(zip(storage.offset, storage.shape, strict=True))[:count]
        owned = [self.pick(choices) for choices in role.axes] if isinstance(role, Own) else []
        return ", ".join(owned + [self.coordinate(scope, *axis) for axis in axes[len(owned) :]])

    def cell(self, scope, admits):
        """A scalar cell whose role passes the test, and its storage. It is often one that was just used."""
        again = [pair for pair in scope.recent if pair[1] in scope.roles and admits(scope.roles[pair[1]])]
        if again and self.chance(0.5):
            return self.pick(again[-4:])
        choices = [storage for storage, role in scope.roles.items() if admits(role)]
        if not choices:
            return None, None
        storage = self.pick(choices)
        text = f"{storage.name}[{self.index(scope, storage) or None}]"
        if storage.name[0] == "v":
            text += f"[{self.coordinate(scope, 0, 2) if self.chance(0.3) else self.pick('01')}]"
        scope.recent.append((text, storage))
        return text, storage

    def load(self, scope):
        text, storage = self.cell(scope, lambda role: role in (ANY, READ) or isinstance(role, Own))
        return self.name(scope) if text is None else f"sf.i32({text})" if storage.name[0] == "y" else text

    def value(self, scope, depth=2):
        kind = self.rng.random()
        if depth == 0 or kind < 0.4:
            return self.load(scope) if self.chance(0.6) else self.name(scope)
        a = self.value(scope, depth - 1)
        if kind < 0.7:
            return f"({a} {self.pick('++-*^&')} {self.value(scope, depth - 1)})"
        if kind < 0.73:
            divisor = f"sf.f32({self.pick([self.name(scope), '6', '40'])} % 64 + 1)"
            return f"sf.i32(sf.f32({a} % 512 - 200) {self.pick(['/', '/', '//', '%'])} {divisor})"
        if kind < 0.85:
            return f"({a} {self.pick(['+', '*', '//', '%', '>>'])} {self.pick([1, 2, 3, 4, 7])})"
        if kind < 0.9:
            return f"({a} if {self.condition(scope, 0)} else {self.value(scope, 0)})"
        if kind < 0.93:
            return f"{self.pick(['min', 'max'])}({a}, {self.name(scope)})"
        return self._wrapping(scope) if kind < 0.99 else f"divide({a}, {self.name(scope)})"

    def condition(self, scope, depth=1):
        if depth and self.chance(0.2):
            return f"{self.condition(scope, 0)} {self.pick(['and', 'or'])} not {self.condition(scope, 0)}"
        left = self._linear(scope)[0] if self.chance(0.6) else self.value(scope, depth)
        if depth and self.chance(0.25):
            a, b = (self.condition(scope, 0) for _ in range(2))
            flags = (
                f"(sf.i32({a}) {self.pick('*&|')} sf.i32({b}))",
                f"({self.pick('01')} if {a} else sf.i32({b}))",
            )
            left = self.pick([*flags, f"{self.pick(['min', 'max'])}({left}, {self.name(scope)})"])
        right = self.name(scope) if self.chance(0.3) else self.rng.randrange(5)
        return f"{left} {self.pick(['<', '<=', '>', '>=', '==', '!='])} {right}"
