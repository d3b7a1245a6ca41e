"""Shapes that pass over a window, a row or a mask, each with the near misses of what is done to it."""

from kernel_terms import indented
from typed_shapes import Shapes


class Scans(Shapes):
    def window(self, scope):
        """A sum over the cells round the loop's own, with its edges written in one of the usual ways."""
        name, j, dtype = self.fresh("t"), self.fresh("j"), self.pick([d for d in self.dtypes if d != "f16"])
        stride, reach = self.pick([1, 1, 1, 2, 3]), self.pick(["1", "2", "5", "p", "(z + 3)", "(p - 1)"])
        extent, centre = max(self.size * stride - self.pick([0, 0, 2]), 1), f"{scope.counter} * {stride}"
        x, end, low, high = self.storage(dtype, extent).name, self.known(extent), 0, 0
        if self.is_wild:
            low, high = self.chance(0.3), self.chance(0.3)
        first, last, at = f"{centre} - {reach}", f"{centre} + {reach} + 1", j
        if self.chance(0.5):
            first, last, at = f"-{reach}", f"{reach} + 1", f"({centre} + {j})"
        elif self.chance(0.5):
            first, last = f"max({first}, {-low})", f"min({last}, {end} + {high:d})"
            return self._summed(scope, name, dtype, f"{j} in range({first}, {last})", [f"{name} += {x}[{j}]"])
        inside, disc = f"{-low} <= {at} < {end} + {high:d}", f"({at} - {centre}) ** 2 < p * 3"
        body = self.pick(
            [
                [f"if {inside}:", f"    {name} += {x}[{at}]"],
                [f"if {inside} and {disc}:", f"    {name} += {x}[{at}]"],
                [f"{name} += {x}[max({-low}, min({at}, {end} - {1 - high}))]"],
                [f"{name} += {x}[min(abs({at}), {end} - {1 - high})]"],
                [f"{name} += {x}[{at} % {end}]"],
            ]
        )
        return self._summed(scope, name, dtype, f"{j} in range({first}, {last})", body)

    def sampled(self, scope):
        """Cells round a computed place, each under its own clamp, wrap or check. The place may creep."""
        dtype, i, place = (
            self.pick(["f32", "f32", "i32", "f64", "i64", "i16"]),
            scope.counter,
            self.fresh("g"),
        )
        rows, extent = self.pick([1, 3]), self.pick([5, 24, 40, self.size + 2, 300])
        x, last, shift = self.storage(dtype, rows + 1, extent).name, self.known(extent - 1), self.pick("012p")
        key, row = (
            f"{self.keys(self.size, self.pick([2, extent]))}[{i}]",
            self.pick(["0", f"p % {rows}", f"{i} % {rows}"]),
        )
        places = [i, key, f"{i} + {key}", f"{i} // 2", f"{i} * (p + 1) // 3", f"{extent} - {i}", f"{i} * 3"]
        scale = f"sf.f32({self.pick([1, 1, 0.5])})"
        lines = [f"{place} = sf.f32({self.pick(places)} - {shift}) * {scale} + sf.f32(0.25)"]
        edges = [f"max(0, min({{}}, {last}))", f"({{}}) % {self.known(extent)}", *["{}"] * self.is_wild]
        wholes = [f"sf.i32({place} + sf.f32({{}}))", f"sf.i32(sf.floor({place})) + {{}}"]
        edge, whole = self.pick(edges), self.pick(wholes)
        for _ in range(self.pick([1, 2, 4])):
            at = edge.format(whole.format(self.pick([0, 1, 1, -1, 2])))
            lines.append(self.output(scope, f"{x}[{row} + {self.pick('01')}, {at}]", dtype))
            if self.chance(0.1):
                lines += [f"if {self.condition(scope)}:", "    continue"]
        return lines

    def splatted(self, scope):
        """Sums into or out of the cells round a loaded place, which may be at or beyond an edge."""
        dtype, place, total = self.pick(["f32", "i32", "f64", "i64"]), self.fresh("g"), self.fresh("t")
        extent, k, at = self.pick([33, 48, 64]), self.fresh("j"), self.fresh("g")
        x, end, low = (
            self.storage(dtype, extent).name,
            self.known(extent),
            -(self.is_wild and self.chance(0.3)),
        )
        key = f"{self.keys(self.size, extent + 6)}[{scope.counter}] - 3"
        key = self.pick(
            [key, key, f"sf.i32(sf.floor(sf.f32({key}) + sf.f32(0.5)))", f"({key}) * 134217728 - 1"]
        )
        first, count, adds = self.pick([0, -1, -2]), self.pick([4, 5, 9]), self.chance(0.5)
        cell, header = f"{x}[{at}]", f"for {k} in range({first}, {first + count}):"
        edge, tests = self.pick(
            [
                ([], [f"{low} <= {at} < {end}"]),
                ([], [f"{at} >= {low}", f"{at} <= {end} - 1 and {self.condition(scope)}"]),
                ([], [f"{at} > 0 and {end} - 2 >= {at}"]),
                ([f"{at} = max({low}, min({at}, {end} - 1))"], []),
                ([f"{at} = ({at} + {self.pick([0, extent])}) % {end}"], []),
                ([f"if {at} < 0 or {at} >= {end}:", "    continue"], []),
                ([f"if {at} < 0:", f"    {at} = {end} - 1", f"elif {at} >= {end}:", f"    {at} = 0"], []),
            ]
        )
        work = [
            self.commuting(scope, cell, dtype, "add") if adds else f"{total} += {self.tamed(cell, dtype)}"
        ]
        for test in tests:
            work = [f"if {test}:", *indented(work)]
        body = [f"{at} = {place} + {k}", *edge, *work]
        if self.chance(0.15):
            header = (
                f"for {at} in range(max({place} + {first}, {low}), min({place} + {first + count}, {end})):"
            )
            body = work
        return [
            f"{place} = {key}",
            f"{total} = sf.{dtype}(0)",
            header,
            *indented(body),
            self.output(scope, total, dtype),
        ]

    def _summed(self, scope, name, dtype, header, body):
        return [f"{name} = sf.{dtype}(0)", f"for {header}:", *indented(body), self.output(scope, name, dtype)]

    def seldom(self, scope):
        """A scan whose few hits change what later turns see: the limit, cells ahead, or whether they run."""
        limit, hits, j, value = map(self.fresh, "ttjt")
        dtype, i, length = self.pick(["f32", "i32", "f64"]), scope.counter, max(self.longest, 1)
        row, inner = self.storage(dtype, self.size, length + 2).name, scope.inner(j, length)
        ahead = f"{row}[{i}, {j} + {self.pick([0, 1, 2, 3 if self.is_wild else 2])}]"
        effects = [
            [f"{limit} = {value}"],
            [f"{limit} = -{limit}"],
            [f"{hits} = {hits} * 3 + {j}"],
            [f"{ahead} = {self.pick([limit, f'-{value}'])}"],
            [f"if {self.condition(inner)}:", f"    {self.pick(['break', 'continue'])}"],
        ]
        work = [line for effect in self.rng.sample(effects, self.pick([1, 2, 3])) for line in effect]
        test = self.pick([f"{value} < {limit}", f"{value} == {limit}", f"{value} - {limit} > sf.{dtype}(5)"])
        body = [f"{value} = {self.pick([f'{row}[{i}, {j}]'] * 3 + [ahead, self.term(inner, dtype)])}"]
        body += [f"if {self.condition(inner)}:", "    continue"] * self.chance(0.2)
        body += [f"if {test}:", *indented(work + ["break"] * self.chance(0.2))]
        return [
            f"{limit}, {hits} = sf.{dtype}({self.pick([-3, 0, 2])}), sf.i32(0)",
            f"for {j} in range({self.pick([0, 0, 1])}, {self.pick(['m', self.longest])}):",
            *indented(body),
            self.output(scope, limit, dtype),
            self.output(scope, hits, "i32"),
        ]

    def stepping(self, scope):
        """A `while` that counts up or down in steps, beside a running index. Some steps are uneven."""
        k, place, dtype, i = self.fresh("k"), self.fresh("k"), self.dtype(), scope.counter
        length, step = max(self.longest, 1), self.pick([1, 1, 2, 3, 4])
        x, kind = (
            self.storage(dtype, self.size, 2 * length + 9).name,
            self.pick(["i32", "i32", "i64", "i16", "u8"]),
        )
        low, high = self.pick(["4", "p % 3 + 4", f"{i} % 2 + 4"]), self.pick(["m + 4", str(length + 4)])
        low, high, is_closed = f"sf.{kind}({low})", f"sf.{kind}({high})", self.pick(["", "="])
        first, test, sign = self.pick(
            [(low, f"{k} <{is_closed} {high}", "+"), (high, f"{low} <{is_closed} {k}", "-")]
        )
        amount, at = self.pick(["1", "1", "2", "z + 1", f"{k} % 2"]), self.pick([k, place])
        parts = [
            [f"{k} {sign}= sf.{kind}({step})"],
            self.pick([[f"{place} += {amount}"]] * 3 + [[f"if {k} % 3 == 0:", f"    {place} += 1"]]),
            [f"{x}[{i}, {at}] = {self.kept(f'sf.{dtype}({k}) - {x}[{i}, {at}]', dtype)}"],
            [f"if {k} == p + 9:", "    break"] * self.chance(0.2),
        ]
        self.rng.shuffle(parts)
        lines = [f"{k}, {place} = {first}, sf.i32(0)", f"while {test}:", *indented(sum(parts, []))]
        return [*lines, self.output(scope, f"sf.i32({k}) * 1000 + {place}", "i32")]

    def walking(self, scope):
        """Along a row of its own, each cell from one before or after it, or from a value that runs on."""
        j, name, i = self.fresh("j"), self.fresh("t"), scope.counter
        dtype, length = self.pick(["i32", "i32", "f32", "f64", "i64", "u8"]), max(self.longest, 1)
        x, y = (self.storage(dtype, self.size, length + 10).name for _ in range(2))
        at = self.pick([f"{j} + 5", f"{j} + 5", f"{length + 4} - {j}"])
        cell, given = f"{x}[{i}, {at}]", f"{y}[{i}, {at}]"
        other = self.pick(
            [f"{x}[{i}, {at} + {gap}]" for gap in (-1, -1, 1, 1, 0, 2, "p % 5 - 2")] + [name] * 3
        )
        values = [f"{other} + {given}", f"{given} - {other}", f"{other} - {given} + sf.{dtype}({j})"]
        values += [f"max({given}, max({other}, sf.{dtype}({j})))", f"min({other}, {given}) + sf.{dtype}(1)"]
        body = [f"{name} = {self.kept(self.pick(values), dtype)}", f"{cell} = {name}"][
            :: self.pick([1, 1, -1])
        ]
        body = self.pick([body, body, [f"if {given} > sf.{dtype}(2):", *indented(body)]])
        body += self.pick(
            [[], [], [], [f"{x}[{i}, {j} + {self.pick('46')}] = {given}"], [f"{given} = {cell}"]]
        )
        body.insert(
            0, f"if {given} == sf.{dtype}(3): {self.pick(['break', 'continue', 'pass', 'pass', 'pass'])}"
        )
        end = self.pick(["m", self.longest, self.longest + 6 * self.is_wild])
        return self._summed(scope, name, dtype, f"{j} in range({self.pick([0, 1])}, {end})", body)

    def weighted(self, scope):
        """A sum under weights that follow from inner counters, or from the loop's own too."""
        name, a, b, dtype = *map(self.fresh, "tjj"), self.pick(["f32", "f64"])
        ends = [self.pick(["2", "3", "p", "m", f"{scope.counter} % 3"]) for _ in range(2)]
        place = self.pick([a, f"{a} * {b}", f"{a} - {b} + p", f"{b} + {scope.counter}"])
        weight = f"sf.floor(sf.exp(sf.{dtype}(({place}) % 3)) * sf.{dtype}(4))"
        body = [f"{name} += {weight} * sf.{dtype}(({scope.counter} + {b}) % 5)"]
        body = self.pick([body, [f"if {self.condition(scope)}:", *indented(body)]])
        inner = [
            f"for {b} in range({self.pick(['0', '-1', 'p - 2', a])}, min({ends[1]}, 6)):",
            *indented(body),
        ]
        return self._summed(scope, name, dtype, f"{a} in range(-1, {ends[0]})", inner)

    def cleared(self, scope):
        """A fill before the loop, of which some cells may hold the value already."""
        dtype, q = self.dtype(), self.fresh("j")
        x = self.storage(dtype, self.size, 3, home="field").name
        value = self.pick([f"sf.{dtype}(0)", f"sf.{dtype}(p)", self.literal(dtype)])
        self.before.append(f"for {q} in range({self.known(self.size)}): {x}[{q}, 1] = {value}")
        return self.update(scope, f"{x}[{scope.counter}, {self.pick([0, 1])}]", dtype)

    def masks(self, scope):
        """Questions about sparse neighbours. Then a struct-for whose cells may deactivate themselves."""
        home, q = self.pick(["pointer", "bitmasked", "bitmasked"]), self.fresh("j")
        x = self.storage("i32", 256, home=home).name
        self.before.append(f"for {q} in range(p * 9): {x}[{q} * {self.pick([1, 3, 5])} + 2] = {q}")
        if home == "bitmasked":
            steps = [
                f"{x}[{q}] += 1",
                f"if {q} % 3 == p: sf.deactivate({x}, [{q}])",
                f"{x}[{q}] = {x}[{q}] * 2",
            ]
            self.after += [f"for {q} in {x}:", *indented(self.rng.sample(steps, self.pick([2, 3])))]
        asked = [f"sf.i32(sf.is_active({x}, [{self.index(scope, 256)}])) * {k}" for k in (1, 2)]
        changes = [f"{x}[{scope.counter} + 1] = 1"] * (scope.is_serial and self.chance(0.3))
        return [self.output(scope, " + ".join(asked), "i32"), *changes]
