"""The intervals and the verdict."""

import numpy as np
import pytest
from scipy import stats

from filtra_escnn._lab.train.pairs import difference, sign, verdict

BASE = [70.0, 80.0, 75.0, 60.0, 90.0]


def plus(*gaps):
    return [score + gap for score, gap in zip(BASE, gaps, strict=True)]


def test_the_interval_is_that_of_a_paired_t_test():
    scores = plus(1, 1.2, 0.7, 1.4, 0.9)
    gap = difference(scores, BASE)
    assert gap["interval"] == pytest.approx(stats.ttest_rel(scores, BASE).confidence_interval())
    assert sign(gap) == 1 and gap["seeds_needed"] is None


def test_the_seeds_that_would_tell_do_so_four_times_in_five():
    gaps = 1.0, -1.0, 2.0, 0.5, -0.25
    needed = difference(plus(*gaps), BASE)["seeds_needed"]
    draws = np.random.default_rng(0).normal(np.mean(gaps), np.std(gaps, ddof=1), (4000, needed))
    assert (stats.ttest_1samp(draws, 0, axis=1).pvalue < 0.05).mean() == pytest.approx(
        0.8, abs=0.03
    )


def test_equal_differences_tell_only_from_six_seeds_on():
    assert difference([0.3, 0.7], [0.2, 0.6])["interval"] is None
    assert difference([2.0] * 5, [1.0] * 5)["seeds_needed"] == 6
    assert sign(difference([2.0] * 6, [1.0] * 6)) == 1
    assert sign(difference([1.0] * 6, [1.0] * 6)) == 0


SCORES = {
    "a": plus(1, 1.2, 0.7, 1.4, 0.9),
    "harmonic": BASE,
    "b": plus(-3, -2, -3, -4, -3),
    "c": plus(-5, -6, -5, -4, -5),
    "d": plus(1, -1, 2, 0.5, -0.25),
    "e": plus(1, -1, 1, -1, 0.01),
    "f": BASE,
    "g": [1.0, None, 1.0, 1.0, 1.0],
}


def test_the_verdict_is_one_sentence_on_every_basis():
    assert verdict(SCORES, higher_is_better=True) == (
        "Against harmonic, a is better; b and c are worse; d (about 54 seeds would tell), e (even "
        "1,000 seeds may not tell) and f (the means are equal) cannot be told apart from it; "
        "g diverged."
    )
    assert "b and c are better; a is worse" in verdict(SCORES, higher_is_better=False)


@pytest.mark.parametrize(
    "scores,said",
    [
        ({"harmonic": [1.0], "a": [9.0]}, "One seed cannot tell"),
        ({"harmonic": [1.0, None], "a": [9.0, 9.1]}, "harmonic diverged"),
        ({"a": BASE}, "nothing to compare"),
        ({"a": SCORES["a"], "b": SCORES["b"]}, "Against a, b is worse."),
    ],
)
def test_the_verdict_claims_no_more_than_the_runs_show(scores, said):
    assert said in verdict(scores, higher_is_better=True)
