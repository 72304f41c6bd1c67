"""The free-response ROC sets the share of lesions that are found against the false findings."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ctmil.evaluation.intervals import Estimate
from ctmil.evaluation.metrics import share

FALSE_FINDINGS_PER_SCAN = (0.125, 0.25, 0.5, 1, 2, 4)


@dataclass(frozen=True)
class FrocPoint:
    false_findings_per_scan: float
    """No more than this many are allowed."""
    score_above: float
    """The findings with a higher score than this count."""
    sensitivity: Estimate


@dataclass(frozen=True)
class Froc:
    scans: int
    """These are the scans that have outlines, and those that are labelled free of the finding."""
    outlined_scans: int
    lesions: int
    first_finding_hits: Estimate
    """It is the share of the outlined scans whose first finding lies on a lesion."""
    points: list[FrocPoint]


def froc(findings: pd.DataFrame, scans: pd.DataFrame) -> Froc:
    """`scans` has the `patient` and the count of `lesions` of each scan that is judged, by name.

    `findings` are one target's rows of `findings.csv`. Their `lesion` is 0 for a false finding, and
    blank where that is not known. A second finding on one lesion is neither true nor false.
    """
    outlined = scans[scans["lesions"] > 0]
    lesions = [(scan, n + 1) for scan, count in outlined["lesions"].items() for n in range(count)]
    judged = findings.dropna(subset="lesion")
    best = judged.groupby(["scan", "lesion"])["score"].max().reindex(lesions).fillna(-1).to_numpy()
    patients = outlined["patient"].repeat(outlined["lesions"])
    false = np.sort(judged.loc[judged["lesion"] == 0, "score"].to_numpy())[::-1]
    points = []
    for rate in FALSE_FINDINGS_PER_SCAN:
        allowed = int(rate * len(scans))
        above = float(false[allowed]) if allowed < len(false) else 0.0
        points.append(FrocPoint(rate, above, share(best > above, patients)))
    first = judged[(judged["finding"] == 1) & (judged["lesion"] > 0)]
    hits = share(outlined.index.isin(first["scan"]), outlined["patient"])
    return Froc(len(scans), len(outlined), len(lesions), hits, points)
