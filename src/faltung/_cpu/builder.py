"""A thin layer over LLVM's IR, so that a routine reads like the loop nest it is.

Running an emitter writes code: Python's own `if` and `for` decide at compile time, `code.when` and
`code.range` at run time. Every argument and result of a routine is an int64. So is an address, and the steps
added to one count bytes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

from faltung._core.dtypes import ITEMSIZE
from faltung._cpu import ir

Operand: TypeAlias = "Value | float"
R = TypeVar("R")

WORD = 8  # bytes in an address, and in each field of a record
CACHE_LINE = 64


def _binary(floating: str, signed: str, unsigned: str, result: str = "", swap: bool = False) -> Any:
    """An operator, from the instruction for each kind of number."""

    def operator(self: "Value", other: Operand) -> "Value":
        code = self.code
        a, b = code.matched(other, self) if swap else code.matched(self, other)
        assert a.type == b.type, f"{a.dtype} meets {b.dtype}"
        name = floating if a.is_float else unsigned if a.is_unsigned else signed
        return code.value(f"{name} {a.type} {a.name}, {b.name}", result or a.dtype, a.lanes)

    return operator


def _arithmetic(signed: str, floating: str = "", unsigned: str = "", swap: bool = False) -> Any:
    return _binary(floating, signed, unsigned or signed, swap=swap)


def _comparison(floating: str, signed: str, unsigned: str) -> Any:
    return _binary(f"fcmp {floating}", f"icmp {signed}", f"icmp {unsigned}", "bool")


_Binary: TypeAlias = Callable[["Value", Operand], "Value"]


class Value:
    """A scalar or a vector in the routine being written. Scalars and Python's numbers broadcast.

    Comparisons treat NaN as Python does. `//` and `%` round towards zero, as in C.
    """

    __slots__ = ("code", "dtype", "is_float", "is_unsigned", "lanes", "name", "type")

    def __init__(self, code: "Code", name: str, dtype: str, lanes: int = 0) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes  # no lanes for a scalar
        self.type = ir.type_of(dtype, lanes)
        self.is_float, self.is_unsigned = dtype in ir.FLOATS, dtype.startswith(("uint", "bool"))

    def __str__(self) -> str:
        """As an instruction's operand."""
        return f"{self.type} {self.name}"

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
    __and__: _Binary = _arithmetic("and")
    __or__: _Binary = _arithmetic("or")
    __xor__: _Binary = _arithmetic("xor")
    __lshift__: _Binary = _arithmetic("shl")
    __rshift__: _Binary = _arithmetic("ashr", unsigned="lshr")
    __lt__: _Binary = _comparison("olt", "slt", "ult")
    __le__: _Binary = _comparison("ole", "sle", "ule")
    __gt__: _Binary = _comparison("ogt", "sgt", "ugt")
    __ge__: _Binary = _comparison("oge", "sge", "uge")
    __eq__: _Binary = _comparison("oeq", "eq", "eq")  # type: ignore[assignment]
    __ne__: _Binary = _comparison("une", "ne", "ne")  # type: ignore[assignment]

    def __bool__(self) -> bool:
        raise TypeError("a Value is known only at run time; use Code.when or Value.select")

    def __neg__(self) -> "Value":
        return self._like(f"fneg {self}") if self.is_float else 0 - self

    def __invert__(self) -> "Value":
        return self == 0

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs") if self.is_float else self.max(-self)

    def __getitem__(self, lane: int) -> "Value":
        return self.code.value(f"extractelement {self}, i32 {lane}", self.dtype)

    def select(self, if_true: Operand, if_false: Operand) -> "Value":
        a, b = self.code.matched(if_true, if_false, lanes=self.lanes)
        return a._like(f"select {self}, {a}, {b}")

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
        return self.packed() != 0

    def packed(self) -> "Value":
        """The lanes of a comparison as the bits of an unsigned integer, the first lowest."""
        return self.code.value(f"bitcast {self} to i{self.lanes}", f"uint{self.lanes}")

    def unpacked(self, like: str) -> "Value":
        """The inverse of `packed`, to select values of that type. LLVM would take a bitcast lane by lane."""
        integer = f"int{ir.bits(like)}"
        bits = self.code.vector(
            [self.code.constant(1 << lane, integer) for lane in range(ir.bits(self.dtype))]
        )
        return (self.to(integer) & bits) == bits

    def bit_count(self) -> "Value":
        return self.intrinsic("ctpop")

    def trailing_zeros(self) -> "Value":
        return self.intrinsic("cttz", self.code.constant(False, "bool"))

    def frozen(self) -> "Value":
        """Some definite value, where LLVM's rules leave it undefined."""
        return self._like(f"freeze {self}")

    def pinned(self) -> "Value":
        """This vector, finished by now and in a register. LLVM would put it off, and spill what it needs."""
        if not self.code.register_class:
            return self
        return self._like(f'call {self.type} asm sideeffect "", "={self.code.register_class},0"({self})')

    def intrinsic(self, name: str, *others: "Value") -> "Value":
        """LLVM's function of this name, for this type: "sqrt", "rint", "trunc"."""
        full_name = f"llvm.{name}.{ir.suffix(self.dtype, self.lanes)}"
        return self._like(self.code.call_of(full_name, self.type, self, *others))

    def to(self, dtype: str) -> "Value":
        """A C cast: floats truncate, and must fit; integers keep their low bits."""
        grows = ir.bits(dtype) - ir.bits(self.dtype)
        if self.is_float:
            name = "fptosi" if dtype not in ir.FLOATS else "fpext" if grows > 0 else "fptrunc"
        elif dtype in ir.FLOATS:
            name = "uitofp" if self.is_unsigned else "sitofp"
        else:
            name = "trunc" if grows < 0 else "zext" if self.is_unsigned else "sext"
        return self._cast(name, dtype)

    def view(self, dtype: str) -> "Value":
        """The same bits, as another type of the same size."""
        return self._cast("bitcast", dtype)

    def shuffled(self, lanes: Iterable[int], other: "Value | None" = None) -> "Value":
        """The given lanes of this vector, followed by `other`."""
        picks = [f"i32 {lane}" for lane in lanes]
        mask = f"<{len(picks)} x i32> <{', '.join(picks)}>"
        second = self if other is None else other
        return self.code.value(f"shufflevector {self}, {second}, {mask}", self.dtype, len(picks))

    def load(self, dtype: str = "int64", lanes: int = 0, *, volatile: bool = False) -> "Value":
        """What lies at this address. `volatile` stops LLVM from keeping it in a register for a later use."""
        load = "load volatile" if volatile else "load"
        return self.code.value(f"{load} {ir.type_of(dtype, lanes)}, {self._pointer()}, align 1", dtype, lanes)

    def store(self, value: Operand) -> None:
        self.code.function.do(f"store {self.code.matched(value)[0]}, {self._pointer()}, align 1")

    def fill(self, byte: int, count: Operand) -> None:
        self.code.c_call("memset", *self.code.matched(self, byte, count))

    def prefetch(self) -> None:
        """Starts this address's line on its way to the first-level cache. Any address will do."""
        hints = "i32 0", "i32 3", "i32 1"  # to read; locality; data
        self.code.function.do(self.code.call_of("llvm.prefetch.p0", "void", self._pointer(), *hints))

    def fetch_and_add(self, amount: Operand) -> "Value":
        """Atomically adds to the int64 at this address, and gives what was there."""
        return self._like(f"atomicrmw add {self._pointer()}, {self.code.matched(amount)[0]} monotonic")

    def atomic_load(self) -> "Value":
        """The int64 at this address. All threads see these and `compare_and_swap` happen in one order."""
        return self._like(f"load atomic i64, {self._pointer()} seq_cst, align {WORD}")

    def compare_and_swap(self, old: Operand, new: Operand) -> "Value":
        """Atomically puts `new` at this address if `old` is there, and tells whether it was."""
        old, new = self.code.matched(old, new)
        outcome = self.code.function.compute(f"cmpxchg {self._pointer()}, {old}, {new} seq_cst seq_cst")
        return self.code.value(f"extractvalue {{i64, i1}} {outcome}, 1", "bool")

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
        listed = ", ".join(map(str, self.code.matched(*arguments)))
        return self._like(f"call i64 {self.code.function.compute(f'inttoptr {self} to ptr')}({listed})")

    def _like(self, instruction: str) -> "Value":
        return self.code.value(instruction, self.dtype, self.lanes)

    def _cast(self, name: str, dtype: str) -> "Value":
        if (target := ir.type_of(dtype, self.lanes)) == self.type:
            return Value(self.code, self.name, dtype, self.lanes)
        return self.code.value(f"{name} {self} to {target}", dtype, self.lanes)

    def _pointer(self) -> str:
        return f"ptr {self.code.function.compute(f'inttoptr {self} to ptr')}"


