"""What a fused function gets in place of an array. It has a shape and dtype, and notes what it meets."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from faltung._arrays import as_array, has_own_arithmetic
from faltung._call.filter import Filter
from faltung._call.operands import dtype_of
from faltung._call.options import dtype_name
from faltung._core import dtypes
from faltung._core.expression import UFUNCS
from faltung._fuse import formulas, promotion, stepwise
from faltung._fuse.trace import Trace

_WEAK = int, float, complex  # Python's numbers, which take the dtype of the array that they meet
_MOST_COPIED = 1 << 16  # elements
_COMPARISONS = {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}


class _NoSuchAttribute(TypeError, AttributeError):
    """`hasattr` needs an `AttributeError`, and callers are promised a `TypeError`."""


def _message(what: str) -> str:
    return f"fuse cannot trace {what}; it takes filters and element-wise steps. Do that outside the function"


def _refusing(what: str) -> Callable[..., Any]:
    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(_message(what))

    return refuse


def _operator(ufunc: np.ufunc) -> tuple[Any, Any, Any]:
    """The methods of one operator: plain, reflected and in place."""

    def in_place(self: "Tracer", other: Any) -> "Tracer":
        result = _apply(ufunc, self, other)
        if not self._owns_data:
            raise TypeError(
                _message(f"{ufunc.__name__} in place, of an argument or a part of a complex array")
            )
        if result.shape != self.shape:
            raise ValueError(f"{ufunc.__name__} in place gives shape {result.shape}; it takes {self.shape}")
        if not casts_within_kind(result._dtype, self._dtype):
            raise TypeError(
                f"{ufunc.__name__} in place gives {result._dtype}, which {self._dtype} cannot hold"
            )
        self._step = result.astype(self._dtype)._step
        for place, part in self._parts:
            part._step = self._step_of_part(place)
        return self

    return lambda a, b: _apply(ufunc, a, b), lambda a, b: _apply(ufunc, b, a), in_place


def casts_within_kind(source: str, target: str) -> bool:
    return np.can_cast(source.replace("bfloat", "float"), target.replace("bfloat", "float"), "same_kind")


class Tracer:
    __slots__ = ("_dtype", "_owns_data", "_parts", "_step", "_trace", "shape")
    __array_priority__ = 1000  # CuPy's operators then leave the operation to ours

    def __init__(self, trace: Trace, step: int, owns_data: bool = True) -> None:
        """With `owns_data`, writing to it would change no other array."""
        self._trace, self._step, self._owns_data = trace, step, owns_data
        self._parts: tuple[tuple[int, Tracer], ...] = ()  # the views of it that have been taken
        self.shape: tuple[int, ...] = trace.shapes[step]
        self._dtype: str = trace.steps[step][1]

    @property
    def dtype(self) -> Any:
        return self._dtype if self._dtype == "bfloat16" else np.dtype(self._dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def real(self) -> "Tracer":
        return self._part(0) if dtypes.is_complex(self._dtype) else self

    @property
    def imag(self) -> "Tracer":
        return self._part(1) if dtypes.is_complex(self._dtype) else formulas.FUNCTIONS["zeros_like"](self)

    def astype(self, dtype: Any, *, copy: bool = True) -> "Tracer":
        name = dtype_name(dtype)
        if name == self._dtype:
            return Tracer(self._trace, self._step) if copy else self
        if dtypes.is_complex(name):
            imaginary = self.imag if dtypes.is_complex(self._dtype) else _number(self._trace, 0, "float32")
            return _joined(*(part.astype(dtypes.real_of(name)) for part in (self.real, imaginary)))
        if dtypes.is_complex(self._dtype):
            return (
                self.real.astype(bool) | self.imag.astype(bool) if name == "bool" else self.real.astype(name)
            )
        return _added(self.shape, "astype", name, self)

    def _part(self, place: int) -> "Tracer":
        part = Tracer(self._trace, self._step_of_part(place), owns_data=False)
        self._parts += ((place, part),)
        return part

    def _step_of_part(self, place: int) -> int:
        operation, _, _, *parts = self._trace.steps[self._step]
        if operation == "complex" and self._trace.shapes[parts[place]] == self.shape:
            return parts[place]
        return self._trace.add(self.shape, "part", dtypes.real_of(self._dtype), place, self._step)

    def _filtered(self, filter: Filter) -> "Tracer":
        trace = self._trace
        trace.filters.append(filter.with_arrays([concrete(_as_it_is_now(each)) for each in filter.arrays]))
        spec = filter.spec
        return Tracer(trace, trace.add(spec.shape, "filter", spec.dtype, len(trace.filters) - 1, self._step))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> "Tracer":
        if method != "__call__":
            raise TypeError(_message(f"numpy.{ufunc.__name__}.{method}"))
        if keywords:
            raise TypeError(_message(f"numpy.{ufunc.__name__} with {', '.join(keywords)}="))
        return _apply(ufunc, *operands)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        name = function.__name__
        formula = _where if name == "where" and len(arguments) == 3 else formulas.FUNCTIONS.get(name)
        if formula is None or function.__module__ != "numpy":
            raise TypeError(_message(f"{function.__module__}.{name}"))
        if "out" in keywords:
            raise TypeError(_message(f"numpy.{name} with out="))
        result = formula(*arguments, **keywords)
        return (
            Tracer(self._trace, result._step)
            if type(result) is Tracer and name not in ("real", "imag", "astype")
            else result
        )

    def __getattr__(self, name: str) -> NoReturn:
        raise _NoSuchAttribute(_message(f"an array's .{name}"))

    def __repr__(self) -> str:
        return f"<traced {self._dtype} array of shape {self.shape}>"

    __add__, __radd__, __iadd__ = _operator(np.add)
    __sub__, __rsub__, __isub__ = _operator(np.subtract)
    __mul__, __rmul__, __imul__ = _operator(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operator(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operator(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operator(np.remainder)
    __pow__, __rpow__, __ipow__ = _operator(np.power)
    __and__, __rand__, __iand__ = _operator(np.bitwise_and)
    __or__, __ror__, __ior__ = _operator(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operator(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operator(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operator(np.right_shift)
    __lt__, __gt__, _ = _operator(np.less)
    __le__, __ge__, _ = _operator(np.less_equal)
    __eq__, __ne__ = _operator(np.equal)[0], _operator(np.not_equal)[0]
    del _

    def __neg__(self) -> "Tracer":
        return _apply(np.negative, self)

    def __pos__(self) -> "Tracer":
        return _apply(np.positive, self)

    def __abs__(self) -> "Tracer":
        return _apply(np.absolute, self)

    def __invert__(self) -> "Tracer":
        return _apply(np.invert, self)

    __bool__ = _refusing("a branch on an array's value (bool); numpy.where can choose between two arrays")
    __float__ = __int__ = __complex__ = __index__ = _refusing(
        "the conversion of an array to a number (float, int)"
    )
    __array__ = _refusing("the conversion to a NumPy array (asarray), or another library's function")
    __getitem__, __setitem__ = _refusing("indexing (getitem)"), _refusing("assigning to an index (setitem)")
    __hash__ = _refusing("an array as a key (hash)")
    __iter__, __len__ = _refusing("iteration"), _refusing("len")
    __matmul__ = __rmatmul__ = _refusing("matmul")
    __divmod__ = __rdivmod__ = _refusing("divmod")


def traced(trace: Trace, array: Any) -> Tracer:
    trace.arrays.append(array)
    step = trace.add(tuple(array.shape), "array", dtype_of(array, "an array"), len(trace.arrays) - 1)
    return Tracer(trace, step, owns_data=False)


def concrete(value: Any) -> Any:
    """Weights have to be known to plan a filter, so a tracer's steps are done at once."""
    if type(value) is not Tracer:
        return value
    trace = value._trace
    trace.in_filters.update(trace.places("array", trace.needed_for([value._step])))
    return stepwise.evaluate(trace, [value._step], trace.arrays)[0]


