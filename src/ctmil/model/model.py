"""The ensemble of the folds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from ctmil.config.loading import Changes, changed, load_window
from ctmil.config.settings import Settings
from ctmil.errors import InputError
from ctmil.model import storage
from ctmil.model.cells import even_placement
from ctmil.model.consensus import Consensus, combine
from ctmil.model.description import Description
from ctmil.model.member import Member, Opinion, encode, spot
from ctmil.model.prediction import Finding, Prediction
from ctmil.networks import Encoder
from ctmil.preprocessing.placement import Placement
from ctmil.preprocessing.prepare import Prepared, Recipe
from ctmil.runtime.device import Runtime
from ctmil.scans import Scan, read_scan
from ctmil.scans.embeddings import read_embeddings


@dataclass(frozen=True)
class Model:
    """Its probability is the mean of the folds' probabilities, and its threshold likewise."""

    description: Description = field(repr=False)
    members: Sequence[Sequence[Member]] = field(repr=False)
    """By fold, in the order of `description.folds`."""
    runtime: Runtime

    @property
    def encoders(self) -> list[Encoder]:
        """Each once, however many members share it."""
        return list(dict.fromkeys(member.encoder for fold in self.members for member in fold))

    def predict(
        self, scan: Scan | Path | str | ArrayLike, *, window: str | None = None
    ) -> Prediction:
        """A model that was trained on embeddings takes an array, or a .npy file.

        `window` is that of the 8-bit images, when the scan is not of the training kind.
        """
        if isinstance(scan, Path | str) and Path(scan).suffix.lower() != ".npy":
            self.description.check_input(scan, None)
            scan = read_scan(scan, series=self.description.series)
        if isinstance(scan, Scan):
            self.description.check_input(scan.name, None)
            return self.predict_prepared(self.recipe(window).prepare(scan))
        name = scan if isinstance(scan, Path | str) else "The array"
        if self.description.embedding_shape is None:
            raise InputError(f"{name}: the model takes scans. Give a path, or a ctmil.Scan.")
        values = read_embeddings(scan, name)
        _, rows, columns, features = values.shape
        self.description.check_input(name, (rows, columns, features))
        cells = (rows, columns)
        return self.predict_inputs(torch.from_numpy(values), even_placement(cells, cells))

    def recipe(self, window: str | None = None) -> Recipe:
        recipe = self.description.preprocessing
        return recipe if window is None else recipe.given(load_window(window))

    def predict_prepared(self, prepared: Prepared) -> Prediction:
        return self.predict_inputs(torch.from_numpy(prepared.images), prepared.placement)

    def predict_inputs(self, inputs: Tensor, placement: Placement) -> Prediction:
        """`inputs` are one scan's prepared images, or its embeddings."""
        if self.description.embedding_shape:
            return self.predict_encoded(lambda _: inputs, None, placement)
        maps_from = partial(encode, images=inputs, runtime=self.runtime)
        return self.predict_encoded(maps_from, inputs, placement)

    def predict_encoded(
        self, maps_from: Callable[[Encoder], Tensor], images: Tensor | None, placement: Placement
    ) -> Prediction:
        consensus = self.consult(maps_from, images)
        return Prediction(self._findings(consensus), placement, self.description.grid)

    def consult(self, maps_from: Callable[[Encoder], Tensor], images: Tensor | None) -> Consensus:
        """Export traces this, so all that it reaches must take a symbolic number of slices."""
        everyone, spots = [member for fold in self.members for member in fold], {}
        if images is not None and self.description.network.spotter:
            spots = dict(zip(everyone, spot(everyone, images, self.runtime).unbind(), strict=True))
        labelled, found = self.description.slice_labelled, dict[Member, Opinion]()
        for encoder, members in groupby(everyone, lambda member: member.encoder):
            maps = maps_from(encoder)
            found |= {m: m.examine(maps, labelled, self.runtime, spots.get(m)) for m in members}
        opinions = [[found[member] for member in fold] for fold in self.members]
        return combine(self.description, opinions)

    def save(self, folder: Path | str) -> None:
        storage.write_model(Path(folder), self.description, self.members)

    def _findings(self, consensus: Consensus) -> dict[str, Finding]:
        scan, slices = consensus.probabilities.numpy(), consensus.slice_scores.numpy()
        scan_decisions = self.description.scan_rule.decide(scan)
        slice_decisions = self.description.slice_rule.decide(slices)
        return {
            name: Finding(
                probability=float(scan[output]),
                predicted=bool(scan_decisions[output]),
                threshold=self.description.scan_rule.threshold(output),
                slice_threshold=self.description.slice_rule.threshold(output) if labelled else None,
                slice_scores=slices[:, output],
                slices_predicted=slice_decisions[:, output] if labelled else None,
                weights=consensus.weights.numpy()[..., output],
                slice_weights=consensus.slice_weights.numpy()[:, output],
                heat=consensus.heat.numpy()[..., output],
            )
            for output, (name, labelled) in enumerate(
                zip(self.description.outputs, self.description.slice_labelled, strict=True)
            )
        }


def load(run: Path | str, *, set: Changes = (), trunk: nn.Module | None = None) -> Model:
    """Opens a run, or a copy of its `model` folder, offline. `set` takes `hardware` settings.

    A model that was trained with `trunk` needs that code again, but brings its own weights.
    """
    runtime = Runtime.choose(changed(Settings(), set, only=["hardware"]).hardware)
    description, members = storage.read_model(Path(run), runtime.device, trunk)
    return Model(description, members, runtime)
