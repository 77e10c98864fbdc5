"""A thin layer over LLVM's IR builder, so that a routine reads like the loop nest it is.

Running an emitter writes code: Python's own `if` and `for` decide at compile time, `code.when` and
`code.range` at run time. Every argument and result of a routine is an int64. So is an address, and the steps
added to one count bytes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

from llvmlite import ir

from faltung._core.dtypes import ITEMSIZE

Operand: TypeAlias = "Value | float"
R = TypeVar("R")

WORD = 8  # bytes in an address, and in each field of a record
CACHE_LINE = 64
_FLOATS = {"float32": ir.FloatType(), "float64": ir.DoubleType()}
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def _bits(dtype: str) -> int:
    return 1 if dtype == "bool" else 8 * ITEMSIZE[dtype]


def _llvm_type(dtype: str, lanes: int | None) -> Any:
    scalar = _FLOATS.get(dtype) or ir.IntType(_bits(dtype))
    return ir.VectorType(scalar, lanes) if lanes else scalar


def _arithmetic(signed: str, floating: str = "", unsigned: str = "", swap: bool = False) -> Any:
    def operator(self: "Value", other: Operand) -> "Value":
        a, b = self.code.matched(other, self) if swap else self.code.matched(self, other)
        name = floating if a.is_float else unsigned if unsigned and a.is_unsigned else signed
        return a.like(getattr(self.code.ir, name)(a.ir, b.ir))

    return operator


def _comparison(symbol: str) -> Any:
    def operator(self: "Value", other: Operand) -> "Value":
        a, b = self.code.matched(self, other)
        floating = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        name = floating if a.is_float else "icmp_unsigned" if a.is_unsigned else "icmp_signed"
        return Value(self.code, getattr(self.code.ir, name)(symbol, a.ir, b.ir), "bool")

    return operator


_Binary: TypeAlias = Callable[["Value", Operand], "Value"]


class Value:
    """A scalar or a vector in the routine being written. Scalars and Python's numbers broadcast.

    Comparisons treat NaN as Python does. `//` and `%` round towards zero, as in C.
    """

    def __init__(self, code: "Code", value: Any, dtype: str) -> None:
        self.code, self.ir, self.dtype = code, value, dtype
        self.lanes: int = getattr(value.type, "count", 0)  # 0 for a scalar
        self.is_float, self.is_unsigned = dtype in _FLOATS, dtype.startswith(("uint", "bool"))

    __add__: _Binary = _arithmetic("add", "fadd")
    __radd__: _Binary = __add__
    __sub__: _Binary = _arithmetic("sub", "fsub")
    __rsub__: _Binary = _arithmetic("sub", "fsub", swap=True)
    __mul__: _Binary = _arithmetic("mul", "fmul")
    __rmul__: _Binary = __mul__
    __truediv__: _Binary = _arithmetic("", "fdiv")
    __rtruediv__: _Binary = _arithmetic("", "fdiv", swap=True)
    __floordiv__: _Binary = _arithmetic("sdiv")
    __mod__: _Binary = _arithmetic("srem")
    __and__: _Binary = _arithmetic("and_")
    __or__: _Binary = _arithmetic("or_")
    __lshift__: _Binary = _arithmetic("shl")
    __rshift__: _Binary = _arithmetic("ashr", unsigned="lshr")
    __lt__: _Binary = _comparison("<")
    __le__: _Binary = _comparison("<=")
    __gt__: _Binary = _comparison(">")
    __ge__: _Binary = _comparison(">=")
    __eq__: _Binary = _comparison("==")  # type: ignore[assignment]
    __ne__: _Binary = _comparison("!=")  # type: ignore[assignment]

    def __bool__(self) -> bool:
        raise TypeError("a Value is known only at run time; use Code.when or Value.select")

    def __neg__(self) -> "Value":
        return self.like(self.code.ir.fneg(self.ir)) if self.is_float else 0 - self

    def __invert__(self) -> "Value":
        return self == 0

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs") if self.is_float else self.max(-self)

    def __getitem__(self, lane: int) -> "Value":
        return self.like(self.code.ir.extract_element(self.ir, _INT32(lane)))

    def like(self, value: Any) -> "Value":
        return Value(self.code, value, self.dtype)

    def select(self, if_true: Operand, if_false: Operand) -> "Value":
        a, b = self.code.matched(if_true, if_false, lanes=self.lanes)
        return a.like(self.code.ir.select(self.ir, a.ir, b.ir))

    def min(self, other: Operand) -> "Value":
        """The lesser; `other` if either is NaN."""
        return (self < other).select(self, other)

    def max(self, other: Operand) -> "Value":
        """The greater; `other` if either is NaN."""
        return (self > other).select(self, other)

    def plus_product(self, a: Operand, b: Operand) -> "Value":
        """self + a * b, fused where the processor can."""
        a, b, total = self.code.matched(a, b, self)
        return a.intrinsic("fmuladd", b, total) if self.is_float else total + a * b

    def is_finite(self) -> "Value":
        return abs(self) < float("inf")

    def any(self) -> "Value":
        """Whether any lane of a comparison holds."""
        packed = self.code.ir.bitcast(self.ir, ir.IntType(self.lanes))
        return self.like(self.code.ir.icmp_unsigned("!=", packed, packed.type(0)))

    def packed(self) -> "Value":
        """The lanes of a comparison as the bits of an unsigned integer, the first lowest."""
        return Value(self.code, self.code.ir.bitcast(self.ir, ir.IntType(self.lanes)), f"uint{self.lanes}")

    def unpacked(self, like: str) -> "Value":
        """The inverse of `packed`, to select values of that type. LLVM would take a bitcast lane by lane."""
        integer = f"int{_bits(like)}"
        bits = self.code.vector([self.code.constant(1 << lane, integer) for lane in range(_bits(self.dtype))])
        return (self.to(integer) & bits) == bits

    def bit_count(self) -> "Value":
        return self.like(self.code.ir.ctpop(self.ir))

    def trailing_zeros(self) -> "Value":
        return self.like(self.code.ir.cttz(self.ir, ir.IntType(1)(0)))

    def pinned(self) -> "Value":
        """This vector, finished by now and in a register. LLVM would put it off, and spill what it needs."""
        if not self.code.register_class:
            return self
        signature, constraints = (
            ir.FunctionType(self.ir.type, [self.ir.type]),
            f"={self.code.register_class},0",
        )
        return self.like(self.code.ir.asm(signature, "", constraints, [self.ir], side_effect=True))

    def intrinsic(self, name: str, *others: "Value") -> "Value":
        """LLVM's function of this name, on floats of one type: "sqrt", "rint", "trunc"."""
        full_name = f"llvm.{name}.{f'v{self.lanes}' if self.lanes else ''}f{_bits(self.dtype)}"
        return self.like(self.code.external(full_name, self.ir.type, self, *others))

    def to(self, dtype: str) -> "Value":
        """A C cast: floats truncate, and must fit; integers keep their low bits."""
        grows = _bits(dtype) - _bits(self.dtype)
        if self.is_float:
            name = "fptosi" if dtype not in _FLOATS else "fpext" if grows > 0 else "fptrunc"
        elif dtype in _FLOATS:
            name = "uitofp" if self.is_unsigned else "sitofp"
        else:
            name = "trunc" if grows < 0 else "zext" if self.is_unsigned else "sext"
        return Value(self.code, getattr(self.code.ir, name)(self.ir, _llvm_type(dtype, self.lanes)), dtype)

    def view(self, dtype: str) -> "Value":
        """The same bits, as another type of the same size."""
        return Value(self.code, self.code.ir.bitcast(self.ir, _llvm_type(dtype, self.lanes)), dtype)

    def shuffled(self, lanes: Iterable[int], other: "Value | None" = None) -> "Value":
        """The given lanes of this vector, followed by `other`."""
        picks = list(lanes)
        second = self.ir if other is None else other.ir
        return self.like(self.code.ir.shuffle_vector(self.ir, second, _llvm_type("int32", len(picks))(picks)))

    def load(self, dtype: str = "int64", lanes: int = 0, *, volatile: bool = False) -> "Value":
        """What lies at this address. `volatile` stops LLVM from keeping it in a register for a later use."""
        load = self.code.ir.load(self._pointer(), typ=_llvm_type(dtype, lanes), align=1)
        if volatile:
            load.__class__ = _VolatileLoad
        return Value(self.code, load, dtype)

    def store(self, value: Operand) -> None:
        self.code.ir.store(self.code.matched(value)[0].ir, self._pointer(), align=1)

    def fill(self, byte: int, count: Operand) -> None:
        self.code.c_call("memset", *self.code.matched(self, byte, count))

    def prefetch(self) -> None:
        """Starts this address's line on its way to the first-level cache. Any address will do."""
        pointer, code = self.like(self._pointer()), self.code
        hints = (code.constant(hint, "int32") for hint in (0, 3, 1))  # to read; locality; data
        code.external("llvm.prefetch.p0", ir.VoidType(), pointer, *hints)

    def fetch_and_add(self, amount: Operand) -> "Value":
        """Atomically adds to the int64 at this address, and gives what was there."""
        (amount,) = self.code.matched(amount)
        return self.like(self.code.ir.atomic_rmw("add", self._pointer(), amount.ir, "monotonic"))

    def atomic_load(self) -> "Value":
        """The int64 at this address. All threads see these and `compare_and_swap` happen in one order."""
        return self.like(self.code.ir.load_atomic(self._pointer(), "seq_cst", WORD, typ=_INT64))

    def compare_and_swap(self, old: Operand, new: Operand) -> "Value":
        """Atomically puts `new` at this address if `old` is there, and tells whether it was."""
        old, new = self.code.matched(old, new)
        outcome = self.code.ir.cmpxchg(self._pointer(), old.ir, new.ir, "seq_cst")
        return Value(self.code, self.code.ir.extract_value(outcome, 1), "bool")

    def fields(self, layout: Callable[..., R]) -> R:
        """The address of each field of the record at this address, for one that changes."""
        count = len(layout._fields)  # type: ignore[attr-defined]
        return layout(*(self + field * WORD for field in range(count)))

    def record(self, layout: Callable[..., R], index: Operand = 0) -> R:
        """Entry `index` of the table at this address, whose int64 fields a NamedTuple names."""
        fields = len(layout._fields)  # type: ignore[attr-defined]
        start = self + index * (fields * WORD)
        return layout(*((start + field * WORD).load() for field in range(fields)))

    def put_record(self, record: Sequence[Operand], index: Operand = 0) -> None:
        (self + index * (len(record) * WORD)).store(self.code.vector(self.code.matched(*record)))

    def call(self, *arguments: Operand) -> "Value":
        """Calls the routine at this address."""
        signature = ir.FunctionType(_INT64, [_INT64] * len(arguments))
        routine = self.code.ir.inttoptr(self.ir, signature.as_pointer())
        return self.like(self.code.ir.call(routine, [value.ir for value in self.code.matched(*arguments)]))

    def _pointer(self) -> Any:
        return self.code.ir.inttoptr(self.ir, ir.PointerType())


