"""`ctmil train`: cross-validate, and save the ensemble of the folds."""

from pathlib import Path
from typing import Any, Unpack

from ctmil.cohort import read_labels
from ctmil.config.loading import changed, to_toml
from ctmil.model import Member
from ctmil.runtime.files import claim, fingerprint, refuse_if_taken, write_text
from ctmil.workflows.cross_validation import CrossValidated, cross_validate
from ctmil.workflows.job import Job, plan_job
from ctmil.workflows.options import Options, PathLike, settings_from
from ctmil.workflows.results import Results, write_results
from ctmil.workflows.survey import admit, gather


def train(
    scans: PathLike, labels: PathLike, *, out: PathLike, **options: Unpack[Options]
) -> Results:
    """Every row of the results comes from networks that never saw that patient."""
    folder, settings = Path(out), settings_from(options)
    refuse_if_taken(folder)
    table = read_labels(labels, settings.table)
    settings = changed(settings, {"table.labels": [target.column for target in table.targets]})
    cohort = gather(Path(scans), table, settings, split=True)
    admit(cohort)
    job = plan_job(settings, cohort)
    with claim(folder, fingerprint("train", job.fingerprint)):
        trained = cross_validate(job, table.targets)
        trained.model.save(folder / "model")
        return write_run(folder, job, trained)


def write_run(folder: Path, job: Job, trained: CrossValidated) -> Results:
    write_text(folder / "config.toml", to_toml(job.settings))
    cautions = []
    if trained.pretrained_on:
        cautions.append(
            f"The encoder was pre-trained on {len(trained.pretrained_on)} of the scored scans, "
            "so these figures are not from held-out patients."
        )
    details = {
        "cautions": cautions,
        "pretrained_on": trained.pretrained_on,
        "network": _size(trained.model.members[0][0]),
        "epoch_seconds": trained.epoch_seconds,
        "histories": trained.histories,
    }
    return write_results(folder, job.cohort, trained.predictions, {}, details)


def _size(member: Member) -> dict[str, Any]:
    parameters = [*member.encoder.parameters(), *member.head.parameters()]
    return {
        "parameters": sum(parameter.numel() for parameter in parameters),
        "map_shape": [member.encoder.features, *member.encoder.map_shape],
    }
