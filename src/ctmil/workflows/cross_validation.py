"""Nested cross-validation. Nothing about an outer fold reaches the networks that score it."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ctmil.cohort import Case, Cohort, stratified_folds
from ctmil.config.inputs import Target
from ctmil.errors import InputError, nearest
from ctmil.evaluation.novelty import usual_ranges
from ctmil.model import Description, Fold, Member, Model, Opinion, Prediction
from ctmil.networks import Encoder
from ctmil.preprocessing.placement import Grid
from ctmil.runtime.device import seeded
from ctmil.runtime.progress import bar, say
from ctmil.training.lesson import Lesson, prepare_lesson
from ctmil.training.loop import History
from ctmil.training.mil import train_member
from ctmil.workflows.calibrate import calibrate_fold
from ctmil.workflows.job import Job, describe_plan
from ctmil.workflows.pretrain import pretrain_in_fold


@dataclass(frozen=True)
class CrossValidated:
    model: Model
    predictions: dict[Case, Prediction]
    """Each from the fold that never saw that patient."""
    histories: dict[int, list[History]]
    """By fold and member."""
    epoch_seconds: float
    pretrained_on: list[str]
    """The scored scans that the encoder saw in pre-training."""


def cross_validate(job: Job, label_columns: Sequence[Target]) -> CrossValidated:
    settings, cohort, runtime = job.settings, job.cohort, job.store.runtime
    numbers = _scored_folds(cohort, settings.validation.test_fold)
    pretrained_on = _refuse_seen_scans(job, numbers)
    description = _describe(job, label_columns)
    say(describe_plan(settings))
    lesson = None
    folds, members, encoders = list[Fold](), list[list[Member]](), list[Encoder]()
    predictions, histories, seconds = {}, {}, 0.0
    for number in numbers:
        training = [case for case in cohort.cases if case.fold != number]
        position = list(cohort.fold_names).index(number)
        if settings.pretraining.steps:
            lesson = _lesson(job, description, pretrain_in_fold(job, training))
        lesson = lesson or _lesson(job, description, job.start.encoder)
        title = f"Fold {len(folds) + 1} of {len(numbers)}"
        started = time.perf_counter()
        trained, histories[number], opinions = _train_fold(lesson, training, position, title)
        seconds += time.perf_counter() - started
        encoders += [e for e in dict.fromkeys(m.encoder for m in trained) if e not in encoders]
        uses = tuple(encoders.index(member.encoder) for member in trained)
        folds.append(calibrate_fold(number, uses, opinions, description))
        members.append(trained)
        alone = Model(description.model_copy(update={"folds": (folds[-1],)}), [trained], runtime)
        for case in cohort.cases:
            if case.fold == number:
                placement = lesson.inputs[case].placement
                predictions[case] = alone.predict_encoded(partial(lesson.maps, case), placement)
    epochs = sum(len(history) for of_fold in histories.values() for history in of_fold)
    return CrossValidated(
        Model(description.model_copy(update={"folds": tuple(folds)}), members, runtime),
        {case: predictions[case] for case in cohort.cases if case in predictions},
        histories,
        seconds / epochs,
        pretrained_on,
    )


def _train_fold(
    lesson: Lesson, cases: Sequence[Case], position: int, title: str
) -> tuple[list[Member], list[History], dict[Case, Opinion]]:
    """The members, and what each makes of the inner fold that it left out."""
    seed, validation = lesson.settings.seed, lesson.settings.validation
    labels = np.stack([case.labels for case in cases])
    inner = stratified_folds([case.patient for case in cases], labels, validation.inner_folds, seed)

    def classes_in(split: int) -> int:
        return sum(int((labels[inner == split] == value).any(axis=0).sum()) for value in (0, 1))

    # A rare class does not reach every inner fold, so those that have it come first.
    splits = sorted(np.unique(inner).tolist(), key=classes_in, reverse=True)[: validation.members]
    members, histories, opinions = [], [], {}
    with bar(title, len(splits)) as advance:
        for split in splits:
            kept = [case for case, part in zip(cases, inner, strict=True) if part != split]
            left_out = [case for case, part in zip(cases, inner, strict=True) if part == split]
            with seeded(seed, position, split) as rng:
                member, history = train_member(lesson, kept, left_out, rng, advance)
            members.append(member)
            histories.append(history)
            for case in left_out:
                maps = lesson.maps(case, member.encoder)
                opinions[case] = member.examine(maps, lesson.slice_labelled, lesson.runtime)
    return members, histories, opinions


def _lesson(job: Job, model: Description, encoder: Encoder) -> Lesson:
    return prepare_lesson(
        job.settings, job.store, job.cohort.cases, model.targets, model.slice_labelled, encoder
    )


def _describe(job: Job, label_columns: Sequence[Target]) -> Description:
    settings, cohort = job.settings, job.cohort
    slice_labelled = np.zeros(len(cohort.outputs), bool)
    for case in cohort.cases:
        if case.slice_labels is not None:
            slice_labelled |= ~np.isnan(case.slice_labels).all(axis=0)
    series = settings.reading.series
    scans = [case.summary for case in cohort.cases]
    if settings.validation.test_fold is not None:
        (test,) = _scored_folds(cohort, settings.validation.test_fold)
        scans = [case.summary for case in cohort.cases if case.fold != test]
    return Description(
        preset=settings.preset,
        series=None if re.fullmatch(r"\d+(\.\d+){2,}", (series or "").strip()) else series,
        preprocessing=job.store.recipe,
        # A saved model holds its weights, and a path would only tell of the user's machine.
        trunk=settings.trunk.model_copy(update={"weights": "saved"}),
        network=settings.network,
        grid=_grid(job),
        label_columns=tuple(label_columns),
        task=settings.task,
        targets=cohort.targets,
        slice_labelled=tuple(slice_labelled.tolist()),
        seen_scans=tuple(sorted({scan.content_hash for scan in scans} | job.start.seen_scans)),
        usual=dict(usual_ranges(scans, job.store.recipe.windows)),
        anatomies=tuple(sorted({scan.anatomy for scan in scans})),
        folds=(),
    )


def _grid(job: Job) -> Grid:
    if job.settings.network.pooling != "detector":
        return job.start.encoder.locate_cells()
    # Planted masks teach the detector to answer for the pixels under each cell.
    step = 1 / (2 * job.start.encoder.map_shape[0])
    return Grid(step / 2, step)


def _scored_folds(cohort: Cohort, test_fold: str | None) -> list[int]:
    if test_fold is None:
        return list(cohort.fold_names)
    by_name = {name.casefold(): number for number, name in cohort.fold_names.items()}
    if test_fold.casefold() not in by_name:
        raise InputError(
            f"validation.test_fold: there is no fold {test_fold!r}. {nearest(test_fold, by_name)}"
        )
    return [by_name[test_fold.casefold()]]


def _refuse_seen_scans(job: Job, numbers: Sequence[int]) -> list[str]:
    cases = job.cohort.cases
    patients = {case.patient for case in cases if case.summary.content_hash in job.start.seen_scans}
    seen = [case.name for case in cases if case.patient in patients and case.fold in numbers]
    if seen and not job.settings.trunk.allow_seen_scans:
        raise InputError(
            f"{job.settings.trunk.weights}: this encoder has seen the patients of {len(seen)} "
            f"scans that would be scored as held out (such as {seen[0]}). Pre-train inside each "
            "fold with --set pretraining.steps=N, or accept the leak, which the results will "
            "record, with --set trunk.allow_seen_scans=true."
        )
    return seen
