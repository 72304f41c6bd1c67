"""`compare` writes its table and curves here."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ctmil.evaluation import Estimate, binary_metrics, paired_differences
from ctmil.evaluation.performance import thresholds
from ctmil.evaluation.results import Metrics, NetworkSize
from ctmil.report.curves import write_roc_overlay
from ctmil.report.text import with_interval
from ctmil.report.verdict import cut_off
from ctmil.runtime.files import write_text
from ctmil.wording import markdown_table
from ctmil.workflows.ingest.rivals import Rival
from ctmil.workflows.publishing.contrasts import contrast_table, contrasts_markdown
from ctmil.workflows.publishing.tables import labelled_rows, rows_by_level, write_csv

_POINT_FIGURES = ["average_precision", "accuracy", "sensitivity", "specificity", "precision"]
_POINT_FIGURES += ["npv", "f1"]


@dataclass(frozen=True)
class Run:
    task: str
    scans: pd.DataFrame
    slices: pd.DataFrame
    metrics: Mapping[str, Any]


@dataclass(frozen=True)
class _Scored:
    """This is one recipe on one target and level. Probabilities and decisions are [seed, row]."""

    labels: NDArray[np.float64]
    patients: NDArray[Any]
    probabilities: NDArray[np.float64]
    predicted: NDArray[np.float64]
    threshold: float


def write_comparison(
    folder: Path,
    runs: Mapping[str, Sequence[Run]],
    rivals: Mapping[str, Sequence[Rival]] | None = None,
) -> pd.DataFrame:
    """The `rivals` are by recipe, since each recipe has its own targets."""
    metrics = {name: [Metrics.from_dict(run.metrics) for run in of] for name, of in runs.items()}
    rows, questions = [], _by_question(runs)
    for number, ((task, target, level), recipes) in enumerate(questions.items(), 1):
        reference_name, reference = next(iter(recipes.items()))
        for name, scored in recipes.items():
            question = {"recipe": name, "task": task, "target": target, "level": level}
            figures = _figures(scored, reference) | _cost(metrics[name])
            rows.append({**question, "reference": reference_name, **figures})
        if len(set(reference.labels)) == 2:
            curves = {name: (one.labels, one.probabilities) for name, one in recipes.items()}
            write_roc_overlay(folder / f"roc-{number}-{level}.svg", f"{target}, by {level}", curves)
    table = pd.DataFrame(rows)
    write_csv(folder / "comparison.csv", table)
    cautions = dict.fromkeys(line for seeds in metrics.values() for line in seeds[0].cautions)
    parts = [_markdown(table)]
    if len(
        contrasts := contrast_table(
            {n: [r.scans for r in of] for n, of in runs.items()}, rivals or {}
        )
    ):
        write_csv(folder / "contrasts.csv", contrasts)
        parts.append(contrasts_markdown(contrasts))
    write_text(folder / "comparison.md", "\n".join([*parts, *cautions]))
    return table


def summarise(table: pd.DataFrame) -> list[list[str]]:
    header = ["recipe", "target", "level", "AUROC", "difference"]
    return [header] + [
        [row["recipe"], row["target"], row["level"], _text(row, "auroc"), _difference(row, "auroc")]
        for row in table.to_dict("records")
    ]


def _by_question(runs: Mapping[str, Sequence[Run]]) -> dict[tuple[str, ...], dict[str, _Scored]]:
    questions: dict[tuple[str, ...], dict[str, _Scored]] = {}
    for name, seeds in runs.items():
        levels = [labelled_rows(run.scans, run.slices) for run in seeds]
        every = [rows_by_level(run.scans, run.slices) for run in seeds]
        for level, first in levels[0].items():
            for target, rows in first.groupby("target", sort=False):
                parts = [of_seed[level].loc[rows.index] for of_seed in levels]
                cuts = [thresholds(of[level][of[level]["target"] == target])[0] for of in every]
                questions.setdefault((seeds[0].task, target, level), {})[name] = _Scored(
                    rows["label"].to_numpy(float),
                    rows["patient"].to_numpy(str),
                    np.stack([part["probability"] for part in parts]),
                    np.stack([part["predicted"] for part in parts]),
                    float(np.mean(np.array(cuts, float))),
                )
    return questions


def _figures(scored: _Scored, reference: _Scored) -> dict[str, Any]:
    own = (scored.labels, scored.probabilities, scored.predicted)
    means = binary_metrics(*own, scored.patients)
    gaps = paired_differences(*own, reference.probabilities, reference.predicted, scored.patients)
    estimates = means | {f"{name}_difference": gap for name, gap in gaps.items()}
    return {
        name + suffix: value
        for name, estimate in estimates.items()
        for suffix, value in zip(("", "_low", "_high", "_p_value"), astuple(estimate), strict=False)
    } | {"threshold": scored.threshold}


def _cost(seeds: Sequence[Metrics]) -> dict[str, Any]:
    network = seeds[0].network or NetworkSize(0, [])
    return {
        "seeds": len(seeds),
        "size_mib": network.parameters * 4 / 2**20,
        "map_shape": "×".join(map(str, network.map_shape)),
        "epoch_seconds": np.mean([run.epoch_seconds or 0 for run in seeds]),
    }


def _text(row: Mapping[str, Any], name: str, sign: str = "") -> str:
    values = [row[name + suffix] for suffix in ("", "_low", "_high")]
    return with_interval(Estimate(*(None if pd.isna(value) else value for value in values)), sign)


def _difference(row: Mapping[str, Any], name: str) -> str:
    same = row["recipe"] == row["reference"]
    return "reference" if same else _text(row, f"{name}_difference", "+")


def _markdown(table: pd.DataFrame) -> str:
    names = [name.replace("_", " ") for name in _POINT_FIGURES]
    header = ["recipe", "target", "level", "AUROC", "AUROC difference", "threshold", *names]
    lines = [[*header, "F1 difference", "MiB", "map", "s per epoch"]]
    for short, row in zip(summarise(table)[1:], table.to_dict("records"), strict=True):
        points = ["" if pd.isna(row[name]) else f"{row[name]:.3f}" for name in _POINT_FIGURES]
        cost = [f"{row['size_mib']:.1f}", row["map_shape"], f"{row['epoch_seconds']:.2f}"]
        threshold = cut_off(None if pd.isna(row["threshold"]) else row["threshold"])
        lines.append([*short, threshold, *points, _difference(row, "f1"), *cost])
    return markdown_table(lines) + (
        f"\nMeans over {table['seeds'].max()} seed(s), with 95% intervals by patient. "
        "Differences are paired.\n"
    )
