import os
import shutil
from pathlib import Path

from helpers import ltss
from ltss_data import Workspace
from ltss_data.support.cache_folder import FREE_RESERVE, CacheFolder


def name(number):
    return f"{number:032x}.safetensors"


def old_files(folder, count):
    """Of ten bytes each. The first has gone unused for longest."""
    folder.mkdir(parents=True)
    for number in range(count):
        (folder / name(number)).write_bytes(bytes(10))
        os.utime(folder / name(number), (number, number))
    return folder


def add(cache, number):
    if fits := cache.make_room(10):
        (cache.path / name(number)).write_bytes(bytes(10))
        cache.mark_used(name(number))
    return fits


def held(cache):
    return sorted(int(entry.path.stem, 16) for entry in cache.entries())


def test_the_longest_unused_make_way_and_the_present_jobs_stay():
    cache = CacheFolder(old_files(Path("cache"), 4), limit=40)
    assert cache.has(name(0)) and not cache.has(name(7))
    assert add(cache, 7) and held(cache) == [0, 2, 3, 7]
    assert cache.has(name(2))
    assert add(cache, 8) and held(cache) == [0, 2, 7, 8]
    assert not add(cache, 9) and held(cache) == [0, 2, 7, 8]


def test_it_leaves_room_on_the_disk(monkeypatch):
    cache, usage = CacheFolder(Path("cache"), limit=1000), shutil.disk_usage(".")
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path: usage._replace(free=FREE_RESERVE + 25 - 10 * len(held(cache)))
    )
    assert [add(cache, number) for number in range(3)] == [True, True, False]


def test_only_its_own_files_are_ever_deleted():
    folder = old_files(Workspace().features.path, 2)
    (folder / "model.safetensors").write_bytes(bytes(100))
    os.utime(folder / "model.safetensors", (0, 0))
    assert not CacheFolder(folder, limit=5).make_room(10)
    (folder / name(5)).write_bytes(bytes(7))
    assert ltss("cache") == {"folder": str(folder.absolute()), "files": 1, "bytes": 7, "cleared": False}
    assert ltss("cache", "--clear")["files"] == 1
    assert os.listdir(folder) == ["model.safetensors"]
