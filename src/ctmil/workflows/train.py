"""`ctmil train` cross-validates, and saves the ensemble of the folds."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from torch import nn

from ctmil.cohort import read_labels
from ctmil.cohort.table import TableLike
from ctmil.config.loading import changed, given_values, to_toml
from ctmil.errors import InputError
from ctmil.evaluation.results import NetworkSize
from ctmil.model import Model
from ctmil.model.storage import read_model
from ctmil.preprocessing.choice import choose_recipe
from ctmil.runtime.cache import using_cache
from ctmil.runtime.executor import once
from ctmil.runtime.files import claim, fingerprint, refuse_if_taken, write_text
from ctmil.runtime.progress import say
from ctmil.runtime.tensors import Saved, read_if_whole, write_tensors
from ctmil.scans import Scan, ScanSummary
from ctmil.scans.embeddings import Inputs
from ctmil.training.checkpoint import Checkpoints
from ctmil.training.store import keep_images
from ctmil.validation import CrossValidated, Experiment, cross_validate
from ctmil.workflows.command import command
from ctmil.workflows.extras import Extras, ReportOptions, TrainOptions, split_extras
from ctmil.workflows.ingest.covariates import Covariates
from ctmil.workflows.ingest.evaluation import EvaluationSpec, read_evaluation_spec
from ctmil.workflows.ingest.survey import admit, gather
from ctmil.workflows.options import PathLike, changes_from, further_tables, settings_from
from ctmil.workflows.planning import describe_plan, plan_experiment
from ctmil.workflows.publishing.clinical import fit_clinical
from ctmil.workflows.publishing.publish import publish
from ctmil.workflows.publishing.results import Results, Scored, TrainingRecord, tabulate
from ctmil.workflows.starting import run_fingerprint

_RECORD = ".ctmil-training"


@command(resumes=True)
@using_cache()
def train(
    scans: Inputs,
    labels: TableLike,
    *,
    out: PathLike,
    trunk: nn.Module | None = None,
    **options: Unpack[TrainOptions],
) -> Results:
    """Every row of the results comes from networks that never saw that patient.

    `scans` may be embeddings, and `trunk` a module of one's own: see docs/extending.md.
    """
    extras, rest = split_extras(options, ReportOptions)
    folder, settings = Path(out), settings_from(rest)
    refuse_if_taken(folder)
    table = read_labels(labels, settings.table, further=further_tables(options))
    settings = changed(settings, {"table.labels": [target.column for target in table.targets]})

    def keep(scan: Scan, summary: ScanSummary) -> None:
        """A scan mostly gets the windows that it would alone, and then it is read only once."""
        keep_images(choose_recipe(settings.preprocessing, [summary]), scan, summary)

    with_scans = options.get("with_scans")
    cohort = gather(scans, table, settings, split=True, with_scans=with_scans, keep=keep)
    admit(cohort)
    spec = read_evaluation_spec(cohort, table.targets, settings, extras)
    given = given_values(options.get("config"), changes_from(rest))
    experiment = plan_experiment(settings, given, cohort, table.targets, trunk)
    job = fingerprint("train", run_fingerprint(experiment.settings, cohort, experiment.source))
    with claim(folder, job):
        checkpoints = Checkpoints(folder)
        if (trained := _read_back(folder, job, experiment, trunk)) is None:
            trained = run_experiment(experiment, checkpoints)
            _save(folder, job, experiment, trained)
        checkpoints.clear()
        return _publish(folder, experiment, trained, extras, spec)


@once
def _publish(
    folder: Path,
    experiment: Experiment,
    trained: CrossValidated,
    extras: Extras,
    spec: EvaluationSpec,
) -> Results:
    """The covariate models are cheap, so each command fits those that it asks for."""
    scored = _scored(experiment, trained, spec.covariates)
    if scored.model != trained.model.config:
        replace(trained.model, config=scored.model).save(folder / "model")
    return publish(folder, scored, extras, spec)


def run_experiment(experiment: Experiment, checkpoints: Checkpoints) -> CrossValidated:
    say(describe_plan(experiment))
    if checkpoints.folder.exists():
        say(f"Resuming from {checkpoints.folder}")
    return cross_validate(experiment, checkpoints)


@once
def write_tables(
    folder: Path,
    experiment: Experiment,
    trained: CrossValidated,
    covariates: Covariates,
) -> None:
    """Writes the settings, tables and figures alone, without an audit or a report."""
    write_text(folder / "config.toml", to_toml(experiment.settings))
    tabulate(folder, _scored(experiment, trained, covariates)).write()


@once
def _save(folder: Path, job: str, experiment: Experiment, trained: CrossValidated) -> None:
    """The record comes last. With the model, it holds all that the checkpoints do."""
    trained.model.save(folder / "model")
    write_text(folder / "config.toml", to_toml(experiment.settings))
    record = trained.record()
    write_tensors(folder / _RECORD, record.tensors, [job, record.details])


def _read_back(
    folder: Path, job: str, experiment: Experiment, own: nn.Module | None
) -> CrossValidated | None:
    """Opens a run whose training had finished, and scores its scans again for the report."""
    record, runtime = once(read_if_whole)(folder / _RECORD), experiment.source.store.runtime
    if record is None or record.details[0] != job:
        return None
    try:
        model = Model(*read_model(folder, runtime.device, own), runtime)
    except InputError:
        say(f"{folder / 'model'} is missing or damaged, so it is trained again.")
        return None
    say(f"{folder} holds this model already.")
    trained = CrossValidated.reopen(experiment, model, Saved(record.tensors, record.details[1]))
    if trained.model.config != model.config:
        _save(folder, job, experiment, trained)
    return trained


def _scored(experiment: Experiment, trained: CrossValidated, covariates: Covariates) -> Scored:
    member, cautions = trained.model.members[0][0], []
    if experiment.pretrained_on:
        cautions.append(
            f"The encoder was pre-trained on {len(experiment.pretrained_on)} of the scored scans, "
            "so these figures are not from held-out patients."
        )
    parameters = [*member.encoder.parameters(), *member.network.parameters()]
    size = NetworkSize(
        sum(parameter.numel() for parameter in parameters),
        [member.encoder.features, *member.encoder.map_shape],
    )
    pretrained_on, settings = list(experiment.pretrained_on), experiment.settings
    clinical = fit_clinical(covariates, experiment.cohort, trained.validation, settings.threshold)
    config = trained.model.config.model_copy(update={"clinical": clinical})
    locked = settings.validation.test_fold is not None
    return Scored(
        experiment.cohort,
        trained.predictions,
        config,
        config.preprocessing,
        settings,
        TrainingRecord(pretrained_on, size, trained.epoch_seconds, trained.histories),
        cautions,
        covariates=covariates,
        development=trained.validation[config.folds[0].number] if locked else {},
    )
