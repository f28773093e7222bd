"""LLVM IR written as text, through values that overload Python's operators."""

import struct
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Union

Term = Union["Value", float]


class Value:
    """A register or a literal. Its element is "double", "i64", "i1" or "ptr"."""

    __slots__ = ("code", "element", "lanes", "name", "type")

    def __init__(self, code: "Function", name: str, element: str, lanes: int = 1) -> None:
        self.code, self.name, self.element, self.lanes = code, name, element, lanes
        self.type = element if lanes == 1 else f"<{lanes} x {element}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Term) -> "Value":
        return other if isinstance(other, Value) else self.code.literal(other, self.element, self.lanes)

    def binary(self, instruction: str, other: Term) -> "Value":
        text = f"{instruction} {self.type} {self.name}, {self.like(other).name}"
        return self.code.pure(text, self.element, self.lanes)

    def __add__(self, other: Term) -> "Value":
        if self.element == "ptr":
            offset = other.name if isinstance(other, Value) else other
            return self.code.pure(f"getelementptr double, {self}, i64 {offset}", "ptr")
        return self.binary("fadd contract" if self.element == "double" else "add", other)

    def __sub__(self, other: Term) -> "Value":
        return self.binary("fsub contract" if self.element == "double" else "sub", other)

    def __mul__(self, other: Term) -> "Value":
        return self.binary("fmul contract" if self.element == "double" else "mul", other)

    def __truediv__(self, other: Term) -> "Value":
        return self.binary("fdiv", other)

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> "Value":
        return self.like(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Value":
        return self.code.pure(f"fneg {self.type} {self.name}", "double", self.lanes)

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs")

    def compare(self, predicate: str, other: Term) -> "Value":
        instruction = "fcmp" if self.element == "double" else "icmp"
        return self.code.pure(f"{instruction} {predicate} {self}, {self.like(other).name}", "i1", self.lanes)

    def __lt__(self, other: Term) -> "Value":
        return self.compare("olt" if self.element == "double" else "slt", other)

    def __gt__(self, other: Term) -> "Value":
        return self.like(other) < self

    def choose(self, if_true: Term, if_false: Term) -> "Value":
        model = next((each for each in (if_true, if_false) if isinstance(each, Value)), None)
        model = model or Value(self.code, "", "double", self.lanes)
        text = f"select {self}, {model.like(if_true)}, {model.like(if_false)}"
        return self.code.pure(text, model.element, self.lanes)

    def cast(self, instruction: str, element: str) -> "Value":
        target = Value(self.code, "", element, self.lanes).type
        return self.code.pure(f"{instruction} {self} to {target}", element, self.lanes)

    def intrinsic(self, name: str, *others: Term) -> "Value":
        suffix = "f64" if self.lanes == 1 else f"v{self.lanes}f64"
        return self.call(f"llvm.{name}.{suffix}", *others)

    def call(self, name: str, *others: Term) -> "Value":
        """Call an outside function whose arguments and result all have this value's type."""
        args = [self, *map(self.like, others)]
        self.code.module.declare(name, self.type, args)
        return self.code.pure(f"call {self.type} @{name}({', '.join(map(str, args))})", "double", self.lanes)

    def splat(self, lanes: int) -> "Value":
        kind = f"<{lanes} x {self.element}>"
        first = self.code.pure(f"insertelement {kind} poison, {self}, i32 0", self.element, lanes)
        text = f"shufflevector {first}, {kind} poison, <{lanes} x i32> zeroinitializer"
        return self.code.pure(text, self.element, lanes)

    def across_lanes(self, op: str) -> "Value":
        """The "sum" or "max" of a vector's lanes."""
        if op == "sum":
            name, args = "fadd", [self.code.literal(-0.0), self]
        else:
            name, args = "fmaximum", [self]
        name = f"llvm.vector.reduce.{name}.v{self.lanes}f64"
        self.code.module.declare(name, "double", args)
        return self.code.pure(f"call reassoc double @{name}({', '.join(map(str, args))})", "double")

    def load(self, lanes: int = 1, element: str = "double") -> "Value":
        kind = element if lanes == 1 else f"<{lanes} x {element}>"
        return self.code.assign(f"load {kind}, ptr {self.name}, align 4", element, lanes)

    def store(self, value: Term) -> None:
        stored = value if isinstance(value, Value) else self.code.literal(value)
        self.code.lines.append(f"store {stored}, ptr {self.name}, align 8")

    def prefetch(self) -> None:
        args = [self, *(self.code.literal(option, "i32") for option in (0, 3, 1))]  # read, keep near, data
        self._effect("llvm.prefetch.p0", args)

    def copy_from(self, source: "Value", length: "Value") -> None:
        self._effect("llvm.memcpy.p0.p0.i64", [self, source, length * 8, self.code.literal(0, "i1")])

    def clear(self, length: "Value") -> None:
        zero, volatile = self.code.literal(0, "i8"), self.code.literal(0, "i1")
        self._effect("llvm.memset.p0.i64", [self, zero, length * 8, volatile])

    def _effect(self, intrinsic: str, args: Sequence["Value"]) -> None:
        self.code.module.declare(intrinsic, "void", args)
        self.code.lines.append(f"call void @{intrinsic}({', '.join(map(str, args))})")


class Module:
    """Functions that are compiled together. Those with the same text are one."""

    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self.definitions: dict[tuple[str, str], str] = {}
        self.shared: dict[Hashable, str] = {}  # names of helper functions, by what they do
        self.size = 0  # in instructions

    def declare(self, name: str, result: str, args: Sequence[Value]) -> None:
        if name not in self.declarations:
            self.declarations[name] = f"declare {result} @{name}({', '.join(arg.type for arg in args)}) nounwind"

    def text(self) -> str:
        definitions = [f"define {result} @{name}{body}" for (result, body), name in self.definitions.items()]
        return "\n".join([*self.declarations.values(), *definitions])


class Function:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.lines: list[str] = []
        self._parameters: list[str] = []
        self._block = "entry"
        self._computed: dict[str, Value] = {}

    def parameter(self, element: str, lanes: int = 1) -> Value:
        value = Value(self, f"%p{len(self._parameters)}", element, lanes)
        self._parameters.append(str(value))
        return value

    def literal(self, number: float, element: str = "double", lanes: int = 1) -> Value:
        text = "0x" + struct.pack(">d", number).hex() if element == "double" else str(number)
        return Value(self, text if lanes == 1 else f"<{', '.join([f'{element} {text}'] * lanes)}>", element, lanes)

    def variable(self, name: str) -> Value:
        """The address of a global pointer, which is set once the module is loaded."""
        self.module.declarations[name] = f"@{name} = global ptr null"
        return Value(self, f"@{name}", "ptr")

    def lane_numbers(self, lanes: int) -> Value:
        return Value(self, f"<{', '.join(f'i64 {lane}' for lane in range(lanes))}>", "i64", lanes)

    def assign(self, text: str, element: str, lanes: int = 1) -> Value:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return Value(self, name, element, lanes)

    def pure(self, text: str, element: str, lanes: int = 1) -> Value:
        """An instruction without effects, which need not be repeated."""
        value = self._computed.get(text)
        if value is None:
            value = self._computed[text] = self.assign(text, element, lanes)
        return value

    @contextmanager
    def loop(self, start: Term, stop: Value, step: int = 1, carried: list[Value] | None = None) -> Iterator[Value]:
        """Count up to stop. The body replaces the items of `carried`, which then keep their last values."""
        carried = [] if carried is None else carried
        label, entered_from, computed = f"l{len(self.lines)}", self._block, dict(self._computed)
        initial = [stop.like(start), *carried]
        self.lines += [f"br label %{label}", f"{label}:"]
        first_phi = len(self.lines)
        index, *current = (self.assign("", value.element, value.lanes) for value in initial)
        self.lines += [f"br {index < stop}, label %{label}.body, label %{label}.end", f"{label}.body:"]
        self._block = f"{label}.body"
        carried[:] = current
        yield index
        for place, (before, after) in enumerate(zip(initial, [index + step, *carried], strict=True)):
            sources = f"[{before.name}, %{entered_from}], [{after.name}, %{self._block}]"
            self.lines[first_phi + place] += f"phi {before.type} {sources}"
        self.lines += [f"br label %{label}", f"{label}.end:"]
        self._block, self._computed = f"{label}.end", computed
        carried[:] = current

    def finish(self, result: Value) -> str:
        """Add the function to its module, and return its name."""
        end = f"ret {result}\n}}"
        body = "\n".join([f"({', '.join(self._parameters)}) nounwind alignstack(64) {{\nentry:", *self.lines, end])
        key = (result.type, body)
        if key not in self.module.definitions:
            self.module.definitions[key] = f"f{len(self.module.definitions)}"
            self.module.size += len(self.lines)
        return self.module.definitions[key]
