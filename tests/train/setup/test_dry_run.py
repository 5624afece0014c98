import pytest

from helpers import TINY, TINY_FLAGS, ltss, text_of, write
from ltss_train import describe, plan


def test_a_dry_run_by_hand(workspace):
    labels = write("list.txt", "a 0 1 2 3 4\nb 0 1 2 3\nc 0 1 2\nd 0 1\ne 0\n")
    flags = (
        "--method",
        "fm,rfs",
        "--steps",
        10,
        "--batch-size",
        1,
        "--set",
        "queries=10",
        "--set",
        "rfs.t=0.8",
        *TINY_FLAGS,
    )
    result = ltss("train", labels, *flags, "--dry-run")
    total = 2 + 2**0.5 + (4 / 3) ** 0.5 + 2  # of the repeat factors
    assert result["queries_per_class"] == [2, 2, 2, 2, 3] and result["share_short_of_queries"] == pytest.approx(
        2 / total
    )
    rare = {
        "classes": 1,
        "seen_baseline": 2,
        "matched_baseline": 2,
        "seen_method": 20 / total,
        "matched_method": 60 / total,
    }
    assert result["groups"]["rare"] == pytest.approx(rare)
    assert not (workspace / "runs").exists()
    idle = text_of("train", "--method", "rfs", "--set", "rfs.t=0.001", "--fm-s", 3, "--dry-run")
    assert "rfs has no effect" in idle and "fm have no effect" in idle


def test_pasted_classes_count_as_seen(scenes):
    rare = describe(plan(scenes, method="copy-paste", **TINY))["groups"]["rare"]
    assert rare["seen_baseline"] < rare["seen_method"] < 2 * rare["seen_baseline"]
