import shutil

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from ltss_data.figures import fonts
from ltss_data.figures.axes import log_ticks
from ltss_data.figures.confusion_plot import condensed
from ltss_data.figures.overlays import class_colours, overlay_with_legend
from ltss_data.figures.run_plots import iou_figure, training_figure


def test_an_overlay_leaves_the_background_clear():
    picture, labels = Image.new("RGB", (2, 1), (100, 100, 100)), np.array([[0, 1]])
    tinted = 40 + 0.6 * class_colours(2)[:2]
    for names, expected in ((["cat", "Background"], [tinted[0], [100] * 3]), (["cat", "dog"], tinted)):
        assert np.array(overlay_with_legend(picture, labels, names))[0, :2] == pytest.approx(np.array(expected), abs=1)


def test_the_matrix_keeps_each_rows_largest_error_among_847_classes():
    shares = np.zeros((2, 847))
    shares[0, 5], shares[0, 100:119] = 5, 5  # nineteen errors, each larger than the other row's one
    shares[1, 6], shares[1, 846] = 99, 1
    columns, table = condensed(shares, [5, 6])
    assert columns == [100, 846, *range(101, 114)]
    assert table.tolist() == [[5, 5, 0, *[5] * 13, 25], [99, 0, 1, *[0] * 13, 0]]


def test_only_recorded_curves_get_a_panel():
    records = [{"kind": "train", "step": step, "loss": 1 / step} for step in (1, 2)]
    assert [axes.get_title("left") for axes in training_figure({"a": records}).axes] == ["Training loss"]
    _, validation = training_figure({"a": [*records, {"kind": "val", "step": 2, "miou": 41.26}]}).axes
    assert [text.get_text() for text in validation.texts] == ["41.3"]
    assert training_figure({"a": []}) is None


def test_a_short_log_axis_has_few_plain_ticks():
    axes = Figure().subplots()
    axes.set(xscale="log", xlim=(150, 1200))
    log_ticks(axes.xaxis)
    ticks = axes.get_xticklabels(which="both")
    shown = [tick.get_text() for tick in ticks if 150 < tick.get_position()[0] < 1200]
    assert list(filter(None, shown)) == ["200", "500", "1,000"]


def test_points_are_named_without_overlap():
    names, weights = [f"class {label}" for label in range(12)], np.array([1, *[10] * 10, 0])
    ious = {"before": [5, *[50] * 10, 0], "with a new class": [None] * 13}
    figure = iou_figure(ious, {"image": weights}, names)
    figure.draw_without_rendering()
    texts = figure.axes[0].texts
    assert [text.get_text() for text in texts[:3]] == names[:3] and len(texts) <= 5  # a point has four sides
    boxes = [text.get_window_extent() for text in texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)


def test_a_system_font_draws_what_the_default_lacks(monkeypatch, caplog, tmp_path):
    other = str(shutil.copy(f"{matplotlib.get_data_path()}/fonts/ttf/STIXGeneral.ttf", tmp_path))
    (broken := tmp_path / "broken.ttf").write_text("no font")
    monkeypatch.setattr(fonts, "_system_fonts", lambda: [str(broken), other])
    lettering = fonts.lettering.__wrapped__
    assert lettering("été")[1].endswith("DejaVuSans.ttf")
    assert lettering("a ⌖") == ("a ⌖", other) and not caplog.text
    assert lettering("猫 cat")[0] == "□ cat" and "Install a font" in caplog.text
