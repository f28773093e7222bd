"""Every axis that the registry says is carried really is, by changing one slice of the input and seeing what moves."""

import pyro
import pyro.distributions as dist
import pytest
import torch
from torch.nn import functional

from platelet.ir.axes import carried_axes
from platelet.ir.graph import Replay, ancestors, constant
from platelet.tracing import isolated, read_program

CODES = torch.tensor([2, 0, 1])


def assigned(x):
    table = torch.zeros(3, 3, 3, dtype=x.dtype)
    table[:, 1] = x[0]
    return table


# Every size is 3, so that no rule can be right by telling the sizes apart.
ROW_WISE = {
    "norm": lambda x: x.norm(dim=1),
    "norm by place": lambda x: x.norm(2, 2),
    "vector_norm": lambda x: torch.linalg.vector_norm(x, 2, -1, keepdim=True),
    "quantile": lambda x: x.quantile(0.3, 1),
    "var_mean": lambda x: torch.var_mean(x, dim=2)[1],
    "max": lambda x: x.max(1).values,
    "diff": lambda x: x.diff(),
    "roll": lambda x: x.roll(1, 1),
    "normalize": lambda x: functional.normalize(x),
    "chunk": lambda x: x.chunk(3, -1)[1],
    "einsum": lambda x: torch.einsum("ijk,kl->lij", x, x[0].exp().detach() * 0 + torch.eye(3)),
    "einsum with dots": lambda x: torch.einsum("...j,j->...", x, torch.ones(3)),
    "column_stack": lambda x: torch.column_stack([x[:, 0, 0], x[:, 1]]),
    "outer": lambda x: torch.outer(x[:, 0, 0], torch.arange(3.0)),
    "cdist": lambda x: torch.cdist(x[:, 0], torch.eye(3)),
    "linear": lambda x: functional.linear(x, torch.arange(3.0)),
    "vander": lambda x: torch.vander(x[:, 0, 0], 3),
    "bucketize": lambda x: torch.bucketize(x, torch.tensor([-1.0, 0.0, 1.0])),
    "searchsorted": lambda x: torch.searchsorted(torch.tensor([-1.0, 0.0, 1.0]), x),
    "unsqueeze": lambda x: x.unsqueeze(1),
    "lookup": lambda x: x[:, CODES].movedim(0, -1),
    "stack": lambda x: torch.stack([x, -x], 1),
    "cross entropy": lambda x: dist.Bernoulli(logits=x).log_prob(torch.ones(())),
}
OTHERS = {
    "assigned": assigned,
    "cumsum": lambda x: x.cumsum(0),
    "roll of all": lambda x: x.roll(1),
    "trace": lambda x: torch.einsum("iij->ij", x),
    "sort": lambda x: x.sort(0).values,
    "matmul": lambda x: x[0] @ x,
}


def recorded(function):
    def model(x):
        pyro.deterministic("result", function(x))

    with isolated():
        x = torch.randn(3, 3, 3)
    return read_program(model, {"x": x}), x


@pytest.mark.parametrize("function", [*ROW_WISE.values(), *OTHERS.values()], ids=[*ROW_WISE, *OTHERS])
def test_a_carried_slice_moves_only_its_own(function):
    program, _ = recorded(function)
    with isolated():
        for node in ancestors(program.nodes):
            for place, carried in enumerate(carried_axes(node)):
                for old, new in carried.items():
                    values = [program.fixed(source).clone() for source in node.inputs]
                    values[place].select(old, 0).copy_(values[place].select(old, -1).clone())
                    moved = Replay()(node.with_inputs(map(constant, values))) != program.fixed(node)
                    assert not moved.narrow(new, 1, moved.shape[new] - 1).any(), (node, place, old)


@pytest.mark.parametrize("name", [name for name in ROW_WISE if name != "einsum"])
def test_a_row_wise_operation_is_known_for_one(name):
    program, _ = recorded(ROW_WISE[name])
    assert "result" in program.axes[program.row_axis].derived
