"""Nothing about an outer fold reaches the networks that score it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from ctmil.cohort import Case
from ctmil.methods.pcrl.fitting import pretrain_in_fold
from ctmil.model import Model, Prediction
from ctmil.model.config import FoldConfig
from ctmil.model.patients import by_scan, in_order, scans_of
from ctmil.runtime.tensors import Saved
from ctmil.training.checkpoint import Checkpoints, History
from ctmil.training.sources import BagSource
from ctmil.validation.calibration import calibrate_fold
from ctmil.validation.experiment import Experiment
from ctmil.validation.members import Fitted, plan_jobs
from ctmil.validation.splits import Fold, Split


@dataclass(frozen=True)
class CrossValidated:
    model: Model
    predictions: dict[Case, Prediction]
    """Each is from the fold that never saw that patient."""
    histories: dict[int, list[History]]
    """They are by fold and member."""
    epoch_seconds: float
    validation: dict[int, dict[Case, NDArray[np.float64]]]
    """By fold, a training scan has these probabilities from the member that left it out."""

    def record(self) -> Saved:
        """With the saved model, it holds all that `reopen` needs."""
        tensors = {
            str(number): torch.from_numpy(np.stack(list(own.values())))
            for number, own in self.validation.items()
        }
        return Saved(tensors, [list(self.histories.items()), self.epoch_seconds])

    @classmethod
    def reopen(cls, experiment: Experiment, model: Model, record: Saved) -> Self:
        """Scores the held-out scans of a finished run again, under the present threshold."""
        histories, epoch_seconds = record.details
        model = model.with_threshold(experiment.settings.threshold)
        validation = {
            fold.number: dict(
                zip(_validated(fold), record.tensors[str(fold.number)].numpy().copy(), strict=True)
            )
            for fold in experiment.folds
        }
        predictions = _predict_held_out(experiment, model)
        return cls(model, predictions, dict(histories), epoch_seconds, validation)


def cross_validate(experiment: Experiment, checkpoints: Checkpoints) -> CrossValidated:
    sources = {fold: _source_for(fold, experiment, checkpoints) for fold in experiment.folds}
    jobs = plan_jobs(experiment, sources)
    learned = experiment.source.executor.map_members(
        lambda job, advance: job.run(checkpoints, advance), jobs
    )
    by_split: dict[Split, Fitted] = {}
    for job in jobs:
        by_split |= zip(job.splits, job.restore(learned.pop(0)), strict=True)
    fitted = {fold: [by_split[split] for split in fold.splits] for fold in experiment.folds}
    model = _calibrated(experiment, fitted)
    everyone = [one for members in fitted.values() for one in members]
    return CrossValidated(
        model,
        _predict_held_out(experiment, model, sources),
        {fold.number: [one.history for one in members] for fold, members in fitted.items()},
        sum(one.seconds for one in everyone) / sum(len(one.history) for one in everyone),
        {
            config.number: _probabilities(config, members)
            for config, members in zip(model.config.folds, fitted.values(), strict=True)
        },
    )


def _predict_held_out(
    experiment: Experiment, model: Model, sources: Mapping[Fold, BagSource] | None = None
) -> dict[Case, Prediction]:
    """Scores each scan by the fold that never saw it. `sources` are those of training, if any."""
    routes: dict[Case, tuple[Model, BagSource]] = {}
    for fold in experiment.folds:
        part = model.of_fold(fold.number)
        source = (sources or {}).get(fold)
        source = source or experiment.source.with_encoder(part.encoders[0], fold.held_out)
        source.inputs()
        routes |= dict.fromkeys(fold.held_out, (part, source))

    def predict(case: Case) -> list[Prediction]:
        part, source = routes[case]
        return by_scan(case, part.predict_bag(source.load(case)), source.store)

    found = experiment.source.executor.map_for_writing(predict, list(routes))
    return in_order(experiment.cohort.cases, found.items())


def _validated(fold: Fold) -> list[Case]:
    return [scan for split in fold.splits for case in split.validation for scan in scans_of(case)]


def _probabilities(config: FoldConfig, members: list[Fitted]) -> dict[Case, NDArray[np.float64]]:
    return {
        scan: config.scans.probabilities(config.scan_blend.scan_logits(logits)).numpy()
        for member in members
        for case, logits in member.validation.items()
        for scan in scans_of(case)
    }


def _source_for(fold: Fold, experiment: Experiment, checkpoints: Checkpoints) -> BagSource:
    """All folds share one source, unless each pre-trains an encoder on its own patients."""
    source, settings = experiment.source, experiment.settings
    if settings.pretraining.steps:
        name = f"encoder-{fold.number}"
        encoder = pretrain_in_fold(source, fold.training, settings, checkpoints, name)
        source = source.with_encoder(encoder, source.cases)
    experiment.method.prepare(source, settings.training)
    return source


def _calibrated(experiment: Experiment, fitted: Mapping[Fold, list[Fitted]]) -> Model:
    members = [[one.member for one in of_fold] for of_fold in fitted.values()]
    encoders = list(dict.fromkeys(member.encoder for of_fold in members for member in of_fold))
    folds = tuple(
        calibrate_fold(
            fold,
            of_fold[0].member.tasks,
            {case: logits for one in of_fold for case, logits in one.validation.items()},
            tuple(encoders.index(one.member.encoder) for one in of_fold),
            experiment.config.smooth_slices,
        )
        for fold, of_fold in fitted.items()
    )
    outcome = {"folds": folds, "trunk_response": encoders[0].own_response()}
    config = experiment.config.model_copy(update=outcome).with_threshold(
        experiment.settings.threshold
    )
    return Model(config, members, experiment.source.store.runtime)
