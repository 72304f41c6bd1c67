"""The default method is built, fitted and described here."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctmil.cohort import Case
from ctmil.config.settings import USUAL_EPOCHS, Settings, Training
from ctmil.methods.dense.detector import Detector
from ctmil.methods.dense.objective import DenseObjective, clear_rows
from ctmil.methods.dense.settings import DenseArchitecture
from ctmil.methods.dense.spotter import CELL_SIDE, Spotter
from ctmil.methods.dense.spotting import SpotterObjective, train_spotter
from ctmil.methods.dense.views import Canvases, LesionCells, WithLesions
from ctmil.methods.method import Encoding, Method
from ctmil.networks import Encoder
from ctmil.preprocessing.crop import Grid
from ctmil.runtime.tensors import on_cpu
from ctmil.tasks import Tasks
from ctmil.training.member import Member
from ctmil.training.objective import TrainingData
from ctmil.training.sources import BagSource
from ctmil.training.trainer import Trainer
from ctmil.wording import counted

_DEFAULT_WIDTH = 64
_SPOTTER_STEPS = (400, 1500)
_PLANTED_SLICES = 2500


class DenseMethod(Method):
    """Each member has a detector on the trunk's maps, and may have a spotter and an overview."""

    architecture_type = DenseArchitecture
    architecture: DenseArchitecture

    @classmethod
    def resolve(cls, settings: Settings, cases: Sequence[Case]) -> dict[str, Any]:
        training, slices = settings.training, sum(case.summary.shape[0] for case in cases)
        planted = training.planted_per_scan
        if planted is None:
            planted = math.ceil(min(slices, _PLANTED_SLICES) / len(cases))
        if not (planted and settings.network.spotter):
            return {"training.planted_per_scan": planted, "network.spotter": False}
        # A run that is cut short, or of small images, is a trial, and should be over soon.
        shortened = (training.epochs or USUAL_EPOCHS) / USUAL_EPOCHS
        effort = min(1, shortened, (settings.preprocessing.size / 256) ** 3)
        steps = training.spotter_steps or math.ceil(effort * np.clip(slices, *_SPOTTER_STEPS))
        return {"training.planted_per_scan": planted, "training.spotter_steps": steps}

    def build(self, encoder: Encoder, outputs: int) -> Detector:
        shape, fine = self.architecture, encoder.fine_features
        spotter = Spotter(encoder.channels).requires_grad_(False) if shape.spotter else None
        width = shape.width or _DEFAULT_WIDTH
        return Detector(encoder.features - 4 * fine, fine, outputs, width, spotter)

    def locate_cells(self, encoder: Encoder) -> Grid:
        """Planted masks teach the detector to answer for the pixels under each cell."""
        step = 1 / (2 * encoder.map_shape[0])
        if self.architecture.spotter:
            step = CELL_SIDE / encoder.size
        return Grid(step / 2, step)

    def prepare(self, source: BagSource, settings: Training) -> None:
        super().prepare(source, settings)
        if lesions := _lesions(source, settings):
            source.inputs(lesions.source)
            source.images(lesions)
            if self.architecture.spotter:
                source.images(lesions.source.source)
                source.images()

    def fit(self, member: Member, data: TrainingData, trainer: Trainer) -> None:
        detector, lesions = member.network, _lesions(data.source, trainer.settings)
        assert isinstance(detector, Detector)
        self.standardise(member, data)
        if lesions and (spotter := detector.spotter):
            canvases, tasks = lesions.source.source, member.tasks
            weights = trainer.once(lambda: _fit_spotter(spotter, canvases, tasks, data, trainer))
            spotter.load_state_dict(weights)
        objective = DenseObjective(member, data, trainer.settings, trainer.rng, lesions)
        trainer.fit(objective, 1 / 2 if detector.spotter else 1)

        def summarise(case: Case) -> Tensor:
            return detector.summarise(data.source.load(case).features(member.encoder)).cpu()

        if self.architecture.overview:
            labels = torch.from_numpy(np.stack([case.labels for case in data.training]))
            summaries = torch.stack(trainer.map(summarise, data.training))
            detector.fit_overview(summaries.double(), labels.double())

    def objective(self, member: Member, data: TrainingData, trainer: Trainer) -> DenseObjective:
        return DenseObjective(member, data, trainer.settings, trainer.rng, None)

    def describe_network(self, encoding: Encoding) -> str:
        sentences = [
            f"{encoding.clause}. From its finer feature maps and local histograms of grey values, "
            "a two-layer convolutional network gave a logit for each position.",
            self.architecture.spotter
            * "To these were added the logits of a small convolutional network on the pixels, "
            "trained only to outline synthetic lesions in training slices.",
            "Positions were pooled by log-sum-exp within slices, and a scan's logit was the mean "
            "of its three highest slices'.",
            self.architecture.overview
            * "A ridge regression on a summary of the scan's features was added, with a weight "
            "chosen in inner validation.",
            encoding.smoothed * "Slice scores were blended with their neighbours'.",
        ]
        return " ".join(filter(None, sentences))

    def describe_training(self, settings: Training) -> str:
        sentences = [
            "Where a scan had no slice labels, all its slices counted as negative if it was "
            f"negative, and its highest-scoring {settings.positive_share:.0%} as positive if not; "
            "its three highest slices had extra weight.",
            bool(settings.planted_per_scan)
            * "The two-layer network also learned to outline synthetic lesions.",
            self.architecture.overview
            * "The summary was each feature's mean and its deviation between the slices.",
        ]
        return " ".join(filter(None, sentences))

    def describe_plan(self, settings: Training) -> list[str]:
        planted, steps = settings.planted_per_scan, settings.spotter_steps or 0
        parts = [f"{planted} planted lesions a scan"] * bool(planted)
        return parts + [f"{counted(steps, 'step')} for the spotter"] * self.architecture.spotter


def _lesions(source: BagSource, settings: Training) -> LesionCells | None:
    if not settings.planted_per_scan:
        return None
    cells = tuple(2 * count for count in source.encoder.map_shape)
    return LesionCells(WithLesions(Canvases(settings.planted_per_scan)), cells)


def _fit_spotter(
    spotter: Spotter, canvases: Canvases, tasks: Tasks, data: TrainingData, trainer: Trainer
) -> dict[str, Tensor]:
    stored, store = data.source.images(canvases), data.source.store
    slices = {case: canvases.slices(case) for case in data.training}
    rows = [(stored[case], row) for case, row in clear_rows(slices, tasks, whole_scans=True)]
    rng = np.random.default_rng([0, *trainer.seed_keys])
    objective = SpotterObjective(spotter, rows, store.recipe.windows, store.runtime, rng)
    steps = trainer.settings.spotter_steps or 1
    train_spotter(objective, steps, lambda share: trainer.advance(share / 2))
    return on_cpu(spotter.state_dict())
