"""From a trace to its graph, and to the values that the graph leaves out."""

from collections.abc import Hashable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._arrays.adapter import ArrayAdapter, Layout
from faltung._call.filter import Filter
from faltung._call.operands import fingerprint, on_device
from faltung._core import dtypes
from faltung._core.axis import packed_steps
from faltung._core.expression import Expression, applied, converted, substituted
from faltung._core.stage import word
from faltung._execute import complex_holes, rewrites
from faltung._execute.classify import Classified, Classifier
from faltung._execute.factors import balanced
from faltung._execute.lowering import Structure, in_order, problems
from faltung._fuse.graph import (
    Buffer,
    Graph,
    Node,
    Parts,
    Sums,
    axis_order,
    cval_after,
    leaves,
    packed,
    sums_of,
)
from faltung._fuse.trace import Trace

_HALVES = "float16", "bfloat16"
_REAL_SUMS = "float32", "float64"


class Lowering:
    """Arrays are named "x", numbers "n", filters "f" and targets "y", each with its place."""

    def __init__(
        self,
        trace: Trace,
        results: Sequence[int],
        arrays: Mapping[int, Buffer],
        outs: Sequence[Buffer | None],
        adapter: ArrayAdapter,
        device: str,
    ) -> None:
        self._trace, self._adapter, self._device = trace, adapter, device
        largest = max(arrays.values(), key=lambda buffer: prod(buffer.shape))
        self._order = tuple(in_order(largest.array("", len(largest.shape)).steps))
        self.weights: list[NDArray[Any]] = []
        self.numbers: dict[str, int] = {}  # the filters' own
        self._nodes: dict[Hashable, Node] = {}
        self._cvals: dict[tuple[str, str], str] = {}
        self._values: dict[int, Parts] = {}
        for step in trace.needed_for(results):
            self._values[step] = self._lowered(step)
        buffers, targets = {f"x{place}": buffer for place, buffer in arrays.items()}, []
        for place, (step, out) in enumerate(zip(results, outs, strict=True)):
            buffers[f"y{place}"] = out or packed(trace.shapes[step], trace.steps[step][1], self._order)
            targets.append((f"y{place}", self._values[step]))
        self.graph = Graph(tuple(buffers.items()), tuple(self._nodes.values()), tuple(targets), self._order)

    def _lowered(self, step: int) -> Parts:
        operation, dtype, place, *taken = self._trace.steps[step]
        values = [self._values[each] for each in taken]
        if operation in ("array", "number"):
            return leaves(f"{'x' if operation == 'array' else 'n'}{place}", dtype)
        if operation == "filter":
            return self._filtered(place, taken[0])
        if operation == "part":
            return (values[0][place],)
        if operation == "complex":
            return *values[0], *values[1]
        if operation == "astype":
            return (converted(values[0][0], dtype),)
        # Like NumPy, compute with 16-bit floats in float32, and round each result.
        arguments = [converted(value, "float32") if value.dtype in _HALVES else value for (value,) in values]
        return (converted(applied(operation, *arguments), dtype),)

    def _filtered(self, number: int, step: int) -> Parts:
        filter, source = self._trace.filters[number], self._values[step]
        spec, shape, dtype = filter.spec, self._trace.shapes[step], self._trace.steps[step][1]
        if _only_converts(filter, dtype):
            conversion = (
                "astype"
                if dtypes.is_integer(dtype) or spec.dtype not in dtypes.INTEGERS - {"bool"}
                else "wrap"
            )
            return (converted(source[0], spec.dtype, conversion),)
        key = source, shape, spec, *filter.operands, *(fingerprint("weights", each) for each in filter.arrays)
        if key not in self._nodes:
            name, layout = f"f{number}", Layout(shape, tuple(packed_steps(shape)), dtype, self._device)
            node = Node(name, number, source, dtype, shape, spec.dtype, spec.shape, None, None)
            if not (
                spec.device
                or complex_holes.applies(filter, layout)
                or rewrites.needed(filter, self._adapter, layout)
            ):
                classified = Classified(Classifier(filter, layout), filter)
                structure = classified.structure(layout)
                node = node._replace(
                    structure=structure, sums=self._sums(name, filter, classified, structure)
                )
            self._nodes[key] = node
        return leaves(self._nodes[key].name, spec.dtype)

    def _sums(self, name: str, filter: Filter, classified: Classified, structure: Structure) -> Sums | None:
        spec, traits = filter.spec, classified.traits
        taps = [window.taps for window in spec.windows]
        is_plain = all(each.stride == each.dilation == each.pool == each.up == 1 for each in spec.windows)
        is_extremum = spec.is_extremum
        is_plain &= is_extremum or traits.acc_dtype in _REAL_SUMS
        is_plain &= not dtypes.is_complex(spec.dtype) and traits.finite_weights
        is_plain &= spec.method in ("auto", "direct", "separable") and not any(map(on_device, filter.arrays))
        is_one_kernel = 1 < prod(filter.weight_shape) == prod(taps) and len(taps) == len(structure.x.shape)
        if not (is_plain and is_one_kernel and all(each.size == 1 for each in classified.operands.values())):  # type: ignore[union-attr]
            return None
        *_, problem = problems(structure)
        values, order = classified.values(problem), axis_order(self._order, len(taps))
        given: list[Any] = list(values.weights)
        if is_extremum:
            given = []
        elif problem.separable:
            factors = dict(zip([axis for axis, count in enumerate(taps) if count > 1], given, strict=True))
            given = balanced([factors[axis] for axis in order if axis in factors])
        else:
            given = [given[0].reshape(taps).transpose(order).ravel()]
        places = tuple([self._place(each.astype(traits.acc_dtype)) for each in given])

        real, own = np.dtype(traits.acc_dtype).type, {}
        for operand, buffer in values.operands.items():
            self.numbers[f"{name}_{operand}"] = word(real(np.asarray(buffer)[0]))
            own[Expression(operand, traits.acc_dtype)] = Expression(f"{name}_{operand}", traits.acc_dtype)
        # Filters share their samples only if they share the name of their cval.
        cval = later = self._cvals.setdefault((traits.acc_dtype, repr(values.cval.real)), f"{name}_cval")
        outside = values.cval.real
        with np.errstate(all="ignore"):
            self.numbers[cval] = word(real(outside))
            for place in places[:-1]:
                weights = self.weights[place].astype(float)
                later, outside = cval_after(later, place), (weights[weights != 0] * outside).sum()
                self.numbers[later] = word(real(outside))
        (result,) = substituted([problem.rounded_result(sums_of(name))], own)
        is_box = traits.box or is_extremum
        return Sums(name, spec.windows, traits.acc_dtype, places, cval, is_box, result, spec.reduction)

    def _place(self, weights: NDArray[Any]) -> int:
        for place, known in enumerate(self.weights):
            if known.dtype == weights.dtype and known.tobytes() == weights.tobytes():
                return place
        self.weights.append(weights)
        return len(self.weights) - 1


def _only_converts(filter: Filter, dtype: str) -> bool:
    """Whether the filter is only a C cast, such as the drop-ins make."""
    spec = filter.spec
    is_bare = not (
        spec.axes or filter.operands or filter.weight_shape or spec.activation or on_device(filter.weights[0])
    )
    is_real = not (dtypes.is_complex(dtype) or dtypes.is_complex(spec.dtype))
    is_cast = spec.rounding == "wrap" and not spec.omits_nan and not spec.is_extremum
    return is_bare and is_real and is_cast and filter.weights[0] == 1
