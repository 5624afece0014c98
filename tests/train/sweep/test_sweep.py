import json
import shutil
from pathlib import Path

import pytest

from helpers import invoke, ltss, refusal, text_of, write
from layouts import LAYOUTS
from ltss_data.support.errors import InputError
from ltss_train import plan_sweep
from ltss_train.engine.step import Learner
from ltss_train.sweep.grid import read_grid, shipped_grids

QUICK = 'preset = "tiny"\ndevice = "cpu"\nprecision = "fp32"\nsteps = 3\nsave_every = 1\n'


def states(*arguments):
    return {row["name"].partition("/")[2]: row["state"] for row in ltss("sweep", *arguments, "--dry-run")["runs"]}


def test_a_sweep_skips_resumes_and_compares(scenes, monkeypatch):
    write("grid.toml", QUICK + 'methods = ["baseline", "fm"]\nseeds = [0, 1]')
    step, taken = Learner.step, []

    def counted(self, index, *arguments):
        taken.append(index)
        if len(taken) == 6:
            raise KeyboardInterrupt
        return step(self, index, *arguments)

    monkeypatch.setattr(Learner, "step", counted)
    assert invoke("sweep", "grid.toml", scenes).exit_code == 130
    assert list(states("grid.toml", scenes).values()) == ["finished", "unfinished", "new", "new"]
    result = ltss("sweep", "grid.toml", scenes)
    assert taken[6:] == [2, 0, 1, 2, 0, 1, 2]
    comparison = result["comparisons"]["scenes"]
    by_hand = ltss("compare", *(row["run"] for row in result["runs"]))
    assert [(row["label"], len(row["runs"])) for row in comparison["rows"]] == [("baseline", 2), ("fm", 2)]
    assert [row["scores"] for row in comparison["rows"]] == [row["scores"] for row in by_hand["rows"]]
    assert "fm (2 seeds)" in Path(comparison["table"]).read_text()
    assert "fm (2 seeds)" in text_of("sweep", "grid.toml", scenes) and len(taken) == 13

    # A run is known by its settings and its images, whatever its name.
    write("other.toml", QUICK + 'name = "ours"\nmethod = "fm"\nseed = [1, 2]\nlog_every = 1')
    assert states("other.toml", scenes) == {"fm-seed1": "finished", "ours-seed2": "new"}
    assert states("grid.toml", scenes, "--steps", 4, "--only", "fm*0-2") == {"fm-seed0-2": "new"}
    assert ltss("sweep", "grid.toml", scenes, "--only", "fm")["comparisons"]["scenes"]["table"].endswith("grid-part.md")
    shutil.copytree(scenes, "less/scenes")
    assert set(states("grid.toml", "less/scenes").values()) == {"new"}
    ltss("sweep", "grid.toml", "less/scenes", "--only", "fm-seed0")
    shutil.move("less", "moved")
    assert states("grid.toml", "moved/scenes")["fm-seed0-2"] == "finished"
    Path("moved/scenes/annotations/train/train_0000.png").unlink()
    assert set(states("grid.toml", "moved/scenes").values()) == {"new"}


def test_a_failed_run_does_not_stop_the_others(scenes):
    write("grid.toml", QUICK + 'backbone_weights = ["gone.safetensors", "none"]')
    result = invoke("sweep", "grid.toml", scenes, "--json")
    answer = json.loads(result.stdout)
    assert result.exit_code == 1 and "1 run failed" in result.stderr and "no such file" in str(answer["failures"])
    assert len(answer["comparisons"]["scenes"]["rows"]) == 1


