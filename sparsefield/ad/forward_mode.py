"""Forward mode: kernels that carry each cell's derivative along with its value."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from sparsefield.ad.adjoints import replacing
from sparsefield.ad.assemblies import assembly_of
from sparsefield.ad.books import Mode
from sparsefield.ad.calls import Bound, Compiled
from sparsefield.ad.cells import active_slot
from sparsefield.ad.clearing import clear
from sparsefield.ad.listener import Listener, Listening, require_no_listener
from sparsefield.ad.parts import Marks, Part
from sparsefield.ad.pools import Pool
from sparsefield.ad.revival import require_partners_inside
from sparsefield.ad.slots import Slot, Term, fitted
from sparsefield.ad.transform.activity import Activity, GradientError
from sparsefield.ad.transform.partners import Partners
from sparsefield.ad.transform.tangent import with_tangents
from sparsefield.fields.field import Field, StructField
from sparsefield.fields.tree import Tree


def _tangent(bound: Bound, only_cuts: bool) -> Compiled | None:
    program = bound.blank(".dual")
    partners = Partners(program, "dual", bound.gradients, replacing(bound) if only_cuts else None)
    activity = Activity(bound.model.program, partners.exists)
    if not activity.partnered:
        return None
    return Compiled(bound, program, with_tangents(activity, partners), is_primal=True)


class _Carrier(Listener):
    """`written` has the fields' cells whose derivatives it has set."""

    kind = "dual"

    def __init__(self) -> None:
        super().__init__()
        self.written = Marks()

    def link(self, slot: Slot, terms: Sequence[Term], adds: bool = False) -> None:
        changes = [fitted(push(source.get()), slot.shape) for source, push, _ in terms if source]
        if not adds:
            slot.clear()
        for change in changes:
            slot.add(change)

    def before_writing(self, parts: Sequence[Part]) -> None:
        for part in parts:
            self.written.add(part)

    def before_deactivating(self, tree: Tree) -> bool:
        require_partners_inside(tree, "dual")
        return False

    def run(self, bound: Bound, is_followed: bool, cleared: Sequence[int]) -> Any:
        for operand in cleared:
            self.before_deactivating(bound.owners[operand].ready())
        if not is_followed or self.local.mode is Mode.HIDDEN or not (compiled := self._tangent(bound)):
            return bound.run()
        self.before_writing([footprint.at(bound) for footprint in bound.model.writes])
        pools = {name: Pool() for name in compiled.specials}
        result = compiled.run(bound, {name: pool.address for name, pool in pools.items()})
        for (_, operand), pool in pools.items():
            _, rows, columns, words = pool.rows(4).T
            assembly_of(self, bound.builder(operand)).triplets.append(
                (rows, columns, _Known(words.view(np.float64)))
            )
        return result

    def _tangent(self, bound: Bound) -> Compiled | None:
        try:
            return bound.derived(_tangent, not self.is_following)
        except GradientError:
            if self.is_following:
                raise
            self.refuse_overwritten(bound)
            return None

    def custom(self, function: Any, backwards: Any) -> Any:
        """A replaced gradient says nothing of forward mode, so such a function is differentiated as it is."""
        return function() if backwards else super().custom(function, backwards)


class _Known(Slot):
    def __init__(self, values: np.ndarray) -> None:
        self.values, self.shape = values, values.shape

    def get(self) -> np.ndarray:
        return self.values


class FwdMode:
    """`with FwdMode(loss, param, seed):` leaves in each `dual` its derivative along `seed` in `param`.

    `loss` is a field or a list of them. `seed` has a number for each of `param`'s, and may be left out if
    there is one. With `clear_gradients`, every other `dual` starts at 0.
    """

    def __init__(self, loss: Any, param: Field, seed: Any = None, clear_gradients: bool = True) -> None:
        self.loss, self.param, self.seed, self.clear_gradients = loss, param, seed, clear_gradients

    def _losses(self) -> Sequence[Any]:
        return self.loss if isinstance(self.loss, list | tuple) else [self.loss]

    def _seed(self) -> np.ndarray:
        param = self.param
        for field in [*self._losses(), param]:
            if not isinstance(field, Field) or field.dual is None:
                raise TypeError(f"FwdMode takes fields of floats as loss and param, not {field!r}")
            field.dual.components[0].placed()
        if isinstance(param, StructField):
            raise TypeError(f"param cannot be a field of structs; pass one of its members {param.keys}")
        shape = param.shape + getattr(param.element_type, "shape", ())
        seed, count = np.asarray([1.0] if self.seed is None else self.seed, float), np.prod(shape, dtype=int)
        if seed.size != count:
            given = "none was given" if self.seed is None else f"it has {seed.size}"
            raise RuntimeError(f"the seed needs a number for each of the {count} in param, and {given}")
        return seed.reshape(shape)

    def __enter__(self) -> FwdMode:
        require_no_listener("FwdMode")
        seed = self._seed()
        if self.clear_gradients:
            clear("dual")
        if self.param.snode.level.anchor.is_root:
            self.param.dual.from_numpy(seed)
        else:
            cells = self.param.to_sparse()[0]
            self.param.dual.from_sparse(cells, seed[tuple((cells - self.param.offset).T)])
        self._carrier, self._open = _Carrier(), ExitStack()
        self._open.enter_context(Listening(self._carrier))
        return self

    def __exit__(self, kind: Any, *error: object) -> None:
        """The seed is cleared, unless something has put its own derivatives in its place."""
        self._open.close()
        if not self._carrier.written.meets_any(map(Part.of, self.param.components)):
            self.param.dual.fill(0)
        if kind is None and self._carrier.taken:
            for field in self._losses():
                duals = [active_slot(part, "dual").get() for part in field.components if part.dtype.is_float]
                if any(np.isnan(dual).any() for dual in duals):
                    raise GradientError(self._carrier.taken[0])
