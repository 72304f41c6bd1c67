"""The table and curves of `compare`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ctmil.evaluation import Estimate, binary_metrics, paired_differences
from ctmil.report.curves import write_roc_overlay
from ctmil.report.text import with_interval
from ctmil.runtime.files import write_text
from ctmil.workflows.publishing.results import labelled_rows
from ctmil.workflows.publishing.tables import write_csv

_POINT_FIGURES = ["average_precision", "accuracy", "sensitivity", "specificity", "precision", "f1"]


@dataclass(frozen=True)
class Run:
    task: str
    scans: pd.DataFrame
    slices: pd.DataFrame
    metrics: Mapping[str, Any]


@dataclass(frozen=True)
class _Scored:
    """One recipe on one target and level. Probabilities and decisions are [seed, row]."""

    labels: NDArray[np.float64]
    patients: NDArray[Any]
    probabilities: NDArray[np.float64]
    predicted: NDArray[np.float64]


def write_comparison(folder: Path, runs: Mapping[str, Sequence[Run]]) -> pd.DataFrame:
    rows = []
    for number, ((task, target, level), recipes) in enumerate(_by_question(runs).items(), 1):
        reference_name, reference = next(iter(recipes.items()))
        for name, scored in recipes.items():
            question = {"recipe": name, "task": task, "target": target, "level": level}
            figures = _figures(scored, reference)
            rows.append({**question, "reference": reference_name, **figures, **_cost(runs[name])})
        if len(set(reference.labels)) == 2:
            curves = {name: (one.labels, one.probabilities) for name, one in recipes.items()}
            write_roc_overlay(folder / f"roc-{number}-{level}.svg", f"{target}, by {level}", curves)
    table = pd.DataFrame(rows)
    write_csv(folder / "comparison.csv", table)
    write_text(folder / "comparison.md", _markdown(table))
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
        for level, first in levels[0].items():
            for target, rows in first.groupby("target", sort=False):
                parts = [of_seed[level].loc[rows.index] for of_seed in levels]
                questions.setdefault((seeds[0].task, target, level), {})[name] = _Scored(
                    rows["label"].to_numpy(float),
                    rows["patient"].to_numpy(str),
                    np.stack([part["probability"] for part in parts]),
                    np.stack([part["predicted"] for part in parts]),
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
        for suffix, value in zip(("", "_low", "_high"), astuple(estimate), strict=True)
    }


def _cost(seeds: Sequence[Run]) -> dict[str, Any]:
    network = seeds[0].metrics["network"]
    return {
        "seeds": len(seeds),
        "size_mib": network["parameters"] * 4 / 2**20,
        "map_shape": "×".join(map(str, network["map_shape"])),
        "epoch_seconds": np.mean([run.metrics["epoch_seconds"] for run in seeds]),
    }


def _text(row: Mapping[str, Any], name: str, sign: str = "") -> str:
    values = [row[name + suffix] for suffix in ("", "_low", "_high")]
    return with_interval(Estimate(*(None if pd.isna(value) else value for value in values)), sign)


def _difference(row: Mapping[str, Any], name: str) -> str:
    same = row["recipe"] == row["reference"]
    return "reference" if same else _text(row, f"{name}_difference", "+")


def _markdown(table: pd.DataFrame) -> str:
    names = [name.replace("_", " ") for name in _POINT_FIGURES]
    header = ["recipe", "target", "level", "AUROC", "AUROC difference", *names]
    lines = [[*header, "F1 difference", "MiB", "map", "s per epoch"]]
    for short, row in zip(summarise(table)[1:], table.to_dict("records"), strict=True):
        points = ["" if pd.isna(row[name]) else f"{row[name]:.3f}" for name in _POINT_FIGURES]
        cost = [f"{row['size_mib']:.1f}", row["map_shape"], f"{row['epoch_seconds']:.2f}"]
        lines.append([*short, *points, _difference(row, "f1"), *cost])
    cells = [[re.sub(r"([\\|<>*`\[\]&])", r"\\\1", " ".join(c.split())) for c in r] for r in lines]
    cells.insert(1, ["---"] * len(cells[0]))
    return "".join(f"| {' | '.join(row)} |\n" for row in cells) + (
        f"\nMeans over {table['seeds'].max()} seed(s), with 95% intervals that resample patients. "
        "Differences are paired.\n"
    )
