"""The intervals and the verdict."""

import numpy as np
import pytest
from scipy import stats

from filtra_escnn._lab.train.pairs import difference, paired, sign

BASE = [70.0, 80.0, 75.0, 60.0, 90.0]


def plus(*gaps):
    return [score + gap for score, gap in zip(BASE, gaps, strict=True)]


def verdict(scores, higher_is_better):
    return paired(scores, higher_is_better)["verdict"]


def test_the_interval_is_that_of_a_paired_t_test():
    scores = plus(1, 1.2, 0.7, 1.4, 0.9)
    gap = difference(scores, BASE)
    assert gap["interval"] == pytest.approx(stats.ttest_rel(scores, BASE).confidence_interval())
    assert sign(gap) == 1 and gap["seeds_needed"] is None


@pytest.mark.parametrize("level", [0.05, 0.05 / 3])
def test_the_seeds_that_would_tell_do_so_four_times_in_five(level):
    gaps = 1.0, -1.0, 2.0, 0.5, -0.25
    needed = difference(plus(*gaps), BASE, level)["seeds_needed"]
    draws = np.random.default_rng(0).normal(np.mean(gaps), np.std(gaps, ddof=1), (4000, needed))
    assert (stats.ttest_1samp(draws, 0, axis=1).pvalue < level).mean() == pytest.approx(
        0.8, abs=0.03
    )


def test_equal_differences_tell_only_from_six_seeds_on():
    assert difference([0.3, 0.7], [0.2, 0.6])["interval"] is None
    assert difference([2.0] * 5, [1.0] * 5)["seeds_needed"] == 6
    assert sign(difference([2.0] * 6, [1.0] * 6)) == 1
    assert sign(difference([1.0] * 6, [1.0] * 6)) == 0


def test_equal_bases_are_called_different_one_time_in_twenty():
    """Each trial has four bases and the harmonic one, all equal, with five seeds."""
    together, alone = [], []
    for trial in np.random.default_rng(0).normal(size=(1000, 5, 5)).tolist():
        gaps = paired(dict(zip("abcde", trial, strict=True)), True)["differences"].values()
        together.append(any(map(sign, gaps)))
        alone.append(any(gap["interval"][0] * gap["interval"][1] > 0 for gap in gaps))
    assert 0.03 < np.mean(together) < 0.065 and np.mean(alone) > 0.12


@pytest.mark.parametrize(
    "p_values,told",
    [([0.045, 0.01, 0.02], [1, 1, 1]), ([0.045, 0.01, 0.03], [0, 1, 0]), ([0.02] * 3, [0, 0, 0])],
)
def test_holms_method_steps_down(p_values, told):
    noise = np.array([-1, -1, 0, 1, 1])  # Its deviation is 1.
    scores = [plus(*noise + stats.t.isf(p / 2, 4) / 5**0.5) for p in p_values]
    gaps = paired(dict(zip("abcd", [BASE, *scores], strict=True)), True)["differences"].values()
    assert [gap["p_value"] for gap in gaps] == pytest.approx(p_values)
    assert [sign(gap) for gap in gaps] == told
    assert [gap["seeds_needed"] is None for gap in gaps] == told


@pytest.mark.parametrize("base,gap", [(0.5, 1e-15), (0.0, 1e-15), (1e6, 1e-9), (1.0, 2**-23)])
def test_scores_that_differ_by_rounding_are_a_tie(base, gap):
    scores = {"harmonic": [base] * 9, "filtra": [base + gap * (1 + n % 2) for n in range(9)]}
    assert "filtra (the means are equal) cannot be told" in verdict(scores, higher_is_better=True)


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
        "Against harmonic, a is better; b and c are worse; d (about 72 seeds would tell), e (even "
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
