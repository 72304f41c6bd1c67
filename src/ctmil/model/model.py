"""The ensemble of the folds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ctmil.config.loading import Changes, changed, load_window
from ctmil.config.settings import Settings
from ctmil.model import storage
from ctmil.model.description import Calibration, Description, smooth
from ctmil.model.member import Member, Opinion, encode
from ctmil.model.prediction import Finding, Prediction
from ctmil.networks import Encoder
from ctmil.networks.lstm import spread_windows
from ctmil.preprocessing.placement import Placement
from ctmil.preprocessing.prepare import Prepared, Recipe
from ctmil.runtime.device import Runtime
from ctmil.scans import Scan, read_scan


@dataclass(frozen=True)
class Model:
    """Its probability is the mean of the folds' probabilities, and its threshold likewise."""

    description: Description = field(repr=False)
    members: Sequence[Sequence[Member]] = field(repr=False)
    """By fold, in the order of `description.folds`."""
    runtime: Runtime

    def predict(self, scan: Scan | Path | str, *, window: str | None = None) -> Prediction:
        """`window` is that of the 8-bit images, when the scan is not of the training kind."""
        if not isinstance(scan, Scan):
            scan = read_scan(scan, series=self.description.series)
        return self.predict_prepared(self.recipe(window).prepare(scan))

    def recipe(self, window: str | None = None) -> Recipe:
        recipe = self.description.preprocessing
        return recipe if window is None else recipe.given(load_window(window))

    def predict_prepared(self, prepared: Prepared) -> Prediction:
        images = torch.from_numpy(prepared.images)
        maps_from = partial(encode, images=images, runtime=self.runtime)
        return self.predict_encoded(maps_from, prepared.placement)

    def predict_encoded(
        self, maps_from: Callable[[Encoder], Tensor], placement: Placement
    ) -> Prediction:
        encoder, maps = None, torch.empty(0)
        opinions: list[list[Opinion]] = []
        for members in self.members:
            opinions.append([])
            for member in members:
                if member.encoder is not encoder:
                    encoder, maps = member.encoder, maps_from(member.encoder)
                opinions[-1].append(
                    member.examine(maps, self.description.slice_labelled, self.runtime)
                )
        by_fold = [_mean(members) for members in opinions]
        return Prediction(self._findings(by_fold), placement, self.description.grid)

    def save(self, folder: Path | str) -> None:
        storage.write_model(Path(folder), self.description, self.members)

    def _findings(self, by_fold: Sequence[Opinion]) -> dict[str, Finding]:
        folds = self.description.folds
        pairs = list(zip(folds, by_fold, strict=True))
        scan = np.mean([fold.scan_probabilities(o) for fold, o in pairs], axis=0)
        slices = np.mean([fold.slice_probabilities(o) for fold, o in pairs], axis=0)
        scan_decisions = _joint([fold.scans for fold in folds]).decide(scan)
        slice_decisions = _joint([fold.slices for fold in folds]).decide(slices)
        overall = _mean(by_fold)
        # Attention says only which slices stand out; the scan's probability says how much it means.
        salience = smooth(overall.salience, 0.25 * self.description.network.smooth_slices)
        shares = scan * np.exp(salience - salience.max(axis=0), dtype=np.float64)
        weights = torch.from_numpy(overall.weights).sum(dim=1)
        slice_weights = spread_windows(weights, len(slices)).numpy()
        return {
            name: Finding(
                probability=float(scan[output]),
                predicted=bool(scan_decisions[output]),
                slice_scores=(slices if labelled else shares)[:, output],
                slices_predicted=slice_decisions[:, output] if labelled else None,
                weights=overall.weights[..., output],
                slice_weights=slice_weights[:, output],
                heat=overall.heat[..., output],
            )
            for output, (name, labelled) in enumerate(
                zip(self.description.outputs, self.description.slice_labelled, strict=True)
            )
        }


def load(run: Path | str, *, set: Changes = ()) -> Model:
    """Opens a run, or a copy of its `model` folder, offline. `set` takes `hardware` settings."""
    runtime = Runtime.choose(changed(Settings(), set, only=["hardware"]).hardware)
    description, members = storage.read_model(Path(run), runtime.device)
    return Model(description, members, runtime)


def _mean(opinions: Sequence[Opinion]) -> Opinion:
    parts = zip(*(vars(opinion).values() for opinion in opinions), strict=True)
    return Opinion(*(np.mean(arrays, axis=0) for arrays in parts))


def _joint(calibrations: Sequence[Calibration]) -> Calibration:
    thresholds = np.mean([calibration.thresholds for calibration in calibrations], axis=0)
    return calibrations[0].model_copy(update={"thresholds": tuple(thresholds.tolist())})
