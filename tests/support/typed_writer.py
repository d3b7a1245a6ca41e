"""The source of a random kernel over dense storage of every dtype: a loop or two, filled with `Shapes`."""

from kernel_terms import indented
from typed_scans import Scans
from typed_scenes import Plan
from typed_terms import Scope

LONGEST = 70
_WEIGHTS = {
    "running": 5,
    "mapped": 3,
    "ragged": 4,
    "search": 2,
    "sweep": 2,
    **dict.fromkeys(
        ["keyed", "listed", "flat", "wrapped", "entries", "rare", "beside", "planes", "evenly", "guarded"], 2
    ),
    **dict.fromkeys(
        ["total", "assigned", "recurrence", "taps", "live", "neighbours", "scattered", "chosen", "walk"], 1.2
    ),
    "countdown": 1,
    "scratch": 2,
    "transposed": 1,
    "latest": 1.5,
    "branched": 2,
    "window": 3,
    "sampled": 3,
    "splatted": 3,
    "seldom": 3,
    "weighted": 2,
    "stepping": 3,
    "walking": 4,
    "masks": 1.5,
    "cleared": 1,
}
# These need one run for each iteration, or would take the model too long in a further loop.
_UNREPEATED = (
    "scratch",
    "latest",
    "countdown",
    "running",
    "taps",
    "walk",
    "rare",
    "flat",
    "ragged",
    "search",
    "sweep",
    "evenly",
    "window",
    "sampled",
    "splatted",
    "seldom",
    "weighted",
    "stepping",
    "walking",
    "masks",
)


class TypedWriter(Scans):
    """Either the outermost loops or those inside them run `trips` times. The others are short."""

    def __init__(self, rng, trips, is_exact, is_wild):
        is_deep = rng.random() < 0.3
        self.outer, self.longest = (rng.randint(1, 9), trips) if is_deep else (trips, rng.randint(1, 9))
        super().__init__(rng, self.outer, is_exact, is_wild)
        self.before, self.after, self.prints_in_order, self.lingers = [], [], True, False

    def written(self):
        """The source, and the plan of what it works on."""
        body = [line for _ in range(self.pick([1] * 7 + [2])) for line in self._outermost()]
        used = "\n".join(body)
        storages = [s for s in self.storages if f"{s.name}[" in used or f"{s.name}." in used]
        parameters = [storage.name for storage in storages if storage.home == "array"] + list("nmpz")
        source = "\n".join(["@sf.jit", f"def kernel({', '.join(parameters)}):", *indented(body), ""])
        counts = [(self.outer, self.longest)]
        counts += [(self.rng.randint(0, self.outer), self.rng.randint(0, self.longest)) for _ in range(2)]
        calls = [(*pair, self.rng.randrange(6), 0) for pair in counts]
        return source, Plan(storages, calls, self.prints_in_order)

    def _outermost(self):
        scope = Scope(i := self.fresh("i"), self.chance(0.45), {"p": 6, i: self.size})
        self.before, self.after, self.lingers, known = [], [], self.chance(0.05), len(self.storages)
        header, body = self._header(scope)
        if self.chance(0.1):
            body += [
                f"if {self.condition(scope)}:",
                f"    {self.pick(['continue', 'break'][: 1 + scope.is_serial])}",
            ]
        for _ in range(self.pick([1, 1, 1, 2, 2, 3])):
            body += self._shape(scope)
        if self.lingers and not scope.is_serial:
            body.append(self.output(scope, f"linger({i}, z)", "i32"))
        self.readable += [storage for storage in self.storages[known:] if storage.is_plain_row]
        serial = ["sf.loop_config(serialize=True)"] * scope.is_serial
        return [*self.before, *serial, header, *indented(body), *self.after]

    def _header(self, scope):
        i, kind = scope.counter, self.rng.random()
        if kind < 0.15 and self.outer > 3:
            row, column, width = self.fresh("i"), self.fresh("j"), self.rng.randint(2, self.outer // 2)
            scope.box = row, column
            scope.numbers = {row: self.outer // width, column: width} | scope.numbers
            box = f"{self.known(self.outer // width)}, {self.known(width)}"
            return f"for {row}, {column} in sf.ndrange({box}):", [
                f"{i} = {row} * {self.known(width)} + {column}"
            ]
        if kind < 0.25 and self.outer and not scope.is_serial:
            self.readable.append(walked := self.source_of(self.dtype(), self.outer))
            return f"for {i} in {walked.name}:", [self.output(scope, f"{walked.name}[{i}]", walked.dtype)]
        end = self.pick(["n", str(self.outer)])
        ranges = [end] * 6 + [f"1, {end}", f"p, {end}", f"{end} - 1, -1, -1", f"0, {end}, 2"]
        return f"for {i} in range({self.pick(ranges)}):", []

    def _shape(self, scope):
        (name,), kind = self.rng.choices(list(_WEIGHTS), list(_WEIGHTS.values())), self.rng.random()
        shape = getattr(self, name)
        if kind < 0.15:
            return [f"if {self.condition(scope)}:", *indented(shape(scope.inner()))]
        if kind < 0.3 and name not in _UNREPEATED:
            header, inner, _ = self.inner_loop(scope, longest=4 if name == "entries" else LONGEST)
            return [*header, *indented(shape(inner))]
        return shape(scope)

    def inner_loop(self, scope, longest=LONGEST):
        """Its first lines, the scope of its body, and its counter."""
        j, count, kind = self.fresh("j"), min(self.longest, longest), self.rng.random()
        ends = [str(count), str(count), "m" if count == self.longest else f"min(m, {count})"]
        end = self.pick([*ends, f"({scope.counter} + p) % {count + 1}"])
        lines = [f"for {j} in range({end}):"]
        if kind < 0.15:
            k = self.fresh("k")
            lines = [f"{k} = sf.i32(0)", f"while {k} < {end}:", f"    {j} = {k}", f"    {k} += 1"]
        return lines, scope.inner(j, max(count, 1)), j
