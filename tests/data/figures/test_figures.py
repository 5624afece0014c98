import csv
from pathlib import Path

import pytest

from helpers import ltss, photo, refusal, save, stripes, text_of, write

NAMES = ["<script>alert(1)</script>", "=1+1", "[bold]x[/]", r"$\frac$", "\x1b[31mred"]


@pytest.fixture
def odd_names():
    for index, values in enumerate([(0, 1, 2, 3, 4), (1, 2, 3, 4), (2, 3, 4), (3, 4), (4,)]):
        for split in ("train", "val"):
            save(f"data/masks/{split}/{index}.png", stripes(*values))
            photo(f"data/images/{split}/{index}.jpg", stripes(*values))
    write("data/classes.txt", "\n".join(NAMES))


def test_names_stay_text(odd_names):
    terminal = text_of("gini", "data", "--plot", "plot.svg")
    assert "[bold]x[/]" in terminal and "\x1b" not in terminal
    assert "<script" not in Path("plot.svg").read_text()
    ltss("export", "--format", "csv", "--out", "classes.csv")
    assert list(csv.DictReader(Path("classes.csv").read_text().splitlines()))[1]["name"] == "'=1+1"
    scores = ltss("eval", "data", "--predictions", "data/masks/val")["folder"]
    assert "'=1+1" in Path(scores, "classes.csv").read_text()
    for subject in ("data", scores):
        page = Path(ltss("report", subject)["report"]).read_text()
        assert "&lt;script&gt;alert(1)" in page and page.count("<script>") == 1 and 'src="http' not in page


def test_labels_stay_text_in_tables(odd_names):
    for name in ("=1+1", "a_b&c|d%"):
        ltss("eval", "data", "--predictions", "data/masks/val", "--out", name)
    ltss("compare", "=1+1", "a_b&c|d%", "--out", "t.csv", "--out", "t.tex", "--out", "t.md")
    assert "'=1+1" in Path("t.csv").read_text()
    assert r"a\_b\&c\textbar{}d\%" in Path("t.tex").read_text()
    assert r"a\_b\&c\|d%" in Path("t.md").read_text()


@pytest.mark.parametrize(("name", "start"), [("p.png", b"\x89PNG"), ("p.pdf", b"%PDF"), ("p.svg", b"<?xml")])
def test_plot_formats(scenes, name, start):
    ltss("build-subset", scenes, "--target-gini", 0.55, "--plot", name)
    assert Path(name).read_bytes().startswith(start)


def test_a_wrong_plot_name_stops_before_any_work(scenes, workspace):
    assert ".png, .svg or .pdf" in refusal("build-subset", scenes, "--target-gini", 0.55, "--plot", "p.txt")
    assert not (workspace / "manifests").exists()


def test_reports_of_inputs_without_pictures():
    assert "pier" in Path(ltss("report", "ade20k-full")["report"]).read_text()
    assert "appear with" in Path(ltss("report", write("list.txt", "a 0 1\nb 0\nc 0 2\n"))["report"]).read_text()
