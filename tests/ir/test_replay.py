import torch

from platelet.ir.graph import Node, Replay


def test_reusing_memory_changes_no_value():
    cells = torch.linspace(1, 2, 2**17, dtype=torch.float64)
    before = cells.clone()

    def step(op, *args):
        return Node(op, cells.shape, cells.dtype, function=getattr(torch, op), args=args)

    shifted = step("sub", Node("argument", cells.shape, cells.dtype, "x"), 3.0)
    halved = step("div", shifted, 2.0)
    total = step("add", step("mul", halved, halved), halved)
    replay = Replay(lambda _: cells)
    assert torch.equal(replay(total), ((before - 3) / 2) ** 2 + (before - 3) / 2)
    assert torch.equal(replay(shifted), before - 3)
    assert torch.equal(replay(halved), (before - 3) / 2)
    assert torch.equal(cells, before)


def test_a_reversed_difference_keeps_its_order():
    cells = torch.ones(2**17, dtype=torch.float64)
    argument = Node("argument", cells.shape, cells.dtype, "x")
    doubled = Node("mul", cells.shape, cells.dtype, function=torch.mul, args=(argument, 2.0))
    rest = Node("sub", cells.shape, cells.dtype, function=torch.Tensor.__rsub__, args=(doubled, 5.0))
    assert torch.equal(Replay(lambda _: cells)(rest), 3 * cells)
