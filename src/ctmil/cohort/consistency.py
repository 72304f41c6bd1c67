"""These checks compare the scans with each other, to find copies and unlike embeddings."""

from collections.abc import Mapping, Sequence

import numpy as np

from ctmil.cohort.cases import Case
from ctmil.cohort.ledger import Ledger
from ctmil.cohort.merging import Merged
from ctmil.cohort.patients import grouped
from ctmil.scans import ScanSummary
from ctmil.scans.embeddings import describe_shape
from ctmil.wording import counted, quoted


def report_duplicates(
    readable: Mapping[str, ScanSummary], merged: Mapping[str, Merged], ledger: Ledger
) -> None:
    agreeing, conflicting = {}, {}
    for same in grouped({name: summary.input_hash for name, summary in readable.items()}):
        if len(same) < 2:
            continue
        copies = [merged[name] for name in same if name in merged]
        content = "embeddings" if readable[same[0]].embedded else "pixels"
        start = f"Scans {quoted(same, 8)} are duplicates, with identical {content}"
        of_slices = [copy.slice_labels for copy in copies if copy.slice_labels is not None]
        if _disagree([copy.labels for copy in copies]) or _disagree(of_slices):
            conflicting[same[0]] = f"{start} but conflicting labels. Correct or remove one."
        else:
            agreeing[same[0]] = f"{start}. They count as one patient."
    ledger.each(conflicting, fatal=True)
    ledger.each(agreeing, fatal=False)


def report_embeddings(cases: Sequence[Case], ledger: Ledger) -> None:
    shapes = {case.name: case.summary.embedded.shape for case in cases if case.summary.embedded}
    if len(kinds := sorted(grouped(shapes), key=len, reverse=True)) > 1:
        found = [f"{describe_shape(shapes[same[0]])} in {quoted(same, 3)}" for same in kinds[:4]]
        ledger.fatal(
            f"The embeddings differ in shape: {'; '.join(found)}. Make them all with one "
            "encoder, with the slices on the first axis."
        )
    # No header vouches for an array's length, so padding would pass for unlabelled slices.
    if longer := [
        case.name
        for case in cases
        if case.name in shapes
        and case.slice_labels is not None
        and np.isnan(case.slice_labels[-1]).all()
    ]:
        ledger.note(
            f"The embeddings of {counted(len(longer), 'scan')} have more slices than the table "
            f"labels: {quoted(longer)}. The rest count as unknown. If they are padding, cut it off."
        )


def _disagree(labels: Sequence[np.ndarray]) -> bool:
    return len(labels) > 1 and bool((np.fmin.reduce(labels) < np.fmax.reduce(labels)).any())
