"""Random statements in the shapes that particular passes look for: stencils, edges, lists and searches."""

import itertools

from kernel_terms import ANY, READ, Scope, Terms, indented


class Patterns(Terms):
    """`KernelWriter` supplies the plain statements that these are filled with."""

    def _patch(self, scope):
        """Many neighbours of one cell, as round a particle."""
        choices = [s for s, role in scope.roles.items() if role in (ANY, READ, "add") and s.name[0] in "xabc"]
        if not choices or (self.is_careful and choices[-1].shape[-1] < 9):
            return None
        storage, corner, step = (
            choices[-1] if self.is_careful else self.pick(choices),
            self.fresh("g"),
            self.fresh("k"),
        )
        start = self.coordinate(scope, storage.offset[-1], max(storage.shape[-1] - 8, 1))
        above = self.index(scope, storage, len(storage.shape) - 1)
        cell = f"{storage.name}[{above + ', ' * bool(above)}{corner} + {step}]"
        lines = [f"{corner} = sf.i32({start})", *self._declare(scope, "p")]
        total = scope.variables[-1]
        work = f"{total} += {cell} * {step}" if scope.roles[storage] == READ else f"{cell} += {step}"
        return [*lines, f"for {step} in sf.static(range(9)):", f"    {work}"]

    def _integer_fields(self, scope):
        return [s for s, role in scope.roles.items() if role in (ANY, READ, "add") and s.name[0] == "x"]

    def _square(self, scope):
        """The cells round a computed corner along every axis, which may lie in several blocks."""
        choices = self._integer_fields(scope)
        if not choices:
            return None
        storage, lines, corners = self.pick(choices), self._declare(scope, "p"), []
        total, steps = scope.variables[-1], self.pick([(0, 1, 2), (0, 1, 2), (0, 2, 1, 3)])
        for start, extent in zip(storage.offset, storage.shape, strict=True):
            corners.append(self.fresh("g"))
            lines.append(f"{corners[-1]} = sf.i32({self.coordinate(scope, start, extent - max(steps))})")
        is_read = scope.roles[storage] == READ or (scope.roles[storage] == ANY and self.chance(0.5))
        for number, shifts in enumerate(itertools.product(steps, repeat=len(corners)), 1):
            cell = f"{storage.name}[{', '.join(f'{c} + {s}' for c, s in zip(corners, shifts, strict=True))}]"
            lines += [f"{total} += {cell} * {number}" if is_read else f"{cell} += {number}"] * self.chance(
                0.97
            )
        return lines

    def _indirect(self, scope):
        """Update a cell whose index was loaded, so that two iterations may or may not meet."""
        choices = [
            s for s, role in scope.roles.items() if role == ANY and len(s.shape) == 1 and s.name[0] in "xabd"
        ]
        if not choices or self.is_careful:
            return None
        cell, at = self.pick(choices).name, self.fresh("g")
        return [f"{at} = {self.load(scope)}", f"{cell}[{at}] = {cell}[{at}] * 3 + {self.name(scope)}"]

    def _use(self, scope, storage, last):
        """Read or update the cell with this last index."""
        above = self.index(scope, storage, len(storage.shape) - 1)
        cell, role = f"{storage.name}[{above + ', ' * bool(above)}{last}]", scope.roles[storage]
        if role == READ or (role == ANY and self.chance(0.5)):
            return self._declare(scope, cell)
        return [f"{cell} {'+=' if role == 'add' else self.pick(['=', '+='])} {self.name(scope)}"]

    def _anywhere(self, scope):
        choices = [
            s for s, role in scope.roles.items() if role in (ANY, READ, "add") and s.name[0] in "xabcd"
        ]
        return self.pick(choices) if choices else None

    def _edged(self, scope):
        """A neighbour of the loop's own cell, clamped or wrapped round in one of the usual ways."""
        if not (storage := self._anywhere(scope)):
            return None
        start, size, at = storage.offset[-1], storage.shape[-1], self.fresh("g")
        last = f"{storage.name}.shape[0] - 1" if storage.name in "ab" else start + size - 1
        shifts = ["1", "-1", "2", "p - 2", "-q", "p * 1073741823", "ids[97] - 3", "ids[q + 96] - 2"]
        lines = [f"{at} = sf.i32({scope.counter} + {self.pick(shifts)})"]
        ways = [
            [f"{at} = max({start}, min({at}, {last}))"],
            [f"{at} = ({at} + {self.pick([0, size])}) % {size} + {start}"],
            [f"if {at} < {start}:", f"    {at} = {last}", f"elif {at} > {last}:", f"    {at} = {start}"],
            [f"{at} = {at} if {start} <= {at} and {last} >= {at} else {start}"],
        ]
        if not self.is_careful:
            ways += [[f"{at} = {start} if {at} == {last} + 1 else {at}"], [f"{at} = min({last}, {at})"]]
        return lines + self.pick(ways) + self._use(scope, storage, at)

    def _along(self, scope):
        """A loop along a row of a tree, either way, whose cells are shifted, mirrored or on a finer grid."""
        choices = self._integer_fields(scope)
        if not choices:
            return None
        lines, name, storage = self._declare(scope, "p"), self.fresh("i"), self.pick(choices)
        start, scale = storage.offset[-1], self.pick([1, 1, 1, 2])
        end, reach = start + storage.shape[-1], self.pick([0, 1, 2])
        count = max(storage.shape[-1] // scale - reach + (not self.is_careful and self.chance(0.3)), 0)
        first, last = self.pick(["0", "1", "q"]), self.pick([count, count, f"{count} - p"])
        inner, body = self._in_loop(scope), []
        for _ in range(self.pick([1, 2, 3])):
            step = f"({scale} * {name} + {self.rng.randrange(scale + reach)})"
            at = self.pick([f"{start} + {step}", f"{start} + {step}", f"{end - 1} - {step}"])
            fellows = [s for s in choices if (s.offset[-1], s.shape[-1]) == (start, end - start)]
            use = self._use(inner, self.pick(fellows), at)
            if " = x" in use[0]:
                use += [f"{scope.variables[-1]} += {inner.variables[-1]} * {name}"]
            elif self.chance(0.2):
                use = [f"if {name} % 7 == p:", *indented(use)]
            body += use
        bounds = self.pick([f"{first}, {last}", f"{first}, {last}", f"{last} - 1, {first} - 1, -1"])
        serial = ["sf.loop_config(serialize=True)"] * (not scope.is_parallel)
        return [*lines, *serial, f"for {name} in range({bounds}):", *indented(body)]

    def _listed(self, scope):
        """A cell whose index is the loop's own entry of a list."""
        if not (storage := self._anywhere(scope)):
            return None
        lists = [s.name for s, role in scope.roles.items() if role in (ANY, READ) and s.name in "abd"]
        if lists and not self.is_careful and self.chance(0.4):
            return self._use(scope, storage, f"{self.pick(lists)}[{scope.counter}]")
        return self._use(scope, storage, f"ids[{scope.counter} + {8 + 96 * self.is_careful}]")

    def _short(self, scope):
        """A loop of fixed length that indexes with its counter."""
        inner, name = self._in_loop(scope), self.fresh("i")
        inner.numbers[name], inner.counter = (0, 1), name
        lines = self._small(scope) if self.chance(0.5) else []
        inner.roles, inner.recent = scope.roles.copy(), []
        body = [
            *(self._write(inner) or ()),
            *(self._jump(inner) if self.chance(0.3) else ()),
            *self._declare(inner),
        ]
        return [*lines, f"for {name} in range(2):", *indented(body)]

    def _search(self, scope):
        """Work on those members of a few cells that pass a test on a float."""
        readable = [
            s
            for s, role in scope.roles.items()
            if role in (ANY, READ) and len(s.shape) == 1 and s.name[0] in "xabd"
        ]
        if not readable:
            return None
        outer = scope.inner()
        lines, (cell, k, member) = self._declare(scope, "p"), map(self.fresh, "iig")
        total, inner = (
            scope.variables[-1],
            scope.inner(jumps=("continue", "break")[: self.pick([1, 1, 1, 2])]),
        )
        first = (
            f"{scope.counter or 'q'} % 8 + 5 * {cell} + {self.pick([0, 96]) if not self.is_careful else 96}"
        )
        count = f"(ids[{cell} + 96] + {self.name(outer)}) % {self.pick([3, 6, 11])}"
        found = f"ids[{first} + {k}]" if self.is_careful or self.chance(0.6) else f"{k} + 1"
        inner.numbers[member], inner.variables = None, []
        work = [f"{total} += {member} * 3 + {self.name(outer if self.chance(0.8) else inner)}"]
        if self.chance(0.5):
            work += (
                self.pick([self._write, self._assign, self._jump, lambda _: [f"{total} *= 3"]])(inner) or []
            )
        test = (
            f"sf.f32({self.pick(readable).name}[{member}] % 8) * 0.5 < sf.f32({self.name(outer)} % 4) + 0.75"
        )
        test = f"{total} % 5 != 0 and {test}" if self.chance(0.2) else test
        body = (
            [f"if {test}:", *indented(work)]
            if self.chance(0.6)
            else [f"if not ({test}):", "    continue", *work]
        )
        loop = [f"for {k} in range({count}):", *indented([f"{member} = {found}", *body])]
        beside = self._assign(scope.inner(variables=[total])) if self.chance(0.15) else []
        serial = ["sf.loop_config(serialize=True)"] * (not scope.is_parallel)
        return [
            *lines,
            *serial,
            f"for {cell} in range({self.pick(['3', 'q'])}):",
            *indented([*beside, *loop]),
        ]

    def _draw(self, scope):
        """Each iteration takes a number from one counter. Only their sum counts, not their order."""
        lines, name = self._declare(scope, "p"), self.fresh("i")
        take = f"{scope.variables[-1]} += sf.atomic_add(s[None], 3) + ids[{name}]"
        return [*lines, f"for {name} in range({self.pick(['p', '40'])}):", f"    {take}"]

    def _row(self, scope):
        """The used part of a padded row, which starts at a multiple of the counter."""
        lines, start, k = self._declare(scope, "p"), self.fresh("g"), self.fresh("i")
        return [
            *lines,
            f"{start} = {scope.counter} % 8 * 7 + 96"
            if self.is_careful
            else f"{start} = {scope.counter} * q",
            f"for {k} in range({start}, {start} + ids[97]):",
            f"    {scope.variables[-1]} += ids[{k}]",
        ]

    def _sweep(self, scope):
        """A parallel loop that only gathers and sums, so that nothing keeps it from its fastest form."""
        total, name, end = scope.variables[0], self.fresh("i"), self.pick([5, 12, 13, 24, 67])
        numbers = {key: ends for key, ends in scope.numbers.items() if key != total} | {name: (0, end - 1)}
        roles = {storage: READ for storage in scope.roles if storage.name[0] != "w"}
        inner = Scope(numbers, roles, [], {}, [], ("continue",), 1, True, name)
        kinds = (
            self._edged,
            self._listed,
            self._listed,
            self._square,
            self._square,
            self._short,
            self._row,
            self._jump,
            self._search,
            self._search,
        )
        body = [line for kind in self.rng.choices(kinds, k=3) for line in kind(inner) or ()]
        return [
            f"for {name} in range({end}):",
            *indented([*body, f"{total} += {' + 3 * '.join([name, *inner.variables])}"]),
        ]
