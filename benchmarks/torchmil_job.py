"""A cohort as a torchmil user would run it: frozen timm features of whole slices, then ABMIL.

It imports nothing of ctmil's. As a script, on CT-ICH: python torchmil_job.py SCANS LABELS TRUNK
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

_EPOCHS, _LEARNING_RATE = 15, 2e-4


def read_table(labels: Path) -> pd.DataFrame:
    return pd.read_csv(labels, dtype={"scan": str})


@torch.no_grad()
def extract(scans: Path, table: pd.DataFrame, trunk: str) -> list[torch.Tensor]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network, bags = timm.create_model(trunk, True, num_classes=0).eval().to(device), []
    mean, deviation = (
        torch.tensor(network.pretrained_cfg[k])[:, None, None] for k in ("mean", "std")
    )
    for name in table["scan"]:
        files = sorted((scans / name).rglob("*.*"), key=lambda file: int(file.stem))
        slices = [Image.open(f).convert("L").resize((256, 256), Image.BILINEAR) for f in files]
        images = (torch.from_numpy(np.stack(slices))[:, None] / 255 - mean) / deviation
        bags.append(torch.cat([network(batch.to(device)).cpu() for batch in images.split(16)]))
    return bags


def learn(
    bags: list[torch.Tensor], truth: np.ndarray, chosen: np.ndarray, rate: float, epochs: int
) -> Iterator[torch.nn.Module]:
    """Yields the model after each epoch on the chosen bags."""
    from torchmil.models import ABMIL

    model, labels, training = ABMIL(bags[0].shape[1:]), torch.tensor(truth), np.flatnonzero(chosen)
    optimiser = torch.optim.Adam(model.parameters(), rate)
    for _ in range(epochs):
        for index in training[torch.randperm(len(training))]:
            _, losses = model.compute_loss(labels[index, None], bags[index][None])
            optimiser.zero_grad()
            sum(losses.values()).backward()
            optimiser.step()
        yield model


@torch.no_grad()
def score(model: torch.nn.Module, bags: list[torch.Tensor], chosen: np.ndarray) -> list[float]:
    return [model(bags[index][None]).item() for index in np.flatnonzero(chosen)]


if __name__ == "__main__":
    table = read_table(Path(sys.argv[2]))
    bags, truth = extract(Path(sys.argv[1]), table, sys.argv[3]), table["hemorrhage"].to_numpy()
    logits, folds = np.zeros(len(bags)), table["fold"].to_numpy()
    for fold in np.unique(folds):
        *_, model = learn(bags, truth, folds != fold, _LEARNING_RATE, _EPOCHS)
        logits[folds == fold] = score(model, bags, folds == fold)
    print(f"Scan AUROC {roc_auc_score(truth, logits):.3f}")
