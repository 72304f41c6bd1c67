"""`ctmil.load_results` opens what a finished command wrote."""

import json
from pathlib import Path

import pandas as pd

from ctmil.errors import InputError
from ctmil.evaluation.results import Metrics
from ctmil.evaluation.runs import read_run_table
from ctmil.workflows.publishing.results import Results


def load_results(run: Path | str) -> Results:
    """Returns what `train`, `evaluate` or `predict` returned. It needs no scans and no model."""
    folder = Path(run)
    scans, slices = (read_run_table(folder, name) for name in ("scans.csv", "slices.csv"))
    report, located = folder / "report.html", (folder / "findings.csv").is_file()
    return Results(
        folder,
        scans,
        slices,
        _read_metrics(folder / "metrics.json"),
        failures=_by_scan(scans, "error"),
        warnings=_by_scan(scans, "warning"),
        report=report if report.is_file() else None,
        findings=read_run_table(folder, "findings.csv") if located else None,
    )


def _read_metrics(path: Path) -> Metrics | None:
    try:
        return Metrics.from_dict(json.loads(path.read_bytes())) if path.exists() else None
    except ValueError:
        raise InputError(
            f"{path}: damaged, or written by a newer ctmil. Copy the run again, or upgrade ctmil."
        ) from None


def _by_scan(scans: pd.DataFrame, column: str) -> dict[str, str]:
    return dict(scans.set_index("scan")[column].dropna().items()) if column in scans else {}
