"""The files that `train`, `predict` and `evaluate` have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic_core import to_jsonable_python

from ctmil.cohort import Case, Cohort
from ctmil.config.inputs import Target
from ctmil.evaluation import Estimate, binary_metrics, multiclass_metrics
from ctmil.model import Prediction
from ctmil.report.text import Summary, with_interval
from ctmil.runtime.files import write_json
from ctmil.workflows.survey import remarks
from ctmil.workflows.tables import scan_table, slice_table, write_csv

_HEADLINE = {"auroc": "AUROC (95% interval)", "sensitivity": "sens.", "specificity": "spec."}


@dataclass(frozen=True)
class Results:
    """The content of the files in `out`."""

    out: Path
    scans: pd.DataFrame = field(repr=False)
    slices: pd.DataFrame = field(repr=False)
    metrics: dict[str, Any] = field(repr=False)
    """Empty when there are no labels."""
    failures: Mapping[str, str]
    """Why each scan that has no prediction failed."""

    @property
    def ok(self) -> bool:
        return not self.failures

    def summary(self) -> Summary:
        lines = [f"Failed: {reason}" for reason in self.failures.values()]
        lines += self.metrics.get("cautions", [])
        rows = self._figures() if self.metrics else self._counts()
        return Summary(rows, [*lines, f"Results: {self.out}"])

    def _figures(self) -> list[list[str]]:
        rows = [["target", "level", "n", *_HEADLINE.values(), "F1"]]
        for target, levels in self.metrics["targets"].items():
            for level, figures in levels.items():
                pooled = figures["pooled"]
                values = [pooled.get(name, {}).get("value") for name in [*_HEADLINE, "f1"][1:]]
                auroc = with_interval(Estimate(**pooled["auroc"]))
                rest = ["" if value is None else f"{value:.2f}" for value in values]
                rows.append([target, level, str(figures["count"]), auroc, *rest])
        return rows

    def _counts(self) -> list[list[str]]:
        return [["target", "scans", "predicted positive"]] + [
            [target, str(len(rows)), str(int(rows["predicted"].sum()))]
            for target, rows in self.scans.groupby("target", sort=False)
        ]


def write_results(
    folder: Path,
    cohort: Cohort,
    predictions: Mapping[Case, Prediction],
    failures: Mapping[str, str],
    details: Mapping[str, Any],
) -> Results:
    """`details` joins the figures in `metrics.json`."""
    scans, slices = scan_table(predictions, failures), slice_table(predictions)
    metrics = {}
    if cohort.targets:
        metrics = {
            "targets": _measure(labelled_rows(scans, slices), cohort.targets),
            "scans": len(predictions),
            "patients": len({case.patient for case in predictions}),
            "fold_names": cohort.fold_names,
            "exclusions": cohort.exclusions,
            "remarks": remarks(cohort),
            **details,
        }
        metrics = to_jsonable_python(metrics)
        write_json(folder / "metrics.json", metrics)
    write_csv(folder / "slices.csv", slices)
    write_csv(folder / "scans.csv", scans)
    return Results(folder, scans, slices, metrics, failures)


def labelled_rows(scans: pd.DataFrame, slices: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """By level, the rows that have both a label and a probability, with patient and fold."""
    levels = {"scan": scans}
    if "probability" in slices:
        owners = scans[["scan", "patient", "fold"]].drop_duplicates("scan")
        levels["slice"] = slices.merge(owners, on="scan")
    return {level: rows.dropna(subset=["label", "probability"]) for level, rows in levels.items()}


def _measure(levels: Mapping[str, pd.DataFrame], targets: Sequence[Target]) -> dict[str, Any]:
    """By output and level. A target with several classes also gets figures for them together."""
    figures: dict[str, Any] = {}
    for target in targets:
        groups = {target.column: target.outputs} | {name: (name,) for name in target.outputs}
        for name, outputs in groups.items():
            for level, table in levels.items():
                rows = table[table["target"].isin(outputs)]
                if len(rows) and (len(outputs) == 1 or _one_class_each(rows, level, outputs)):
                    folds = rows.groupby("fold")
                    figures.setdefault(name, {})[level] = {
                        "count": len(rows) // len(outputs),
                        "pooled": _estimates(rows, len(outputs)),
                        "folds": {int(k): _estimates(part, len(outputs)) for k, part in folds},
                    }
    return figures


def _one_class_each(rows: pd.DataFrame, level: str, outputs: Sequence[str]) -> bool:
    labels = rows.groupby(["scan"] if level == "scan" else ["scan", "slice"])["label"]
    return bool((labels.sum() == 1).all() and (labels.size() == len(outputs)).all())


def _estimates(rows: pd.DataFrame, classes: int) -> dict[str, Estimate]:
    if classes == 1:
        return binary_metrics(*(rows[c] for c in ("label", "probability", "predicted", "patient")))
    by_class = [part for _, part in rows.groupby("target", sort=False)]
    labels, probabilities = (
        list(zip(*(part[column] for part in by_class), strict=True))
        for column in ("label", "probability")
    )
    return multiclass_metrics(labels, probabilities, by_class[0]["patient"])
