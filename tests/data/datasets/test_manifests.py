import json
import shutil
from pathlib import Path

from helpers import ltss, refusal, save, stripes, write
from ltss_data import read_manifest
from ltss_data.datasets.benchmarks import FOLDER


def test_a_manifest_travels_and_says_what_differs(scenes, workspace):
    shutil.copytree(scenes, "mine")
    built = ltss("build-subset", "mine", "--target-gini", 0.55, "--out", "subset.json", "--control")
    document = json.loads(Path("subset.json").read_text())
    assert document["format_version"] == 1 and str(Path.cwd()) not in json.dumps(document)
    assert ltss("gini", built["control"])["images"] == built["images"]
    assert "exists already" in refusal("build-subset", "mine", "--target-gini", 0.55, "--out", "subset.json")
    shutil.rmtree(workspace)
    Path("mine").rename("theirs")
    assert "--dataset" in refusal("gini", "subset.json")
    assert ltss("gini", "subset.json", "--dataset", "theirs")["pixel"] == built["pixel"]
    missing, changed = document["train"][:2]
    Path(f"theirs/annotations/train/{missing}.png").unlink()
    save(f"theirs/annotations/train/{changed}.png", stripes(0, 1))
    message = refusal("gini", "subset.json", "--dataset", "theirs")
    assert f"1 image missing: {missing}" in message and f"another size: {changed}" in message
    write("subset.json", json.dumps(document | {"format_version": 99}))
    assert "Upgrade" in refusal("gini", "subset.json")


def test_the_chain(scenes, workspace):
    def chain():
        return json.loads((workspace / "chain.json").read_text())

    ltss("gini", scenes)
    first, second = (ltss("build-subset", "--target-gini", 0.55) for _ in range(2))
    assert first["manifest"] != second["manifest"] == chain()["manifest"] and first["images"] == second["images"]
    save("other/a.png", stripes(0, 1))
    for arguments in ([scenes], [scenes, "--split", "val"], [scenes, "other"], ["mhp-v2-lt"], []):
        ltss("gini", *arguments)
        assert chain()["manifest"] == second["manifest"]
    ltss("gini", "other")
    assert chain() == {"dataset": str(Path("other").absolute()), "options": {}}


def test_the_shipped_manifests_open():
    sizes = {path.stem: len(read_manifest(path).train) for path in FOLDER.glob("*.json")}
    assert sizes == {"ade20k-150-lt": 10_352, "ccp-lt": 440}
