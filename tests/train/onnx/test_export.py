import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helpers import ROOT, STORED, invoke, ltss, quick_run, refusal
from ltss_data import InputError, OnnxPredictor, evaluate_onnx, open_dataset
from ltss_data.datasets.synthetic import write_scenes
from ltss_train import Inference, Predictor, calibrate, evaluate, export_onnx

FP32 = Inference(precision="fp32")
WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "timm", "scipy", "safetensors", "onnx", "onnxscript"]))
from ltss_cli.app import main
main()
"""


@pytest.fixture(scope="module")
def shipped(scenes, tmp_path_factory):
    """A folder with a run, and its export."""
    root = tmp_path_factory.mktemp("shipped")
    run = quick_run(scenes, root / "run", model="probe", steps=30, warmup_steps=2, workspace=root / "work")
    assert export_onnx(run, root / "onnx").agreement >= 0.999
    return root


def without_torch(*arguments):
    command = [sys.executable, "-c", WITHOUT_TORCH, *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def test_what_ships_is_scored_and_predicts_without_torch(scenes, shipped):
    scores, expected = without_torch("eval", shipped / "onnx"), evaluate(shipped / "run", inference=FP32).scores()
    assert scores["miou"] == pytest.approx(expected["miou"], abs=0.02) and scores["miou"] > 5
    assert scores["groups"] == expected["groups"]
    assert without_torch("predict", shipped / "onnx", scenes / "images/val", "--out", "labels")["images"] == 8
    assert ltss("eval", scenes, "--predictions", "labels")["iou"] == scores["iou"]
    assert len(ltss("compare", shipped / "run", scores["folder"])["rows"]) == 2


def test_the_readmes_example_runs_on_the_file_alone(scenes, shipped):
    shutil.copy(shipped / "onnx/model.onnx", ".")
    shutil.copy(scenes / "images/val/val_0000.jpg", "photo.jpg")
    exec(re.search(r"```python\n(.*?)```", (shipped / "onnx/README.md").read_text(), re.S)[1], made := {})
    predictor = Predictor.load(shipped / "run", inference=FP32)
    assert made["names"] == predictor.classes.names and (made["labels"] == predictor("photo.jpg")).mean() > 0.999


def test_the_folder_tells_nothing_of_this_machine(scenes, shipped):
    content = b"".join(path.read_bytes() for path in (shipped / "onnx").iterdir())
    for secret in (scenes.parent, shipped, ROOT, sys.prefix, "train_0000"):
        assert os.fsencode(secret) not in content


def test_away_from_its_run_it_still_refuses_its_training_images(scenes, shipped):
    shutil.copytree(shipped / "onnx", "moved")
    assert "Pass --dataset" in refusal("eval", "moved")
    assert ltss("eval", "moved", "--dataset", scenes)["iou"] == evaluate_onnx(shipped / "onnx").scores()["iou"]
    leaky = shutil.copytree(scenes, Path("leaky"))
    for kind, suffix in (("images", "jpg"), ("annotations", "png")):
        shutil.copy(leaky / kind / f"train/train_0000.{suffix}", leaky / kind / f"val/copy.{suffix}")
    assert "trained on 1 of" in refusal("eval", "moved", "--dataset", leaky)


def test_another_run_in_its_runs_place_is_not_taken_for_it(shipped):
    shutil.copytree(shipped / "onnx", "onnx")
    quick_run(write_scenes(Path("other"), train=20, val=2), "run")
    assert "Pass --dataset" in refusal("eval", "onnx")


def test_calibration_goes_inside_and_a_run_exports_without_its_data(scenes, shipped):
    run = shutil.copytree(shipped / "run", Path("run"))
    calibrate(run)
    calibration = json.loads((run / "calibration.json").read_text())
    (run / "calibration.json").write_text(json.dumps(calibration | {"shift": list(range(20))}))
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"data": record["data"] | {"locations": ["gone"]}}))
    result = invoke("export", run, "--format", "ONNX", "--calibrated", "--out", "onnx")
    assert result.exit_code == 0 and "synthetic" in result.stderr
    picture = open_dataset(scenes).split("val").sample("val_0000")[0]
    plain, shifted = (Predictor.load(run, inference=FP32, calibrated=own)(picture) for own in (False, True))
    assert (OnnxPredictor.load("onnx")(Image.fromarray(picture)) == shifted).mean() > 0.999 > (plain == shifted).mean()
    assert "was tuned on" in refusal("eval", "onnx", "--dataset", scenes)


def test_int8_comes_with_what_it_costs(shipped):
    result = ltss("export", shipped / "run", "--format", "onnx", "--precision", "int8", "--out", "int8")
    full, own = (ltss("eval", folder)["miou"] for folder in (shipped / "onnx", "int8"))
    assert result["int8_change"]["miou"] == pytest.approx(own - full, abs=0.02) and abs(own - full) < 1
    assert result["agreement"] > 0.98 and f"The mIoU is {own:.1f}" in Path("int8/README.md").read_text()
    assert b"MatMulInteger" in Path("int8/model.onnx").read_bytes()


def test_a_file_that_disagrees_is_not_written(shipped, monkeypatch):
    monkeypatch.setattr(OnnxPredictor, "labels_of", lambda self, picture: np.full(picture.shape[:2], 19))
    monkeypatch.setattr("ltss_train.onnx.export.network_graph", lambda *_: None)
    monkeypatch.setattr("ltss_train.onnx.export.model_around", lambda *_: loaded(shipped))
    with pytest.raises(InputError, match="cannot be exported: onnxruntime gives torch's label to only"):
        export_onnx(shipped / "run", "onnx")
    assert not list(Path().glob("*onnx*"))


def loaded(shipped):
    import onnx_ir

    return onnx_ir.load(shipped / "onnx/model.onnx")


def test_an_old_run_is_not_exported_without_knowing_its_images():
    shutil.copytree(STORED / "0.2.0/pixel", "lone/pixel")
    data = shutil.copytree(STORED / "0.2.0/deep", Path("data"))
    for kind in ("images", "annotations"):
        shutil.copy(data / kind / "train/train_0000.png", data / kind / "val/copy.png")
    assert "Pass --dataset" in refusal("export", "lone/pixel", "--format", "hub")
    ltss("export", "lone/pixel", "--format", "hub", "--dataset", data, "--out", "hub")
    assert "trained on 1 of" in refusal("eval", "hub", "--dataset", data)


def test_a_card_has_no_scores_of_other_labels():
    run = quick_run(data := write_scenes(Path("data"), train=20, val=2))
    ltss("eval", run.folder)
    shutil.copy(data / "annotations/val/val_0000.png", data / "annotations/val/val_0001.png")
    ltss("export", run.folder, "--format", "hub", "--out", "hub")
    assert "The mIoU is" not in Path("hub/README.md").read_text()


def test_mistakes_are_named(scenes, shipped):
    export = shipped / "onnx"
    assert "Leave --flip out" in refusal("eval", export, "--flip")
    assert "Leave --tile-side out" in refusal("predict", export, scenes / "images/val", "--tile-side", 64)
    assert "only `predict` and `eval`" in refusal("mine", export, scenes / "images/val", "--dataset", scenes)
    assert "exists already" in refusal("export", shipped / "run", "--format", "onnx", "--out", export)
    assert "int8 is for ViTs" in refusal("export", quick_run(scenes).folder, "--format", "onnx", "--precision", "int8")
    assert "Run `ltss eval` on it" in refusal("compare", shipped / "run", export)
    assert "Name the folder" in refusal("predict", export / "model.onnx", scenes / "images/val")
    damaged = shutil.copytree(export, Path("damaged")) / "model.onnx"
    damaged.write_bytes(damaged.read_bytes()[:5000])
    assert "Export it again" in refusal("predict", "damaged", scenes / "images/val")
