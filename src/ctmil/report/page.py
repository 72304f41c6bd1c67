"""`report.html` is one file that asks for nothing outside itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from ctmil.config.inputs import Target
from ctmil.evaluation.results import Metrics
from ctmil.report import tables, verdict
from ctmil.report.contrasts import draw_contrasts
from ctmil.report.figures import Chart, draw_charts
from ctmil.report.flow import draw_flow
from ctmil.report.manuscript import Manuscript
from ctmil.report.phrases import MEASURES
from ctmil.report.rendering import render
from ctmil.report.viewer import palette
from ctmil.runtime.files import write_bytes, write_text


@dataclass(frozen=True)
class Page:
    kind: Literal["train", "adapt", "evaluate", "predict"]
    metrics: Metrics | None
    """`predict` has none."""
    scans: pd.DataFrame
    levels: Mapping[str, pd.DataFrame]
    targets: Sequence[Target]
    cohort: Sequence[Mapping[str, str]]
    cautions: Sequence[str]
    left_out: Sequence[str]
    remarks: Sequence[str]
    methods: str
    cases: Sequence[Mapping[str, Any]]
    colours: str
    manuscript: Manuscript | None
    against: pd.DataFrame


def write_page(folder: Path, page: Page) -> None:
    """Writes the page and those for the manuscript, and saves each chart under `figures` too."""
    metrics, charts = page.metrics, _charts(page)
    for chart in charts:
        write_bytes(folder / "figures" / f"{chart.name}.svg", chart.svg)
    if page.manuscript:
        page.manuscript.write(folder, [one for one in charts if one.section != "training"])
    scored = page.scans.dropna(subset="probability")
    values = {
        "names": [target.name for target in page.targets] or scored["target"].unique().tolist(),
        "headlines": verdict.headlines(metrics, page.targets) if metrics else [],
        "doubts": verdict.doubts(metrics) if metrics else [],
        "audit_lines": verdict.audit_lines(metrics.audit) if metrics and metrics.audit else [],
        "rules": verdict.RULES,
        "measures": MEASURES,
        "tables": tables,
        "charts": charts,
        "unit": "patient" if "share" in scored else "scan",
        "scan_count": scored["scan"].nunique(),
        "decisions": verdict.decision_rows(scored),
        "viewer": {"cases": page.cases, "palette": palette(page.colours)},
    }
    write_text(folder / "report.html", render("page.html", vars(page) | values))


def _charts(page: Page) -> list[Chart]:
    if not (manuscript := page.manuscript):
        return []
    metrics = manuscript.metrics
    return [
        draw_flow(manuscript.cohort, manuscript.test_fold),
        *draw_charts(page.levels, page.targets, metrics),
        *draw_contrasts(page.levels[metrics.unit], page.against, metrics),
    ]
