"""These functions make the rows of `scans.csv` and `slices.csv`."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from ctmil.cohort import Case
from ctmil.cohort.formulas import FORMULA
from ctmil.model import Prediction
from ctmil.runtime.files import write_text

_SCAN_COLUMNS = ["scan", "patient", "fold", "target", "label", "probability", "predicted"]
_SCAN_COLUMNS += ["threshold"]
_WHOLE_NUMBERS = ("fold", "label", "predicted", "hit")
_SLICE_COLUMNS = ["scan", "slice", "target", "label", "score", "peak_row", "peak_column"]


def scan_table(
    predictions: Mapping[Case, Prediction],
    failures: Mapping[str, str],
    warnings: Mapping[str, str],
    by_patient: bool = False,
) -> pd.DataFrame:
    rows: list[dict[str, object]] = [
        {
            "scan": case.name,
            "patient": case.patient,
            "fold": case.fold,
            "target": target,
            "label": case.labels[output] if len(case.labels) else np.nan,
            "probability": finding.probability,
            "predicted": int(finding.predicted),
            "threshold": finding.threshold,
            "share": finding.share,
            "warning": warnings.get(case.name),
        }
        for case, prediction in predictions.items()
        for output, (target, finding) in enumerate(prediction.findings.items())
    ]
    rows += [{"scan": name, "error": reason} for name, reason in failures.items()]
    extra = ["share"] * by_patient + ["warning"] * bool(warnings) + ["error"] * bool(failures)
    return pd.DataFrame(rows, columns=_SCAN_COLUMNS + extra).astype({"threshold": float})


def patient_table(scans: pd.DataFrame) -> pd.DataFrame | None:
    """There is one if patients are labelled. Its `scan` is the scan that mattered most."""
    if "share" not in scans:
        return None
    scored = scans.dropna(subset="probability")
    groups = scored.groupby(["patient", "target"], sort=False)
    rows = scored.loc[groups["share"].idxmax()].assign(scans=groups.size().to_numpy())
    last = ["scans", "scan", "share"]
    rest = [name for name in rows if name not in (*last, "warning", "error")]
    return rows[[*rest, *last]].reset_index(drop=True)


def slice_table(predictions: Mapping[Case, Prediction]) -> pd.DataFrame:
    parts = []
    for case, prediction in predictions.items():
        for output, (target, finding) in enumerate(prediction.findings.items()):
            rows, columns = prediction.peaks(target).T if prediction.locates else (np.nan, np.nan)
            part = {
                "scan": case.name,
                "slice": case.summary.slice_numbers,
                "target": target,
                "label": np.nan if case.slice_labels is None else case.slice_labels[:, output],
                "score": finding.slice_scores,
                "peak_row": rows,
                "peak_column": columns,
                "weight": finding.slice_weights,
            }
            if finding.slices_predicted is not None:
                part["probability"] = finding.slice_scores
                part["predicted"] = finding.slices_predicted.astype(int)
                part["threshold"] = np.float64(finding.slice_threshold)
            if case.summary.sop_instance_uids:
                part["sop_instance_uid"] = case.summary.sop_instance_uids
            parts.append(pd.DataFrame(part))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=_SLICE_COLUMNS)


def units_of(scans: pd.DataFrame) -> pd.DataFrame:
    """Where the patient is what is labelled, the rows of their first scan stand for them."""
    return scans.drop_duplicates(["patient", "target"]) if "share" in scans else scans


def labelled_units(scans: pd.DataFrame) -> pd.DataFrame:
    return units_of(scans).dropna(subset=["label", "probability"])


def rows_by_level(scans: pd.DataFrame, slices: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Returns the scans or patients and, if they have probabilities, the slices too."""
    units = {"patient" if "share" in scans else "scan": units_of(scans)}
    if "probability" not in slices:
        return units
    owners = scans[["scan", "patient", "fold"]].drop_duplicates("scan")
    return units | {"slice": slices.merge(owners, on="scan")}


def labelled_rows(scans: pd.DataFrame, slices: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Keeps those of `rows_by_level` that have both a label and a probability."""
    levels = rows_by_level(scans, slices)
    return {level: rows.dropna(subset=["label", "probability"]) for level, rows in levels.items()}


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    whole = {
        name: "Int64" for name in table if name.endswith(("fold", "label", "predicted", "hit"))
    }
    table = table.astype(whole)
    for name in table.select_dtypes(exclude="number"):
        table[name] = table[name].replace(FORMULA, r"'\1", regex=True)
    write_text(path, table.to_csv(index=False, lineterminator="\n"))
