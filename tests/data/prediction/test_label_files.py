import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from helpers import numbered, save, write
from ltss_data import InputError, predict_files
from ltss_data.masks.scaling import Bands
from ltss_data.prediction.labeller import Labeller, Prediction

TIMES = [0, 40, 80, 400, 440]  # milliseconds, unevenly as phones record


class Brightness(Labeller):
    """Class 1 is what is bright."""

    classes, scaling, run, channels, pictures_at_once = numbered(2), "own", None, 3, 2

    def predictions(self, pictures, confidence=False):
        return [Prediction((picture[..., 0] > 127).astype(np.int8)) for picture in pictures]


def film(path="clip.mp4", rotation=0):
    """Frame n is bright in its first 16·(n + 1) columns."""
    with av.open(path, "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("h264", 25, width=96, height=48)
        stream.cctx.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for number, time in enumerate(TIMES):
            pixels = np.zeros((48, 96, 3), np.uint8)
            pixels[:, : 16 * (number + 1)] = 255, 255, 0
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def test_a_video_gives_each_frames_labels_and_an_overlay_with_its_timing():
    assert predict_files(Brightness(), film(), "out") == 5
    assert [np.array(Image.open(f"out/{number:06}.png")).sum(1).tolist() for number in range(5)] == [
        [columns] * 48 for columns in (16, 32, 48, 64, 80)
    ]
    with av.open("out/overlay.mp4") as container:
        assert [round(1000 * frame.time) for frame in container.decode(video=0)] == TIMES


def test_a_phones_video_is_turned_upright():
    predict_files(Brightness(), film(rotation=-90), "out", overlays=False)  # clockwise, so its left comes to the top
    assert np.array(Image.open("out/000000.png"))[:, 0].tolist() == [1] * 16 + [0] * 80


def test_frames_go_to_a_tool_that_needs_them():
    predict_files(Brightness(), film(), "out", format="labelme")
    assert Image.open("out/images/000004.jpg").size == (96, 48)
    assert json.loads(Path("out/images/000004.json").read_text())["imagePath"] == "000004.jpg"


def test_frames_get_the_runs_bands(monkeypatch):
    monkeypatch.setattr(Brightness, "scaling", Bands((3, 2, 1), 3, (None,) * 3))  # the frames have no blue
    predict_files(Brightness(), film(), "out", overlays=False)
    assert not np.any(Image.open("out/000004.png"))
    monkeypatch.setattr(Brightness, "scaling", Bands((3, 2, 1), 13, (None,) * 3))
    with pytest.raises(InputError, match="the training pictures have 13"):
        predict_files(Brightness(), film(), "other")


def test_a_video_that_is_cut_short_is_not_taken_for_whole(caplog):
    predict_files(Brightness(), film(), "whole", overlays=False)
    assert "cut short" not in caplog.text
    with av.open("clip.mp4") as container:
        second = [packet.pos for packet in container.demux()][1]
    Path("clip.mp4").write_bytes(Path("clip.mp4").read_bytes()[:second])
    assert predict_files(Brightness(), "clip.mp4", "out") == 1 and "may be cut short" in caplog.text


def test_an_interrupt_keeps_the_overlays_so_far():
    class Interrupted(Brightness):
        def predictions(self, pictures, confidence=False):
            if pictures[0][0, 40, 0] > 127:
                raise KeyboardInterrupt
            return super().predictions(pictures)

    with pytest.raises(KeyboardInterrupt):
        predict_files(Interrupted(), film(), "out")
    with av.open("out/overlay.mp4") as container:
        assert len(list(container.decode(video=0))) == len(list(Path("out").glob("*.png"))) == 2


def test_what_is_no_video_is_named():
    with pytest.raises(InputError, match=r"clip\.MP4 cannot be read as a video"):
        predict_files(Brightness(), write("videos/clip.MP4", "text"), "out")
    with pytest.raises(InputError, match="one video at a time"):
        predict_files(Brightness(), "videos", "out")


def test_a_bad_file_in_a_batch_shifts_no_labels():
    for number in range(5):
        save(f"photos/{number}.png", np.full((number + 1, 4, 3), 255))
    write("photos/2.png", "text")
    with pytest.raises(InputError, match="1 image cannot be read"):
        predict_files(Brightness(), "photos", "out")
    assert {path.stem: Image.open(path).height for path in Path("out").glob("*.png")} == {
        "0": 1,
        "1": 2,
        "3": 4,
        "4": 5,
    }


def test_a_failure_to_write_is_not_lost_in_its_thread(monkeypatch):
    save("photos/a.png", np.zeros((4, 4, 3)))
    monkeypatch.setattr("ltss_data.formats.writers.save_labels", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        predict_files(Brightness(), "photos", "out")
