"""The record of a run's progress: metrics.jsonl, TensorBoard, and the counts that a checkpoint carries."""

import json
import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ltss_data.runs.run import Run
from ltss_data.support.files import append, write_text
from ltss_train.engine.board import Board
from ltss_train.losses.targets import Totals
from ltss_train.processes import Processes


@dataclass
class Progress:
    seen: list[int]  # (C,) crops that held each class
    matched: list[int]  # (C,) queries that it was matched to
    step: int = 0
    seconds: float = 0
    skipped: int = 0
    skipped_in_a_row: int = 0


class Journal:
    """Only the first process writes."""

    def __init__(self, run: Run, progress: Progress, processes: Processes) -> None:
        self.path, self.progress, self.processes = run.folder / "metrics.jsonl", progress, processes
        self.pending: list[dict[str, Tensor]] = []
        self.clock = time.perf_counter()
        if processes.is_first:
            # What came after the checkpoint will be redone, its own step's validation included.
            kept = [record for record in run.metrics() if (record["step"], record["kind"]) < (progress.step, "val")]
            write_text(self.path, "".join(json.dumps(record) + "\n" for record in kept))
            self.board = Board(run.folder / "tensorboard", first_step=progress.step + 1)

    def add(self, terms: dict[str, Tensor], totals: Totals) -> None:
        self.pending.append(terms)
        self.progress.step += 1
        self.progress.seen = (totals.targets + self.progress.seen).tolist()
        self.progress.matched = (totals.matches + self.progress.matched).tolist()

    def flush(self, lr: float, batch_size: int) -> dict[str, Any]:
        """Fetches the steps since the last flush from the device, and writes their means."""
        progress, names = self.progress, list(self.pending[0])
        values = torch.stack([torch.stack(list(terms.values())) for terms in self.pending]).cpu().double().numpy()
        columns = dict(zip(names, self.processes.sum(values).T))
        skipped = columns.pop("skipped") > 0
        for was_skipped in skipped.tolist():
            progress.skipped += was_skipped
            progress.skipped_in_a_row = progress.skipped_in_a_row + 1 if was_skipped else 0
        seconds = self.lap()
        means = {} if skipped.all() else {name: float(column[~skipped].mean()) for name, column in columns.items()}
        record = {"loss": sum(means.values()) if means else None, **means, "lr": lr, "skipped": progress.skipped}
        record |= {"images_per_second": len(values) * batch_size / seconds, "seconds": progress.seconds}
        self.pending = []
        self.write(record, "train")
        return record

    def lap(self) -> float:
        seconds, self.clock = time.perf_counter() - self.clock, time.perf_counter()
        self.progress.seconds += seconds
        return seconds

    def write(self, record: dict[str, Any], kind: str) -> None:
        if self.processes.is_first:
            step = self.progress.step
            append(self.path, (json.dumps({"step": step, "kind": kind, **record}) + "\n").encode())
            self.board.add({f"{kind}/{name}": value for name, value in record.items() if value is not None}, step)
