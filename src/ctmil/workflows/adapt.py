"""`ctmil adapt` fits a saved model to another hospital, from a few labelled scans."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

from torch import nn

from ctmil.cohort import Case, Cohort, read_labels
from ctmil.cohort.table import TableLike
from ctmil.config.loading import changed
from ctmil.config.threshold import BALANCED
from ctmil.errors import InputError
from ctmil.evaluation.novelty import usual_ranges
from ctmil.methods import method_named
from ctmil.model import Model, Prediction
from ctmil.model.config import Adaptation
from ctmil.model.patients import PatientStore, by_scan, in_order, join_patients, scans_of
from ctmil.runtime.cache import using_cache
from ctmil.runtime.executor import once
from ctmil.runtime.files import claim, fingerprint, refuse_if_taken, write_json
from ctmil.scans.embeddings import Inputs
from ctmil.training.checkpoint import Checkpoints
from ctmil.training.sources import CachedFeatures, Embeddings
from ctmil.training.store import keep_images
from ctmil.validation import Experiment, Fold, make_folds
from ctmil.validation.adaptation import Adapted, Adapter
from ctmil.wording import counted, quoted
from ctmil.workflows.command import command
from ctmil.workflows.extras import EvaluateOptions, ReportOptions, split_extras
from ctmil.workflows.ingest.evaluation import read_evaluation_spec
from ctmil.workflows.ingest.survey import admit, cohort_fingerprint, gather
from ctmil.workflows.options import PathLike, further_tables
from ctmil.workflows.publishing.publish import publish
from ctmil.workflows.publishing.results import Results, Scored, tabulate
from ctmil.workflows.scoring import Scorer

_STEPS = 40
_TUNING = {
    "training.learning_rate": 1e-3,
    "training.attention_rate_factor": 0.1,
    "training.scans_per_step": 4,
    "training.slices_per_step": 32,
    "validation.inner_folds": 4,
}


@command(resumes=True)
@using_cache()
def adapt(
    run: PathLike,
    scans: Inputs,
    labels: TableLike,
    *,
    out: PathLike,
    calibration_only: bool = False,
    seed: int | None = None,
    fold_column: str | None = None,
    trunk: nn.Module | None = None,
    **options: Unpack[EvaluateOptions],
) -> Results:
    """Writes a new run, whose figures are cross-validated on the local patients.

    The unadapted model's results stand beside them. `calibration_only` leaves the networks alone.
    """
    folder, source = Path(out), Path(run).absolute()
    refuse_if_taken(folder)
    if folder.resolve().is_relative_to(source.resolve()):
        raise InputError(
            f"{folder} lies in the run that is to be adapted. Give --out a new folder."
        )
    extras, rest = split_extras(options, ReportOptions)
    if extras.covariates:
        raise InputError(
            "adapt fits the images alone. For covariates, train on the local patients."
        )
    scorer = Scorer.open(source, rest, trunk)
    config = scorer.model.config
    own = {"seed": seed or 0, "table.fold_column": fold_column}
    settings = changed(scorer.settings, own | {"threshold": config.threshold or BALANCED} | _TUNING)
    scorer = replace(scorer, settings=settings)
    further = further_tables(options)
    table = read_labels(labels, settings.table, targets=config.label_columns, further=further)
    keep = None if config.embedding_shape else partial(keep_images, scorer.recipe)
    with_scans = options.get("with_scans")
    cohort = gather(scans, table, settings, split=True, with_scans=with_scans, keep=keep)
    admit(cohort)
    scorer.refuse_unfit(cohort)
    _refuse_seen(scorer.model, cohort)
    job = fingerprint("adapt", scorer.fingerprint, cohort_fingerprint(cohort), calibration_only)
    with claim(folder, job):
        checkpoints = Checkpoints(folder)
        experiment = _plan(scorer, cohort)
        adapter = Adapter(scorer.model, experiment, checkpoints)
        before = _predict(adapter, dict.fromkeys(experiment.folds, scorer.model))
        unadapted = Scored(cohort, before, config, scorer.recipe, settings)
        once(lambda: tabulate(folder / "unadapted", unadapted).write())()
        extras = replace(extras, against=(str(folder / "unadapted"), *extras.against))
        spec = read_evaluation_spec(cohort, config.label_columns, settings, extras)
        by_fold, final = adapter.cross_validate(not calibration_only)
        model = _with_origin(final, cohort)
        scored = Scored(
            cohort,
            _predict(adapter, {fold: adapted.model for fold, adapted in by_fold.items()}),
            model.config,
            scorer.recipe,
            settings,
            cautions=_cautions(final, scorer.model),
            methods_note=_methods_note(list(by_fold.values()), final),
        )
        _save(folder, model, source)
        checkpoints.clear()
        return once(publish)(folder, scored, extras, spec)


@once
def _save(folder: Path, model: Model, source: Path) -> None:
    model.save(folder / "model")
    write_json(folder / "adaptation.json", {"source": source, **dict(model.config.adaptations[-1])})


def _refuse_seen(model: Model, cohort: Cohort) -> None:
    seen = set(model.config.seen_scans)
    if names := [case.name for case in cohort.cases if case.summary.input_hash in seen]:
        raise InputError(
            f"The model has learned from {counted(len(names), 'scan')} of these already "
            f"({quoted(names, 3)}), which would make it too sure of itself. Leave them out of the "
            "table, or adapt the run that has not seen them."
        )


def _plan(scorer: Scorer, cohort: Cohort) -> Experiment:
    """The trunk stays as it is, so its features are cached whatever the preset was."""
    config, store = scorer.model.config, PatientStore(**vars(scorer.store))
    cases = tuple(join_patients(cohort.cases)) if cohort.by_patient else cohort.cases
    source = (Embeddings if config.embedding_shape else CachedFeatures)(
        cases, store, scorer.model.encoders[0]
    )
    epochs = math.ceil(_STEPS * scorer.settings.training.scans_per_step / len(cases))
    settings = changed(scorer.settings, {"training.epochs": epochs})
    folds = make_folds(replace(cohort, cases=cases), settings)
    method = method_named(config.method)(config.architecture)
    return Experiment(settings, cohort, method, source, folds, config, ())


def _predict(adapter: Adapter, by_fold: dict[Fold, Model]) -> dict[Case, Prediction]:
    source = adapter.experiment.source
    models = {case: model for fold, model in by_fold.items() for case in fold.held_out}

    def predict(case: Case) -> list[Prediction]:
        return by_scan(case, models[case].predict_bag(adapter.bag(case)), source.store)

    found = source.executor.map_for_writing(predict, list(models))
    return in_order(adapter.experiment.cohort.cases, found.items())


def _with_origin(adapted: Adapted, cohort: Cohort) -> Model:
    config = adapted.model.config
    scans = [scan.summary for case in adapted.cases for scan in scans_of(case)]
    origin = Adaptation(
        source_checksum=config.weights_checksum,
        scans=len(scans),
        patients=len({case.patient for case in adapted.cases}),
        heads=adapted.heads,
    )
    local = usual_ranges(scans, config.preprocessing.windows)
    ranges = {name: (*config.usual.get(name, ()), *own) for name, own in local.items()}
    changes = {
        "adaptations": (*config.adaptations, origin),
        "by_patient": cohort.by_patient,
        "seen_scans": tuple(sorted({*config.seen_scans, *(scan.input_hash for scan in scans)})),
        "usual": config.usual | {name: (min(ends), max(ends)) for name, ends in ranges.items()},
    }
    return replace(adapted.model, config=config.model_copy(update=changes))


def _cautions(adapted: Adapted, original: Model) -> list[str]:
    slices = (
        "No local slice is labelled positive, so only the scans' probabilities were calibrated "
        "again. The slices' probabilities may not hold at this hospital."
    )
    covariates = "The adapted model uses the images alone. It does not keep the covariate models."
    return [slices] * (not adapted.slices_calibrated) + [covariates] * bool(
        original.config.clinical
    )


def _methods_note(folds: list[Adapted], final: Adapted) -> str:
    design = (
        f"in {len(folds)}-fold cross-validation" if len(folds) > 1 else "beside a fixed test set"
    )
    return (
        f"It was adapted to local patients {design}: Platt scaling and the threshold were fitted "
        "on the local training patients alone. The networks after the "
        "backbone were trained further only where inner validation showed a gain in AUROC of more "
        f"than its standard error, which was so in {sum(one.heads for one in folds)} of the folds. "
        f"The saved model was adapted to {counted(len(final.cases), 'local case')}, "
        f"{'with' if final.heads else 'without'} such training."
    )
