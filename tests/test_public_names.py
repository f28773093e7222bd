"""What the manual has shown keeps its name and its way of being called. `public_names.txt` only grows."""

import ast
import inspect
import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

PINNED = Path(__file__).with_name("public_names.txt").read_text().splitlines()
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def resolve(name):
    """As `from package import name` does, where a function may share its module's name."""
    owner, _, last = name.rpartition(".")
    return getattr(pkgutil.resolve_name(owner), last)


def positional(signature):
    return [name for name, each in signature.parameters.items() if each.kind == each.POSITIONAL_OR_KEYWORD]


@pytest.mark.parametrize("line", PINNED, ids=lambda line: line.partition("(")[0])
def test_a_call_that_the_manual_showed_still_binds(line):
    name, bracket, parameters = line.partition("(")
    found = resolve(name)
    if not bracket:
        return
    pinned, now = inspect.signature(eval(f"lambda {parameters[:-1]}: None")), inspect.signature(found)
    in_order = [name for name in positional(now) if name != "self"]
    assert in_order[: len(positional(pinned))] == positional(pinned)
    for name, old in pinned.parameters.items():
        if old.kind in VARIADIC:
            assert old.kind in {each.kind for each in now.parameters.values()}
        elif old.default is not old.empty:
            assert now.parameters[name].default == old.default
        else:
            assert name in now.parameters
    added = [each for name, each in now.parameters.items() if name not in {"self", *pinned.parameters}]
    assert [each.name for each in added if each.default is each.empty and each.kind not in VARIADIC] == []


@pytest.mark.parametrize("name", ["platelet", "platelet.report", "platelet.theory"])
def test_a_type_checker_sees_what_loads_on_first_use(name):
    package = import_module(name)
    (guard,) = (node for node in ast.parse(inspect.getsource(package)).body if isinstance(node, ast.If))
    typed = {
        alias.name: pkgutil.resolve_name(f"{node.module}.{alias.name}") for node in guard.body for alias in node.names
    }
    assert set(package.__all__) <= typed.keys()
    assert {name: package.__getattr__(name) for name in typed} == typed


def test_importing_the_packages_does_not_import_torch():
    script = """
import sys, platelet, platelet.cli, platelet.report
assert platelet.theory.sample_complexity and "fit" in dir(platelet) and not hasattr(platelet, "nothing")
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
