import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from helpers import LTSS, ltss, refusal, save, stripes, write
from ltss_data import open_dataset
from ltss_data.masks.read import MaskFile
from ltss_data.stats.parquet import read_counts


@pytest.fixture
def masks():
    save("masks/a.png", [[0, 0, 1, 255]])
    save("masks/b.png", [[2, 2], [2, 1]])
    save("masks/c.png", [[255]])
    return Path("masks")


def test_the_table_opens_in_pandas_and_in_ltss(masks):
    path = ltss("scan", masks)["table"]
    assert pd.read_parquet(path).to_numpy().tolist() == [
        ["a", 0, "0", 2, 1, 4],
        ["a", 1, "1", 1, 1, 4],
        ["b", 1, "1", 1, 2, 2],
        ["b", 2, "2", 3, 2, 2],
    ]
    assert read_counts(path).fingerprint() == open_dataset(masks).split().counts.fingerprint()
    assert ltss("gini", path) == ltss("gini", masks)
    assert ltss("gini", path)["images"] == 3


def test_only_changes_are_decoded(masks):
    assert [ltss("scan", masks)["decoded"] for _ in range(2)] == [3, 0]
    save("masks/d.png", [[7]])
    (masks / "b.png").unlink()
    assert ltss("scan", masks)["decoded"] == 1
    assert ltss("gini", masks)["names"] == ["0", "1", "7"]


def test_a_change_that_keeps_size_and_time_is_seen():
    path = save("masks/a.bmp", [[0, 1]])
    before = path.stat()
    assert ltss("gini", "masks")["names"] == ["0", "1"]
    save(path, [[0, 2]])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ltss("gini", "masks")["names"] == ["0", "2"]


def test_a_new_class_table_needs_no_decoding(masks):
    write("masks/classes.txt", "a\nb\nc\n")
    assert ltss("gini", masks)["classes"] == 3
    write("masks/classes.txt", "a\nb\nc\nd\n")
    scanned = ltss("scan")
    assert (scanned["classes"], scanned["decoded"]) == (4, 0)


def test_an_unreadable_file_stops_the_scan_and_keeps_its_work(masks):
    (masks / "b.png").write_bytes((masks / "b.png").read_bytes()[:40])
    assert "b.png: truncated" in refusal("gini", masks)
    scanned = ltss("scan", masks, "--skip-bad")
    assert (scanned["images"], scanned["skipped"], scanned["decoded"]) == (2, 1, 1)


def test_an_interrupted_scan_keeps_its_work(masks, monkeypatch):
    read = MaskFile.read

    def interrupted(self):
        if self.path.endswith("c.png"):
            raise KeyboardInterrupt
        return read(self)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MaskFile, "read", interrupted)
        open_dataset(masks, workers=1).split()
    assert ltss("scan", masks)["decoded"] == 1


def test_a_full_disk_leaves_the_old_table(masks, monkeypatch):
    table = Path(ltss("scan", masks)["table"])
    before = table.read_bytes()
    save("masks/d.png", [[1]])

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in refusal("scan", masks)
    assert table.read_bytes() == before and list(table.parent.iterdir()) == [table]


def test_a_damaged_cache_is_rebuilt(masks, workspace):
    expected = ltss("gini", masks)
    for path in [*workspace.glob("cache/*"), *workspace.glob("counts/*")]:
        path.write_bytes(path.read_bytes()[:200])
    assert ltss("gini", masks) == expected


def test_workers_and_simultaneous_commands_agree(workspace):
    rng = np.random.default_rng(0)
    for index in range(200):
        save(f"masks/{index}.png", stripes(*rng.integers(9, size=3)))
    commands = [
        subprocess.Popen([*LTSS, "gini", "masks", "--json", "--workers", "3"], stdout=subprocess.PIPE) for _ in range(2)
    ]
    results = [json.loads(command.communicate()[0]) for command in commands]
    assert ltss("scan", "masks")["decoded"] == 0
    shutil.rmtree(workspace)
    assert results == [ltss("gini", "masks", "--workers", 1)] * 2


def test_nothing_is_written_into_a_dataset(masks, monkeypatch):
    assert "never writes" in refusal("scan", masks, "--out", "masks/table.parquet")
    monkeypatch.chdir(masks)
    assert "LTSS_WORKSPACE" in refusal("gini", ".")
    assert sorted(os.listdir()) == ["a.png", "b.png", "c.png"]


def test_imports_stay_light(masks):
    script = "import sys\nfrom ltss_cli.app import main\ntry: main()\nfinally: print(*sys.modules)"
    for arguments, heavy in (
        (["--help"], {"torch", "numba", "pandas", "matplotlib"}),
        (["gini", "masks"], {"torch", "pandas", "matplotlib"}),
    ):
        output = subprocess.run(
            [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
        ).stdout
        assert not heavy & set(output.splitlines()[-1].split())


def test_without_torch_training_says_how_to_get_it(masks):
    script = "import sys\nsys.modules['torch'] = None\nfrom ltss_cli.app import main\nmain()"
    result = subprocess.run([sys.executable, "-c", script, "train", "masks"], capture_output=True, text=True)
    assert result.returncode == 1 and 'pip install ".[train]"' in result.stderr and "Traceback" not in result.stderr
