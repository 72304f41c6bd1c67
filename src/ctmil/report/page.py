"""`report.html` is one file that asks for nothing outside itself."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import colormaps

from ctmil.config.inputs import Target
from ctmil.evaluation.results import Metrics
from ctmil.report import verdict
from ctmil.report.figures import draw_charts
from ctmil.runtime.files import write_bytes, write_text
from ctmil.wording import counted

# A DICOM UID has three parts or more, and in practice at least 20 characters.
_UID = re.compile(r"[0-9](?=[0-9.]{19})[0-9]*(\.[0-9]+){2,}")
_UID_CHARACTERS_SHOWN = 6


@dataclass(frozen=True)
class Page:
    kind: Literal["train", "evaluate", "predict"]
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


def write_page(folder: Path, page: Page) -> None:
    """Writes the page, and saves each of its charts under `figures` too."""
    metrics = page.metrics
    charts = draw_charts(page.levels, page.targets, metrics) if metrics else []
    for chart in charts:
        write_bytes(folder / "figures" / f"{chart.name}.svg", chart.svg)
    environment = Environment(
        loader=PackageLoader("ctmil.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["counted"] = counted
    environment.filters["cut_off"] = verdict.cut_off
    scored = page.scans.dropna(subset="probability")
    palette = colormaps[page.colours](np.linspace(0, 1, 256), bytes=True)[:, :3]
    html = environment.get_template("page.html").render(
        vars(page),
        version=version("ctmil"),
        names=[target.name for target in page.targets] or scored["target"].unique().tolist(),
        headlines=verdict.headlines(metrics, page.targets) if metrics else [],
        doubts=verdict.doubts(metrics) if metrics else [],
        audit_lines=verdict.audit_lines(metrics.audit) if metrics and metrics.audit else [],
        rules=verdict.RULES,
        charts=charts,
        scan_count=scored["scan"].nunique(),
        decisions=verdict.decision_rows(scored),
        viewer={"cases": page.cases, "palette": palette.tolist()},
    )
    # Exports name files and folders by UID, and those names can turn up in any message.
    html = _UID.sub(lambda uid: f"…{uid[0][-_UID_CHARACTERS_SHOWN:]}", html)
    write_text(folder / "report.html", html)
