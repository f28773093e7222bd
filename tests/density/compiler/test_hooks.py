"""PyTorch's private parts are named in one file, and Platelet gives the same answers when any of them breaks."""

import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from torch.utils import _python_dispatch

import platelet
from platelet import fit, torch_hooks

Y = np.array([0.5, 1.0, 4.5])
MODE = _python_dispatch.TorchDispatchMode


def in_place(y):
    """Under ML, exp(a) + 1 is the mean of y."""
    mean = torch.ones(2)
    mean[1:].add_(pyro.sample("a", dist.Normal(0.0, 1.0)).exp())
    with pyro.plate("rows", len(y)):
        pyro.sample("obs", dist.Normal(mean[1], 1.0), obs=y)


def located(y):
    a = pyro.sample("a", dist.Normal(0.0, 1.0))
    with pyro.plate("rows", len(y)):
        pyro.sample("obs", dist.Normal(a.exp() + 1, 1.0), obs=y)


@pytest.fixture
def patch(monkeypatch):
    """Hooks are tried anew under the patch, and again after it."""
    trials = (torch_hooks._intercepts, torch_hooks._counts_writes)
    for trial in trials:
        trial.cache_clear()
    yield monkeypatch
    monkeypatch.undo()
    for trial in trials:
        trial.cache_clear()
        assert trial()


class Deaf:
    def __enter__(self):
        pass

    def __exit__(self, *_):
        pass


class NeedsAnArgument(MODE):
    def __init__(self, key):
        super().__init__(key)


def with_other_arguments():
    class Mode(MODE):
        def __init_subclass__(cls):
            dispatch = cls.__torch_dispatch__
            cls.__torch_dispatch__ = lambda self, func, types, args=(), kwargs=None: dispatch(self, func, args, kwargs)
            super().__init_subclass__()

    return Mode


def schemas(change):
    """A data descriptor on the class hides each operation's own attribute."""
    return property(lambda operation: change(vars(operation)["_schema"]), lambda op, new: vars(op).update(_schema=new))


def without_aliases(schema):
    return SimpleNamespace(name=schema.name, arguments=[SimpleNamespace(alias_info=None) for _ in schema.arguments])


BREAKAGES = {
    "no mode": lambda patch: patch.delattr(_python_dispatch, "TorchDispatchMode"),
    "no module": lambda patch: patch.setitem(sys.modules, _python_dispatch.__name__, None),
    "a mode that sees nothing": lambda patch: patch.setattr(_python_dispatch, "TorchDispatchMode", Deaf),
    "another constructor": lambda patch: patch.setattr(_python_dispatch, "TorchDispatchMode", NeedsAnArgument),
    "another callback": lambda patch: patch.setattr(_python_dispatch, "TorchDispatchMode", with_other_arguments()),
    "no schema": lambda patch: patch.setattr(torch._ops.OpOverload, "_schema", schemas(lambda _: None), False),
    "no aliases": lambda patch: patch.setattr(torch._ops.OpOverload, "_schema", schemas(without_aliases), False),
}


def test_this_pytorch_has_every_hook():
    assert "compiled" in fit(located, {"y": Y}, estimate="ml").reason
    tensor = torch.zeros(2)
    assert torch_hooks.version_of(tensor) == torch_hooks.version_of(tensor) != torch_hooks.version_of(tensor.add_(1))
    normal = dist.MultivariateNormal(torch.zeros(5, 2), torch.eye(2))
    assert torch_hooks.scale_factor(normal).shape == (2, 2)


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_a_broken_dispatch_hook_means_eager(breakage, patch):
    fit(located, {"y": Y}, estimate="ml", max_iter=1)  # for what PyTorch imports on first use
    torch_hooks._intercepts.cache_clear()
    BREAKAGES[breakage](patch)
    found = fit(located, {"y": Y}, estimate="ml")
    assert "eager density, since this version of PyTorch" in found.reason
    assert found.mean("a") == pytest.approx(np.log(Y.mean() - 1), abs=1e-6)


@pytest.mark.parametrize("model", [in_place, located])
@pytest.mark.parametrize("counter", [property(lambda _: 0), property(lambda tensor: tensor.absent)])
def test_without_a_count_of_writes_the_model_is_run_each_time(model, counter, patch):
    patch.setattr(torch.Tensor, "_version", counter, False)
    assert not torch_hooks._counts_writes()
    found = fit(model, {"y": Y}, estimate="ml")
    assert found.program.opacity and found.mean("a") == pytest.approx(np.log(Y.mean() - 1), abs=1e-6)


@pytest.mark.parametrize("validates", [True, False])
@pytest.mark.parametrize("stored", [bool, int])
def test_the_default_of_validation_is_read_however_pytorch_stores_it(validates, stored, patch):
    patch.setattr(torch.distributions.Distribution, "_validate_args", stored(validates))
    assert torch_hooks.validates_arguments() is validates


def test_a_constant_made_in_inference_mode_has_a_steady_version():
    with torch.inference_mode():
        constant = torch.ones(2)
    assert torch_hooks.version_of(constant) == torch_hooks.version_of(constant)


@pytest.mark.parametrize("private", [{}, {"_unbroadcasted_scale_tril": torch.ones(3)}])
def test_a_missing_or_reshaped_factor_gives_way_to_the_public_one(private):
    normal = SimpleNamespace(scale_tril=torch.eye(2).expand(5, 2, 2), event_shape=(2,), **private)
    assert torch_hooks.scale_factor(normal) is normal.scale_tril


def test_no_other_file_names_a_private_part():
    attributes = "schema|version|unbroadcasted_\\w+|validate_args|categorical|inv|event_shape|cdata|typed_storage"
    imports = r"torch(\.\w+)*\._[a-zA-Z]|from torch\S* import .*\b_[a-zA-Z]"
    private = re.compile(rf"{imports}|(?<!self)[.\"]_({attributes})\b")
    files = [path for path in Path(platelet.__file__).parent.rglob("*.py") if path.name != "torch_hooks.py"]
    assert [(path.name, found[0]) for path in files if (found := private.search(path.read_text("utf-8")))] == []


@pytest.mark.skipif(torch.__version__ < "2.8", reason="its vmap imports torch._dynamo")
@pytest.mark.slow
def test_a_first_fit_imports_nothing_slow():
    script = """
import sys
from platelet import fit, models
rows = {"a": ["u", "v", None], "b": ["x", "y", "x"]}
for method in ("nuts", "gibbs"):
    fit(models.bayes_net([("a", "b")], rows), rows, method=method, draws=10)
assert not {"sympy", "torch._dynamo", "numba"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
