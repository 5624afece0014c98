"""Trains every method briefly on Clothing Co-Parsing, and prints how its loss moved."""

import tempfile
from pathlib import Path

import numpy as np

from common import real
from ltss_data import Workspace
from ltss_train import train
from ltss_train.methods import METHODS

COMBINATIONS = ["fm,rfs", "fm,copy-paste", "fm,seesaw", "fm,x-paste"]
SETTINGS = {"preset": "tiny", "steps": 100, "warmup_steps": 10, "log_every": 10, "device": "cpu"}

with tempfile.TemporaryDirectory() as scratch:
    runs = {}
    for method in ["baseline", *METHODS, *COMBINATIONS]:
        init = {"init": str(runs["baseline"].folder)} if method in METHODS and METHODS[method].second_stage else {}
        runs[method] = train(real("ccp"), method=method, workspace=Workspace(Path(scratch)), **SETTINGS, **init)
        losses = [record["loss"] for record in runs[method].metrics()[1:]]
        print(f"{method}: " + (f"{np.mean(losses[:3]):.2f} → {np.mean(losses[-3:]):.2f}" if losses else "no training"))
