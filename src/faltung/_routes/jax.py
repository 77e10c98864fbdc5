"""JAX arrays and tracers: the filter and its weight gradient as primitives that XLA calls back."""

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

from faltung._call.filter import Filter
from faltung._call.operands import fingerprint, is_number, to_host
from faltung._execute import auxiliary, devices, weight_sums
from faltung._gradients import batching, extrema, omission, rules
from faltung._gradients.epilogue import is_linear
from faltung._gradients.framework import GradientSpec
from faltung._routes import memory

_DLPACK_CPU = 1


def apply(filter: Filter, x: Any, out: Any, dispatch: object = None) -> Any:
    if out is not None:
        raise TypeError("out is given, but JAX arrays cannot be written; with a JAX array as x it takes None")
    if filter.spec.is_extremum:
        return extrema.in_steps(_JAX, filter.spec, x)
    if filter.spec.omits_nan:  # from inside its callback, XLA would report a refusal as an internal error
        weight_sums.check_now(filter.with_arrays(map(_readable, filter.arrays)))
    call = _Call(filter.replace(dtype=_available(filter.spec.dtype)))
    operands = [each for each in filter.arrays if isinstance(each, jax.Array)]
    return _filter_p.bind(*_varying_alike(x, *operands), call=call)


def _readable(value: Any) -> Any:
    """JAX's own array as NumPy's, if its values are there and on the host."""
    is_concrete = isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)
    is_on_host = is_concrete and all(device.platform == "cpu" for device in value.devices())
    return np.asarray(value) if is_on_host else value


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
    """What is static in a filter: its spec, and its arrays on the host. JAX's own arrays are operands."""

    def __init__(self, filter: Filter) -> None:
        self._constants = [
            None if isinstance(each, jax.Array) else each if is_number(each) else to_host(name, each).copy()
            for name, each in zip(filter.arguments, filter.arrays, strict=True)
        ]
        self.spec, self._filter = filter.spec, filter.with_arrays(self._constants)
        contents = (None if each is None else fingerprint("weights", each) for each in self._constants)
        self._key = self.spec, filter.arguments, *contents

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Call) and self._key == other._key

    def __repr__(self) -> str:
        return self.spec.op

    def filter(self, operands: Sequence[Any]) -> Filter:
        rest = iter(operands[1:])
        return self._filter.with_arrays(next(rest) if each is None else each for each in self._constants)

    def by_input(self, by_operand: Sequence[Any]) -> list[Any]:
        """A value for x and for each of `Filter.arrays`, with None for the constants."""
        rest = iter(by_operand[1:])
        return [by_operand[0], *(next(rest) if each is None else None for each in self._constants)]

    def by_operand(self, by_input: Sequence[Any]) -> list[Any]:
        return [value for value, each in zip(by_input, [None, *self._constants], strict=True) if each is None]


class _Jax:
    """JAX as the derivative rules see it."""

    xp: Any = jnp

    def filter(self, filter: Filter, x: Any) -> Any:
        return apply(filter, x, None)

    def weight_gradient(self, gradient: GradientSpec, x: Any, g: Any) -> Any:
        spec = gradient.spec._replace(dtype=_available(gradient.spec.dtype))
        return _weight_gradient_p.bind(*_varying_alike(x, g), call=gradient._replace(spec=spec))

    def is_unrecorded(self, *arrays: Any) -> bool:
        return False

    def cast(self, values: Any, dtype: str, beside: Any) -> Any:
        return jnp.asarray(values).astype(_available(dtype))

    def memory_order(self, array: Any) -> tuple[int, ...]:
        return tuple(range(array.ndim))

    def add_at(self, array: Any, index: tuple[slice, ...], values: Any) -> Any:
        return array.at[index].add(values)


_JAX = _Jax()


# ---- Running ----


