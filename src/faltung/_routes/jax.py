"""JAX arrays and tracers: the filter and its lags as primitives, which XLA runs by calling back."""

# ruff: noqa: E402
from faltung._core import versions

versions.check("jax")  # first, since older ones fail in the imports below

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir
from jax.interpreters.batching import primitive_batchers

from faltung import _routes
from faltung._call.filter import Filter
from faltung._call.given import copied, fingerprint
from faltung._core import devices
from faltung._gradients import batching, omission, rules
from faltung._gradients.epilogue import is_linear
from faltung._gradients.framework import assembled, is_number
from faltung._gradients.lags import Lags

_DLPACK_CPU = 1


def apply(filter: Filter, x: Any, out: Any) -> Any:
    if out is not None:
        raise TypeError("out is given, but JAX arrays cannot be written; with a JAX array as x it takes None")
    spec = filter.spec(x)
    filter = filter.replace(dtype=_available(spec.dtype))
    operands = [each for each in filter.arrays if isinstance(each, jax.Array)]
    return _filter_p.bind(*_varying_alike(x, *operands), call=_Call(filter))


def _varying_alike(*operands: Any) -> list[Any]:
    """Under `shard_map`, this is what sums the gradient of weights that all shards share."""
    own = [jax.typeof(each).manual_axis_type.varying for each in operands]
    missing = [tuple(frozenset().union(*own) - axes) for axes in own]
    pairs = zip(operands, missing, strict=True)
    return [jax.lax.pcast(each, axes, to="varying") if axes else each for each, axes in pairs]


def _available(dtype: str) -> str:
    """The type, or its 32-bit stand-in unless JAX has 64-bit types enabled."""
    return jax.dtypes.canonicalize_dtype(jnp.dtype(dtype)).name


class _Call:
    """What is static in a filter: its options, and its arrays on the host. JAX's own arrays are operands."""

    def __init__(self, filter: Filter) -> None:
        self.options = filter.options.frozen()
        self._constants = [
            None if isinstance(each, jax.Array) else each if is_number(each) else copied("weights", each)
            for each in filter.arrays
        ]
        self._key = self.options, *(None if c is None else fingerprint("weights", c) for c in self._constants)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Call) and self._key == other._key

    def __repr__(self) -> str:
        return self.options.op

    def inputs(self, operands: Sequence[Any]) -> list[Any]:
        """x, then `Filter.arrays`."""
        rest = iter(operands[1:])
        return [operands[0], *(next(rest) if each is None else each for each in self._constants)]

    def filter(self, operands: Sequence[Any]) -> Filter:
        return assembled(self.inputs(operands)[1:], self.options)

    def by_input(self, by_operand: Sequence[Any]) -> list[Any]:
        """A value for each input, with None for the constants."""
        rest = iter(by_operand[1:])
        return [by_operand[0], *(next(rest) if each is None else None for each in self._constants)]

    def by_operand(self, by_input: Sequence[Any]) -> list[Any]:
        return [value for value, each in zip(by_input, [None, *self._constants], strict=True) if each is None]


class _Jax:
    """JAX as the derivative rules see it."""

    xp: Any = jnp

    def filter(self, filter: Filter, x: Any) -> Any:
        return apply(filter, x, None)

    def lags(self, lags: Lags, x: Any, g: Any) -> Any:
        options = lags.options._replace(dtype=_available(lags.options.dtype))
        return _lags_p.bind(*_varying_alike(x, g), call=lags._replace(options=options))

    def is_unrecorded(self, *arrays: Any) -> bool:
        return False

    def cast(self, values: Any, dtype: str, beside: Any) -> Any:
        return jnp.asarray(values).astype(_available(dtype))

    def spread(self, array: Any, distances: Sequence[int]) -> Any:
        return jax.lax.pad(array, np.zeros((), array.dtype), [(0, 0, each - 1) for each in distances])

    def add_at(self, array: Any, index: tuple[slice, ...], values: Any) -> Any:
        return array.at[index].add(values)


_JAX = _Jax()


# ---- Running ----


def _primitive(name: str, result: Callable[..., Any], execute: Callable[..., Any]) -> Primitive:
    """`result` gives the shape and type, from (call, *operands); `execute` takes (call, out, *operands)."""

    def staged(*operands: Any, call: Any) -> Any:
        def callback(context: Any, *buffers: Any) -> None:
            with _as_arrays(context, buffers) as arrays:
                execute(call, *arrays)

        wanted = result(call, *operands)
        return buffer_callback(callback, wanted)(*operands) if wanted.size else jnp.zeros_like(wanted)

    compiled = lru_cache(maxsize=256)(lambda call: jax.jit(partial(staged, call=call)))

    def eagerly(*operands: Any, call: Any) -> Any:
        return compiled(call)(*operands)

    def abstractly(x: Any, *others: Any, call: Any) -> Any:
        whole = jax.NamedSharding(x.sharding.mesh, jax.P())
        return result(call, x, *others).update(sharding=whole, manual_axis_type=x.manual_axis_type)

    primitive = Primitive(f"faltung_{name}")
    primitive.def_impl(eagerly)
    primitive.def_abstract_eval(abstractly)
    mlir.register_lowering(primitive, mlir.lower_fun(staged, multiple_results=False))
    return primitive


