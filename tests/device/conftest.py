"""A stand-in for a GPU, which computes real values and is as strict as CUDA.

Its tensors wrap CPU tensors and report PyTorch's "lazy" device, which autograd runs on the calling thread.
"""

from dataclasses import dataclass, field

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
STAND_IN = torch.device("lazy", 0)
COPIES = (aten._to_copy.default, aten.copy_.default)
INDEXING = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default)
PRODUCTS = (aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)


class Away(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = {} if held.is_sparse else {"strides": held.stride(), "storage_offset": held.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=STAND_IN, layout=held.layout, **layout
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return run(operation, args, kwargs or {})

    def __repr__(self):
        return f"Away({self.held})"

    def tolist(self):
        return self.held.tolist()


def run(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    away, target = [tensor for tensor in tensors if isinstance(tensor, Away)], kwargs.get("device")
    goes_away = bool(away) if target is None else target.type == STAND_IN.type
    if not away and not goes_away:
        return operation(*args, **kwargs)
    if operation not in COPIES:
        refuse_as_cuda_does(operation, args, [tensor for tensor in tensors if not isinstance(tensor, Away)])
    args_here, kwargs_here = tree_map(lambda leaf: leaf.held if isinstance(leaf, Away) else leaf, (args, kwargs))
    result = operation(*args_here, **kwargs_here | ({"device": torch.device("cpu")} if target else {}))
    given = {id(tensor.held if isinstance(tensor, Away) else tensor): tensor for tensor in tensors}

    def wrap(leaf):
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if id(leaf) in given and operation._schema.is_mutable:
            return given[id(leaf)]
        return Away(leaf) if goes_away else leaf

    return tree_map(wrap, result)


def refuse_as_cuda_does(operation, args, at_home):
    if operation in INDEXING and isinstance(args[0], Away):
        at_home = [tensor for tensor in at_home if tensor.dim() and not any(tensor is index for index in args[1])]
    elif torch.Tag.pointwise in operation.tags or operation.overloadpacket in (aten.fill_, aten.masked_fill_):
        is_written = operation._schema.is_mutable
        at_home = [tensor for tensor in at_home if tensor.dim() or (is_written and tensor is args[0])]
    if at_home:
        raise RuntimeError(f"Expected all tensors to be on the same device in {operation}")
    if operation in PRODUCTS and not args[0].is_floating_point():
        raise NotImplementedError(f"{operation} is not implemented for integers")


class StandIn(TorchDispatchMode):
    """Makes the tensors that are asked for on the device."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return run(operation, args, kwargs or {})


@dataclass(eq=False)
class Traffic(TorchDispatchMode):
    """The cells that operations on `rows` cells or more make on each side, and those that cross."""

    rows: int
    cells: dict = field(default_factory=lambda: dict.fromkeys(("cpu", "device", "sent", "fetched"), 0))

    def __post_init__(self):
        super().__init__()

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        inputs, outputs = (
            [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)] for tree in (args, result)
        )
        if outputs and not operation.is_view and (size := max(map(torch.numel, inputs + outputs))) >= self.rows:
            here = outputs[0].is_cpu
            crosses = operation in COPIES and inputs[-1].is_cpu != here
            self.cells[("fetched" if here else "sent") if crosses else "cpu" if here else "device"] += size
        return result


@pytest.fixture(scope="session")
def kernels():
    """`torch.tensor(..., device=)` goes past every mode, and needs these of the backend itself."""

    def copy_from(source, target, non_blocking=False):
        target.held.copy_(source)
        return target

    library = torch.library.Library("aten", "IMPL", "Lazy")
    library.impl(
        "empty.memory_format", lambda size, dtype=None, **_: Away(torch.empty(size, dtype=dtype, device="cpu"))
    )
    library.impl("_copy_from", copy_from)
    yield
    library._destroy()


@pytest.fixture
def stand_in(kernels):
    with StandIn():
        yield str(STAND_IN)


@pytest.fixture(params=["stand-in", "cuda"])
def device(request):
    if request.param == "stand-in":
        return request.getfixturevalue("stand_in")
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return "cuda"


@pytest.fixture
def traffic():
    def measure(rows, work):
        with Traffic(rows) as counter:
            work()
        return counter.cells

    return measure