def _primitive(name: str, shape: Callable[[Any], Any], execute: Callable[..., Any]) -> Primitive:
    """`shape` gives the result's, from the call; `execute` takes (call, out, *operands)."""

    def result(call: Any) -> Any:
        return jax.core.ShapedArray(shape(call), jnp.dtype(call.spec.dtype))

    def staged(*operands: Any, call: Any) -> Any:
        def callback(context: Any, *buffers: Any) -> None:
            with _as_arrays(context, buffers) as arrays:
                execute(call, *arrays)

        wanted = result(call)
        return buffer_callback(callback, wanted)(*operands) if wanted.size else jnp.zeros_like(wanted)

    compiled = lru_cache(maxsize=256)(lambda call: jax.jit(partial(staged, call=call)))

    def eagerly(*operands: Any, call: Any) -> Any:
        return compiled(call)(*operands)

    def abstractly(x: Any, *others: Any, call: Any) -> Any:
        whole = jax.NamedSharding(x.sharding.mesh, jax.P())
        return result(call).update(sharding=whole, manual_axis_type=x.manual_axis_type)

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


_filter_p = _primitive(
    "filter",
    lambda call: call.spec.shape,
    lambda call, out, *arrays: memory.apply(call.filter(arrays), arrays[0], out),
)
_weight_gradient_p = _primitive(
    "weight_gradient",
    lambda call: call.shape,
    lambda call, out, x, g: auxiliary.weight_gradient(call.spec, call.shape, x, g, out),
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
    if not call.spec.omits_nan:
        return result, rules.jvp(_JAX, call.filter(operands), operands[0], call.by_input(tangents))

    varied = {index: each for index, each in enumerate(tangents) if each is not None}

    def in_steps(values: dict[int, Any]) -> Any:
        own = [values.get(index, each) for index, each in enumerate(operands)]
        return omission.in_steps(_JAX, call.filter(own), own[0])

    return result, jax.jvp(in_steps, ({index: operands[index] for index in varied},), (varied,))[1]


def _transposing(vjp: Callable[..., Sequence[Any]]) -> Callable[..., Any]:
    """JAX's rule, from `vjp(call, operands, g, wanted)`. JAX transposes where our rules take the adjoint."""

    def transpose(g: Any, *operands: Any, call: Any) -> list[Any]:
        if type(g) is ad.Zero:
            return [None] * len(operands)
        wanted = [ad.is_undefined_primal(each) for each in operands]
        known = [each.aval if want else each for each, want in zip(operands, wanted, strict=True)]
        return [each if each is None else each.conj() for each in vjp(call, known, g.conj(), wanted)]

    return transpose


def _filter_vjp(call: _Call, operands: Sequence[Any], g: Any, wanted: Sequence[bool]) -> list[Any]:
    if not is_linear(call.spec) or call.spec.omits_nan:
        raise TypeError(
            "a filter with an activation, a max pool or omitted NaN is not linear; it has no transpose"
        )
    return call.by_operand(rules.vjp(_JAX, call.filter(operands), operands[0], g, call.by_input(wanted)))


def _weight_gradient_jvp(operands: Sequence[Any], tangents: Sequence[Any], call: GradientSpec) -> Any:
    result, tangents = _weight_gradient_p.bind(*operands, call=call), _nonzero(tangents)
    if all(each is None for each in tangents):
        return result, ad.Zero(jax.typeof(result).to_tangent_aval())
    return result, rules.weight_gradient_jvp(_JAX, call, *operands, *tangents)


def _batch_filter(operands: Sequence[Any], mapped: Sequence[int | None], call: _Call) -> Any:
    return batching.filter(_JAX, call.filter(operands), operands[0], call.by_input(mapped)), 0


ad.primitive_jvps[_filter_p] = _filter_jvp
ad.primitive_jvps[_weight_gradient_p] = _weight_gradient_jvp
ad.primitive_transposes[_filter_p] = _transposing(_filter_vjp)
ad.primitive_transposes[_weight_gradient_p] = _transposing(partial(rules.weight_gradient_vjp, _JAX))
primitive_batchers[_filter_p] = _batch_filter
primitive_batchers[_weight_gradient_p] = lambda operands, mapped, call: (
    batching.weight_gradient(_JAX, call, operands, mapped),
    0,
)
