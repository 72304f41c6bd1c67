"""A model is the ensemble of the folds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from ctmil.cohort import Case
from ctmil.config.loading import Changes, changed, load_window
from ctmil.config.settings import Settings
from ctmil.errors import InputError
from ctmil.model import storage
from ctmil.model.config import ModelConfig
from ctmil.model.ensemble import EnsembleOutput, combine
from ctmil.model.patients import PatientStore, by_scan, in_order, join_patients, split_prediction
from ctmil.model.prediction import Finding, Prediction
from ctmil.networks import Encoder
from ctmil.preprocessing.crop import CropTransform
from ctmil.preprocessing.prepare import Recipe
from ctmil.runtime.device import Runtime
from ctmil.runtime.executor import map_scans
from ctmil.scans import Scan, read_scan
from ctmil.scans.embeddings import read_embeddings
from ctmil.training.member import Bag, Member, score_members
from ctmil.training.store import Store, Stored


@dataclass(frozen=True)
class Model:
    """Its probability is the mean of the folds' probabilities, and its threshold likewise."""

    config: ModelConfig = field(repr=False)
    members: Sequence[Sequence[Member]] = field(repr=False)
    """They are by fold, in the order of `config.folds`."""
    runtime: Runtime

    @property
    def encoders(self) -> list[Encoder]:
        """Each is listed once, however many members share it."""
        return list(dict.fromkeys(member.encoder for fold in self.members for member in fold))

    def of_fold(self, number: int) -> Model:
        """Returns the part of the model that never saw the patients of this fold."""
        at = [fold.number for fold in self.config.folds].index(number)
        config = self.config.model_copy(update={"folds": self.config.folds[at : at + 1]})
        return Model(config, self.members[at : at + 1], self.runtime)

    def for_new_scans(self) -> Model:
        """Returns the part that `predict` runs. Its members leave out different inner folds."""
        if self.config.ensemble == "all" or len(self.members) == 1:
            return self
        chosen = [own[position % len(own)] for position, own in enumerate(self.members)]
        part = replace(self, members=[[member] for member in chosen])
        folds = tuple(
            fold.model_copy(update={"encoders": (part.encoders.index(member.encoder),)})
            for fold, member in zip(self.config.folds, chosen, strict=True)
        )
        return replace(part, config=self.config.model_copy(update={"folds": folds}))

    def with_threshold(self, rule: str) -> Model:
        """Returns the model with the scans' thresholds of a rule, such as sensitivity=0.95."""
        return replace(self, config=self.config.with_threshold(rule))

    def predict(
        self,
        scan: Scan | Path | str | ArrayLike,
        *,
        window: str | None = None,
        within: ArrayLike | None = None,
    ) -> Prediction:
        """A model that was trained on embeddings takes an array, or a .npy file.

        `window` is that of the 8-bit images, when the scan is not of the training kind. `within`
        marks the organ, in the order of `Scan.pixels`, for a model trained with organ masks.
        """
        if isinstance(scan, Path | str) and Path(scan).suffix.lower() != ".npy":
            self.config.check_input(scan, None)
            scan = read_scan(scan, series=self.config.series)
        if isinstance(scan, Scan):
            if within is not None:
                self.config.preprocessing.check_within(scan.name, True)
                scan = replace(scan, organ=np.asarray(within) > 0)
            return self.predict_bag(self.bag_of_scan(scan, self.recipe(window)))
        name = scan if isinstance(scan, Path | str) else "The array"
        if self.config.embedding_shape is None:
            raise InputError(f"{name}: the model takes scans. Give a path, or a ctmil.Scan.")
        return self.predict_bag(self.bag_of_embeddings(scan, name))

    def predict_patient(self, scans: Sequence[Scan]) -> list[Prediction]:
        """Scores a patient's scans as one bag. Each result holds the patient's probability."""
        bags = [self.bag_of_scan(scan, self.recipe()) for scan in scans]
        images = [bag.images() for bag in bags]
        joint = self.predict_bag(Bag.of(torch.cat(images), bags[0].transform, self.runtime))
        parts = [(len(own), bag.transform) for own, bag in zip(images, bags, strict=True)]
        return split_prediction(joint, parts)

    def predict_cases(
        self, cases: Sequence[Case], store: Store, by_patient: bool
    ) -> dict[Case, Prediction]:
        """Scores a cohort through the cache, each scan alone or each patient's scans together."""
        store = PatientStore(**vars(store))

        def predict(read: tuple[Case, Stored]) -> list[Prediction]:
            case, stored = read
            bag = Bag.of(stored.read(), stored.transform, self.runtime)
            return by_scan(case, self.predict_bag(bag), store)

        units = join_patients(cases) if by_patient else cases
        found = map_scans(
            "Predicting", units, lambda case: (case, store.image(case)), predict, for_writing=True
        )
        return in_order(cases, zip(units, found, strict=False))

    def recipe(self, window: str | None = None) -> Recipe:
        recipe = self.config.preprocessing
        return recipe if window is None else recipe.given(load_window(window))

    def bag_of_scan(self, scan: Scan, recipe: Recipe) -> Bag:
        self.config.check_input(scan.name, None)
        prepared = recipe.prepare(scan)
        return Bag.of(torch.from_numpy(prepared.images), prepared.transform, self.runtime)

    def bag_of_embeddings(
        self, given: Path | str | ArrayLike, name: Path | str, pixels: Sequence[int] = ()
    ) -> Bag:
        """`pixels` are the rows and columns of the scan that they were made from, if known."""
        values = read_embeddings(given, name)
        _, rows, columns, features = values.shape
        self.config.check_input(name, (rows, columns, features))
        transform = CropTransform.even((rows, columns), pixels or (rows, columns))
        return Bag.of(torch.from_numpy(values), transform, self.runtime)

    def score(self, bag: Bag) -> EnsembleOutput:
        """Export traces this, so all that it reaches must take a symbolic number of slices."""
        everyone = [member for fold in self.members for member in fold]
        outputs = iter(score_members(everyone, bag, self.runtime))
        return combine(self.config, [[next(outputs) for _ in fold] for fold in self.members])

    def predict_bag(self, bag: Bag) -> Prediction:
        scores, config = self.for_new_scans().score(bag), self.config
        scan, slices = scores.probabilities.numpy(), scores.slice_scores.numpy()
        scan_rule, slice_rule = config.scan_rule, config.slice_rule
        scan_decisions, slice_decisions = scan_rule.decide(scan), slice_rule.decide(slices)
        findings = {
            name: Finding(
                probability=float(scan[output]),
                predicted=bool(scan_decisions[output]),
                threshold=scan_rule.threshold(output),
                slice_scores=slices[:, output],
                slices_predicted=slice_decisions[:, output] if labelled else None,
                slice_threshold=slice_rule.threshold(output) if labelled else None,
                weights=scores.weights.numpy()[..., output],
                slice_weights=scores.slice_weights.numpy()[:, output],
                heat=scores.heat.numpy()[..., output],
            )
            for output, (name, labelled) in enumerate(
                zip(config.outputs, config.slice_labelled, strict=True)
            )
        }
        return Prediction(findings, bag.transform, config.grid)

    def save(self, folder: Path | str) -> None:
        storage.write_model(Path(folder), self.config, self.members)


def load(run: Path | str, *, set: Changes = (), trunk: nn.Module | None = None) -> Model:
    """Opens a run, or a copy of its `model` folder, offline. `set` takes `hardware` settings.

    A model that was trained with `trunk` needs that code again, but brings its own weights.
    """
    runtime = Runtime.choose(changed(Settings(), set, only=["hardware"]).hardware)
    return Model(*storage.read_model(Path(run), runtime.device, trunk), runtime)