def _as_it_is_now(value: Any) -> Any:
    """The function may go on to write to an array of its own. Only small ones are worth a copy."""
    return value.copy("K") if type(value) is np.ndarray and value.size <= _MOST_COPIED else value


def step_of(trace: Trace, value: Any) -> int:
    """The step of a value that the function returns: a tracer, or any other array or number."""
    if not (type(value) in (Tracer, bool, *_WEAK) or hasattr(value, "dtype")):
        raise TypeError(
            f"the function returned a {type(value).__name__}; fuse takes an array or a tuple of arrays"
        )
    operand = _operand(trace, value)
    return _as_tracer(trace, operand, promotion.common((_type_of(operand),)))._step


def _added(shape: tuple[int, ...], operation: str, dtype: str, *arguments: Tracer) -> Tracer:
    trace = arguments[0]._trace
    return Tracer(trace, trace.add(shape, operation, dtype, None, *[each._step for each in arguments]))


def _broadcast(operation: str, dtype: str, *arguments: Tracer) -> Tracer:
    shapes = {each.shape for each in arguments} - {()}
    return _added(
        np.broadcast_shapes(*shapes) if len(shapes) != 1 else shapes.pop(), operation, dtype, *arguments
    )


def _joined(real: Tracer, imaginary: Tracer) -> Tracer:
    return _broadcast("complex", dtypes.complex_of(real._dtype), real, imaginary)


def _number(trace: Trace, value: Any, dtype: str) -> Tracer:
    if dtypes.is_complex(dtype):
        return _joined(*(_number(trace, part, dtypes.real_of(dtype)) for part in (value.real, value.imag)))
    if dtype in ("float16", "bfloat16"):
        return _number(trace, value, "float32").astype(dtype)
    return Tracer(trace, trace.add_number(dtype, value))


