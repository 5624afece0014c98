import shlex

import pytest

from helpers import invoke, ltss, text_of
from ltss_cli.app import app


@pytest.fixture(autouse=True)
def narrow(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def test_no_switch_shows_a_type():
    names = [command.callback.__name__.replace("_", "-") for command in app.registered_commands]
    pages = [text_of("--help"), *(text_of(name, "--help") for name in names)]
    assert "--install-completion" in pages[0] and [page for page in pages if "<bool>" in page] == []


def test_choices_take_any_letter_case(scenes):
    assert ltss("gini", scenes, "--split", "VAL")["images"] == 8


def test_the_suggested_subset_can_be_built(scenes):
    suggestion = invoke("gini", scenes).stderr.rpartition("or: ltss ")[2]
    result = invoke(*shlex.split(suggestion))
    assert result.stdout.splitlines()[-1].startswith("Manifest: ") and "Next: ltss train" in result.stderr


def test_split_shows_the_val_that_became_test(scenes):
    assert "test: 8 images" in text_of("split", scenes)


def test_datasets_side_by_side_keep_their_rows_whole(scenes):
    rows = [line for line in invoke("gini", scenes, scenes).stdout.splitlines() if line.strip(" ─")]
    assert len([row for row in rows if not row.startswith("Input")]) == 2 * (1 + 4)
