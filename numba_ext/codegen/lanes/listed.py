"""Rows that are reached through a list of indices, as in `x[ids[k]]` with `k` in the lanes.

Where every lane's index is good, the indices are read again one by one. The processor guesses that branch,
so it starts each lane's access without waiting for the vector of indices to be checked and taken apart.
Sound because no thread writes the list meanwhile.
"""

from __future__ import annotations

from collections.abc import Callable

from sparsefield.dtypes import i64, u1
from sparsefield.numba_ext.codegen import scalars
from sparsefield.numba_ext.codegen.lanes.accesses import Accesses, reach
from sparsefield.numba_ext.codegen.module import type_of
from sparsefield.numba_ext.ir.forms import terms_of
from sparsefield.numba_ext.ir.statements import TRUE, Statement, Value


class Listed(Accesses):
    # Whether a test of only the lanes that are on has taken guards away.
    is_behind_test = False

    def listed_index(self, access: Statement) -> Value | None:
        """The one term of the offset that differs, if its lanes lie side by side in memory."""
        block, offset = access.args[:2]
        if self.lanes.differs(block) or offset.source is None or offset.source.code != "affine":
            return None
        index, *others = [atom for atom in offset.source.args if self.lanes.differs(atom)] or [offset]
        load = index.source
        is_listed = load in self.contiguous and load in self.lanes.steady and load.args[2] is TRUE
        return index if is_listed and not others and not load.args[0].is_nullable else None

    def _from_list(self, access: Statement, index: Value) -> list[str]:
        host, offset, dtype = self.host, access.args[1].source, index.dtype
        terms = dict(terms_of(offset))
        factor = terms.pop(index)
        fixed = [(scalars.convert(host, host.use(atom), atom.dtype, i64), k) for atom, k in terms.items()]
        shift = scalars.affine(host, i64, fixed, offset.affine[1] + access.access.at)
        base, pointers = self._step(self._base(access), shift), []
        for lane in range(self.width):
            place = self._step(self.contiguous[index.source][0], lane * dtype.size)
            # Were it not volatile, LLVM would take it out of the vector.
            number = self.put(f"load volatile {type_of(dtype)}, ptr {place}, align {dtype.size}")
            wide = scalars.convert(host, number, dtype, i64)
            pointers.append(self._step(base, scalars.affine(host, i64, [(wide, factor)], 0)))
        return pointers

    def move_listed(self, accesses: list[Statement], index: Value, check: Callable[[], None]) -> None:
        """`check` writes the checks of these accesses' guard, which only the slow way needs."""
        host, model = self.host, accesses[0]
        about, allowed = model.access, self._allowed(model)
        active = self.both(self.mask, allowed)
        is_guarded = about.is_checked and not about.is_settled and not self.is_behind_test
        ignores_mask = self.contiguous[index.source][1] if model.code == "load" and is_guarded else "false"
        quick, slow, after = (host.name("b") for _ in range(3))
        is_good = host.select(ignores_mask, u1, self.all(allowed), self.all(active))
        host.do(f"br i1 {is_good}, label %{quick}, label %{slow}{host.module.likely()}")
        host.begin(quick)
        pointers = self._from_list(model, index)
        host.do(f"br label %{after}")
        host.begin(slow)
        known, self.known = self.known, self.known.new_child()
        check()
        others, last = self._pointers_or_scratch(model, active, *reach(accesses)), host.block
        self.known = known
        host.fall_into(after)
        pairs = zip(pointers, others, strict=True)
        origins = [self.put(f"phi ptr [{a}, %{quick}], [{b}, %{last}]") for a, b in pairs]
        self._move_from(origins, accesses, self.everywhere)
