import math
from itertools import combinations, product

import numpy as np
import pytest

from platelet import PlateletError, theory


def test_a13_pac_bound():
    size = theory.count_conjunctions(10)
    assert size == 59049
    assert theory.sample_complexity(size, 0.1, 0.05) == 140
    assert theory.failure_probability(size, 0.1, 140) == pytest.approx(59049 * math.exp(-14))
    assert theory.failure_probability(size, 0.1, 140) <= 0.05 < theory.failure_probability(size, 0.1, 139)
    assert theory.failure_probability(size, 0.1, 0) == 1


def test_class_sizes_too_large_for_a_float():
    assert theory.count_dnf(10, 3) == 3**30
    assert theory.count_unbiased(3) == 256
    expected = math.ceil((2**20 * math.log(2) + math.log(20)) / 0.1)
    assert theory.sample_complexity(theory.count_unbiased(20), 0.1, 0.05) == expected


def test_a14_vc_bounds():
    assert theory.vc_sample_bounds(3, 0.1, 0.05) == (30, 1899)
    assert theory.vc_sample_bounds(1001, 0.1, 0.05).necessary == 313


def test_a14_lines_shatter_three_points_and_no_four():
    assert theory.shatters(theory.linear_labelings([[0, 0], [1, 0], [0, 1]]))
    assert not theory.shatters(theory.linear_labelings([[0, 0], [1, 1], [2, 2]]))
    points = np.random.default_rng(0).normal(size=(6, 2))
    labelings = theory.linear_labelings(points)
    assert not any(theory.shatters(labelings, four) for four in combinations(range(6), 4))
    assert theory.vc_dimension(labelings) == 3


@pytest.mark.parametrize(("dimension", "unit", "offset"), [(1, 1, 0), (2, 1e-9, 0), (3, 1, 1e6)])
def test_labelings_follow_covers_count(dimension, unit, offset):
    points = np.random.default_rng(1).normal(size=(6, dimension)) * unit + offset
    assert len(theory.linear_labelings(points)) == 2 * sum(math.comb(5, k) for k in range(dimension + 1))


def test_vc_dimension_of_finite_classes():
    line = range(7)
    assert theory.vc_dimension([[x >= a for x in line] for a in range(8)]) == 1
    assert theory.vc_dimension([[a <= x < b for x in line] for a in line for b in range(8)]) == 2
    assert theory.vc_dimension([[1, 0, 1]]) == 0
    cube = list(product((0, 1), repeat=3))
    conjunctions = [
        [all(want in (None, x) for want, x in zip(h, row, strict=True)) for row in cube]
        for h in product((None, 0, 1), repeat=3)
    ]
    assert theory.vc_dimension(conjunctions) == 3


def test_a15_voters_and_bootstrap():
    assert theory.majority_vote_error(21, 0.3) == pytest.approx(0.02639, abs=5e-6)
    assert theory.majority_vote_error(2, 0.3) == pytest.approx(0.09 + 0.42 / 2)
    assert theory.majority_vote_error(1, 0.3) == pytest.approx(0.3)
    assert theory.bootstrap_share(10**6) == pytest.approx(0.632, abs=5e-4)
    assert theory.bootstrap_share(3) == pytest.approx(np.mean([len(set(s)) / 3 for s in product(range(3), repeat=3)]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.sample_complexity(10, 10, 0.05), "epsilon="),
        (lambda: theory.sample_complexity(0, 0.1, 0.05), "hypotheses="),
        (lambda: theory.vc_sample_bounds(3, 0.1, 0), "delta="),
        (lambda: theory.majority_vote_error(2.5, 0.3), "voters="),
        (lambda: theory.majority_vote_error(3, 30), "error="),
        (lambda: theory.count_unbiased(100), "too long"),
        (lambda: theory.shatters([[0, 2]]), "true and false"),
        (lambda: theory.linear_labelings([1, 2]), "matrix"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(PlateletError, match=message):
        call()
