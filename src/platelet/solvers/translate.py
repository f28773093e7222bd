"""Translate a module written in a small subset of Python into LLVM IR.

Numba would do this, but importing it and loading its cache takes longer than a whole small fit, and its
first compilation takes seconds. The subset has annotated functions over int, float, bool, `Vector`, `Integers` and
one record called `State`; `if`, `while` and `for ... in range(start, stop)`; and `vector[start:]`. Unlike Python,
`and`, `or` and conditional expressions evaluate all their operands, and a range's stop is evaluated at each turn.
"""

import ast
import inspect
from types import ModuleType
from typing import Annotated, NamedTuple

import numpy as np

Vector = np.ndarray  # contiguous, of float64
Integers = Annotated[np.ndarray, "of int64"]

INT, FLOAT, BOOL, POINTER = "i64", "double", "i1", "ptr"
INT_POINTER = "ptr addrspace(0)"  # to LLVM the same type, but the spelling tells us what its elements are
TYPES: dict[object, str] = {int: INT, float: FLOAT, bool: BOOL, None: "void", Integers: INT_POINTER}  # else a pointer
FLAGS = "reassoc contract"  # sums may be vectorised; NaN and infinity keep their meaning
ATTRIBUTES = "nounwind noinline"  # vectorising each loop only once halves the compilation time
INTRINSICS = {"exp": "exp", "log": "log", "sqrt": "sqrt", "min": "minnum", "max": "maxnum"}
ARITHMETIC = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.BitAnd: "and",
    ast.LShift: "shl",
    ast.RShift: "ashr",
}
COMPARISONS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.Eq: "eq"}


class Value(NamedTuple):
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def translate(module: ModuleType) -> str:
    tree = ast.parse(inspect.getsource(module))
    functions = [_Function(module, node).text() for node in tree.body if isinstance(node, ast.FunctionDef)]
    declarations = [
        f"declare double @llvm.{symbol}.f64({'double, double' if name in ('min', 'max') else 'double'})"
        for name, symbol in INTRINSICS.items()
    ]
    return "\n".join(functions + declarations)


def machine_type(annotation: object) -> str:
    return TYPES.get(annotation, POINTER)


