"""The kernel language against Python itself: a module gives the same numbers either way, or is refused."""

import importlib.util
import sys
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest

from platelet.codegen import machine
from platelet.codegen.kernels import CompiledModule

PREAMBLE = """
from collections.abc import Callable
from math import exp, log, sqrt
from platelet.codegen.translate import Integers, Vector

HALF, WORDS = 0.5, "words"

class Memory:
    uniform: Callable[[Vector], float]
    generator: Vector
    n: int
    x: Vector
    k: Integers

def bump(state: Memory) -> bool:
    state.k[0] += 1
    return True

def following(state: Memory) -> int:
    state.n += 1
    return state.n

def halved(x: float) -> float:
    return x * HALF

def run(state: Memory) -> None:
"""


@pytest.fixture
def module_of(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "CACHE", tmp_path / "cache")

    def write(body, after=""):
        (path := tmp_path / "example.py").write_text(PREAMBLE + textwrap.indent(body, "    ") + "\n" + after)
        spec = importlib.util.spec_from_file_location("example", path)
        monkeypatch.setitem(sys.modules, "example", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module

    return write


def inputs():
    return {"x": np.array([0.25, -3.0, np.nan, 8.0, 1.0]), "k": np.arange(5)}


ACCEPTED = {
    "or stops early": "if state.n > 0 or bump(state):\n    state.x[0] = 1",
    "or goes on": "if state.n < 0 or bump(state):\n    state.x[0] = 1",
    "and stops early": "if not (state.n < 0 and bump(state)):\n    state.x[0] = 1",
    "one side of a choice": "state.k[1] = following(state) if state.n > 5 and bump(state) else 7",
    "a range is fixed at its start": "for i in range(state.n):\n    state.n -= 1\n    state.k[i] = 9",
    "a counter may be changed": "for i in range(1, 4):\n    i += 1\n    state.k[i] = 9\nstate.n = i",
    "an index is computed once": "state.x[following(state)] += 2",
    "division is true division": "state.x[0] = state.n / 4",
    "integers become floats": "state.x[0] = halved(state.n) + sqrt(4) + max(exp(0), log(state.x[3]))",
    "nan differs from itself": "state.n = (1 if state.x[2] != state.x[2] else 0) + (2 if state.x[2] >= 0 else 0)",
    "a tail is a view": "rest = state.k[2:]\nwhile rest[0] < 40:\n    rest[0] = rest[0] << 1\nstate.n = -7 >> 1",
    "an early return": "for i in range(5):\n    if state.x[i] < 0:\n        return\n    state.k[i] = 6 & state.n",
}


@pytest.mark.parametrize("body", ACCEPTED.values(), ids=ACCEPTED)
def test_machine_code_does_what_python_does(module_of, body):
    module, expected, found = module_of(body), SimpleNamespace(n=2, **inputs()), inputs()
    module.run(expected)
    code = CompiledModule(module, vectorise=True)
    state = code.new_state(np.random.default_rng(0))
    state.n = 2
    state.point_at(**found)
    code.function("run")(state)
    np.testing.assert_equal(found | {"n": state.n}, vars(expected))


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("total = 0\ntotal += 0.5", "float.* where .*int"),
        ("state.k[0] = state.x[0]", "float.* where .*int"),
        ("state.n = 1 if state.n > 0 else 0.5", "float.* where .*int"),
        ("if state.n:\n    return", "int.* where .*bool"),
        ("state.x[0] = state.x[-1]", "from its start"),
        ("state.x[0] = state.n[0]", "must be a vector"),
        ("state.x[0] = halved(1.0, 2.0)", "takes 1 arguments"),
        ("state.x[0] = abs(1.0)", "no function"),
        ("state.n = state.n % 2", "outside"),
        ("state.n = WORDS", "outside"),
        ("state.n = state.x.n", "outside"),
        ("rest = state.x[1:3]", "outside"),
        ("if 0 < state.n < 3:\n    return", "outside"),
        ("for i in range(0, 4, 2):\n    return", "outside"),
        ("while True:\n    break", "outside"),
        ("return 1", "outside"),
    ],
)
def test_anything_else_is_refused_with_its_line(module_of, body, why):
    with pytest.raises(SyntaxError, match=why) as refusal:
        CompiledModule(module_of(body), vectorise=False)
    assert refusal.value.lineno > PREAMBLE.count("\n")


@pytest.mark.parametrize(
    ("function", "why"),
    [
        ("def f(x) -> None:\n    return", "annotation"),
        ("def f(x: int) -> int:\n    if x > 0:\n        return 1", "may end"),
    ],
)
def test_so_is_a_function_whose_types_are_in_doubt(module_of, function, why):
    with pytest.raises(SyntaxError, match=why):
        CompiledModule(module_of("return", after=function), vectorise=False)


@pytest.mark.parametrize("fault", ["damaged", "unwritable"])
def test_a_bad_cache_only_costs_a_compilation(module_of, fault):
    module = module_of("state.n = 7")
    if fault == "damaged":
        CompiledModule(module, vectorise=False)
        (stored,) = machine.CACHE.iterdir()
        stored.write_bytes(stored.read_bytes()[:200])
    else:
        machine.CACHE.touch()  # a file in the folder's place stops root too
    code = CompiledModule(module, vectorise=False)
    code.function("run")(state := code.new_state(np.random.default_rng(0)))
    assert state.n == 7
