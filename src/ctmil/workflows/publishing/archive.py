"""This saves what `ctmil view` needs, so that it opens a run without the model."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from ctmil.cohort import Case, Cohort
from ctmil.model import Prediction
from ctmil.outlines import Outlines
from ctmil.report.viewer import Record, describe_case, palette
from ctmil.scans.privacy import without_identifiers
from ctmil.viewer.archive import Box, Entry, Index, given_labels, write_archive
from ctmil.viewer.locating import route_to
from ctmil.workflows.ingest.evaluation import EvaluationSpec
from ctmil.workflows.publishing.findings import Found, outlines_of
from ctmil.workflows.publishing.gallery import layers_of
from ctmil.workflows.publishing.results import Scored


def save_for_view(
    folder: Path,
    scored: Scored,
    found: Found,
    spec: EvaluationSpec | None,
    warnings: Mapping[str, str],
    colours: str,
) -> None:
    """The cases in `found` may hold slice labels that served only for evaluation."""
    cohort, reading = scored.cohort, scored.settings.reading
    cases = [case for case in cohort.cases if case.source.files]
    predictions = {case.name: prediction for case, prediction in scored.predictions.items()}
    targets = [one.model_copy(update={"column": one.name}) for one in scored.model.targets]
    paths, columns = Counter(case.source.path for case in cases), _columns(cohort, spec)
    entries = [
        Entry(
            name=case.name,
            content_hash=case.summary.content_hash,
            route=route_to(case.source) if paths[case.source.path] == 1 else None,
            columns={name: cells[case.name] for name, cells in columns.items()},
            given=given_labels(
                targets, case.labels, case.slice_labels, _boxes(case, cohort.outputs)
            ),
            outlined=any(one.bits for own in case.outlines.values() for one in own),
            probabilities=[one.probability for one in outputs],
            predicted=[one.predicted for one in outputs],
            slice_numbers=() if outputs else case.summary.slice_numbers,
        )
        for case in cases
        for outputs in [
            predictions[case.name].findings.values() if case.name in predictions else ()
        ]
    ]
    root = next((str(case.source.root.absolute()) for case in cases if case.source.root), "")
    index = Index(
        root=root if root and without_identifiers(root) == root else None,
        reading=reading,
        recipe=scored.recipe,
        targets=targets,
        palette=palette(colours),
        corrections=dict(cohort.corrections),
        by_patient=cohort.by_patient,
        entries=entries,
    )
    shown, lesions = {case.name: case for case in found}, spec.lesions if spec else Outlines()

    def record(case: Case, prediction: Prediction) -> Record:
        layers = layers_of(case, prediction, found[case])
        # Boxes that training had are in the index, where they can be changed.
        outlines = {
            at: [one for one in own if one.bits or one not in case.outlines.get(at, ())]
            for at, own in outlines_of(case, lesions).items()
        }
        warning = warnings.get(case.name, "")
        return describe_case(case.name, case.summary, scored.recipe, layers, outlines, warning)

    records = (
        (number, record(shown[case.name], predictions[case.name]))
        for number, case in enumerate(cases)
        if case.name in predictions
    )
    write_archive(folder, index, records)


def _columns(cohort: Cohort, spec: EvaluationSpec | None) -> dict[str, Mapping[str, str]]:
    """Of the user's other columns, which may name people, only those in the report are kept."""
    cases = cohort.cases
    columns: dict[str, Mapping[str, str]] = {}
    if cohort.patients_identified or cohort.by_patient:
        columns["patient"] = {case.name: case.patient for case in cases}
    if cohort.fold_names:
        columns["fold"] = {case.name: cohort.fold_names[case.fold or 0] for case in cases}
    if spec:
        names = [one.name for one in (*spec.groups, *spec.described)] + [*spec.covariates.cells]
        names = [name for name in names + [r.name for r in spec.rivals] if name in cases[0].columns]
        reported = {name: {case.name: case.columns[name] for case in cases} for name in names}
        return {**reported, **spec.probes, **columns}
    return columns


def _boxes(case: Case, outputs: Sequence[str]) -> dict[int, list[Box]]:
    boxes = defaultdict(list)
    _, rows, columns = case.summary.shape
    for index, own in case.outlines.items():
        for one in (one for one in own if one.bits is None):
            ends = min(one.top + one.height, rows) - 1, min(one.left + one.width, columns) - 1
            for at in case.may_show(index, one, outputs).nonzero()[0].tolist():
                boxes[at].append((index, one.top, one.left, *ends))
    return boxes