class _VolatileLoad(ir.LoadInstr):  # type: ignore[misc]
    def descr(self, buf: list[str]) -> None:
        super().descr(buf)
        buf[-1] = buf[-1].replace("load", "load volatile", 1)


class Variable:
    """A value that changes in a loop or a branch. LLVM keeps it in a register."""

    def __init__(self, first: Value) -> None:
        self._first = first
        self._slot = first.code.allocate(first.ir.type)
        self.value = first

    @property
    def value(self) -> Value:
        return self._first.like(self._first.code.ir.load(self._slot))

    @value.setter
    def value(self, value: Operand) -> None:
        self._first.code.ir.store(self._first.code.matched(value, self._first)[0].ir, self._slot)


class Code:
    """One routine being written, for a processor with `registers` vector registers of `vector_bytes` each."""

    def __init__(self, name: str, vector_bytes: int, registers: int, register_class: str) -> None:
        self.name, self.vector_bytes, self.registers = name, vector_bytes, registers
        self.register_class = register_class
        self.module = ir.Module()
        self.ir: Any = None

    def arguments(self, count: int) -> list[Value]:
        """Opens the routine. An emitter calls this first, and `finish` last."""
        function = ir.Function(self.module, ir.FunctionType(_INT64, [_INT64] * count), self.name)
        function.attributes.add("nounwind")
        self.ir = ir.IRBuilder(function.append_basic_block())
        return [Value(self, argument, "int64") for argument in function.args]

    def finish(self, result: Operand = 0) -> None:
        self.ir.ret(self.matched(result)[0].to("int64").ir)

    def subroutine(self, name: str, body: Callable[..., "Operand | None"], *arguments: Value) -> Value:
        """Calls a function of this module, which `body` writes the first time that it is named."""
        if name not in self.module.globals:
            signature = ir.FunctionType(_INT64, [argument.ir.type for argument in arguments])
            function, caller = ir.Function(self.module, signature, name), self.ir
            function.linkage, self.ir = "internal", ir.IRBuilder(function.append_basic_block())
            function.attributes.add("nounwind")
            result = body(*map(Value.like, arguments, function.args))
            self.finish(0 if result is None else result)
            self.ir = caller
        return self.c_call(name, *arguments)

    def lanes(self, dtype: str) -> int:
        """How many values of the type fill a register."""
        return self.vector_bytes // ITEMSIZE[dtype]

    def constant(self, number: float, dtype: str = "int64", lanes: int = 0) -> Value:
        number = float(number) if dtype in _FLOATS else int(number)
        return Value(self, _llvm_type(dtype, lanes)([number] * lanes if lanes else number), dtype)

    def variable(self, first: Operand) -> Variable:
        return Variable(self.matched(first)[0])

    def flag(self, first: bool = False) -> Variable:
        return Variable(self.constant(first, "bool"))

    def vector(self, scalars: Sequence[Value]) -> Value:
        vector = _llvm_type(scalars[0].dtype, len(scalars))(ir.Undefined)
        for lane, scalar in enumerate(scalars):
            vector = self.ir.insert_element(vector, scalar.ir, _INT32(lane))
        return scalars[0].like(vector)

    def matched(self, *operands: Operand, lanes: int = 0) -> list[Value]:
        """The operands as values of one type and width. Python's numbers alone are int64."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        dtype = values[0].dtype if values else "int64"
        lanes = max([lanes, *(value.lanes for value in values)])

        def match(operand: Operand) -> Value:
            if not isinstance(operand, Value):
                return self.constant(operand, dtype, lanes)
            return operand if operand.lanes == lanes else self.vector([operand]).shuffled([0] * lanes)

        return [match(operand) for operand in operands]

    def stack(self, size: int) -> Value:
        """The address of `size` bytes that last as long as the call."""
        memory = self.allocate(ir.ArrayType(ir.IntType(8), size))
        memory.align = self.vector_bytes
        return Value(self, self.ir.ptrtoint(memory, _INT64), "int64")

    def allocate(self, llvm_type: Any) -> Any:
        here = self.ir.block
        self.ir.position_at_start(self.ir.function.entry_basic_block)
        memory = self.ir.alloca(llvm_type)
        self.ir.position_at_end(here)
        return memory

    def external(self, name: str, result_type: Any, *arguments: Value) -> Any:
        signature = ir.FunctionType(result_type, [argument.ir.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.ir.call(function, [argument.ir for argument in arguments])

    def c_call(self, name: str, *arguments: Value) -> Value:
        """Calls a function of the C library that takes and gives words."""
        return Value(self, self.external(name, _INT64, *arguments), "int64")

    def pause(self, architecture: str) -> None:
        """Idles for some tens of nanoseconds, in a loop that waits for another thread."""
        if architecture == "x86_64":
            self.external("llvm.x86.sse2.pause", ir.VoidType())
        elif architecture == "aarch64":  # its own `yield` does nothing on most cores
            self.external("llvm.aarch64.isb", ir.VoidType(), self.constant(15, "int32"))

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.ir.if_then(condition.ir):
            yield

    def branches(self, condition: Value) -> Iterator[bool]:
        """An if and its else: the loop's body is written once for True, and once for False."""
        with self.ir.if_else(condition.ir) as arms:
            for holds, arm in zip((True, False), arms, strict=True):
                with arm:
                    yield holds

    @contextmanager
    def loop(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A while loop."""
        body, after = self.ir.append_basic_block(), self.ir.append_basic_block()
        self.ir.cbranch(condition().ir, body, after)
        self.ir.position_at_end(body)
        yield
        self.ir.cbranch(condition().ir, body, after)
        self.ir.position_at_end(after)

    def range(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        """A counted loop, upwards. Its body is written once."""
        index = self.variable(start)
        with self.loop(lambda: index.value < stop):
            yield index.value
            index.value += step

    def vectors(self, count: Value, widths: Sequence[int]) -> Iterator[tuple[Value, int]]:
        """The starts and lengths of vectors that hold `count` values. `widths` are falling powers of two."""
        done: Operand = 0
        for lanes in widths:
            end = count & -lanes
            for start in self.range(done, end, lanes):
                yield start, lanes
            done = end

    def covering(self, count: Value, size: int) -> Iterator[Value]:
        """The starts of blocks of `size` that cover `count`, which is no less. The last one may overlap."""
        for start in self.range(0, count, size):
            yield start.min(count - size)