def test_a_grid_as_people_write_it(scenes):
    clean = 'model = ["mask-dino"]\nmethod = ["baseline", "fm,copy-paste"]\ncrop = [64, 96]\n[fm]\ns = [1.5, 3]'
    typed = '\ufeff# Mine\r\nModels = "Mask DINO"\r\n\r\n'
    typed += 'METHODS = ["Baseline", ["copy_paste", "FM"]]\r\nCrop = [64, 96]\r\n'
    grids = write("clean.toml", QUICK + clean), write("typed.toml", typed + QUICK + "FM.S = [1.5, 3]")
    first, second = ([(job.name, job.settings) for job in plan_sweep(grid, scenes).jobs] for grid in grids)
    assert first == second and {settings.crop for _, settings in first} == {(64, 96)}
    assert [name for name, _ in first] == [
        f"scenes/mask-dino-{own}-seed0" for own in ("baseline", "fm+copy-paste-s1.5", "fm+copy-paste-s3")
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('model = ["mask2former", "pspnet"]\nmethod = "fm"', "pspnet-fm-seed0: fm changes how queries"),
        ('model = ["mask2former", "eomt"]\nbackbone = "resnet18"', "plain ViT"),
        ("seed = []", "empty list"),
        ("qeries = [1, 2]", "queries"),
        ('method = "fm"\nfm.x = 1', "Unknown key 'x'"),
        ("seeds = 3", "seeds = [0, 1, 2]"),
        ('method = "baseline,fm"', 'method = ["baseline", "fm"]'),
        ("fm = [true, false]", 'method = "fm"'),
        ('backbone = "maxvit_nano_rw_256"', "any size"),
        ("runs = 3", "[[runs]]"),
        ("seed = 0, 1", "not valid TOML"),
        (f"seed = {list(range(100))}\nqueries = {list(range(100))}", "over 2,000 runs"),
        ('dataset = ["a", "b"]', "--data NAME=FOLDER"),
    ],
)
def test_a_bad_grid_is_refused_before_any_run(scenes, text, cause):
    assert cause in refusal("sweep", write("grid.toml", QUICK + text), scenes)
    assert not Path("ltss-work/sweeps").exists()


def test_names_tell_the_runs_apart(scenes):
    grid = write("grid.toml", QUICK + 'model = ["eomt", "pspnet"]\nfm.s = [2, 4]')
    assert "`fm.s` has no effect" in text_of("sweep", grid, scenes, "--dry-run")
    assert "no effect" not in text_of("sweep", grid, scenes, "--set", "model=eomt", "--set", "method=fm", "--dry-run")
    changed = states(grid, scenes, "--set", "model=maskformer", "--set", "method=fm")
    assert list(changed) == ["maskformer-fm-s2-seed0", "maskformer-fm-s4-seed0"]
    long = write("long.toml", f'backbone = ["{"a" * 50}", "b"]\ncrop = [[64, 64], [96, 64]]\nlr = [1e-4, 1e-3]')
    assert len({cell.label for cell in read_grid(long)}) == 8


def test_where_the_data_is(scenes):
    shutil.copytree(scenes, "grids/beside")
    shutil.copytree(scenes, "grids/also/beside")
    twins = plan_sweep(write("grids/twins.toml", QUICK + 'dataset = ["beside", "also/beside"]'))
    assert [job.folder.parent.name for job in twins.jobs] == ["beside", "also-beside"]
    grid = write("grids/grid.toml", QUICK + 'dataset = ["beside", "theirs"]')
    assert "--data theirs=FOLDER" in refusal("sweep", grid)
    assert "Unknown dataset" in refusal("sweep", grid, "--data", f"their={scenes}")
    assert list(ltss("sweep", grid, "--data", f"theirs={scenes}")["comparisons"]) == ["beside", "theirs"]
    with pytest.raises(InputError, match="never writes"):
        plan_sweep(grid, out="grids/beside/runs")


@pytest.mark.parametrize(("table", "runs"), [(2, 24), (3, 17), (4, 9), (5, 10), (6, 6)])
def test_the_papers_tables(table, runs):
    grid = f"table-{table}"
    unplaced, flags = ltss("sweep", grid, "--dry-run"), []
    for name in unplaced["missing"]:
        LAYOUTS[name](Path(name))
        flags += ["--data", f"{name}={name}"]
    rows = ltss("sweep", grid, "--dry-run", *flags)["runs"]
    assert len(rows) == len(unplaced["runs"]) == len(read_grid(shipped_grids()[grid])) == runs
    assert {(row["state"], row["preset"]) for row in rows} == {("new", "paper")}
    assert rows[0]["steps"] == 200_000 and not Path("ltss-work/sweeps").exists()
