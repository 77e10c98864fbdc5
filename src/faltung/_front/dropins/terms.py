"""The filters of `scipy.ndimage` that are made of several, as formulas of those terms."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, TypeAlias

from faltung._arrays import library_of
from faltung._core import dtypes
from faltung._core.cache import LRUCache
from faltung._front.dropins.common import converted, may_be_differentiated
from faltung._front.dropins.passes import Steps, run, stored_as
from faltung._front.entry import is_compiling
from faltung._fuse.recording import Recording, is_fusable

# Of the terms, x and the result's dtype.
Formula: TypeAlias = Callable[[Sequence[Steps], Any, str], Any]

_recordings: LRUCache[tuple[Recording, object]] = LRUCache(128)


def total(terms: Sequence[Steps], x: Any, result: str) -> Any:
    return reduce(add, [run(term, x, stored_as(result)) for term in terms])


def squared_in(result: str) -> str:
    """The dtype in which terms are squared. The square of 256 would overflow float16."""
    return "float32" if result in ("float16", "bfloat16") else stored_as(result)


def norm(terms: Sequence[Steps], x: Any, result: str) -> Any:
    values = [run(term, x, squared_in(result)) for term in terms]
    squares = reduce(add, [each * each for each in values])
    if dtypes.is_integer(result):
        return converted(squares**0.5, squared_in(result))
    if may_be_differentiated(squares) or library_of(squares).name == "traced":
        # On flat ground the root has no slope. As for abs, we take it to be zero.
        flat = squares == 0
        return (squares + flat) ** 0.5 * ~flat
    return squares**0.5


def evaluate(formula: Formula, terms: Sequence[Steps], x: Any, result: str, out: Any) -> Any:
    """Runs the formula, fused where kernels can address x. The cache knows `terms` by its identity."""
    if not terms:
        return converted(x, result, out)
    if formula is total and len(terms) == 1:
        return run(terms[0], x, result, out)

    def delivered(x: Any, out: Any = None) -> Any:
        values = formula(terms, x, result)
        if out is None and str(values.dtype).removeprefix("torch.") == result:
            return values
        return converted(values, result, out)

    if (
        is_compiling()
        or not is_fusable(x)
        or library_of(x).route == "slabs"
        or type(out) not in (type(None), type(x))
    ):
        return delivered(x, out)
    key = formula, id(terms), x.shape, x.dtype, result
    if (known := _recordings[key]) is None:
        known = _recordings.put(key, (Recording(delivered, [x]).keep(), terms), 1)
    return known[0]([x], out)
