"""LLVM IR written as text, through values that overload Python's operators."""

import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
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
        self.code.call(f"@{intrinsic}", args, "void")


class Module:
    """Functions that are compiled together. Those with the same text are one."""

    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self.definitions: list[str] = []
        self.names: dict[tuple[str, ...], str] = {}  # of nameless functions, by their text
        self.shared: dict[Hashable, str] = {}  # names of helper functions, by what they do
        self.size = 0  # in instructions

    def declare(self, name: str, result: str, args: Sequence[Value]) -> None:
        if name not in self.declarations:
            self.declarations[name] = f"declare {result} @{name}({', '.join(arg.type for arg in args)}) nounwind"

    def text(self) -> str:
        return "\n".join([*self.declarations.values(), *self.definitions])


class Function:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.lines: list[str] = []
        self._parameters: list[str] = []
        self._locals: list[str] = []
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

    def local(self, element: str) -> Value:
        """The address of a variable on the stack."""
        address = Value(self, f"%s{len(self._locals)}", "ptr")
        self._locals.append(f"{address.name} = alloca {element}")
        return address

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

    def call(self, callee: str, args: Sequence[Value], element: str) -> Value:
        """Call a function that may have effects."""
        text = f"call {element} {callee}({', '.join(map(str, args))})"
        if element != "void":
            return self.assign(text, element)
        self.lines.append(text)
        return Value(self, "", element)

    def _enter(self, block: str, terminator: str, computed: dict[str, Value]) -> None:
        """End this block and begin another, which may reuse only what was `computed` on every way to it."""
        self.lines += [terminator, f"{block}:"]
        self._block, self._computed = block, dict(computed)

    def branch(self, condition: Value, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        label, computed = f"b{len(self.lines)}", self._computed
        self._enter(f"{label}.yes", f"br {condition}, label %{label}.yes, label %{label}.no", computed)
        then()
        self._enter(f"{label}.no", f"br label %{label}.end", computed)
        otherwise()
        self._enter(f"{label}.end", f"br label %{label}.end", computed)

    def repeat(self, condition: Callable[[], Value], body: Callable[[], None]) -> None:
        label, computed = f"r{len(self.lines)}", self._computed
        self._enter(label, f"br label %{label}", computed)
        self._enter(f"{label}.body", f"br {condition()}, label %{label}.body, label %{label}.end", computed)
        body()
        self._enter(f"{label}.end", f"br label %{label}", computed)

    @contextmanager
    def loop(self, start: Term, stop: Value, step: int = 1, carried: list[Value] | None = None) -> Iterator[Value]:
        """Count up to stop. The body replaces the items of `carried`, which then keep their last values."""
        carried = [] if carried is None else carried
        label, entered_from, computed = f"l{len(self.lines)}", self._block, self._computed
        initial = [stop.like(start), *carried]
        self._enter(label, f"br label %{label}", computed)
        first_phi = len(self.lines)
        index, *current = (self.assign("", value.element, value.lanes) for value in initial)
        self._enter(f"{label}.body", f"br {index < stop}, label %{label}.body, label %{label}.end", computed)
        carried[:] = current
        yield index
        for place, (before, after) in enumerate(zip(initial, [index + step, *carried], strict=True)):
            sources = f"[{before.name}, %{entered_from}], [{after.name}, %{self._block}]"
            self.lines[first_phi + place] += f"phi {before.type} {sources}"
        self._enter(f"{label}.end", f"br label %{label}", computed)
        carried[:] = current

    def leave(self, result: Value | None) -> None:
        """Return from here. What follows is never reached."""
        self._enter(f"dead{len(self.lines)}", f"ret {result or 'void'}", {})

    def define(self, name: str, result: str, attributes: str) -> None:
        """Add the function to its module."""
        header = f"define {result} @{name}({', '.join(self._parameters)}) nounwind {attributes} {{"
        self.module.definitions.append("\n".join([header, "entry:", *self._locals, *self.lines, "}"]))
        self.module.size += len(self.lines)

    def finish(self, result: Value) -> str:
        """Return the result, and give the name of this function or of an earlier one with the same text."""
        self.lines.append(f"ret {result}")
        names, text = self.module.names, (*self._parameters, *self.lines)
        if text not in names:
            names[text] = f"f{len(names)}"
            self.define(names[text], result.type, "alignstack(64)")
        return names[text]
