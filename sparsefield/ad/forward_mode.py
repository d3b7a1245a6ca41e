"""Forward mode: kernels that carry each cell's derivative along with its value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsefield.ad.calls import Bound, Compiled
from sparsefield.ad.clearing import clear
from sparsefield.ad.footprints import Marks
from sparsefield.ad.recorder import Listener, listening, parts_of
from sparsefield.ad.tape import require_no_listener
from sparsefield.ad.transform.activity import Activity, GradientError
from sparsefield.ad.transform.partners import Partners
from sparsefield.ad.transform.tangent import with_tangents
from sparsefield.fields import derivatives
from sparsefield.fields.field import Field, StructField, field_of
from sparsefield.runtime import recording


def _tangent(bound: Bound) -> Compiled | None:
    program = bound.blank(".dual")
    partners = Partners(program, "dual", {})
    activity = Activity(bound.model.program, partners.exists)
    if not activity.partnered:
        return None
    return Compiled(bound, program, with_tangents(activity, partners), is_primal=True)


class _Carrier(Listener):
    def __init__(self) -> None:
        super().__init__()
        self.written = Marks()

    def run(self, bound: Bound) -> Any:
        compiled = bound.derived(_tangent) if self.is_recording else None
        if compiled is None:
            return bound.run()
        for footprint in bound.model.writes:
            self.written.add(footprint.at(bound))
        return compiled.run(bound, {})

    def custom(self, function: Any, backwards: Any) -> Any:
        """A replaced gradient says nothing of forward mode, so such a function is differentiated as it is."""
        return function() if backwards else super().custom(function, backwards)

    def python_writes(self, components: Sequence[Any], index: Any, is_certain: bool) -> None:
        for part in parts_of(components, index) if is_certain and self.is_recording else ():
            partner = derivatives.partner_at(part.owner, part.places[0], "dual")
            if partner and self.written.meets(part):
                field = field_of(partner.dtype, [partner])
                with listening(None):
                    field.fill(0) if index is None else field.__setitem__(index, 0)

    def operation(self, name: str, function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        if self.is_recording and name in ("solve", "krylov", "sparse_cg"):
            raise GradientError("forward mode does not pass through a solve; use sf.ad.Tape")
        return function(*arguments, **keywords)


class FwdMode:
    """`with FwdMode(loss, param, seed):` leaves in each `dual` its derivative along `seed` in `param`.

    `loss` is a field or a list of them. `seed` has a number for each of `param`'s, and may be left out if
    there is one. With `clear_gradients`, every other `dual` starts at 0.
    """

    def __init__(self, loss: Any, param: Field, seed: Any = None, clear_gradients: bool = True) -> None:
        self.loss, self.param, self.seed, self.clear_gradients = loss, param, seed, clear_gradients

    def _seed(self) -> np.ndarray:
        param = self.param
        for field in [*(self.loss if isinstance(self.loss, list | tuple) else [self.loss]), param]:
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
        self._carrier = recording.recorder = _Carrier()
        return self

    def __exit__(self, *error: object) -> None:
        """The seed is cleared, unless kernels have put their own derivatives in its place."""
        recording.recorder = None
        if not any(self._carrier.written.meets(part) for part in parts_of(self.param.components, None)):
            self.param.dual.fill(0)
