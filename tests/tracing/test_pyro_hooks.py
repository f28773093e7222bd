"""Pyro's private names are used in one file, and do there what Platelet expects."""

import re
from pathlib import Path

import pyro
import pyro.distributions as dist
import torch

import platelet
from platelet.tracing import pyro_hooks


def test_handlers_are_set_aside_and_put_back():
    with pyro.poutine.trace() as outer:
        with pyro_hooks.no_handlers():
            pyro.sample("inside", dist.Normal(0.0, 1.0))
        pyro.sample("after", dist.Normal(0.0, 1.0))
    assert list(outer.trace.nodes) == ["after"]


def test_the_turns_of_nested_loops():
    seen = [
        [(name, turn) for _, name, turn in pyro_hooks.turns()]
        for _ in pyro.plate("groups", 2)
        for _ in pyro.markov(range(2))
    ]
    assert seen == [[("groups", group), (None, step)] for group in range(2) for step in range(2)]


def test_a_plate_can_be_resized_for_a_while():
    with pyro_hooks.sizing_plates(lambda original, name, *_: original(name, 5)):
        assert pyro.plate("rows", 100, subsample_size=10).size == 5
    assert pyro.plate("rows", 100).size == 100


def test_a_mask_is_read():
    mask = torch.tensor([True, False])
    assert pyro_hooks.mask_of(dist.Normal(torch.zeros(2), 1.0).mask(mask)).equal(mask)


def test_the_parameters_of_a_module_are_named_with_the_divider():
    with pyro.get_param_store().scope():
        pyro.module("net", torch.nn.Linear(1, 1))
        assert f"net{pyro_hooks.MODULE_DIVIDER}weight" in pyro.get_param_store()


def test_no_other_file_imports_a_private_name():
    private = re.compile(r"^from pyro\S* import .*\b_[A-Za-z]|Messenger\._", re.MULTILINE)
    files = [path.name for path in Path(platelet.__file__).parent.rglob("*.py") if private.search(path.read_text())]
    assert files == ["pyro_hooks.py"]