@contextmanager
def _as_arrays(context: Any, buffers: Sequence[Any]) -> Iterator[list[Any]]:
    """XLA's buffers as arrays that have an adapter. On a GPU, work on them goes to XLA's stream."""
    device_type, index = buffers[0].__dlpack_device__()
    if device_type == _DLPACK_CPU:
        yield [np.asarray(buffer) for buffer in buffers]
        return
    card: Any = devices.named(f"cuda:{index}")
    with card.driver.using(context.stream):
        yield [
            card.driver.array(buffer.__cuda_array_interface__["data"][0], buffer.shape, buffer.dtype)
            for buffer in buffers
        ]


def _filter_result(call: _Call, *operands: Any) -> Any:
    spec = call.filter(operands).spec(operands[0])
    return jax.core.ShapedArray(spec.shape, jnp.dtype(spec.dtype))


_filter_p = _primitive(
    "filter",
    _filter_result,
    lambda call, out, *arrays: _routes.in_memory(call.filter(arrays), arrays[0], out),
)
_lags_p = _primitive(
    "lags",
    lambda lags, x, g: jax.core.ShapedArray(lags.shape, jnp.dtype(lags.options.dtype)),
    lambda lags, out, x, g: lags.execute(x, g, out),
)


# ---- Transformations ----


def _nonzero(tangents: Sequence[Any]) -> list[Any]:
    is_zero = [type(each) is ad.Zero or each.dtype == jax.dtypes.float0 for each in tangents]
    return [None if zero else jnp.asarray(each) for each, zero in zip(tangents, is_zero, strict=True)]


def _filter_jvp(operands: Sequence[Any], tangents: Sequence[Any], call: _Call) -> Any:
    operands = [jnp.asarray(each) for each in operands]  # a scalar may come as one of Python's numbers
    result, tangents = _filter_p.bind(*operands, call=call), _nonzero(tangents)
    if all(each is None for each in tangents):
        return result, ad.Zero(jax.typeof(result).to_tangent_aval())
    if call.options.nan == "propagate":
        return result, rules.push(_JAX, call.filter(operands), operands[0], call.by_input(tangents))

    varied = {index: each for index, each in enumerate(tangents) if each is not None}

    def in_steps(values: dict[int, Any]) -> Any:
        own = [values.get(index, each) for index, each in enumerate(operands)]
        return omission.in_steps(_JAX, call.filter(own), own[0])

    return result, jax.jvp(in_steps, ({index: operands[index] for index in varied},), (varied,))[1]


def _transposing(pull: Callable[..., Sequence[Any]]) -> Callable[..., Any]:
    """JAX's rule, from `pull(call, operands, g, wanted)`. JAX transposes where our rules take the adjoint."""

    def transpose(g: Any, *operands: Any, call: Any) -> list[Any]:
        if type(g) is ad.Zero:
            return [None] * len(operands)
        wanted = [ad.is_undefined_primal(each) for each in operands]
        known = [each.aval if want else each for each, want in zip(operands, wanted, strict=True)]
        return [each if each is None else each.conj() for each in pull(call, known, g.conj(), wanted)]

    return transpose


def _pull_filter(call: _Call, operands: Sequence[Any], g: Any, wanted: Sequence[bool]) -> list[Any]:
    filter, x = call.filter(operands), operands[0]
    spec = filter.spec(x)
    if not is_linear(filter, spec) or call.options.nan == "omit":
        raise TypeError(
            'a filter with an activation, a max pool or nan="omit" is not linear; it has no transpose'
        )
    return call.by_operand(rules.pull(_JAX, filter, spec, x, g, call.by_input(wanted)))


def _lags_jvp(operands: Sequence[Any], tangents: Sequence[Any], call: Lags) -> Any:
    result, tangents = _lags_p.bind(*operands, call=call), _nonzero(tangents)
    if all(each is None for each in tangents):
        return result, ad.Zero(jax.typeof(result).to_tangent_aval())
    return result, rules.push_lags(_JAX, call, *operands, *tangents)


def _batch_filter(operands: Sequence[Any], mapped: Sequence[int | None], call: _Call) -> Any:
    return batching.filter(_JAX, call.options, call.inputs(operands), call.by_input(mapped)), 0


ad.primitive_jvps[_filter_p] = _filter_jvp
ad.primitive_jvps[_lags_p] = _lags_jvp
ad.primitive_transposes[_filter_p] = _transposing(_pull_filter)
ad.primitive_transposes[_lags_p] = _transposing(partial(rules.pull_lags, _JAX))
primitive_batchers[_filter_p] = _batch_filter
primitive_batchers[_lags_p] = lambda operands, mapped, call: (batching.lags(_JAX, call, operands, mapped), 0)
