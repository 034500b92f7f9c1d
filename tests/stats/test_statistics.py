import numpy as np
import pytest
from scipy import stats

from auditor.checks.sustained import DROP_RATIOS, log_e_values
from auditor.checks.verdict.planning import rows_to_detect
from auditor.stats import significance
from auditor.stats.counting import RankCounter


@pytest.mark.parametrize(
    ("covered", "m", "n", "r"), [(20, 40, 39, 36), (0, 5, 9, 9), (2740, 3172, 3001, 2702), (7, 7, 19, 18)]
)
def test_coverage_tail_is_the_beta_binomial(covered, m, n, r):
    expected = stats.betabinom.cdf(covered, m, r, n + 1 - r)
    assert significance.coverage_p_value(covered, m, n, r) == pytest.approx(expected, rel=1e-8)


def test_coverage_tail_of_ten_million_rows_is_that_of_the_threshold_alone():
    assert significance.coverage_p_value(8_800_000, 10**7, 999, 900) == pytest.approx(
        stats.beta.cdf(0.88, 900, 100), rel=0.01
    )


def test_binomial_tail_and_interval():
    peer = stats.binomtest(30, 40, 0.88, alternative="less")
    assert significance.binomial_p_value(30, 40, 0.88) == pytest.approx(peer.pvalue)
    assert significance.lower_bound(30, 40, 0.025) == pytest.approx(stats.binomtest(30, 40).proportion_ci().low)


def test_one_stratum_is_fishers_test():
    expected = stats.fisher_exact([[12, 28], [5, 55]], alternative="greater").pvalue
    assert significance.increase_p_value(*np.array([12, 40, 5, 60])) == pytest.approx(expected)


def test_strata_match_a_permutation_test_and_the_normal_approximation_meets_the_exact(monkeypatch):
    a, m, b, n = np.array([[90, 40, 0], [400, 300, 50], [70, 45, 0], [400, 350, 0]])
    shuffled = np.random.default_rng(0).hypergeometric(m, n, a + b, size=(200_000, 3)).sum(axis=1)
    exact = significance.increase_p_value(a, m, b, n)
    assert exact == pytest.approx(np.mean(shuffled >= a.sum()), rel=0.03)
    monkeypatch.setattr(significance, "EXACT_OUTCOMES", 0)
    assert significance.increase_p_value(a, m, b, n) == pytest.approx(exact, rel=0.03)


def test_ranks_within_strata_give_mann_whitney():
    rng = np.random.default_rng(0)
    before, now = rng.normal(size=300).round(1), rng.normal(0.3, size=200).round(1)
    was, is_ = rng.integers(3, size=300), rng.integers(3, size=200)
    twice = RankCounter(before, was)(now, is_, 4)
    for label in range(3):
        peer = stats.mannwhitneyu(now[is_ == label], before[was == label], alternative="greater", use_continuity=False)
        assert twice[label] == 2 * peer.statistic
        p, _ = significance.rank_test(twice[[label]], np.bincount(is_)[[label]], np.bincount(was)[[label]])
        assert p == pytest.approx(peer.pvalue, rel=0.02)


def test_the_detectable_drop_is_caught_four_times_in_five():
    coverage = significance.detectable_drop(40, 30, 28, 0.001, 0.88)
    draws = np.random.default_rng(0).binomial(40, coverage, 20_000)
    assert np.mean(stats.betabinom.cdf(np.arange(41), 40, 28, 3)[draws] <= 0.001) == pytest.approx(0.8, abs=0.01)
    assert significance.detectable_drop(1, 30, 28, 0.001, 0.88) is None


def test_planned_rows_catch_the_drop():
    n = rows_to_detect(0.7, 0.1, 0.001, 0.88)
    r = int(np.ceil((n + 1) * 0.9))
    rejected = stats.betabinom.cdf(np.arange(n + 1), n, r, n + 1 - r) <= 0.001
    assert 0.8 <= stats.binom.pmf(np.arange(n + 1), n, 0.7) @ rejected <= 0.87


def test_the_e_value_equals_the_urn_drawn_row_by_row():
    looks, n, r = [[1, 1, 0], [0, 0, 1, 0]], 9, 9
    expected = 0
    for start in (1, 2):
        hits, misses = (
            r + sum(sum(each) for each in looks[: start - 1]),
            1 + sum(each.count(0) for each in looks[: start - 1]),
        )
        urn, fallen = 1, np.ones(len(DROP_RATIOS))
        for hit in (row for each in looks[start - 1 :] for row in each):
            urn *= (hits if hit else misses) / (hits + misses)
            hits, misses = hits + hit, misses + 1 - hit
            fallen *= 0.9 * DROP_RATIOS if hit else 1 - 0.9 * DROP_RATIOS
        expected += fallen.mean() / urn / (start * (start + 1))
    log_e, _ = log_e_values(np.array([[2], [1]]), np.array([[3], [4]]), np.array([n]), np.array([r]), 0.9)
    assert np.exp(log_e[0]) == pytest.approx(expected)
