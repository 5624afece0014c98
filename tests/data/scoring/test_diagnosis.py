import csv
from pathlib import Path

import numpy as np
import pytest

from helpers import evaluation_of, text_of
from ltss_data import Confusion
from ltss_data.scoring.diagnosis import Diagnosis, fault_of, partners, worst_classes

WALL, MIRROR, CUP, MUG, PIN, GHOST, ABSENT = range(7)


@pytest.fixture
def confusion():
    confusion = Confusion(7)
    confusion.add("a", np.array([(WALL, WALL, 900), (MIRROR, MIRROR, 80), (MIRROR, WALL, 20), (WALL, MIRROR, 10)]))
    confusion.add("b", np.array([(WALL, MIRROR, 70), (CUP, CUP, 6), (CUP, MUG, 4), (MUG, MUG, 15), (MUG, CUP, 5)]))
    confusion.add("c", np.array([(PIN, WALL, 3), (PIN, GHOST, 1)]))
    return confusion


def test_precision_recall_and_fault_by_hand(confusion):
    scores = evaluation_of(confusion).scores()
    assert scores["precision"] == pytest.approx([90000 / 923, 50, 600 / 11, 1500 / 19, None, 0, None])
    assert scores["recall"] == pytest.approx([90000 / 980, 80, 60, 75, 0, None, None])
    assert scores["fault"] == ["missed", "over-predicted", "confused", "confused", "missed", "over-predicted", None]
    in_truth = evaluation_of(confusion).scores(rule="truth")
    assert (in_truth["precision"][GHOST], in_truth["fault"][GHOST]) == (None, None)
    assert [fault_of(*errors) for errors in ((0, 0), (2, 1), (1, 2), (3, 1))] == [None, *["confused"] * 2, "missed"]


def test_who_shares_the_errors_and_where(confusion):
    diagnosis = Diagnosis(confusion)
    assert partners(diagnosis.given_to(PIN), PIN) == [(WALL, 75), (GHOST, 25)]
    assert partners(diagnosis.taken_from(MIRROR), MIRROR) == [(WALL, 50)]
    assert partners(diagnosis.taken_from(PIN), PIN) == []
    assert diagnosis.worst_images(MIRROR, 3) == ["b", "a"]  # 70 wrong pixels without a mirror, then 30 with one
    assert diagnosis.worst_images(ABSENT, 3) == []
    assert [diagnosis.truth_of_errors(MIRROR, image) for image in "ab"] == [MIRROR, WALL]


def test_the_worst_are_failing_classes_of_the_truth():
    assert worst_classes([50, 0, 0, 0, 100, None], [9, 1, 4, 0, 2, 0]) == [2, 1, 0]


def test_they_reach_the_csv_and_the_terminal(confusion):
    evaluation = evaluation_of(confusion)
    evaluation.save("scores", evaluation.scores())
    row = list(csv.DictReader(Path("scores/classes.csv").read_text().splitlines()))[MIRROR]
    assert (row["precision"], row["recall"], row["fault"]) == ("50.0", "80.0", "over-predicted")
    assert "50.0 80.0 over-predicted" in " ".join(text_of("eval", "scores", "--per-class").split())
