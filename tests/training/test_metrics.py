"""The scores, against their definitions."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from khop.training import metrics


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), min_size=1, max_size=20))
def test_ranking_scores_with_ties(rows):
    scores, truth = torch.tensor([x for x, _ in rows]).float(), torch.tensor([x for _, x in rows])
    good, bad = scores[truth].tolist(), scores[~truth].tolist()
    wins = [(a > b) + (a == b) / 2 for a in good for b in bad]
    precisions = [sum(x >= a for x in good) / sum(x >= a for x in good + bad) for a in good]
    for metric, terms in ((metrics.auc, wins), (metrics.average_precision, precisions)):
        expected = sum(terms) / len(terms) if terms else math.nan
        assert metric(scores, truth) == pytest.approx(expected, nan_ok=True)


def test_f1_and_its_mean_leave_out_what_is_undefined():
    said, truth = torch.tensor([[[1, 0], [1, 0], [0, 0]], [[1, 0], [0, 0], [0, 0]]]).bool()
    assert metrics.macro(metrics.f1, said, truth) == pytest.approx(2 / 3)
