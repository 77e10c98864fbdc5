"""A call that names its axes: the same call by position on the array within, and then the result's labels."""

from collections.abc import Callable
from typing import Any, NamedTuple

from faltung._arrays import as_array, labels_of
from faltung._call.options import Options, constant
from faltung._call.resolve import Call, resolve
from faltung._call.separable import factors_of, from_factors


class Naming(NamedTuple):
    labels: Any  # as the array's library has them
    modes: Any  # the keyword

    def applied(self, function: Callable[[Any, Any], Any], call: Call, x: Any, out: Any) -> Any:
        """`function` makes `call` on the arrays within x and out."""
        data, target = self.labels.unwrap(x, out)
        result, spec = function(data, target), resolve(as_array("x", data), target, *call).spec
        modes = self.modes if isinstance(self.modes, tuple) else [self.modes] * len(spec.axes)
        # A causal result belongs to the last sample that it has seen.
        centres = {
            axis: spec.windows[axis].extent - 1 if mode == "causal" else spec.centres[axis]
            for axis, mode in zip(spec.axes, modes, strict=True)
        }
        return self.labels.wrap(result, x, out, spec.windows, centres)


def by_position(
    x: Any, keywords: tuple[Any, ...], weights: Any, scale: Any, bias: Any
) -> tuple[Naming, Call] | None:
    """None unless x has labels, and the call names one of them."""
    if (labelling := labels_of(x)) is None:
        return None
    options = Options(*keywords)
    axes = constant("axes", options.axes)
    names = axes if isinstance(axes, tuple) else (axes,)
    if not any(isinstance(name, str) for name in names):
        return None
    labels = labelling(x, names, factors := factors_of(weights))
    return Naming(labels, constant("mode", options.mode)), Call(
        options._replace(axes=labels.axes),
        from_factors(labels.weights(factors)),
        labels.operand("scale", scale),
        labels.operand("bias", bias),
    )