def _operand(trace: Trace, value: Any) -> Any:
    """A tracer, or a number."""
    if type(value) is Tracer:
        if value._trace is not trace:
            raise TypeError(_message("an array that another call of a fused function has traced"))
        return value
    if type(value) in _WEAK or isinstance(value, np.generic):
        return value
    if has_own_arithmetic(value):
        raise TypeError(
            f"fuse cannot trace a {type(value).__name__} beside plain arrays, since it would ignore units "
            "and labels; it takes arrays of one kind"
        )
    return (
        np.bool_(value)
        if type(value) is bool
        else traced(trace, _as_it_is_now(as_array("an operand", value)))
    )


def _type_of(operand: Any) -> promotion.OperandType:
    if type(operand) is Tracer:
        return operand._dtype
    return type(operand) if type(operand) in _WEAK else dtype_of(operand, "a number")


def _as_tracer(trace: Trace, operand: Any, dtype: str) -> Tracer:
    if type(operand) is not Tracer:
        return _number(trace, operand, dtype)
    return operand if operand._dtype == dtype else operand.astype(dtype)


def _operands(given: tuple[Any, ...]) -> tuple[Trace, list[Any]]:
    trace = next(each for each in given if type(each) is Tracer)._trace
    return trace, [_operand(trace, each) for each in given]


def _apply(ufunc: np.ufunc, *given: Any) -> Tracer:
    """Every call of a fused function comes here for every step, so the usual ones take a short way."""
    types: tuple[Any, ...] = tuple([each._dtype if type(each) is Tracer else type(each) for each in given])
    if (known := _single_step(ufunc, types)) is None:
        return _apply_any(ufunc, given)
    (name, taken, dtype), trace = known, given[type(given[0]) is not Tracer]._trace
    shape: tuple[int, ...] = ()
    steps = []
    for each in given:
        if type(each) is not Tracer:
            steps.append(trace.add_number(taken, each))
            continue
        if each._trace is not trace:
            return _apply_any(ufunc, given)
        steps.append(each._step)
        if each.shape and each.shape != shape:
            shape = np.broadcast_shapes(shape, each.shape) if shape else each.shape
    return Tracer(trace, trace.add(shape, name, dtype, None, *steps))


@lru_cache(maxsize=1024)
def _single_step(ufunc: np.ufunc, types: tuple[promotion.OperandType, ...]) -> tuple[str, str, str] | None:
    """If floats of one dtype meet only Python's numbers: the operation, that dtype and the result's."""
    name, own = ufunc.__name__, set(types) - {int, float}
    if name not in UFUNCS or getattr(np, name) is not ufunc or own not in ({"float32"}, {"float64"}):
        return None
    *taken, dtype = promotion.loop(ufunc, types)
    return name, taken[0], dtype


def _apply_any(ufunc: np.ufunc, given: tuple[Any, ...]) -> Tracer:
    name, (trace, operands) = ufunc.__name__, _operands(given)
    if getattr(np, name, None) is not ufunc or not (name in UFUNCS or name in formulas.REAL):
        raise TypeError(_message(f"the function {name}"))
    if ufunc in _COMPARISONS and int in map(type, operands):
        operands = _comparable(operands)
    *taken, dtype = promotion.loop(ufunc, tuple(map(_type_of, operands)))
    if ufunc is np.power and type(exponent := operands[1]) is not Tracer:
        if dtypes.is_integer(dtype) and exponent < 0:
            raise ValueError(f"the exponent is {exponent}; integers take none that is negative")
        if dtypes.is_complex(dtype) and exponent == 2:
            return _apply(np.square, operands[0].astype(dtype))
    arguments = [_as_tracer(trace, each, own) for each, own in zip(operands, taken, strict=True)]
    if dtypes.is_complex(taken[0]):
        if name not in formulas.COMPLEX:
            raise TypeError(_message(f"numpy.{name} of complex values"))
        result = formulas.COMPLEX[name](*arguments)
        return _joined(*result) if type(result) is tuple else Tracer(trace, result._step)
    if name in formulas.ROUNDINGS and dtypes.is_integer(dtype):
        name = "positive"
    if name in formulas.REAL:
        return Tracer(trace, formulas.REAL[name](*arguments)._step)
    return _broadcast(name, dtype, *arguments)


def _comparable(operands: list[Any]) -> list[Any]:
    """NumPy compares integers with any of Python's. One beyond a wider type acts as that type's end."""
    dtype = next(each for each in operands if type(each) is Tracer)._dtype
    if not dtypes.is_integer(dtype) or dtypes.ITEMSIZE[dtype] == 8:
        return operands
    wider = "int32" if dtypes.ITEMSIZE[dtype] < 4 else "int64"
    least, most = dtypes.limits(wider)
    return [
        np.dtype(wider).type(min(max(each, least), most)) if type(each) is int else each for each in operands
    ]


def _where(*given: Any) -> Tracer:
    trace, (condition, *choices) = _operands(given)
    dtype, condition = promotion.common(tuple(map(_type_of, choices))), _as_tracer(trace, condition, "bool")
    a, b = (_as_tracer(trace, each, dtype) for each in choices)
    if dtypes.is_complex(dtype):
        return _joined(_where(condition, a.real, b.real), _where(condition, a.imag, b.imag))
    return _broadcast("where", dtype, condition, a, b)
