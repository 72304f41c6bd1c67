"""`ctmil evaluate` runs an external test, with the model's own calibration and threshold."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Unpack

from torch import nn

from ctmil.cohort import Case, Cohort, read_labels
from ctmil.cohort.table import TableLike
from ctmil.evaluation.runs import SEEN
from ctmil.model import Prediction
from ctmil.runtime.cache import using_cache
from ctmil.runtime.executor import once
from ctmil.runtime.files import claim, fingerprint, refuse_if_taken
from ctmil.scans.embeddings import Inputs
from ctmil.training.store import keep_images
from ctmil.workflows.command import command
from ctmil.workflows.extras import EvaluateOptions, ReportOptions, split_extras
from ctmil.workflows.ingest.evaluation import EvaluationSpec, read_evaluation_spec
from ctmil.workflows.ingest.survey import admit, cohort_fingerprint, gather
from ctmil.workflows.options import PathLike, further_tables
from ctmil.workflows.publishing.publish import publish
from ctmil.workflows.publishing.results import Results, Scored
from ctmil.workflows.scoring import Scorer


@command()
def evaluate(
    run: PathLike,
    scans: Inputs,
    labels: TableLike,
    *,
    out: PathLike,
    trunk: nn.Module | None = None,
    **options: Unpack[EvaluateOptions],
) -> Results:
    """`label` names the table's columns, if they are not called as in training."""
    folder = Path(out)
    refuse_if_taken(folder)
    extras, rest = split_extras(options, ReportOptions)
    scorer = Scorer.open(Path(run), rest, trunk)
    config, settings = scorer.model.config, scorer.settings
    further = further_tables(options)
    table = read_labels(labels, settings.table, targets=config.label_columns, further=further)
    with using_cache():
        cohort = gather(
            scans,
            table,
            settings,
            split=False,
            with_scans=options.get("with_scans"),
            keep=None if config.embedding_shape else partial(keep_images, scorer.recipe),
        )
        admit(cohort)
        scorer.refuse_unfit(cohort)
        spec = read_evaluation_spec(cohort, config.label_columns, settings, extras, config)
        with claim(folder, fingerprint("evaluate", scorer.fingerprint, cohort_fingerprint(cohort))):
            found = scorer.model.predict_cases(cohort.cases, scorer.store, cohort.by_patient)
            return once(
                lambda: publish(folder, _scored(scorer, cohort, found, spec), extras, spec)
            )()


def _scored(
    scorer: Scorer, cohort: Cohort, predictions: Mapping[Case, Prediction], spec: EvaluationSpec
) -> Scored:
    warnings, cautions = scorer.warnings(cohort.cases), []
    if seen := list(warnings.values()).count(SEEN):
        cautions.append(
            f"The training set held {seen} of these {len(predictions)} scans, so these "
            "figures are not those of an external test."
        )
    return Scored(
        cohort,
        predictions,
        scorer.model.config,
        scorer.recipe,
        scorer.settings,
        cautions=cautions,
        warnings=warnings,
        covariates=spec.covariates,
    )
