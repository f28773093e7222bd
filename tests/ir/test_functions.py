"""The functions of a graph have names, and a name gives nothing but a tensor operation."""

import pyro
import pytest
import torch
from torch.nn import functional

from platelet import explain
from platelet.ir.functions import function_named, name_of
from platelet.ir.graph import ancestors


def written(m):
    m = m.clone()
    m[0] = 1.0
    m += 2
    return m.mul_(3)


SPELLINGS = [
    lambda m: 1 - m / 2 + 2 / m - m**2 + 2**m + (-m) * abs(m) + m // 2 + m % 2,
    lambda m: ((m > 2) & ~(m == 1) | (m <= 0) ^ (m != 3)).float(),
    lambda m: m.T @ m.mT + m.t()[None, ..., :2].flip(0),
    lambda m: torch.linalg.cholesky(m @ m.T).inverse() + torch.linalg.slogdet(m)[1] + m.norm(dim=1),
    lambda m: m.max(0).values + torch.sort(m).indices + m.chunk(2)[1] + m.split(1)[0] + m.unique()[0],
    lambda m: functional.softplus(m) + functional.logsigmoid(m) + functional.relu(m) + functional.softmax(m, -1),
    lambda m: functional.pad(m, (1, 0)).sum() + functional.one_hot(m.long()).sum() + torch.special.ndtr(m),
    lambda m: torch.einsum("ij,jk", m, m) + torch.cdist(m, m) + torch.tensordot(m, m) + functional.linear(m, m),
    lambda m: torch.stack([m, m]).view(-1)[[0, 3]] + torch.where(m > 1, m, 0.0) + torch.tensor([m[0, 0], 1.0]),
    written,
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_what_models_call_has_a_name(spelling):
    def model(m):
        pyro.deterministic("result", spelling(m))

    site = explain(model, {"m": [[1.0, 2.0], [3.0, 5.0]]}).program.site("result")
    for node in ancestors(site.nodes):
        if node.function is not None:
            assert function_named(name_of(node.function) or node.op) == node.function


@pytest.mark.parametrize(
    "name", ["torch.load", "torch.save", "torch.from_file", "Tensor.apply_", "Tensor.__class__", "torch.fft", "print"]
)
def test_other_names_give_nothing(name):
    with pytest.raises(KeyError):
        function_named(name)


def test_other_functions_have_no_name():
    assert [name_of(function) for function in (torch.load, torch.Tensor.add_, print, written)] == [None] * 4
