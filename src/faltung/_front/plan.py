"""`faltung.Plan`."""

from functools import partial
from typing import Any

from faltung._arrays import adapter_of, as_array, labels_of, library_of, on_arrays
from faltung._call.filter import Filter, Launches
from faltung._call.operands import Meta, dtype_of
from faltung._call.options import dtype_name
from faltung._call.resolve import Call, resolve
from faltung._call.separable import from_factors
from faltung._execute import executor, weight_sums
from faltung._execute.choice import Choice
from faltung._front.entry import is_compiling, run
from faltung._front.labelled import Naming, by_position
from faltung._routes import memory
from faltung._routes.dispatch import dispatch


class Plan:
    """A correlation or convolution, prepared for arrays of one shape, dtype and device.

    `faltung.plan` makes one, and ``print(p)`` explains its choice of method. It can be captured in a CUDA
    graph, which is valid while the plan lives. Its pickle passes only to a process of the same version of
    Faltung, which prepares it again on its first call.

    Examples
    --------
    >>> import pickle
    >>> echo = faltung.plan([0.0, 0.0, 0.0], [1.0, 0.0, 0.5], op="convolve", mode="full")
    >>> pickle.loads(pickle.dumps(echo))([2.0, 4.0, 6.0])
    array([2., 4., 7., 2., 3.])
    """

    __slots__ = (
        "_call",
        "_choice",
        "_filter",
        "_last_signatures",
        "_naming",
        "_text",
        "_unrouted_class",
        "_x",
    )

    def __init__(self, x: Any, out: Any, call: Call) -> None:
        self._naming: Naming | None = None
        if named := by_position(x, *call):
            self._naming, call = named
            x, out = self._naming.labels.unwrap(x, out)
        x = as_array("x", x)
        filter = resolve(x, out, *call).snapshot()
        spec, source = filter.spec, Meta(tuple(x.shape), dtype_of(x))
        options = call.options.frozen()._replace(dtype=spec.dtype)
        text = (
            f"{spec.op} {source.dtype} {source.shape} with weights {filter.weight_shape} "
            f"-> {spec.dtype} {spec.shape}"
        )
        self._call, self._x, self._text = (
            Call(options, from_factors(filter.weights), **filter.operands),
            source,
            text,
        )
        self._hold(filter)
        adapter = adapter_of(x)
        if adapter and memory.runs_where_it_lies(filter, x):
            choice = executor.launch_for(self._filter, adapter, x, adapter.address(x), None).choice
            self._choice = choice  # for `bench --sweep`
            self._text += f" on {memory.device_of(x)}" + (_explained(choice) if choice else "")
        else:
            weight_sums.check_now(filter)

    def __call__(self, x: Any, out: Any = None) -> Any:
        """Apply the plan.

        Parameters
        ----------
        x : array_like
            Of the planned shape, dtype and device, with any strides.
        out : array, optional
            Receives the result.

        Returns
        -------
        y : array
            `out`, or a new array of x's library. If the plan's axes were named, a DataArray's has the
            coordinates of this `x`.
        """
        if is_compiling():
            _check(self._x, x)
            return run(x, out, *self._call)
        if type(x) is self._unrouted_class and (out is None or type(out) is self._unrouted_class):
            return executor.execute(self._filter, x, out)  # which checks them once for each layout
        if (_signature(x), out is None or _signature(out)) == self._last_signatures:
            return dispatch(self._filter, x, out)
        if self._naming and labels_of(x):
            return self._naming.applied(self, self._call, x, out)
        return on_arrays(self._apply, x, out)

    def __repr__(self) -> str:
        return self._text

    def __getstate__(self) -> tuple[Call, Meta, str, Naming | None]:
        return self._call, self._x, self._text, self._naming

    def __setstate__(self, state: tuple[Call, Meta, str, Naming | None]) -> None:
        self._call, self._x, self._text, self._naming = state
        self._hold(resolve(self._x, None, *self._call))

    def _hold(self, filter: Filter) -> None:
        self._filter = filter
        self._filter.launches = Launches(partial(_check, self._x))
        self._unrouted_class: type | None = None
        self._last_signatures: tuple[Any, ...] = ()  # of the last x and out that took a route

    def _apply(self, x: Any, out: Any) -> Any:
        _check(self._x, x)
        if out is not None:
            resolve(x, out, *self._call)  # checks it
        if library_of(x).route == "memory" and adapter_of(x) and not self._filter.spec.device:
            self._unrouted_class = type(x)
        else:
            self._last_signatures = _signature(x), out is None or _signature(out)
        return dispatch(self._filter, x, out)


def _signature(array: Any) -> tuple[Any, ...]:
    return type(array), getattr(array, "shape", None), getattr(array, "dtype", None)


def _check(wanted: Meta, x: Any) -> None:
    shape, dtype = tuple(x.shape), dtype_name(x.dtype, "x") if is_compiling() else dtype_of(x)
    if shape != wanted.shape or dtype != wanted.dtype:
        raise (ValueError if shape != wanted.shape else TypeError)(
            f"x has shape {shape} and type {dtype}; this plan takes {wanted.shape} and {wanted.dtype}"
        )


def _explained(choice: Choice) -> str:
    winner, *others = choice.ranking
    forced = choice.structure.spec.method != "auto"
    reason = "it was asked for" if forced else "the lowest modelled cost" if others else "the only bid"
    lines = [
        f"method: {winner.family} ({winner.summary})",
        f"passes over memory: {winner.passes}",
        f"why: {reason}, {winner.seconds * 1e6:,.0f} us",
        *(f"against: {bid.family}, {bid.seconds * 1e6:,.0f} us ({bid.summary})" for bid in others),
    ]
    return "".join(f"\n  {line}" for line in lines)
