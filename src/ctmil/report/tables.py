"""These tables of results stand both in the report and in the manuscript."""

from collections.abc import Sequence
from dataclasses import dataclass

from ctmil.evaluation.intervals import Estimate
from ctmil.evaluation.results import Metrics
from ctmil.report.phrases import MEASURES, figure, joined, p_value, tested
from ctmil.report.verdict import cut_off
from ctmil.wording import counted

INDENT = "\u2003"
"""It is a character and no style, so that it survives pasting."""
OPERATING = {
    "sensitivity_at_90_specificity": "Sensitivity at 90% specificity",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
}
_INTERVALS = "Values in parentheses are 95% confidence intervals."
_MOST_TARGETS = 12
_TARGETS_ACROSS = 4


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def performance_tables(metrics: Metrics) -> list[Table]:
    """The targets stand side by side, as many as fit a page."""
    tables = []
    for level in (metrics.unit, "slice"):
        names = [name for name, levels in metrics.targets.items() if level in levels]
        for start in range(0, min(len(names), _MOST_TARGETS), _TARGETS_ACROSS):
            tables.append(_performance(metrics, level, names[start : start + _TARGETS_ACROSS]))
    return tables


def _performance(metrics: Metrics, level: str, names: Sequence[str]) -> Table:
    found = [metrics.targets[name][level] for name in names]
    rows = [
        [f"{level.capitalize()}s, n", *(f"{one.count:,}" for one in found)],
        ["Threshold", *(cut_off(one.threshold) for one in found)],
        *(
            [w, *(figure(one.pooled.get(k, Estimate())) for one in found)]
            for k, w in MEASURES.items()
        ),
    ]
    if level == metrics.unit and metrics.operating:
        points = [metrics.operating.get(name) for name in names]
        rows += [
            [words, *(figure(getattr(one, key, Estimate())) for one in points)]
            for key, words in OPERATING.items()
        ]
    where = " in the locked test set" * (metrics.development is not None)
    return Table(f"Performance by {level}{where}", ["Measure", *names], rows, _INTERVALS)


def clinical_tables(metrics: Metrics) -> list[Table]:
    tables = []
    for name, one in list(metrics.clinical.items())[:_MOST_TARGETS]:
        added = one.differences["combined - covariates"]
        models = (one.covariates, one.imaging, one.combined)
        rows = [
            [MEASURES[key], *(figure(of[key]) for of in models), figure(gap), p_value(gap)]
            for key, gap in added.items()
        ]
        others = [
            f"{words}: {tested(gap)}."
            for key, words in (
                ("imaging - covariates", "AUROC of imaging minus covariates"),
                ("combined - imaging", "AUROC of both minus imaging"),
            )
            for gap in [one.differences[key]["auroc"]]
        ]
        tables.append(
            Table(
                f"What imaging adds to {joined(one.columns)} in predicting {name}",
                ["Measure", "Covariates", "Imaging", "Both", "Both − covariates", "p"],
                rows,
                " ".join([_INTERVALS, "Differences are paired.", *others]),
            )
        )
    return tables


def comparison_tables(metrics: Metrics) -> list[Table]:
    return [
        Table(
            f"The model against {rival} for {name}, on {counted(one.count, metrics.unit)}",
            ["Measure", "Model", rival, "Difference", "p"],
            [
                [MEASURES[k], figure(one.model[k]), figure(one.other[k]), figure(gap), p_value(gap)]
                for k, gap in one.difference.items()
            ],
            f"{_INTERVALS} Differences are paired. No p-value is adjusted for the others.",
        )
        for name, rivals in list(metrics.against.items())[:_MOST_TARGETS]
        for rival, one in rivals.items()
    ]
