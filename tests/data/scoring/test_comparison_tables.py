from pathlib import Path

import numpy as np
import pytest

from helpers import evaluation_of, ltss, refusal, text_of
from ltss_data import Confusion


@pytest.fixture
def results():
    """Four folders, in which each of the five classes has the same IoU."""
    folders = {
        f"a-long-name-of-a-result-with-{iou}-percent-{place}": iou for place, iou in enumerate((50, 100, 20, 100))
    }
    for folder, iou in folders.items():
        confusion = Confusion(6)
        confusion.update([[*[label] * iou, *[5] * (100 - iou)] for label in range(5)], np.indices((5, 100))[0])
        evaluation = evaluation_of(confusion)
        evaluation.save(folder, evaluation.scores())
    return list(folders)


def test_four_results_fit_80_columns(results):
    output = text_of("compare", *results)
    assert max(map(len, output.splitlines())) <= 80 and "[-30.0, -30.0]" in output


def test_a_papers_table(results):
    labels = [part for label in ("Base", "A & B", "C--D", "Ours") for part in ("--label", label)]
    rows = ltss("compare", *results, *labels, "--splits", "image", "--out", "plain.tex")["rows"]
    assert (rows[0]["label"], rows[0]["runs"]) == ("Base", results[:1])
    table = Path("plain.tex").read_text()
    assert "[" not in table and "Brackets" not in table and r"\cmidrule(lr){3-5}" in table
    for line in (
        r"{Base} & 50.0 & n/a & 50.0 & 50.0 \\",
        r"{A \& B} & \textbf{100.0} & n/a & \textbf{100.0} & \textbf{100.0} \\",
        r"{C-{}-D} & 20.0 &",
        r"{$\Delta$} & $-$30.0 &",
        r"{Ours} & \textbf{100.0} &",
    ):
        assert line in table
    ltss("compare", results[0], "--intervals", "--out", "long.tex")
    assert r"& 50.0 {\scriptsize [50.0, 50.0]} &" in Path("long.tex").read_text()


@pytest.mark.parametrize("labels", [["--label", "a"], ["--label", "a", "--label", "a"]])
def test_every_row_needs_its_own_label(results, labels):
    assert "one --label for each" in refusal("compare", *results[:2], *labels)
