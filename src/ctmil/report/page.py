"""`report.html`: one file that asks for nothing outside itself."""

import base64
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
from ctmil.report.figures import draw_charts
from ctmil.report.verdict import RULES, Json, audit_lines, headlines
from ctmil.runtime.files import write_bytes, write_text
from ctmil.wording import counted


@dataclass(frozen=True)
class Page:
    kind: Literal["train", "evaluate", "predict"]
    metrics: Json
    """The content of `metrics.json`, or nothing for `predict`."""
    scans: pd.DataFrame
    levels: Mapping[str, pd.DataFrame]
    targets: Sequence[Target]
    cohort: Sequence[Mapping[str, str]]
    cautions: Sequence[str]
    methods: str
    cases: Sequence[Mapping[str, Any]]
    colours: str


def write_page(folder: Path, page: Page) -> None:
    """Also saves each chart under `figures`."""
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
    scored = page.scans.dropna(subset="probability")
    palette = colormaps[page.colours](np.linspace(0, 1, 256), bytes=True)[:, :3]
    html = environment.get_template("page.html").render(
        vars(page),
        version=version("ctmil"),
        names=[target.column for target in page.targets] or scored["target"].unique().tolist(),
        headlines=headlines(metrics, page.targets) if metrics else [],
        audit_lines=audit_lines(metrics) if metrics else [],
        rules=RULES,
        charts=charts,
        scan_count=scored["scan"].nunique(),
        positives=scored.groupby("target", sort=False)["predicted"].sum().astype(int).to_dict(),
        failures=page.scans["error"].dropna().tolist() if "error" in page.scans else [],
        viewer={"cases": page.cases, "palette": palette.tolist()},
    )
    write_text(folder / "report.html", html)
