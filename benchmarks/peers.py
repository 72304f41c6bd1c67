"""What a user would run in ctmil's place, on a row of `benchmarks.cohorts`."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

from benchmarks import torchmil_job as job
from ctmil.runtime.files import write_json

PEERS = ("plain", "torchmil")
_RATES, _EPOCHS = (5e-5, 2e-4, 1e-3), (5, 15, 30)


def peer_figures(run: Path, peer: str, row: dict[str, object], seed: int) -> dict[str, float]:
    """The plain baseline needs slice labels and has one seed. torchmil takes scan labels."""
    by_slice, saved = "slice" in job.read_table(row["labels"]), run.with_suffix(".json")
    partly = row.get("train_masks", row.get("masks")) != row.get("masks")
    if "within" in row or partly or by_slice != (peer == "plain"):
        return {}
    if not saved.exists():
        run.parent.mkdir(parents=True, exist_ok=True)
        write_json(saved, _plain(row) if by_slice else _torchmil(row, run.parent, seed))
    return json.loads(saved.read_bytes())


def slice_features(row: dict[str, object], out: Path) -> list[torch.Tensor]:
    if not (saved := out / f"{row['scans'].parent.name}-resnet50.pt").exists():
        bags = job.extract(row["scans"], job.read_table(row["labels"]), "resnet50.a1_in1k")
        torch.save([bag.half() for bag in bags], saved)
    return [bag.float() for bag in torch.load(saved)]


def _plain(row: dict[str, object]) -> dict[str, float]:
    cohort = row["labels"].parent.name
    options = ["--masks", row["masks"], *["--learn-masks"] * ("train_masks" in row)]
    options += {"ct-ich": ["--mirror"], "lung-tumour": ["--mirror", "--rescale"]}.get(cohort, [])
    command = ["-m", "benchmarks.plain_job", row["scans"], row["labels"], row["label"], *options]
    printed = subprocess.check_output([sys.executable, *command], text=True)
    auroc, peak = map(float, re.findall(r"\d+\.\d+", printed))
    # It counts a positive slice without a mask as a miss, and most of CT-ICH's have none.
    return {"slice AUROC": auroc} | (
        {} if cohort == "ct-ich" else {"peak on the lesion": peak / 100}
    )


def _torchmil(row: dict[str, object], out: Path, seed: int) -> dict[str, float]:
    """It trains ABMIL for each class against the rest."""
    table, bags = job.read_table(row["labels"]), slice_features(row, out)
    classes, folds = pd.get_dummies(table[row["label"]]), table["fold"].to_numpy()
    truths = classes.to_numpy(int).T[-1 if classes.shape[1] == 2 else 0 :]
    torch.manual_seed(seed)
    aurocs = [roc_auc_score(truth, _searched(bags, truth, folds)) for truth in truths]
    return {"scan AUROC": float(np.mean(aurocs))}


def _searched(bags: list[torch.Tensor], truth: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Each fold's learning rate and epochs are those that do best on the next fold."""
    logits, numbers = np.zeros(len(bags)), np.unique(folds)
    for fold, inner in zip(numbers, np.roll(numbers, -1), strict=True):
        merits = {
            (rate, epoch): roc_auc_score(
                truth[folds == inner], job.score(model, bags, folds == inner)
            )
            for rate in _RATES
            for epoch, model in enumerate(
                job.learn(bags, truth, ~np.isin(folds, [fold, inner]), rate, max(_EPOCHS)), 1
            )
            if epoch in _EPOCHS
        }
        *_, model = job.learn(bags, truth, folds != fold, *max(merits, key=merits.get))
        logits[folds == fold] = job.score(model, bags, folds == fold)
    return logits
