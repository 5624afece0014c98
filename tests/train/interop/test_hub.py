import shutil
from pathlib import Path

import pytest

from helpers import ltss, quick_run, refusal, snapshot
from ltss_train import Predictor
from ltss_train.interop import hub


def test_a_shared_run_stands_alone_and_tells_nothing_of_its_files(scenes, tmp_path, monkeypatch):
    data = Path(shutil.copytree(scenes, "private/data"))
    (data / "classes.txt").write_text((data / "classes.txt").read_text().replace("sky", "<b>sky*"))
    run, photo = quick_run(data), shutil.copy(scenes / "images/val/val_0000.jpg", ".")
    miou, labels = ltss("eval", run.folder)["miou"], Predictor.load(run)(photo)
    ltss("export", "run", "--format", "hub", "--out", "shared")
    shutil.rmtree("private"), shutil.rmtree("run"), shutil.rmtree("ltss-work")

    card, stored = Path("shared/README.md").read_text(), b"".join(snapshot("shared").values())
    assert f"mIoU is {miou:.1f}" in card and "&#60;b&#62;sky&#42;" in card and "random weights" in card
    assert not any(word in stored for word in (b"private", b"train_00", bytes(tmp_path)))
    assert ltss("predict", "shared", photo)["images"] == 1 and (Predictor.load("shared")(photo) == labels).all()
    monkeypatch.setattr(hub, "snapshot_download", lambda name, allow_patterns: {"team/model": "shared"}[name])
    assert (Predictor.load("team/model")(photo) == labels).all()
    with pytest.raises(Exception, match="could not be fetched"):
        Predictor.load("team/other")


def test_its_training_images_are_still_not_scored(scenes, trained):
    ltss("export", trained.folder, "--format", "hub", "--out", "shared")
    assert ltss("eval", "shared", "--dataset", scenes)["images"] == 8
    assert "was trained on" in refusal("eval", "shared", "--dataset", scenes, "--split", "train")
