"""`compare` sets each recipe against the covariates and the rivals, over all its seeds."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from ctmil.evaluation import binary_metrics, paired_differences
from ctmil.evaluation.intervals import Difference
from ctmil.evaluation.paired import EVERY
from ctmil.report import phrases
from ctmil.wording import markdown_table
from ctmil.workflows.ingest.rivals import Rival
from ctmil.workflows.publishing.clinical import PAIRS, PREFIXES
from ctmil.workflows.publishing.tables import labelled_units

_SHOWN = ("auroc", "sensitivity", "specificity")


def contrast_table(
    scans: Mapping[str, Sequence[pd.DataFrame]], rivals: Mapping[str, Sequence[Rival]]
) -> pd.DataFrame:
    """Makes `contrasts.csv` from each recipe's `scans.csv`, of which it has one for each seed."""
    rows = []
    for recipe, tables in scans.items():
        seeds = [labelled_units(table) for table in tables]
        sides = []
        if "combined_probability" in seeds[0]:
            sides += [(a, b, seeds, PREFIXES[b], EVERY) for a, b in PAIRS]
        for rival in rivals.get(recipe, ()):
            both = [seed.merge(rival.answers, on=["scan", "target"]) for seed in seeds]
            sides.append(("imaging", rival.name, both, "other_", rival.measures))
        for model, against, own, prefix, measures in sides:
            rows += [
                {"recipe": recipe, "model": model, "against": against, **row}
                for row in _figures(own, PREFIXES[model], prefix, measures)
            ]
    return pd.DataFrame(rows)


def _figures(
    seeds: Sequence[pd.DataFrame], first: str, second: str, measures: Sequence[str]
) -> Iterator[dict[str, object]]:
    for target, rows in seeds[0].groupby("target", sort=False):
        a, a_called, b, b_called = (
            np.stack([seed.loc[rows.index, prefix + column] for seed in seeds])
            for prefix in (first, second)
            for column in ("probability", "predicted")
        )
        labels, patients = rows["label"], rows["patient"]
        own = binary_metrics(labels, a, a_called, patients)
        other = binary_metrics(labels, b, b_called, patients)
        gaps = paired_differences(labels, a, a_called, b, b_called, patients)
        for name in measures:
            yield {
                "target": target,
                "measure": name,
                "model_value": own[name].value,
                "against_value": other[name].value,
                **{f"difference_{key}": value for key, value in vars(gaps[name]).items()},
            }


def contrasts_markdown(table: pd.DataFrame) -> str:
    keys = ["recipe", "target", "model", "against", "measure"]
    lines = [[*keys, "difference", "p"]]
    table = table.astype(object).where(table.notna(), None)
    for row in table[table["measure"].isin(_SHOWN)].to_dict("records"):
        gap = Difference(*(row[f"difference_{key}"] for key in vars(Difference())))
        lines.append([*(row[key] for key in keys), phrases.figure(gap), phrases.p_value(gap)])
    return markdown_table(lines)
