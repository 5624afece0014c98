import re
from pathlib import Path

import numpy as np

from helpers import ltss, photo, refusal, save, write
from ltss_data import open_dataset
from ltss_data.figures.examples import Examples, Model

NAMES = ["wall", "mirror", "pin"]
TRUTH = np.repeat([[0] * 14 + [1] * 4 + [2] * 2], 4, axis=0)
PREDICTION = np.repeat([[0] * 12 + [1] * 6 + [0] * 2], 4, axis=0)


def make_data():
    for split in ("train", "val"):
        save(f"data/masks/{split}/hall.png", TRUTH)
        photo(f"data/images/{split}/hall.png", TRUTH)
    write("data/classes.txt", "\n".join(NAMES))


def test_the_page_leads_with_why_the_worst_classes_fail():
    make_data()
    save("predicted/hall.png", PREDICTION)
    ltss("eval", "data", "--predictions", "predicted", "--out", "scores")
    assert "inside the dataset" in refusal("report", "scores", "--figures", "data/figures")
    page = Path(ltss("report", "scores", "--label", "Ours", "--figures", "figures")["report"]).read_text()
    items = [" ".join(re.sub("<.*?>", "", item).split()) for item in re.findall("<li>(.*?)</li>", page, re.DOTALL)]
    assert "<h1>Ours</h1>" in page and page.index("<li>") < page.index("<table")
    assert [item.split()[:2] for item in items] == [
        ["pin", "missed"],
        ["mirror", "over-predicted"],
        ["wall", "confused"],
    ]
    assert items[0].endswith("mistaken for wall 100%. It is never predicted.")
    assert "precision 66.7 · recall 100.0" in items[1]
    assert items[1].endswith("It gets 1.5 times its true area. Its predictions are really wall 33%.")
    pdfs = {path.name: path.read_bytes()[:4] for path in Path("figures").iterdir()}
    assert pdfs == {"confusion.pdf": b"%PDF", "iou.pdf": b"%PDF"}


def test_a_worst_image_shows_the_wrong_pixels():
    make_data()
    examples = Examples(open_dataset("data").split("val"), {"run": Model(lambda picture: PREDICTION, NAMES, "own")})
    for label, expected in ((1, ["", "wall", "mirror"]), (2, ["", "pin", "wall"])):
        assert [panel.name for panel in examples.of_error("hall", label, label).panels] == expected
