"""The settings are resolved once, against the cohort, before any network learns."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from torch import nn

from ctmil.cohort import Cohort, words
from ctmil.config.inputs import Target
from ctmil.config.loading import changed
from ctmil.config.settings import EMBEDDINGS, Settings
from ctmil.errors import InputError
from ctmil.evaluation.novelty import usual_ranges
from ctmil.methods import method_named
from ctmil.methods.method import Method
from ctmil.model.config import ModelConfig, TrunkConfig
from ctmil.model.patients import PatientStore, join_patients, scans_of
from ctmil.validation import Experiment, Fold, locked_test_fold, make_folds
from ctmil.wording import counted
from ctmil.workflows.starting import Start, open_source


def plan_experiment(
    settings: Settings,
    given: Collection[str],
    cohort: Cohort,
    label_columns: Sequence[Target],
    own: nn.Module | None = None,
) -> Experiment:
    """`given` are the keys that the user set, and `own` is the user's trunk."""
    start = open_source(settings, given, cohort, own)
    settings, frozen = start.settings, start.settings.trunk.frozen
    kind, validation = method_named(settings.network.pooling), settings.validation
    standardise = frozen if settings.network.standardise is None else settings.network.standardise
    resolved = {
        "network.standardise": standardise,
        "validation.members": validation.members or (validation.inner_folds if frozen else 1),
        "validation.inner_folds": validation.inner_parts,
        "validation.test_fold": validation.test_fold or locked_test_fold(cohort),
    }
    source = start.source
    if cohort.by_patient:
        store = PatientStore(**vars(source.store))
        source = replace(source, cases=join_patients(cohort.cases), store=store)
    settings = changed(settings, resolved | kind.resolve(settings, source.cases))
    folds = make_folds(replace(cohort, cases=tuple(source.cases)), settings)
    if len({fold.epochs for fold in folds}) == 1:
        settings = changed(settings, {"training.epochs": folds[0].epochs})
    method = kind(settings.network.model_dump())
    config = _model_config(settings, cohort, folds, label_columns, method, start)
    pretrained_on = _refuse_seen_scans(settings, cohort, folds, start)
    return Experiment(settings, cohort, method, source, folds, config, pretrained_on)


def describe_plan(experiment: Experiment) -> str:
    settings, trunk = experiment.settings, experiment.settings.trunk
    epochs = [fold.epochs for fold in experiment.folds]
    parts = [
        f"{'frozen' if trunk.frozen else 'fine-tuned'} {trunk.name}",
        f"{settings.preprocessing.size} pixels",
        f"pooling by {settings.network.pooling}",
        f"{counted(len(experiment.folds[0].splits), 'network')} a fold",
        f"{min(epochs)} to " * (min(epochs) < max(epochs)) + counted(max(epochs), "epoch"),
        *experiment.method.describe_plan(settings.training),
    ]
    if trunk.name == EMBEDDINGS:
        parts[:2] = [EMBEDDINGS]
    return f"Plan ({settings.preset}): {', '.join(parts)}."


def _model_config(
    settings: Settings,
    cohort: Cohort,
    folds: Sequence[Fold],
    label_columns: Sequence[Target],
    method: Method,
    start: Start,
) -> ModelConfig:
    series, recipe = settings.reading.series, start.source.store.recipe
    learned_from = {case for fold in folds for case in fold.training}
    scans = [scan.summary for case in learned_from for scan in scans_of(case)]
    return ModelConfig(
        preset=settings.preset,
        series=None if re.fullmatch(r"\d+(\.\d+){2,}", (series or "").strip()) else series,
        preprocessing=recipe,
        trunk=TrunkConfig(**settings.trunk.model_dump(include=set(TrunkConfig.model_fields))),
        trunk_blueprint=start.source.encoder.blueprint,
        method=settings.network.pooling,
        architecture=method.architecture.model_dump(),
        smooth_slices=settings.network.smooth_slices,
        grid=method.locate_cells(start.source.encoder),
        label_columns=tuple(label_columns),
        task=settings.task,
        targets=cohort.targets,
        backgrounds=tuple(
            words.background(target.classes) if len(target.classes) > 2 else None
            for target in cohort.targets
        ),
        seen_scans=tuple(sorted({scan.input_hash for scan in scans} | start.seen_scans)),
        usual=dict(sorted(usual_ranges(scans, recipe.windows).items())),
        anatomies=tuple(sorted({scan.anatomy for scan in scans})),
        embedding_shape=cohort.embedding_shape,
        by_patient=cohort.by_patient,
        ensemble=settings.validation.ensemble,
    )


def _refuse_seen_scans(
    settings: Settings, cohort: Cohort, folds: Sequence[Fold], start: Start
) -> list[str]:
    """Returns the scored scans whose patients the encoder has seen, if the user allows any."""
    patients = {c.patient for c in cohort.cases if c.summary.content_hash in start.seen_scans}
    seen = [case.name for fold in folds for case in fold.held_out if case.patient in patients]
    if seen and not settings.trunk.allow_seen_scans:
        raise InputError(
            f"{settings.trunk.weights}: this encoder has seen the patients of {len(seen)} "
            f"scans that would be scored as held out (such as {seen[0]}). Pre-train inside each "
            "fold with --set pretraining.steps=N, or accept the leak, which the results will "
            "record, with --set trunk.allow_seen_scans=true."
        )
    return seen
