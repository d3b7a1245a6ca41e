"""The source of a random kernel whose result does not depend on the order of its parallel iterations.

Each parallel loop gives each field, array and outer variable one role: it is only read, or only
appended to or updated with one commuting operator, or touched
only at indices that belong to the iteration.
"""

import ast
import itertools

from kernel_patterns import Patterns
from kernel_scenes import LENGTH, TABLE
from kernel_terms import ANY, APPEND, PARAMETER_RANGE, READ, Own, Scope, Storage, indented

_SYMBOLS = {"add": "+=", "xor": "^="}
_DEPTH_LIMIT = 4
# With a default, `x0` arrives as a template argument.
_SIGNATURES = "def kernel(a, b, c, p, q):", "def kernel(a, b, c, p, q, x0=x0):"


class KernelWriter(Patterns):
    def __init__(self, rng, trees, views, is_careful):
        super().__init__(rng, is_careful)
        self.trees, self.views, self.funcs = trees, views, []
        self.numbers, self.budget = itertools.count(), 0
        self.storages = [Storage("s", (), ()), Storage("c", TABLE, (0, 0))]
        self.storages += [Storage(name, (LENGTH,), (0,)) for name in "abd"]
        for number, tree in enumerate(trees):
            self.storages += [
                Storage(f"{letter}{number}", tree.shape(), tree.offset, number) for letter in "xyv"
            ]

    def fresh(self, letter):
        return f"{letter}{next(self.numbers)}"

    def source(self):
        used = [storage for storage in self.storages if storage.name[0] == "x" or self.chance(0.5)]
        scope = Scope(dict.fromkeys("pq", PARAMETER_RANGE), dict.fromkeys(used, ANY))
        body = self._declare(scope)
        for _ in range(self.pick([1, 1, 2])):
            self.budget = self.pick([3, 5, 7])
            body += self._statement(scope) if self.chance(0.4) else []
            loop = self.pick([self._parallel, self._parallel, self._for, self._block, self._sweep])
            body += (self.chance(0.4) and self._own_lists(scope)) or loop(scope)
        body += self._draw(scope) if self.chance(0.1) else []
        body.append(f"return {' + 3 * '.join([*scope.variables, self.load(scope)])}")
        return "\n".join([*self.funcs, "@sf.jit", self.pick(_SIGNATURES), *indented(body), ""])

    def _block(self, scope):
        lines = self._statement(scope)
        while self.budget > 0 and self.chance(0.7):
            lines += self._statement(scope)
        return lines

    def _statement(self, scope):
        self.budget -= 1
        kinds = {self._write: 10, self._declare: 1.5, self._assign: 3, self._structure: 3, self._small: 0.7}
        kinds |= {self._indirect: 1.5, self._locked: 0.15 * scope.is_parallel}
        if scope.depth < _DEPTH_LIMIT and self.budget > 0:
            kinds |= {self._for: 5, self._if: 2, self._guarded: 1.5, self._while: 1, self._call: 1.5}
            kinds |= {
                self._unrolled: 0.5,
                self._survey: 0.3,
                self._search: 1,
                self._along: 2,
                self._patch: 1.2 * bool(scope.depth),
            }
            kinds[self._square] = 2 * bool(scope.depth)
        kinds |= dict.fromkeys([self._edged, self._listed, self._short], 2 * bool(scope.counter))
        kinds[self._structure] += 10 * (APPEND in scope.roles.values())
        kinds[self._jump] = 2 * bool(scope.jumps)
        return self.rng.choices(list(kinds), list(kinds.values()))[0](scope) or self._declare(scope)

    def _declare(self, scope, text=None):
        name = self.fresh("t")
        line = f"{name} = {text or self.value(scope)}"
        scope.numbers[name] = None
        scope.variables.append(name)
        return [line]

    def _small(self, scope):
        """A vector or a matrix variable."""
        row = f"[{self.value(scope, 0)}, {self.name(scope)}]"
        storage = Storage(self.fresh("w"), *self.pick([((2,), (0,)), ((2, 2), (0, 0))]))
        scope.roles[storage] = ANY
        scope.recent.append((f"{storage.name}[{self.index(scope, storage)}]", storage))
        made = f"sf.Vector({row})" if len(storage.shape) == 1 else f"sf.Matrix([{row}, [p, q]])"
        return [f"{storage.name} = {made}"]

    def _assign(self, scope):
        if scope.totals and self.chance(0.7):
            name, operator = self.pick(list(scope.totals.items()))
            return [self._update(name, operator, self.value(scope))]
        if not scope.variables:
            return None
        name = self.pick(scope.variables)
        return [f"{name} {self.pick(['=', '+=', '+=', '^='])} {self.value(scope)}"]

    def _update(self, target, operator, value):
        if operator in _SYMBOLS:
            return (
                f"{target} {'-=' if operator == 'add' and self.chance(0.2) else _SYMBOLS[operator]} {value}"
            )
        return f"sf.atomic_{operator}({target}, {value})"

    def _write(self, scope):
        value = self.value(scope)
        target, storage = self.cell(scope, lambda role: role not in (READ, APPEND))
        if target is None:
            return None
        role, letter = scope.roles[storage], storage.name[0]
        value = f"sf.f32({value} % 16)" if letter == "y" else value
        is_free = role == ANY or isinstance(role, Own)
        if letter == "v" and (is_free or role == "add") and self.chance(0.4):
            symbol = self.pick(["=", "+="]) if is_free else "+="
            cell = ast.unparse(ast.parse(target, mode="eval").body.value)
            return [f"{cell} {symbol} sf.Vector([{value}, {self.name(scope)}])"]
        if not is_free:
            return [self._update(target, role, value)]
        kind = self.rng.random()
        if kind < 0.45:
            return [f"{target} = {value}"]
        if kind < 0.85 or letter in "vy":
            return [self._update(target, "add", value)]
        if kind < 0.9:
            return [f"{target} %= {self.pick([3, 5])}"]
        return self._declare(scope, f"sf.atomic_{self.pick(['add', 'min', 'max'])}({target}, {value})")

    def _structure(self, scope):
        """A question about what is active, or a change to it, where no other iteration can interfere."""
        number = self.rng.randrange(len(self.trees))
        tree, fields = self.trees[number], [storage for storage in scope.roles if storage.tree == number]
        role, depth = scope.roles[fields[0]], self.rng.randrange(len(tree.path))
        if role == APPEND:  # Every element of one list is the same, so their order cannot show.
            at = self.index(scope, fields[0], len(fields[0].shape) - 1)
            return [f"sf.append({fields[0].name}, [{at}], {at or 'p'})"]
        if any(scope.roles[other] != role for other in fields) or not (
            role in (ANY, READ) or type(role) is Own
        ):
            return None
        if tree.is_list and (role not in (ANY, READ) or self.chance(0.8)):
            return self._list(scope, fields[0])
        if isinstance(role, Own):
            depth, at = len(tree.path) - 1, self.index(scope, fields[0])
            node = fields[0].name if tree.path[-1][0] == "bitmasked" else None
        else:
            at = ", ".join(self.coordinate(scope, 0, extent) for extent in tree.shape(depth))
            node = f"n{number}_{depth}" if tree.path[depth][0] in ("pointer", "hash", "bitmasked") else None
        if node is None:
            return None
        if role == READ or self.chance(0.4):
            return self._declare(scope, f"sf.is_active({node}, [{at}])")
        return [f"sf.{self.pick(['activate', 'deactivate', 'deactivate'])}({node}, [{at}])"]

    def _list(self, scope, storage):
        role, count = scope.roles[storage], len(storage.shape) - 1
        if isinstance(role, Own) and len(role.axes) > count:
            return None
        at, kind = f"{storage.name}, [{self.index(scope, storage, count)}]", self.rng.random()
        if role == READ or kind < 0.3:
            return self._declare(scope, f"sf.length({at})")
        if kind < 0.5:
            return [f"sf.deactivate({at})"]
        return self._declare(scope, f"sf.append({at}, {self.value(scope, 1)})")

    def _jump(self, scope):
        jump = self.pick(scope.jumps)
        return [
            f"if {self.condition(scope)}:",
            f"    {jump}" + f" {self.value(scope, 1)}" * (jump == "return"),
        ]

    def _if(self, scope):
        lines = [f"if {self.condition(scope)}:", *indented(self._block(scope.inner()))]
        return lines + (["else:", *indented(self._block(scope.inner()))] if self.chance(0.4) else [])

    def _guarded(self, scope):
        """Accesses that are inside their axis only because of the conditions round them."""
        choices = [s for s, role in scope.roles.items() if len(s.shape) == 1 and role in (ANY, READ, "add")]
        choices = [storage for storage in choices if storage.name[0] != "v"]
        if not choices:
            return None
        storage, inner = self.pick(choices), scope.inner()
        at = self.fresh("g")
        first = f"{at} = {self.name(scope)} * {self.pick([1, 4, 100_000_000])} + {self.pick([-2, 0, 1])}"
        end = f"{storage.name}.shape[0]" if storage.name in "ab" else storage.offset[0] + storage.shape[0]
        inner.recent += [(f"{storage.name}[{at}]", storage)] * 4
        if "continue" in scope.jumps and self.chance(0.5):
            tests = [f"{at} < {storage.offset[0]} - 1", f"{at} == {storage.offset[0]} - 1", f"{at} >= {end}"]
            jumps = [
                [f"if {test}:", f"    {self.pick(['continue', 'continue', *scope.jumps[:1]])}"]
                for test in tests
            ]
            return [
                first,
                *itertools.chain(*jumps),
                *self._declare(scope, self.value(inner)),
                *(self._write(inner.inner(variables=[])) or ()),
            ]
        body = [f"if {at} < {end}:", *indented(self._block(inner))]
        return [first, f"if {at} >= {storage.offset[0]}:", *indented(body)]

    def _bounds(self, scope, longest=5):
        """The arguments of a `range`, and the range of its index."""
        kind, end = self.rng.random(), self.rng.randrange(longest + 1)
        if kind < 0.35:
            return f"0, {end}", (0, max(end - 1, 0))
        if kind < 0.6:
            return f"{self.pick(['0', '1', 'q'])}, {self.pick('pq')}", PARAMETER_RANGE
        if kind < 0.7:
            return f"-2, {end}", (-2, end)
        return f"0, {self.value(scope, 0)} % {end + 1}", (0, max(end - 1, 0))

    def _header(self, scope, longest):
        """A loop over a range or a box: its first line, and its indices with their ranges."""
        if self.chance(0.2):
            (first, one), (second, two) = self._bounds(scope, 7), self._bounds(scope, 4)
            indices = {self.fresh("i"): one, self.fresh("i"): two}
            return f"for {', '.join(indices)} in sf.ndrange(({first}), ({second})):", indices
        name, (bounds, ends) = self.fresh("i"), self._bounds(scope, longest)
        if self.chance(0.1):
            bounds, ends = self.pick([(f"{bounds}, 2", ends), ("p, -1, -1", PARAMETER_RANGE)])
        return f"for {name} in range({bounds}):", {name: ends}

    def _in_loop(self, scope):
        return scope.inner(jumps=("break", "continue", *["return"] * ("return" in scope.jumps)))

    def _for(self, scope):
        (header, indices), inner = self._header(scope, self.pick([5, 5, 19])), self._in_loop(scope)
        inner.counter = list(indices)[-1]
        inner.numbers = {**indices, **inner.numbers} if self.chance(0.5) else inner.numbers | indices
        serial = ["sf.loop_config(serialize=True)"] * (not scope.is_parallel)
        skip = self.chance(0.15) and f"{list(indices)[-1]} != {self.name(scope)}"
        body = self._block(inner)
        if skip and self.chance(0.5):
            body = [f"if {skip}:", *indented(body)]
        elif skip:
            body = [f"if {skip.replace('!', '=')}:", "    continue", *body]
        return [*serial, header, *indented(body)]

    def _while(self, scope):
        name, inner = self.fresh("k"), self._in_loop(scope)
        header = [f"{name} = sf.i32(0)", f"while {name} < {self.value(scope, 1)} % 4:", f"    {name} += 1"]
        inner.numbers[name] = (1, 3)
        return [*header, *indented(self._block(inner))]

    def _unrolled(self, scope):
        name, inner = self.fresh("k"), self._in_loop(scope)
        inner.numbers[name] = (0, 1)
        body = [f"{name} = sf.i32({name}_)", *self._block(inner)]
        return [f"for {name}_ in sf.static(range(2)):", *indented(body)]

    def _locked(self, scope):
        first = self._declare(scope)
        update = f"guarded[None] = guarded[None] + {scope.variables[-1]}"
        return [
            *first,
            "while sf.atomic_max(lock[None], 1) == 1:",
            "    pass",
            update,
            "sf.atomic_min(lock[None], 0)",
        ]

    def _survey(self, scope):
        """A serial struct-for. Its order is not specified, so it only sums."""
        storage = self.pick([storage for storage in scope.roles if storage.name[0] == "x"])
        roles = {role for other, role in scope.roles.items() if other.tree == storage.tree}
        if not scope.variables or not roles <= {ANY, READ}:
            return None
        names = [self.fresh("i") for _ in storage.shape]
        at, serial = ", ".join(names), ["sf.loop_config(serialize=True)"] * (not scope.is_parallel)
        body = f"    {self.pick(scope.variables)} += {storage.name}[{at}] + {names[0]} + 9"
        return [*serial, f"for {at} in {storage.name}:", body]

    def _call(self, scope):
        name, parameters = self.fresh("f"), ", ".join(["a", "b", "c", *scope.numbers])
        inner = scope.inner(variables=[], totals={}, jumps=("return",), recent=[])
        inner.roles = {storage: role for storage, role in scope.roles.items() if storage.name[0] != "w"}
        body = [*self._block(inner), f"return {self.value(inner, 1)}"]
        self.funcs += ["@sf.func", f"def {name}({parameters}):", *indented(body)]
        return self._declare(scope, f"{name}({parameters})")

    def _own(self, storage, indices):
        """A role in which each iteration has cells of its own, or None if they would not fit."""
        axes = []
        order = list(indices.items())[:: self.pick([1, 1, 1, -1])]
        for (name, (low, high)), start, extent in zip(order, storage.offset, storage.shape, strict=False):
            step, shift = self.pick([1, 1, 1, 1, 2, -1]), self.pick([0, 0, 0, 1, start - low])
            shift += high * (step < 0)
            ends = sorted((step * low + shift, step * high + shift + (step == 2)))
            if self.is_careful and not (start <= ends[0] and ends[1] < start + extent):
                return None
            base = (name if step == 1 else f"{step} * {name}") + " + q" * (
                not self.is_careful and self.chance(0.1)
            )
            # The passes cannot see that this is one-to-one, so its updates stay atomic beside its stores.
            base = f"(({base}) ^ 0)" if self.chance(0.15) else base
            axes.append(tuple(f"{base} + {shift + extra}" for extra in range(abs(step))))
        return Own(tuple(axes)) if len(axes) == len(indices) else None

    def _role(self, storage, indices):
        kind = self.rng.random()
        role = self._own(storage, indices) if kind < 0.5 and storage.name[0] != "w" else None
        operators = ["add"] if storage.name[0] in "vy" else ["add", "add", "add", "min", "max", "xor"]
        return role or (READ if self.chance(0.55) else self.pick(operators))

    def _roles(self, scope, indices):
        roles = {storage: self._role(storage, indices) for storage in scope.roles}
        for number in range(len(self.trees)):
            first, *rest = (storage for storage in roles if storage.tree == number)
            if self.trees[number].is_list and self.chance(0.3):
                roles |= dict.fromkeys([first, *rest], APPEND)
            elif self.chance(0.5) and roles[first] not in ("min", "max", "xor"):
                roles |= dict.fromkeys(rest, roles[first])
        pair = [storage for storage in roles if storage.name in ("a", "b")]
        if len(pair) == 2 and self.views != "apart":
            if isinstance(roles[pair[0]], Own) and self.views != "same":
                del roles[pair[1]]
            else:
                roles[pair[1]] = roles[pair[0]]
        return roles

    def _parallel(self, scope):
        walked = self.pick([storage for storage in scope.roles if storage.shape and storage.name[0] != "w"])
        if self.chance(0.55):
            axes = zip(walked.offset, walked.shape, strict=True)
            indices = {self.fresh("i"): (start, start + extent - 1) for start, extent in axes}
            header = f"for {', '.join(indices)} in {walked.name}:"
        else:
            header, indices = self._header(scope, 12)
        totals = {
            name: self.pick(["add", "add", "max", "xor"]) for name in scope.variables if self.chance(0.6)
        }
        numbers = {name: ends for name, ends in scope.numbers.items() if name not in totals} | indices
        inner = Scope(numbers, self._roles(scope, indices), [], totals, [], ("continue",), 1, True)
        first, inner.counter = [], list(indices)[-1]
        if f" in {walked.name}:" in header and not self.is_careful and self.chance(0.7):
            first = self._stencil(inner, walked, list(indices))
        return [header, *indented(first + self._block(inner))]

    def _own_lists(self, scope):
        """Each iteration fills, reads and empties one list. The passes may not see that it is its own."""
        number = self.rng.randrange(len(self.trees))
        tree, fields = self.trees[number], [storage for storage in scope.roles if storage.tree == number]
        if not tree.is_list or len(tree.shape()) != 2:
            return None
        name, count = self.fresh("i"), tree.shape()[0]
        role = Own(((self.pick([name, name, name, f"({name} ^ 0)", f"{count - 1} - {name}"]),),))
        roles = self._roles(scope, {name: (0, count - 1)}) | dict.fromkeys(fields, role)
        inner = Scope(scope.numbers | {name: (0, count - 1)}, roles, [], {}, [], ("continue",), 1, True)
        inner.counter, lines = name, []
        for _ in range(self.pick([2, 4])):
            self.budget = 2
            step = self._list(inner.inner(variables=[]), fields[0])
            lines += [f"if {self.condition(inner)}:", *indented(step)] if self.chance(0.5) else step
            lines += self._statement(inner) + self._declare(inner, f"{fields[0].name}[{role.axes[0][0]}, 0]")
        return [f"for {name} in range({count}):", *indented(lines)]

    def _stencil(self, scope, walked, names):
        """Add up some neighbours in the tree that the loop walks, and use the sum."""
        fields = [s for s, role in scope.roles.items() if role == READ and s.tree == walked.tree]
        fields = [storage for storage in fields if storage.shape == walked.shape]
        cells = []
        for storage in self.rng.choices(fields, k=3) if fields else ():
            at = ", ".join(f"{name} + {self.pick([-2, -1, -1, 0, 1, 1, 5])}" for name in names)
            cells.append(f"sf.i32({storage.name}[{at}]{'[1]' * (storage.name[0] == 'v')})")
        return self._declare(scope, " + 3 * ".join(cells)) if cells else []
