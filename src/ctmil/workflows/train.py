"""`ctmil train`: cross-validate, and save the ensemble of the folds."""

from functools import partial
from pathlib import Path
from typing import Any, Unpack

from torch import nn

from ctmil.cohort import read_labels
from ctmil.config.loading import changed, to_toml
from ctmil.errors import InputError
from ctmil.model import Member, Model
from ctmil.model.storage import read_model
from ctmil.preprocessing.choice import choose_recipe
from ctmil.runtime.cache import using_cache
from ctmil.runtime.files import claim, fingerprint, refuse_if_taken, write_text
from ctmil.runtime.progress import say
from ctmil.runtime.ranks import ranks
from ctmil.runtime.tensors import read_if_whole, write_tensors
from ctmil.scans import Scan, ScanSummary
from ctmil.scans.embeddings import Inputs
from ctmil.training.store import keep_images
from ctmil.workflows.calling.command import command
from ctmil.workflows.calling.extras import StudyOptions, TrainOptions, split_extras
from ctmil.workflows.calling.options import PathLike, settings_from
from ctmil.workflows.fitting.cross_validation import CrossValidated, cross_validate
from ctmil.workflows.fitting.held_out import predict_held_out
from ctmil.workflows.fitting.job import Job, plan_job
from ctmil.workflows.fitting.resuming import Checkpoints
from ctmil.workflows.fitting.splits import refuse_seen_scans
from ctmil.workflows.intake.study import plan_study
from ctmil.workflows.intake.survey import admit, gather
from ctmil.workflows.publishing.publish import Scored, publish
from ctmil.workflows.publishing.results import Results, tabulate

_RECORD = ".ctmil-training"


@command(resumes=True)
@using_cache()
def train(
    scans: Inputs,
    labels: PathLike,
    *,
    out: PathLike,
    trunk: nn.Module | None = None,
    **options: Unpack[TrainOptions],
) -> Results:
    """Every row of the results comes from networks that never saw that patient.

    `scans` may be embeddings, and `trunk` a module of one's own: see docs/extending.md.
    """
    extras, rest = split_extras(options, StudyOptions)
    folder, settings = Path(out), settings_from(rest)
    refuse_if_taken(folder)
    table = read_labels(labels, settings.table)
    settings = changed(settings, {"table.labels": [target.column for target in table.targets]})

    def keep(scan: Scan, summary: ScanSummary) -> None:
        """A scan mostly gets the windows that it would alone, and then it is read only once."""
        keep_images(choose_recipe(settings.preprocessing, [summary]), scan, summary)

    with_scans = options.get("with_scans")
    cohort = gather(scans, table, settings, split=True, with_scans=with_scans, keep=keep)
    admit(cohort)
    study = plan_study(cohort, table.targets, settings, extras)
    job = plan_job(settings, cohort, trunk)
    with claim(folder, fingerprint("train", job.fingerprint)):
        checkpoints = Checkpoints(folder)
        if (trained := _read_back(folder, job)) is None:
            trained = cross_validate(job, table.targets, checkpoints)
            ranks().lead(partial(_save, folder, job, trained))
        ranks().lead(checkpoints.clear)
        scored = Scored(
            job.cohort,
            trained.predictions,
            trained.model.description,
            job.store.recipe,
            job.settings,
            trained=True,
            details=_details(trained),
        )
        return ranks().lead(lambda: publish(folder, scored, extras, study))


def write_run(folder: Path, job: Job, trained: CrossValidated) -> None:
    """The settings, tables and figures alone, with no audit or report."""
    write_text(folder / "config.toml", to_toml(job.settings))
    tabulate(folder, job.cohort, trained.predictions, _details(trained), {}, {}).write()


def _save(folder: Path, job: Job, trained: CrossValidated) -> None:
    """The record comes last. With the model, it holds all that the checkpoints do."""
    trained.model.save(folder / "model")
    write_text(folder / "config.toml", to_toml(job.settings))
    record = [job.fingerprint, list(trained.histories.items()), trained.epoch_seconds]
    write_tensors(folder / _RECORD, {}, record)


def _read_back(folder: Path, job: Job) -> CrossValidated | None:
    """A run whose training had finished. Its scans are scored again, for the maps and report."""
    record = ranks().lead(lambda: read_if_whole(folder / _RECORD))
    if record is None or record.details[0] != job.fingerprint:
        return None
    _, histories, epoch_seconds = record.details
    try:
        model = Model(*read_model(folder, job.store.runtime.device, job.own), job.store.runtime)
    except InputError:
        say(f"{folder / 'model'} is missing or damaged, so it is trained again.")
        return None
    say(f"{folder} holds this model already.")
    predictions = predict_held_out(job, model)
    return CrossValidated(
        model, predictions, dict(histories), epoch_seconds, refuse_seen_scans(job)
    )


def _details(trained: CrossValidated) -> dict[str, Any]:
    cautions = []
    if trained.pretrained_on:
        cautions.append(
            f"The encoder was pre-trained on {len(trained.pretrained_on)} of the scored scans, "
            "so these figures are not from held-out patients."
        )
    return {
        "cautions": cautions,
        "pretrained_on": trained.pretrained_on,
        "network": _size(trained.model.members[0][0]),
        "epoch_seconds": trained.epoch_seconds,
        "histories": trained.histories,
    }


def _size(member: Member) -> dict[str, Any]:
    parameters = [*member.encoder.parameters(), *member.head.parameters()]
    return {
        "parameters": sum(parameter.numel() for parameter in parameters),
        "map_shape": [member.encoder.features, *member.encoder.map_shape],
    }
