"""`ctmil train`: cross-validate, and save the ensemble of the folds."""

from pathlib import Path
from typing import Any, Unpack

from ctmil.cohort import read_labels
from ctmil.config.loading import changed, to_toml
from ctmil.model import Member
from ctmil.runtime.cache import using_cache
from ctmil.runtime.files import claim, fingerprint, refuse_if_taken, write_text
from ctmil.workflows.cross_validation import CrossValidated, cross_validate
from ctmil.workflows.extras import StudyOptions, TrainOptions, split_extras
from ctmil.workflows.job import Job, plan_job
from ctmil.workflows.options import PathLike, settings_from
from ctmil.workflows.publish import Scored, publish
from ctmil.workflows.results import Results, tabulate
from ctmil.workflows.study import plan_study
from ctmil.workflows.survey import admit, gather


def train(
    scans: PathLike, labels: PathLike, *, out: PathLike, **options: Unpack[TrainOptions]
) -> Results:
    """Every row of the results comes from networks that never saw that patient."""
    extras, rest = split_extras(options, StudyOptions)
    folder, settings = Path(out), settings_from(rest)
    refuse_if_taken(folder)
    table = read_labels(labels, settings.table)
    settings = changed(settings, {"table.labels": [target.column for target in table.targets]})
    cohort = gather(Path(scans), table, settings, split=True)
    admit(cohort)
    study = plan_study(cohort, table.targets, settings, extras)
    job = plan_job(settings, cohort)
    with claim(folder, fingerprint("train", job.fingerprint)), using_cache():
        trained = cross_validate(job, table.targets)
        trained.model.save(folder / "model")
        write_text(folder / "config.toml", to_toml(job.settings))
        scored = Scored(
            job.cohort,
            trained.predictions,
            trained.model.description,
            job.store.recipe,
            job.settings,
            trained=True,
            details=_details(trained),
        )
        return publish(folder, scored, extras, study)


def write_run(folder: Path, job: Job, trained: CrossValidated) -> Results:
    """The settings, tables and figures alone, with no audit or report."""
    write_text(folder / "config.toml", to_toml(job.settings))
    results = tabulate(folder, job.cohort, trained.predictions, _details(trained), {}, {})
    results.write()
    return results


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