class Variable:
    """A value that changes in a loop or a branch. LLVM keeps it in a register."""

    def __init__(self, first: Value) -> None:
        self._code, self._first = first.code, first
        self._slot = first.code.function.allocate(first.type)
        self.value = first

    @property
    def value(self) -> Value:
        first = self._first
        return self._code.value(f"load {first.type}, ptr {self._slot}", first.dtype, first.lanes)

    @value.setter
    def value(self, value: Operand) -> None:
        value, first = self._code.matched(value, self._first)
        assert value.type == first.type == self._first.type, f"a variable of {first.dtype} gets {value.type}"
        self._code.function.do(f"store {value}, ptr {self._slot}")


class Code:
    """One routine being written, for a processor with `registers` vector registers of `vector_bytes` each."""

    function: ir.Function  # the one that instructions go to

    def __init__(self, name: str, vector_bytes: int, registers: int, register_class: str) -> None:
        self.name, self.vector_bytes, self.registers = name, vector_bytes, registers
        self.register_class = register_class
        self._functions: dict[str, ir.Function | str] = {}  # definitions, and declarations
        self.cold: list[ir.Function] = []

    def __str__(self) -> str:
        """The module."""
        return "\n".join(map(str, self._functions.values()))

    def arguments(self, count: int) -> list[Value]:
        """Opens the routine. An emitter calls this first, and `finish` last."""
        self.function = self._functions[self.name] = ir.Function(self.name, ["i64"] * count)
        return [Value(self, name, "int64") for name in self.function.arguments]

    def finish(self, result: Operand = 0) -> None:
        self.function.end_block(f"ret {self.matched(result)[0].to('int64')}", self.function.label())

    def mark_cold(self) -> None:
        """The function being written has no hot loop, and so may have code that is quick to generate."""
        self.cold.append(self.function)

    def subroutine(self, name: str, body: Callable[..., "Operand | None"], *arguments: Value) -> Value:
        """Calls a function of this module, which `body` writes the first time that it is named."""
        if name not in self._functions:
            caller, types = self.function, [argument.type for argument in arguments]
            self.function = self._functions[name] = ir.Function(name, types, "internal")
            pairs = zip(self.function.arguments, arguments, strict=True)
            result = body(*(Value(self, own, given.dtype, given.lanes) for own, given in pairs))
            self.finish(0 if result is None else result)
            self.function = caller
        return self.c_call(name, *arguments)

    def value(self, instruction: str, dtype: str, lanes: int = 0) -> Value:
        """The result of an instruction written in LLVM's IR."""
        return Value(self, self.function.compute(instruction), dtype, lanes)

    def address_of(self, subroutine: str) -> Value:
        return self.value(f'ptrtoint ptr @"{subroutine}" to i64', "int64")

    def symbol(self, name: str) -> Value:
        """The address of data that the process has linked under this name."""
        self._functions.setdefault(name, f'@"{name}" = external global i8')
        return self.address_of(name)

    def lanes(self, dtype: str) -> int:
        """How many values of the type fill a register."""
        return self.vector_bytes // ITEMSIZE[dtype]

    def constant(self, number: float, dtype: str = "int64", lanes: int = 0) -> Value:
        return Value(self, ir.literal(number, dtype, lanes), dtype, lanes)

    def variable(self, first: Operand) -> Variable:
        return Variable(self.matched(first)[0])

    def flag(self, first: bool = False) -> Variable:
        return Variable(self.constant(first, "bool"))

    def vector(self, scalars: Sequence[Value]) -> Value:
        vector = Value(self, "undef", scalars[0].dtype, len(scalars))
        for lane, scalar in enumerate(scalars):
            vector = self.value(f"insertelement {vector}, {scalar}, i32 {lane}", vector.dtype, vector.lanes)
        return vector

    def matched(self, *operands: Operand, lanes: int = 0) -> list[Value]:
        """The operands as values of one type and width. Python's numbers alone are int64."""
        dtype = ""
        for operand in operands:
            if isinstance(operand, Value):
                dtype, lanes = dtype or operand.dtype, max(lanes, operand.lanes)
        values = []
        for operand in operands:
            if not isinstance(operand, Value):
                operand = self.constant(operand, dtype or "int64", lanes)
            values.append(operand if operand.lanes == lanes else self.vector([operand]).shuffled([0] * lanes))
        return values

    def stack(self, size: int) -> Value:
        """The address of `size` bytes that last as long as the call."""
        memory = self.function.allocate(f"[{size} x i8], align {self.vector_bytes}")
        return self.value(f"ptrtoint ptr {memory} to i64", "int64")

    def call_of(self, name: str, result_type: str, *arguments: Value | str) -> str:
        """The instruction that calls a function, which it declares if need be."""
        if name not in self._functions:
            types = (each.type if isinstance(each, Value) else each.split()[0] for each in arguments)
            self._functions[name] = f'declare {result_type} @"{name}"({", ".join(types)})'
        return f'call {result_type} @"{name}"({", ".join(map(str, arguments))})'

    def c_call(self, name: str, *arguments: Value) -> Value:
        """Calls a function of the C library that takes and gives 64-bit integers."""
        return self.value(self.call_of(name, "i64", *arguments), "int64")

    def pause(self, architecture: str) -> None:
        """Idles for some tens of nanoseconds, in a loop that waits for another thread."""
        if architecture == "x86_64":
            self.function.do(self.call_of("llvm.x86.sse2.pause", "void"))
        elif architecture == "aarch64":  # its own `yield` does nothing on most cores
            self.function.do(self.call_of("llvm.aarch64.isb", "void", "i32 15"))

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, after = self.function.label(), self.function.label()
        self.function.end_block(f"br {condition}, label %{body}, label %{after}", body)
        yield
        self.function.end_block(f"br label %{after}", after)

    def branches(self, condition: Value) -> Iterator[bool]:
        """An if and its else: the loop's body is written once for True, and once for False."""
        first, second, after = (self.function.label() for _ in range(3))
        self.function.end_block(f"br {condition}, label %{first}, label %{second}", first)
        for holds, following in (True, second), (False, after):
            yield holds
            self.function.end_block(f"br label %{after}", following)

    @contextmanager
    def loop(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A while loop."""
        body, after = self.function.label(), self.function.label()
        self.function.end_block(f"br {condition()}, label %{body}, label %{after}", body)
        yield
        self.function.end_block(f"br {condition()}, label %{body}, label %{after}", after)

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
