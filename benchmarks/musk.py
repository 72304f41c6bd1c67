"""Gated attention, as a plain module, on MUSK1 and MUSK2: python -m benchmarks.musk

10 folds, 5 repeats. The features are standardised on the training bags, and the epochs are fixed.
"""

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import RepeatedStratifiedKFold
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from benchmarks.common import DATA
from ctmil.networks import GatedAttention

PUBLISHED = {"musk1": 0.900, "musk2": 0.863}
EPOCHS, BAGS_PER_STEP = 30, 8


class Classifier(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        layers = [
            layer
            for inputs, outputs in ((features, 256), (256, 128), (128, 64))
            for layer in (nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(0.25))
        ]
        self.embed = nn.Sequential(*layers)
        self.pool = GatedAttention(64, width=64)

    def forward(self, bags: list[torch.Tensor]) -> torch.Tensor:
        instances = self.embed(torch.cat(bags)).split([len(bag) for bag in bags])
        mask = pad_sequence([torch.ones(len(bag), dtype=torch.bool) for bag in bags], True)
        return self.pool(pad_sequence(instances, True), mask).logits[:, 0]


def accuracy(
    bags: list[torch.Tensor], labels: torch.Tensor, train: np.ndarray, test: np.ndarray
) -> float:
    deviation, mean = torch.std_mean(torch.cat([bags[index] for index in train]), dim=0)
    bags = [(bag - mean) / deviation for bag in bags]
    network = Classifier(len(mean))
    optimiser = torch.optim.Adam(network.parameters(), 1e-3, weight_decay=1e-4, fused=True)
    for _ in range(EPOCHS):
        for batch in torch.tensor(train)[torch.randperm(len(train))].split(BAGS_PER_STEP):
            logits = network([bags[index] for index in batch])
            optimiser.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(logits, labels[batch]).backward()
            optimiser.step()
    predicted = network.eval()([bags[index] for index in test]) > 0
    return (predicted == labels[test]).float().mean().item()


def main() -> None:
    torch.manual_seed(0)
    for name, published in PUBLISHED.items():
        groups = [rows for _, rows in pd.read_csv(DATA / "musk" / f"{name}.csv").groupby("bag")]
        bags = [torch.tensor(rows.iloc[:, 2:].to_numpy(np.float32)) for rows in groups]
        labels = torch.tensor([float(rows["label"].max()) for rows in groups])
        splits = RepeatedStratifiedKFold(n_splits=10, n_repeats=5, random_state=0)
        scores = [accuracy(bags, labels, *split) for split in splits.split(bags, labels)]
        spread = np.reshape(scores, (5, 10)).mean(axis=1).std(ddof=1)
        print(
            f"{name}: {np.mean(scores):.3f} (SD over repeats {spread:.3f}); published {published}"
        )


if __name__ == "__main__":
    main()
