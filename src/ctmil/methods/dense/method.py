"""The default method is built, fitted and described here."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctmil.cohort import Case
from ctmil.config.settings import USUAL_EPOCHS, Settings, Training
from ctmil.methods.dense.atlas import draw_atlas
from ctmil.methods.dense.detector import Detector
from ctmil.methods.dense.examples import Rows
from ctmil.methods.dense.fitting import choose_shares, fit_spotter
from ctmil.methods.dense.legacy import LegacyDetector
from ctmil.methods.dense.objective import DenseObjective
from ctmil.methods.dense.planting import KINDS
from ctmil.methods.dense.settings import DenseArchitecture
from ctmil.methods.dense.spotter import CELL_SIDE
from ctmil.methods.dense.spotting_detector import SpottingDetector
from ctmil.methods.dense.supervision import findings, training_slices
from ctmil.methods.dense.views import Canvases, LesionCells, WithLesions
from ctmil.methods.method import Encoding, Method
from ctmil.networks import Encoder
from ctmil.preprocessing.crop import Grid
from ctmil.training.member import Member
from ctmil.training.objective import TrainingData
from ctmil.training.sources import BagSource
from ctmil.training.trainer import Trainer
from ctmil.training.views import View
from ctmil.wording import counted

_DEFAULT_WIDTH = 64
_SPOTTER_STEPS = (600, 1200)
_SPOTTER_SHARE_OF_WORK = 0.75
_PLANTED_SLICES = 1250


class DenseMethod(Method):
    """Each member has a detector on the trunk's maps, and may have a spotter and an overview."""

    architecture_type = DenseArchitecture
    architecture: DenseArchitecture
    mirrored = DenseObjective.mirrored

    def __init__(self, network: Mapping[str, Any]) -> None:
        super().__init__(network)
        self._legacy = bool(network.get("legacy"))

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
        sizes = encoder.features - 4 * fine, fine, outputs, shape.width or _DEFAULT_WIDTH
        if not shape.spotter:
            return Detector(*sizes)
        return (LegacyDetector if self._legacy else SpottingDetector)(*sizes, encoder.channels)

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
                source.images(self.mirrored)
                source.images()

    def fit(self, member: Member, data: TrainingData, trainer: Trainer) -> None:
        detector, lesions = member.network, _lesions(data.source, trainer.settings)
        assert isinstance(detector, Detector)
        self.standardise(member, data)
        if lesions and isinstance(detector, SpottingDetector):
            objective = _fit_with_spotter(member, lesions, data, trainer)
            if self.architecture.atlas:
                detector.atlas.copy_(_atlas(objective, data, trainer))
        else:
            trainer.fit(DenseObjective(member, data, trainer.settings, trainer.rng, lesions))

        def summarise(seen: tuple[Case, View | None]) -> Tensor:
            return detector.summarise(data.source.load(*seen).features(member.encoder)).cpu()

        if self.architecture.overview:
            views = [None, *[self.mirrored] * trainer.settings.mirror]
            seen = [(case, view) for case in data.training for view in views]
            labels = torch.from_numpy(np.stack([case.labels for case, _ in seen]))
            detector.fit_overview(
                torch.stack(trainer.map(summarise, seen)).double(), labels.double()
            )

    def settle(self, member: Member, data: TrainingData, trainer: Trainer) -> None:
        network, runtime = member.network, data.source.store.runtime
        if not isinstance(network, SpottingDetector):
            return

        def both_logits(case: Case) -> tuple[Tensor, Tensor]:
            bag = data.source.load(case)
            (spots,) = network.read_pixels([network], bag, runtime)
            maps = bag.features(member.encoder).to(runtime.device)
            alone = network(maps, spots, member.tasks, runtime).slice_logits
            return alone.cpu(), network.pool_spots(spots).cpu()

        network.spotter_share.zero_()
        logits = dict(zip(data.validation, trainer.map(both_logits, data.validation), strict=True))
        network.spotter_share.copy_(choose_shares(network, member.tasks, logits))

    def objective(self, member: Member, data: TrainingData, trainer: Trainer) -> DenseObjective:
        return DenseObjective(member, data, trainer.settings, trainer.rng, None)

    def describe_network(self, encoding: Encoding) -> str:
        spotter, pooled = self.architecture.spotter, "the mean of its three highest slices'"
        if spotter and not self._legacy:
            pooled = "a softmax-weighted mean of its slices'"
        sentences = [
            f"{encoding.clause}. From its finer feature maps and local histograms of grey values, "
            "a two-layer convolutional network gave a logit for each position.",
            spotter * "To these were added the logits of a small U-Net on the pixels.",
            (spotter and self.architecture.atlas)
            * "So was the log of a kernel density estimate of where in the image the U-Net had "
            "found the training patients' lesions.",
            f"Positions were pooled by log-sum-exp within slices, and a scan's logit was {pooled}.",
            (spotter and not self._legacy)
            * "Each slice's logit was blended with the U-Net's own, by a share chosen in inner "
            "validation.",
            self.architecture.overview
            * "A ridge regression on a summary of the scan's features was added, with a weight "
            "chosen in inner validation.",
            encoding.smoothed * "Slice scores were blended with their neighbours'.",
        ]
        return " ".join(filter(None, sentences))

    def describe_training(self, settings: Training) -> str:
        sentences = [
            self.architecture.spotter
            * "The U-Net was trained first, with AdamW on crops: to outline synthetic lesions in "
            "training slices, and then real lesions. These were given by the training patients' "
            "outlines where there were any, and otherwise by its own peaks in positive slices.",
            "For the two-layer network, where a scan had no slice labels, all its slices counted "
            "as negative if it was negative, and its highest-scoring "
            f"{settings.positive_share:.0%} as positive if not; its three highest slices had extra "
            "weight.",
            settings.mirror
            * "In the mirror images, half of the slices were blended with a neighbour.",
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


def _fit_with_spotter(
    member: Member, lesions: LesionCells, data: TrainingData, trainer: Trainer
) -> DenseObjective:
    network = member.network
    assert isinstance(network, SpottingDetector)
    canvases = lesions.source.source

    def advance(share: float) -> None:
        trainer.advance(share * _SPOTTER_SHARE_OF_WORK)

    weights, kinds = trainer.once(lambda: fit_spotter(member, canvases, data, trainer, advance))
    network.spotter.load_state_dict(weights)
    network.is_finding.copy_(torch.from_numpy(findings(member.tasks)))
    network.confined.fill_(data.source.store.recipe.within)
    network.prefer([KINDS[kind].denser for kind in kinds])
    objective = DenseObjective(member, data, trainer.settings, trainer.rng, lesions)
    trainer.fit(objective, 1 - _SPOTTER_SHARE_OF_WORK)
    return objective


def _atlas(objective: DenseObjective, data: TrainingData, trainer: Trainer) -> Tensor:
    cases = objective.bags.cases
    slices = training_slices(cases, data.source.images(), objective.member.tasks)
    spots = [own for case in cases for own in objective.spots[case, False]]

    def maps(rows: Rows) -> Tensor:
        return torch.stack([spots[row] for row in rows])

    return draw_atlas(slices, maps, np.random.default_rng(trainer.seed_keys))
