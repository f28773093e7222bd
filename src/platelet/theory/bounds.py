"""Sample-complexity bounds, the sizes of hypothesis classes, and the arithmetic of ensembles."""

import math
from numbers import Real
from typing import Any, NamedTuple

from platelet.errors import LimitError, PlateletError, whole_number

_MOST_UNBIASED = 24  # variables; the count then has five million digits


class SampleBounds(NamedTuple):
    necessary: int
    sufficient: int


def sample_complexity(hypotheses: int, epsilon: float, delta: float) -> int:
    """Rows after which, with probability 1 - δ, every consistent hypothesis has error below ε: (ln|H| + ln 1/δ) / ε."""
    log_size = math.log(whole_number("hypotheses", hypotheses))
    return math.ceil((log_size - math.log(_share("delta", delta))) / _share("epsilon", epsilon))


def failure_probability(hypotheses: int, epsilon: float, rows: int) -> float:
    """A bound on the chance that some hypothesis with error above ε agrees with all the rows: |H| exp(-ε rows)."""
    log_size = math.log(whole_number("hypotheses", hypotheses))
    return math.exp(min(log_size - _share("epsilon", epsilon) * whole_number("rows", rows, least=0), 0))


def vc_sample_bounds(dimension: int, epsilon: float, delta: float) -> SampleBounds:
    """Rows to learn a class of this VC dimension to error ε, with probability 1 - δ.

    Necessary in the worst case: max(ln(1/δ) / ε, (d - 1) / 32ε). Sufficient: (4 log₂(2/δ) + 8d log₂(13/ε)) / ε.
    """
    dimension, epsilon, delta = whole_number("dimension", dimension), _share("epsilon", epsilon), _share("delta", delta)
    necessary = max(-math.log(delta), (dimension - 1) / 32) / epsilon
    sufficient = (4 * math.log2(2 / delta) + 8 * dimension * math.log2(13 / epsilon)) / epsilon
    return SampleBounds(math.ceil(necessary), math.ceil(sufficient))


def count_conjunctions(variables: int) -> int:
    """3ⁿ: each variable is required, forbidden or left out."""
    return 3 ** whole_number("variables", variables, least=0)


def count_dnf(variables: int, terms: int) -> int:
    """3ⁿᵏ, which is an upper bound on the number of disjunctions of k conjunctions."""
    return count_conjunctions(variables) ** whole_number("terms", terms)


def count_unbiased(variables: int) -> int:
    """2^(2ⁿ): every Boolean function."""
    if (variables := whole_number("variables", variables, least=0)) > _MOST_UNBIASED:
        raise LimitError(f"2^(2^{variables}) is too long to write out. Its logarithm is 2**{variables} * math.log(2).")
    return 1 << 2**variables


def majority_vote_error(voters: int, error: float) -> float:
    """The chance that most of these independent voters are wrong. A coin settles a tie."""
    from scipy.stats import binom

    if not (isinstance(error, Real) and 0 <= error <= 1):
        raise PlateletError(f"error= must be a probability, from 0 to 1, but it is {error!r}.")
    wrong = binom(whole_number("voters", voters), error)
    return float(wrong.sf(voters // 2) + wrong.pmf(voters / 2) / 2)


def bootstrap_share(rows: int) -> float:
    """The expected share of the rows that a bootstrap sample holds: 1 - (1 - 1/n)ⁿ, which tends to 1 - 1/e."""
    return -math.expm1(rows * math.log1p(-1 / rows)) if whole_number("rows", rows) > 1 else 1.0


def _share(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise PlateletError(f"{name}= must lie between 0 and 1, such as 0.05, but it is {value!r}.")
    return float(value)