class _Function:
    """Every variable gets a stack slot, which LLVM then promotes to a register."""

    def __init__(self, module: ModuleType, node: ast.FunctionDef) -> None:
        self.globals, self.node = vars(module), node
        self.fields = inspect.get_annotations(module.State)
        self.variables: dict[str, str] = {}
        self.lines: list[str] = []

    def text(self) -> str:
        *arguments, result = (
            Value(machine_type(annotation), f"%{name}")
            for name, annotation in self.globals[self.node.name].__annotations__.items()
        )
        for argument in arguments:
            self.assign(ast.Name(argument.name[1:]), argument)
        self.block(self.node.body, then="ret void" if result.type == "void" else "unreachable")
        slots = [f"%{name}.slot = alloca {kind}" for name, kind in self.variables.items()]
        header = f"define {result.type} @{self.node.name}({', '.join(map(str, arguments))}) {ATTRIBUTES} {{"
        return "\n".join([header, *slots, *self.lines, "}"])

    def emit(self, kind: str, instruction: str) -> Value:
        name = f"%v.{len(self.lines)}"
        self.lines.append(instruction if kind == "void" else f"{name} = {instruction}")
        return Value(kind, name)

    def block(self, body: list[ast.stmt], then: str) -> None:
        for statement in body:
            self.statement(statement)
        self.lines.append(then)

    def statement(self, node: ast.stmt) -> None:
        label = f"at.{len(self.lines)}"
        match node:
            case ast.Expr(ast.Constant()):
                pass
            case ast.Expr(call):
                self.value(call)
            case ast.Assign([target], value):
                self.assign(target, self.value(value))
            case ast.AugAssign(target, operator, value):
                self.assign(target, self.value(ast.BinOp(target, operator, value)))
            case ast.Return(value):
                self.lines += [f"ret {self.value(value) if value else 'void'}", f"{label}.dead:"]
            case ast.If(test, body, otherwise):
                self.branch(test, label)
                self.block(body, then=f"br label %{label}.end\n{label}.no:")
                self.block(otherwise, then=f"br label %{label}.end\n{label}.end:")
            case ast.While(test, body, []):
                self.lines.append(f"br label %{label}\n{label}:")
                self.branch(test, label)
                self.block(body, then=f"br label %{label}\n{label}.no:")
            case ast.For(ast.Name() as counter, ast.Call(ast.Name("range"), [*start, stop]), body, []):
                self.assign(counter, self.value(*start or [ast.Constant(0)]))
                count = ast.AugAssign(counter, ast.Add(), ast.Constant(1))
                self.statement(ast.While(ast.Compare(counter, [ast.Lt()], [stop]), [*body, count], []))
            case _:
                raise NotImplementedError(ast.unparse(node))

    def branch(self, test: ast.expr, label: str) -> None:
        self.lines.append(f"br {self.value(test)}, label %{label}.yes, label %{label}.no\n{label}.yes:")

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.variables.setdefault(target.id, value.type)
        kind, address = self.place(target)
        value = self.as_float(value) if kind == FLOAT else value
        self.lines.append(f"store {kind} {value.name}, ptr {address}")

    def place(self, node: ast.expr) -> tuple[str, str]:
        """The type and address of a variable, field or element. Every field is eight bytes wide."""
        match node:
            case ast.Name(name):
                return self.variables[name], f"%{name}.slot"
            case ast.Attribute(record, field):
                index = ast.Constant(list(self.fields).index(field))
                return machine_type(self.fields[field]), self.offset(record, index).name
            case ast.Subscript(vector, element):
                address = self.offset(vector, element)
                return INT if address.type == INT_POINTER else FLOAT, address.name
        raise NotImplementedError(ast.unparse(node))

    def offset(self, base: ast.expr, index: ast.expr) -> Value:
        start = self.value(base)
        return self.emit(start.type, f"getelementptr inbounds double, {start}, {self.value(index)}")

    def as_float(self, value: Value) -> Value:
        return self.emit(FLOAT, f"sitofp {value} to double") if value.type == INT else value

    def operands(self, *nodes: ast.expr) -> list[Value]:
        values = [self.value(node) for node in nodes]
        return [self.as_float(v) for v in values] if any(v.type == FLOAT for v in values) else values

    def value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(True):
                return Value(BOOL, "true")
            case ast.Constant(int(number)):
                return Value(INT, str(number))
            case ast.Constant(float(real)):
                return Value(FLOAT, f"{real:.17e}")
            case ast.Name(name) if name not in self.variables:
                return self.value(ast.Constant(self.globals[name]))
            case ast.Subscript(vector, ast.Slice(ast.expr() as start, None, None)):
                return self.offset(vector, start)
            case ast.UnaryOp(ast.USub(), operand):
                return self.value(ast.BinOp(ast.Constant(-1), ast.Mult(), operand))
            case ast.UnaryOp(ast.Not(), operand):
                return self.emit(BOOL, f"xor {self.value(operand)}, true")
            case ast.BoolOp(connective, [first, second]):
                word = "and" if isinstance(connective, ast.And) else "or"
                return self.emit(BOOL, f"{word} {self.value(first)}, {self.value(second).name}")
            case ast.BinOp(first, operator, second):
                left, right = self.operands(first, second)
                word = ARITHMETIC[type(operator)]
                word = f"f{word} {FLAGS}" if left.type == FLOAT else word
                return self.emit(left.type, f"{word} {left}, {right.name}")
            case ast.Compare(first, [comparison], [second]):
                left, right = self.operands(first, second)
                word = COMPARISONS[type(comparison)]
                prefix = "fcmp o" if left.type == FLOAT else "icmp " if word == "eq" else "icmp s"
                return self.emit(BOOL, f"{prefix}{word} {left}, {right.name}")
            case ast.IfExp(test, first, second):
                left, right = self.operands(first, second)
                return self.emit(left.type, f"select {self.value(test)}, {left}, {right}")
            case ast.Call(function, arguments, []):
                kind, callee = self.callee(function)
                listed = ", ".join(str(self.value(argument)) for argument in arguments)
                return self.emit(kind, f"call {kind} {callee}({listed})")
        kind, address = self.place(node)
        return self.emit(kind, f"load {kind}, ptr {address}")

    def callee(self, node: ast.expr) -> tuple[str, str]:
        """The result type and name of a function. One that is held in a field returns a float."""
        if not isinstance(node, ast.Name):
            return FLOAT, self.value(node).name
        if node.id in INTRINSICS:
            return FLOAT, f"@llvm.{INTRINSICS[node.id]}.f64"
        return machine_type(self.globals[node.id].__annotations__["return"]), f"@{node.id}"
