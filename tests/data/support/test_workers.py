"""Worker processes that fail."""

import multiprocessing
import os
import signal
import sys
from multiprocessing.connection import Connection

import pytest

from helpers import refusal, save
from ltss_data import open_dataset
from ltss_data.masks.read import MaskFile
from ltss_data.support.errors import InputError
from ltss_data.support.parallel import map_chunks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the workers are threads")


def die():
    assert multiprocessing.parent_process()
    os.kill(os.getpid(), signal.SIGKILL)


def test_results_come_in_order_and_errors_as_they_are():
    assert [item for chunk in map_chunks(list, range(500), "", 3) for item in chunk] == list(range(500))
    with pytest.raises(ZeroDivisionError):
        list(map_chunks(lambda chunk: [1 / (item - 300) for item in chunk], range(500), "", 3))
    assert not multiprocessing.active_children()


def test_a_worker_that_dies_halfway_through_its_answer():
    def work(chunk):
        if 50 in chunk:
            Connection._send = lambda pipe, data: os.write(pipe.fileno(), data[:6]) and die()
        return chunk

    with pytest.raises(InputError, match="killed"):
        list(map_chunks(work, range(100), "", 2))


def test_a_killed_scan_keeps_what_it_finished(monkeypatch):
    for index in range(40):
        save(f"masks/{index:02}.png", [[0, 1 + index % 3]])
    read = MaskFile.read
    with monkeypatch.context() as patch:
        patch.setattr(MaskFile, "read", lambda mask: die() if mask.path.endswith("/31.png") else read(mask))
        assert "fewer --workers" in refusal("gini", "masks", "--workers", 2)
    assert 1 <= open_dataset("masks").scan("train").decoded <= 9
