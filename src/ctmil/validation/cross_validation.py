"""Nothing about an outer fold reaches the networks that score it."""

from collections.abc import Mapping
from dataclasses import dataclass

from ctmil.cohort import Case
from ctmil.methods.pcrl.fitting import pretrain_in_fold
from ctmil.model import Model, Prediction
from ctmil.training.checkpoint import Checkpoints, History
from ctmil.training.sources import BagSource
from ctmil.validation.calibration import calibrate_fold
from ctmil.validation.experiment import Experiment
from ctmil.validation.members import Fitted, MemberJob
from ctmil.validation.splits import Fold


@dataclass(frozen=True)
class CrossValidated:
    model: Model
    predictions: dict[Case, Prediction]
    """Each is from the fold that never saw that patient."""
    histories: dict[int, list[History]]
    """They are by fold and member."""
    epoch_seconds: float


def cross_validate(experiment: Experiment, checkpoints: Checkpoints) -> CrossValidated:
    sources = {fold: _source_for(fold, experiment, checkpoints) for fold in experiment.folds}
    jobs = [MemberJob(experiment, sources[f], f, split) for f in sources for split in f.splits]
    learned = experiment.source.executor.map_members(
        lambda job, advance: job.run(checkpoints, advance), jobs
    )
    fitted = {fold: list[Fitted]() for fold in experiment.folds}
    for job in jobs:
        fitted[job.fold].append(job.restore(learned.pop(0)))
    model = _calibrated(experiment, fitted)
    everyone = [one for members in fitted.values() for one in members]
    return CrossValidated(
        model,
        predict_held_out(experiment, model, sources),
        {fold.number: [one.history for one in members] for fold, members in fitted.items()},
        sum(one.seconds for one in everyone) / sum(len(one.history) for one in everyone),
    )


def predict_held_out(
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

    def predict(case: Case) -> Prediction:
        part, source = routes[case]
        return part.predict_bag(source.load(case))

    cases = [case for case in experiment.cohort.cases if case in routes]
    return experiment.source.executor.map_for_writing(predict, cases)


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
    config = experiment.config.model_copy(update=outcome)
    return Model(config, members, experiment.source.store.runtime)
