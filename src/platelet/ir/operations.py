"""What is known about each tensor operation, by name: the facts that proofs of structure rest on."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SYNONYMS = {
    "truediv": "div", "rtruediv": "rdiv", "true_divide": "div", "divide": "div", "multiply": "mul", "subtract": "sub",
    "negative": "neg", "concat": "cat", "concatenate": "cat", "view": "reshape", "broadcast_to": "expand",
    "inv": "inverse", "mm": "matmul", "mv": "matmul", "bmm": "matmul", "swapaxes": "transpose", "expit": "sigmoid",
}  # fmt: skip
_ORDER_MATTERS = ("__rmatmul__", "__rdiv__", "__rtruediv__")
_OPERATORS = _names("add sub mul div truediv floordiv mod pow matmul and or xor")


@lru_cache(4096)
def operation_name(function: Callable[..., Any]) -> str:
    """One name for all spellings: `a + b`, `torch.add` and `Tensor.add`. In-place forms end in "_"."""
    name = getattr(function, "__name__", "")
    if name == "__get__":
        name = function.__self__.__name__  # type: ignore[attr-defined]
    in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
    if name.startswith("__") and name[2] in "ri" and name[3:-2] in _OPERATORS:
        in_place, name = name[2] == "i", name if name in _ORDER_MATTERS else name[3:]
    name = name.strip("_").removeprefix("linalg_").removeprefix("special_")
    return _SYNONYMS.get(name, name) + "_" * in_place


# Questions about a tensor that do not read its values, and printing, which does no harm.
METADATA = _names(
    "shape dtype device ndim dim ndimension size numel nelement len stride layout requires_grad is_leaf grad_fn grad "
    "is_floating_point is_complex is_contiguous is_cuda is_cpu is_sparse is_tensor is_nested is_quantized is_meta "
    "element_size result_type hash repr format version cdata base names set requires_grad_"
)
# These take only a shape or a dtype from their first tensor.
LOOKALIKES = _names("zeros_like ones_like empty_like full_like new new_zeros new_ones new_empty new_full new_tensor")
COPIES = _names("deterministic clone contiguous cpu to type double long int short bool")
RESHAPES = _names("reshape unsqueeze squeeze flatten unflatten ravel")
PERMUTES = _names("permute transpose t T mT movedim moveaxis")
REDUCTIONS = _names(
    "sum mean prod logsumexp amax amin all any std var nansum nanmean argmax argmin max min median select"
)
ALONG_AN_AXIS = _names("softmax log_softmax cumsum cumprod logcumsumexp flip narrow index_select cat sort")
ON_MATRICES = _names("cholesky inverse cholesky_inverse solve_triangular solve tril triu")
POINTWISE = COPIES | _names(
    "expand add sub rsub mul div rdiv neg pos abs sign pow square sqrt rsqrt reciprocal exp expm1 log log1p log2 log10 "
    "sigmoid logit logsigmoid log_sigmoid softplus relu leaky_relu elu gelu tanh sin cos tan atan erf erfc ndtr lgamma "
    "digamma floor ceil round floordiv floor_divide mod remainder fmod clamp clamp_min clamp_max clip maximum minimum "
    "logaddexp xlogy lerp where masked_fill eq ne lt le gt ge and or xor invert logical_and logical_or logical_not "
    "logical_xor isnan isinf isfinite nan_to_num"
)
# Operations that summarise the rows of the data. A prediction keeps their training values.
SUMMARIES = (REDUCTIONS - {"select"}) | _names("quantile nanquantile nanmedian norm vector_norm unique cov")
SEES_MISSING = _names("isnan isfinite nan_to_num nanmean nansum nanmedian nanquantile")

# Linear in the tensors they move or add up, as long as indices and conditions are fixed.
MOVES = (
    RESHAPES | PERMUTES
    | _names(
        "deterministic clone contiguous cpu to double expand getitem setitem_ select index_select gather take "
        "take_along_dim narrow cat stack hstack vstack column_stack where masked_fill flip roll repeat tile "
        "repeat_interleave diag diag_embed diagonal tril triu pad split chunk"
    )
)  # fmt: skip
SUMS = _names("add sub rsub neg pos sum mean cumsum add_ sub_")
PRODUCTS = _names("mul mul_ matmul rmatmul dot inner outer einsum tensordot")
# Analytic where they are defined, so two formulas built of them that agree at random points are the same function.
ANALYTIC = (
    MOVES | SUMS | PRODUCTS | ON_MATRICES | _names("div rdiv pow square sqrt rsqrt reciprocal linear")
    | _names("exp log log1p logit sigmoid logsumexp softmax log_softmax")
)  # fmt: skip
NOT_RANDOM = POINTWISE | ANALYTIC | REDUCTIONS
# Not defined on integers or on mixed types, so their integer inputs are promoted.
NEEDS_FLOATS = (PRODUCTS - {"mul", "mul_"}) | ON_MATRICES | _names("linear mean std var cdist quantile softplus")
