"""`ctmil evaluate`: an external test, with the model's own calibration and threshold."""

from pathlib import Path
from typing import Unpack

from ctmil.cohort import read_labels
from ctmil.errors import InputError
from ctmil.runtime.files import claim, fingerprint, refuse_if_taken
from ctmil.workflows.options import LabelOptions, PathLike
from ctmil.workflows.results import Results, write_results
from ctmil.workflows.scoring import Scorer
from ctmil.workflows.survey import admit, cohort_fingerprint, gather


def evaluate(
    run: PathLike,
    scans: PathLike,
    labels: PathLike,
    *,
    out: PathLike,
    **options: Unpack[LabelOptions],
) -> Results:
    """`label` names the table's columns, if they are not called as in training."""
    folder = Path(out)
    refuse_if_taken(folder)
    scorer = Scorer.open(Path(run), options)
    description, settings = scorer.model.description, scorer.settings
    table = read_labels(labels, settings.table, targets=description.label_columns)
    cohort = gather(Path(scans), table, settings, split=False)
    admit(cohort)
    for case in cohort.cases:
        scorer.recipe.check(case.name, case.summary)
    with claim(folder, fingerprint("evaluate", scorer.fingerprint, cohort_fingerprint(cohort))):
        surveyed, by_name = scorer.score([case.source for case in cohort.cases])
        if errors := [found.error for found in surveyed if found.error]:
            raise InputError("\n".join(errors))
        predictions = {case: by_name[case.name] for case in cohort.cases}
        return write_results(folder, cohort, predictions, {}, {})
